"""Logs as sensors give them, losses with many optima, and what the verdict may claim."""

import numpy as np
import pytest
from scipy import stats

import jaxcal
from benchmarks.problems import field, more_field
from tests.workflow.toys import DECAY_BOUNDS, DECAY_TRUTH, TIME, assert_moments, calibrate, decay, grid_moments, noisy

MEASURED = noisy(decay(DECAY_TRUTH))


def kinds(result):
    return {finding.kind for finding in result.findings}


@pytest.mark.parametrize("name", ["ringing", "dead-time", "flip-flop", "dropouts", "decades", "stuck", "bridge-40"])
def test_the_posterior_fits_as_the_truth_does_and_holds_it(name):
    score = field.attempt((field.FAMILIES | more_field.FAMILIES)[name](1), 1)
    assert score["verdict"] == "right" and score["settled"]


def test_error_codes_are_listed_and_leave_the_fit_as_if_they_were_blank(tmp_path):
    spoilt = np.isin(np.arange(len(TIME)), [20, 41])
    logs = [{"time": TIME, "y": np.where(spoilt, code, MEASURED["y"])} for code in (-9999, np.nan)]
    coded, blank = (jaxcal.fit(decay, DECAY_BOUNDS, log, progress=False) for log in logs)
    assert coded.best == pytest.approx(blank.best, rel=1e-3) and coded.loss == pytest.approx(blank.loss, rel=1e-3)
    assert coded.outliers[["time", "value"]].to_numpy().tolist() == [[TIME[20], -9999], [TIME[41], -9999]]
    assert "outliers" in kinds(coded) - kinds(blank) and "model_error" not in kinds(coded)
    assert coded.plot("fit").axes[0].get_ylim()[0] > -1
    plain = jaxcal.fit(decay, DECAY_BOUNDS, logs[0], loss="s_rmse", progress=False)
    assert plain.best["a"] < 1 and plain.outliers.empty and plain.findings[-1].details["reason"] == "counted"


def test_a_missed_storm_and_a_smooth_misfit_are_model_error():
    t = np.arange(200.0)

    def route(k, storms):
        return np.convolve(np.bincount([20, 70, 110, 150], storms, 200), t * np.exp(-t / k) / k**2)[:200]

    log = noisy({"time": t, "y": 0.2 + route(1.5, (3, 4, 5, 5))}, 0.01)
    bounds = {"base": (0, 1), "gain": (0.2, 2), "k": (0.5, 12)}
    storm = calibrate(lambda p: {"time": t, "y": p["base"] + p["gain"] * route(p["k"], (3, 4, 5, 2))}, bounds, log, 200)
    smooth = jaxcal.fit(decay, DECAY_BOUNDS | {"k": (1.2, 2)}, MEASURED, progress=False)
    for result in (storm, smooth):
        assert "model_error" in kinds(result) and result.outliers.empty
        assert result.channels["residual"].tolist() == ["more than noise"]


def test_an_unsettled_study_neither_determines_a_parameter_nor_blames_the_model():
    result = calibrate(decay, DECAY_BOUNDS, noisy(decay(DECAY_TRUTH), 1e-4), 6)
    assert not result.converged and kinds(result) == {"not_converged", "unexplained"}


def test_a_simulator_too_rough_to_emulate_is_never_called_settled():
    def rough(p):
        return noisy(decay(p), 0.1, seed=int(1e7 * p["a"]) + int(1e7 * p["k"]))

    study = jaxcal.Study(DECAY_BOUNDS, MEASURED, budget=50, simulator=rough, noise=0.05)
    study.strategy = study.strategy.deterministic  # which would otherwise be taken for random
    study.run(progress=False)
    result = study.result()
    assert not result.converged and result.rounds["mismatch"].iloc[-1] > 1


def test_two_modes_share_the_draws_as_their_evidence_says():
    def folded(p):
        return decay({"a": p["b"] if p["b"] > 0 else -3 * p["b"], "k": p["k"]})

    result = calibrate(folded, {"b": (-1.5, 3), "k": (0.2, 2)}, MEASURED, 150)
    assert (result.draws["b"] < 0).mean() == pytest.approx(1 / 4, abs=0.03)  # that mode is a third as wide


def test_the_best_run_has_the_highest_posterior_density():
    prior = stats.norm(0.6, 0.005)
    result = calibrate(decay, {"a": (0.5, 3), "k": prior}, MEASURED, noise=0.05)
    runs = result.runs.to_dict("records")
    densities = [stats.norm.logpdf(decay(p)["y"], MEASURED["y"], 0.05).sum() + prior.logpdf(p["k"]) for p in runs]
    assert densities[runs.index(result.best)] > max(densities) - 0.01
    assert result.parameters.eval("low < best < high").all()


