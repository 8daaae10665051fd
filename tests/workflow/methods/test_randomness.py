"""Random simulators under ``fit`` and ``calibrate``, against posteriors by quadrature."""

import sys
from itertools import count

import numpy as np
import pytest
from scipy.signal import lfilter

import jaxcal
from benchmarks.fit_problems import DEVELOPMENT, draw
from jaxcal.strategies.stochastic import likelihood
from jaxcal.workflow.result.page import sections
from tests.workflow.toys import DECAY_BOUNDS, DECAY_TRUTH, TIME, assert_moments, calibrate, decay, grid_moments, noisy

MEASURED = noisy(decay(DECAY_TRUTH), 0.1, seed=12345)
DRIFT_BOUNDS = {"memory": (0.0, 0.95), "push": (0.05, 0.5)}


def scattered(p, seed):
    return noisy(decay(p), 0.1, seed=seed)


def drift(p, seed):
    """Both parameters show only in the scatter."""
    pushes = np.random.default_rng(seed).normal(0, p["push"], 200)
    return {"time": np.arange(200.0), "y": lfilter([1], [1, -p["memory"]], pushes)}


def exact(*logs, sd=0.1, lowest_k=0.2):
    def log_density(a, k):
        return sum(-np.sum((a * np.exp(-k * TIME) - log["y"]) ** 2, axis=1) / 2 / sd**2 for log in logs)

    return grid_moments(log_density, (1.2, 2.4), (max(lowest_k, 0.4), 1.1))


def kinds(result):
    return [finding.kind for finding in result.findings]


def details(result, kind):
    return next(finding.details for finding in result.findings if finding.kind == kind)


@pytest.fixture(scope="module")
def plain():
    return calibrate(scattered, DECAY_BOUNDS, MEASURED, 300)


def test_noise_on_a_smooth_curve_gives_the_exact_posterior(plain):
    assert_moments(plain.draws, *exact(MEASURED), tolerance=0.4)
    assert kinds(plain)[:2] == ["random_simulator", "converged"] and "model_error" not in kinds(plain)


def test_bands_count_the_scatter_once(plain):
    assert plain.channels["noise"].tolist() == ["none"]
    for band in (plain.series, plain.predict()["y"]):
        assert (band["high"] - band["low"]).mean() == pytest.approx(0.33, rel=0.12)


def test_the_result_is_saved_and_reported(plain, tmp_path):
    plain.save(tmp_path / "result")
    assert jaxcal.load_result(tmp_path / "result").channels.equals(plain.channels)
    assert "The simulator is random" in plain.summary()
    assert "Residuals" not in [section.title for section in sections(plain) if section.blocks]


@pytest.mark.parametrize("given", [False, True])
def test_parameters_that_show_only_in_the_scatter_are_found(given):
    y = (measured := drift({"memory": 0.6, "push": 0.2}, 99))["y"]

    def log_density(memory, push):
        return -np.sum((y - memory * np.append(0, y[:-1])) ** 2, axis=1) / 2 / push[:, 0] ** 2 - 200 * np.log(
            push[:, 0]
        )

    def summary(series):
        return np.corrcoef(series["y"][1:], series["y"][:-1])[0, 1], np.log(series["y"].std())

    result = calibrate(
        drift, DRIFT_BOUNDS, measured, 300, strategy=jaxcal.EmulatedLikelihood(summary) if given else None
    )
    assert_moments(result.draws, *grid_moments(log_density, *DRIFT_BOUNDS.values()), tolerance=0.45)
    assert details(result, "emulated_likelihood")["summaries"] == ("given" if given else "learnt")


def test_rare_counts_give_the_poisson_posterior():
    def arrivals(p, seed):
        return {"time": TIME, "y": np.random.default_rng(seed).poisson(0.2 * decay(p)["y"])}

    y = (measured := arrivals(DECAY_TRUTH, 1))["y"]

    def log_density(a, k):
        return np.sum(y * (np.log(a) - k * TIME) - 0.2 * a * np.exp(-k * TIME), axis=1)

    result = calibrate(arrivals, DECAY_BOUNDS, measured, 190)
    assert_moments(result.draws, *grid_moments(log_density, *DECAY_BOUNDS.values()), tolerance=0.45)
    assert "model_error" not in kinds(result)


def test_a_summary_that_is_not_finite_is_refused():
    with pytest.raises(jaxcal.JaxcalError, match="finite numbers"):
        calibrate(scattered, DECAY_BOUNDS, MEASURED, strategy=jaxcal.EmulatedLikelihood(lambda series: [np.nan]))


def test_repeated_tests_are_independent_logs():
    logs = [MEASURED, scattered(DECAY_TRUTH, 54321)]
    assert_moments(calibrate(scattered, DECAY_BOUNDS, logs, 300).draws, *exact(*logs), tolerance=0.5)


class OwnNoise:
    def log_prob(self, measured, simulated):
        return -((measured - simulated) ** 2) / 2 / 0.2**2

    def sample(self, rng, simulated):
        return rng.normal(simulated, 0.2)


@pytest.mark.parametrize("stated", [None, 0.2, OwnNoise()], ids=["learnt", "stated", "own"])
def test_measurement_noise_adds_to_the_scatter(stated):
    measured = noisy(MEASURED, 0.2, seed=7)
    result = calibrate(scattered, DECAY_BOUNDS, measured, 600, noise=stated)
    assert_moments(result.draws, *exact(measured, sd=np.hypot(0.1, 0.2)), tolerance=0.35)
    assert result.channels["noise_sd"][0] == pytest.approx(0.2, rel=0.25)
    assert ("added_noise" in kinds(result)) == (stated is None)


def test_a_log_that_the_simulator_cannot_produce_is_called_out():
    result = calibrate(scattered, DECAY_BOUNDS, MEASURED | {"y": MEASURED["y"] + 0.25 * np.sin(5 * TIME)}, 150)
    assert details(result, "model_error")["reason"] == "unlike_runs" and not result.converged


def test_the_posterior_keeps_out_of_a_failing_region_and_ignores_wild_runs():
    def fragile(p, seed):
        output = scattered(p, seed)
        return None if p["k"] < 0.7 else output | {"y": output["y"] * (1e9 if seed % 15 == 0 else 1)}

    result = calibrate(fragile, DECAY_BOUNDS, MEASURED, 300)
    assert_moments(result.draws, *exact(MEASURED, lowest_k=0.7), tolerance=0.5)
    assert (result.series["high"] - result.series["low"]).max() < 0.5


def test_scatter_is_noticed_without_a_seed_argument():
    seeds = count()
    result = calibrate(lambda p: scattered(p, next(seeds)), DECAY_BOUNDS, MEASURED, 200)
    assert "random_simulator" in kinds(result)
    assert_moments(result.draws, *exact(MEASURED), tolerance=0.6)


def test_scatter_of_one_shape_is_noticed_without_a_seed_argument():
    rng, measured = np.random.default_rng(0), noisy(decay(DECAY_TRUTH), 0.01)
    result = jaxcal.fit(lambda p: decay(p | {"a": rng.normal(p["a"], 0.05)}), DECAY_BOUNDS, measured, progress=False)
    assert "random_simulator" in kinds(result)


@pytest.mark.parametrize(("jitter", "n_replicates"), [(None, 0), (0.0, 1), (1e-4, 1)])
def test_jitter_is_left_to_the_deterministic_search(jitter, n_replicates):
    simulator = decay if jitter is None else lambda p, seed: noisy(decay(p), jitter, seed=seed)
    result = jaxcal.fit(simulator, DECAY_BOUNDS, MEASURED, progress=False)
    assert (result.run_log["phase"] == "replicate").sum() == n_replicates
    assert ("jitter" in kinds(result)) == bool(jitter) and "random_simulator" not in kinds(result)


@pytest.mark.parametrize("seed", range(3))
def test_a_solver_with_a_fixed_step_pays_no_run(seed):
    assert "replicate" not in draw(DEVELOPMENT["stop, fixed step"], seed).fitted().run_log["phase"].tolist()


def test_fit_minimises_the_expected_loss_and_reports_no_lucky_run():
    *others, result = (jaxcal.fit(scattered, DECAY_BOUNDS, MEASURED, seed=s, progress=False) for s in (2, 1, 0))
    mean, sd = exact(MEASURED)
    assert np.median([np.max(abs(list(one.best.values()) - mean) / sd) for one in (*others, result)]) < 1.2
    fresh = [np.std(scattered(result.best, seed)["y"] - MEASURED["y"]) / MEASURED["y"].std() for seed in range(200)]
    assert result.loss == pytest.approx(np.mean(fresh), abs=np.std(fresh))
    assert details(result, "expected_loss")["mean"] == pytest.approx(np.mean(fresh), abs=np.std(fresh))


def test_a_killed_study_ends_as_an_unbroken_one_and_new_data_reuse_its_runs(plain, tmp_path, monkeypatch):
    calls = count()

    def mortal(p, seed):
        if next(calls) == 130:
            raise KeyboardInterrupt
        return scattered(p, seed)

    simulator = jaxcal.Simulator(mortal, version="1")
    with pytest.raises(KeyboardInterrupt):
        calibrate(simulator, DECAY_BOUNDS, MEASURED, 300, store=tmp_path)
    assert calibrate(simulator, DECAY_BOUNDS, MEASURED, 300, store=tmp_path).draws.equals(plain.draws)
    monkeypatch.setattr(likelihood, "_FEWEST_FOR_NETWORK", np.inf)  # the scatter is Gaussian, and a network is slow
    other = scattered(DECAY_TRUTH, 54321)
    assert_moments(calibrate(simulator, DECAY_BOUNDS, other, 300, store=tmp_path).draws, *exact(other), tolerance=0.5)
    assert next(calls) < 305


def test_a_program_that_is_given_a_seed_is_found_to_be_random():
    script = "import random, sys; random.seed(sys.argv[2]); print('time,y'); [print(t, random.gauss(float(sys.argv[1]), 1), sep=',') for t in range(4)]"  # noqa: E501
    program = jaxcal.Executable([sys.executable, "-S", "-c", script, "{level}", "{seed}"], output="stdout")
    result = calibrate(program, {"level": (-5, 5)}, {"time": np.arange(4.0), "y": [1.2, 0.1, 2.3, 0.4]}, 30)
    assert result.run_log["phase"].tolist()[1] == "replicate" and "random_simulator" in kinds(result)
    assert result.draws["level"].mean() == pytest.approx(1.0, abs=0.5)