def test_a_noise_model_of_the_users_own_gives_its_exact_posterior_and_is_asked_for_after_loading(tmp_path):
    class Counts:
        def log_prob(self, measured, simulated):
            return stats.poisson.logpmf(measured, np.maximum(simulated, 1e-9))

        def sample(self, rng, simulated):
            return rng.poisson(simulated)

    log = {"time": TIME, "y": np.random.default_rng(0).poisson(decay({"a": 8, "k": 0.7})["y"])}
    result = calibrate(decay, {"a": (2, 20), "k": (0.2, 2)}, log, noise=Counts())
    exact = grid_moments(lambda a, k: stats.poisson.logpmf(log["y"], a * np.exp(-k * TIME)).sum(1), (4, 13), (0.3, 1.2))
    assert_moments(result.draws, *exact)

    result.save(saved := tmp_path / "result.npz")
    with pytest.raises(jaxcal.JaxcalError, match="load_result"):
        jaxcal.load_result(saved).predict(decay)
    assert jaxcal.load_result(saved, noise=Counts()).predict(decay)["y"].equals(result.predict()["y"])


def test_four_batches_of_runs_give_the_posterior_of_a_linear_model():
    rng, time = np.random.default_rng(0), np.arange(120.0)
    slopes, names = rng.standard_normal((60, 8)) @ rng.standard_normal((8, 120)), [f"x{i}" for i in range(60)]
    log = noisy({"time": time, "y": rng.standard_normal(60) @ slopes}, 10.0)
    with jaxcal.Study(dict.fromkeys(names, stats.norm()), log, budget=256, noise=10.0) as study:
        waiting = []
        for _ in range(4):
            waiting += study.ask(64 - len(waiting))
            assert len(waiting) >= 64 or not waiting
            for job in waiting[:64]:
                study.tell(job.id, {"time": time, "y": np.array([*job.request.inputs.values()]) @ slopes})
            waiting = waiting[64:]
        result = study.result()
    covariance = np.linalg.inv(np.eye(60) + slopes @ slopes.T / 100)
    assert_moments(result.draws, covariance @ slopes @ log["y"] / 100, np.sqrt(covariance.diagonal()), 0.15)
    assert (result.draws @ slopes[:, 0]).std() == pytest.approx(
        np.sqrt(slopes[:, 0] @ covariance @ slopes[:, 0]), rel=0.1
    )
    assert next(one for one in result.findings if one.kind == "informed_directions").details["count"] == 8


def test_the_noise_is_learnt_with_more_parameters_than_samples():
    time = np.linspace(0, 1, 101)
    shapes = np.exp(-np.outer(np.linspace(0, 3, 110), time)) / 110
    log = noisy({"time": time, "y": np.full(110, 0.5) @ shapes}, 0.002)
    bounds = {f"x{i}": (0, 1) for i in range(110)}
    result = calibrate(lambda p: {"time": time, "y": list(p.values()) @ shapes}, bounds, log, budget=200)
    assert result.channels["noise_sd"].item() == pytest.approx(0.002, rel=0.25)


@pytest.mark.parametrize("seed", [104, 105])
def test_a_twin_mode_is_found_while_most_of_the_budget_is_unspent(seed):
    assert field.attempt(field.flip_flop(seed), seed)["verdict"] == "right"


@pytest.mark.parametrize(
    ("noise", "rho", "kind"),
    [
        ("student", 0.0, "consistent_with_noise"),
        ("student", 0.85, "model_error"),
        ({"rho": 0.1}, 0.85, "model_error"),
        ({"rho": 0.85}, 0.85, "consistent_with_noise"),
        ("ar1", 0.85, "consistent_with_noise"),
    ],
)
def test_a_residual_with_more_memory_than_the_stated_noise_contradicts_it(noise, rho, kind):
    time = np.linspace(0, 4, 400)

    def line(p):
        return {"time": time, "y": p["a"] * time}

    result = jaxcal.fit(line, {"a": (0, 2)}, noisy(line({"a": 1}), rho=rho), noise=noise, progress=False)
    assert kinds(result) == {"converged", kind}


def test_a_record_that_is_too_short_to_test_is_not_called_noise():
    result = jaxcal.fit(lambda p: decay(p) | {"peak": p["a"]}, DECAY_BOUNDS, MEASURED | {"peak": 1.8}, progress=False)
    channels = {one.kind: one.details.get("channels") for one in result.findings}
    assert channels == {"converged": None, "consistent_with_noise": ["y"], "untested_noise": ["peak"]}
