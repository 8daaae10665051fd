"""The default posterior against closed forms and quadrature."""

from functools import partial

import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import logsumexp

import jaxcal
from benchmarks import problems
from benchmarks.problems.posterior import load_reference
from benchmarks.problems.rounds import error_after
from tests.workflow.toys import (
    DECAY_BOUNDS,
    DECAY_TRUTH,
    TIME,
    assert_moments,
    calibrate,
    covers,
    decay,
    grid_moments,
    line,
    noisy,
)

DESIGN = np.column_stack([np.ones_like(TIME), TIME])
LAGS = np.abs(np.subtract.outer(np.arange(len(TIME)), np.arange(len(TIME))))


@pytest.mark.parametrize("rho", [0.0, 0.7])
def test_a_linear_simulator_gives_the_conjugate_posterior(rho):
    measured = noisy(line({"a": 1.0, "k": 0.5}), sd=1.5, rho=rho)
    priors = {"a": stats.norm(0.5, 0.4), "k": dist.Normal(1.0, 0.2)}
    result = calibrate(line, priors, measured, noise={"y": {"sd": 1.5, "rho": rho}})
    weighted, prior_precision = DESIGN.T @ np.linalg.inv(1.5**2 * rho**LAGS), np.diag([0.4**-2, 0.2**-2])
    covariance = np.linalg.inv(weighted @ DESIGN + prior_precision)
    mean = covariance @ (weighted @ measured["y"] + prior_precision @ [0.5, 1.0])
    sd = np.sqrt(np.diag(covariance))
    assert_moments(result.draws, mean, sd, tolerance=0.06)
    assert result.draws.corr().iloc[0, 1] == pytest.approx(covariance[0, 1] / sd.prod(), abs=0.05)
    assert result.converged and result.n_runs < 60


def test_unstated_correlated_noise_is_integrated_out():
    measured = noisy(decay(DECAY_TRUTH), rho=0.7)

    def log_density(a, k):
        errors, terms = a * np.exp(-k * TIME) - measured["y"], []
        for rho in np.linspace(0, 0.995, 60):
            squares = (1 - rho**2) * errors[:, 0] ** 2 + ((errors[:, 1:] - rho * errors[:, :-1]) ** 2).sum(1)
            terms.append(np.log1p(-(rho**2)) / 2 - len(TIME) / 2 * np.log(squares))
        return logsumexp(terms, axis=0)

    unstated, result = (calibrate(decay, DECAY_BOUNDS, measured, noise=noise) for noise in (None, "ar1"))
    assert (unstated.draws.std() / result.draws.std()).between(0.9, 2).all()  # it also allows for drift
    on_grid = result.draws.query("1.5 < a < 2.1 and 0.4 < k < 1")  # the tails are heavy, and reach past it
    assert len(on_grid) > 0.99 * len(result.draws)
    assert_moments(on_grid, *grid_moments(log_density, (1.5, 2.1), (0.4, 1.0), n=81))
    assert unstated.channels.loc[0, "noise"] == "ar1"
    assert unstated.channels.loc[0, "noise_sd"] == pytest.approx(0.05, rel=0.3)


def test_lognormal_noise_acts_on_logarithms():
    measured = {"time": TIME, "y": decay(DECAY_TRUTH)["y"] * np.random.default_rng(1).lognormal(0, 0.2, len(TIME))}

    def log_density(a, k):
        return -len(TIME) / 2 * np.log(((np.log(a / measured["y"]) - k * TIME) ** 2).sum(1))

    result = calibrate(decay, DECAY_BOUNDS, measured, noise="lognormal")
    assert_moments(result.draws, *grid_moments(log_density, (1.3, 2.3), (0.55, 0.85)))
    band = result.predict()["y"]
    np.testing.assert_allclose(
        band["high"] / band["low"], np.exp(2 * 1.645 * result.channels.loc[0, "noise_sd"]), rtol=0.05
    )


def test_student_noise_shrugs_off_outliers():
    measured = decay(DECAY_TRUTH)
    measured["y"] = measured["y"] + 0.03 * np.random.default_rng(2).standard_t(3, len(TIME))
    measured["y"][[3, 9, 20]] += 2.0

    def log_density(a, k):
        return stats.t.logpdf((a * np.exp(-k * TIME) - measured["y"]) / 0.03, 3).sum(1)

    result = calibrate(decay, DECAY_BOUNDS, measured, noise=jaxcal.Noise("student", sd=0.03, df=3))
    assert_moments(result.draws, *grid_moments(log_density, (1.7, 1.9), (0.64, 0.76)))


def test_model_error_leaves_the_posterior_on_the_least_squares_fit_and_widens_it():
    measured = noisy({"time": TIME, "y": 1 + 0.5 * TIME + 0.3 * np.sin(3 * TIME)}, sd=0.005)
    result = calibrate(line, {"a": (-2, 4), "k": (-2, 3)}, measured)
    estimate, squares = np.linalg.lstsq(DESIGN, measured["y"])[:2]
    naive_sd = np.sqrt(np.diag(np.linalg.inv(DESIGN.T @ DESIGN)) * squares / len(TIME))
    assert (np.abs(result.draws.mean() - estimate) < 0.15 * result.draws.std()).all()
    assert (result.draws.std() > 3 * naive_sd).all()
    assert "misses y by more than noise" in result.summary()
    stated = jaxcal.fit(line, {"a": (-2, 4), "k": (-2, 3)}, measured, noise="white", progress=False)
    assert "misses y by more than the stated kind of noise" in stated.summary()


def test_few_runs_and_almost_no_noise_give_intervals_that_cover_and_then_shrink():
    measured = noisy(decay(DECAY_TRUTH), sd=1e-5)
    results = [calibrate(decay, DECAY_BOUNDS, measured, budget=budget) for budget in (2, 4, 8, 20, 60)]
    assert all(covers(result, DECAY_TRUTH) for result in results)
    widths = [result.draws["k"].std() for result in results]
    assert widths[0] > 0.2 and widths[-1] < 1e-5 < widths[1]
    assert not results[1].converged and "More runs would help" in results[1].summary()


def test_noise_free_data_give_the_truth():
    result = calibrate(decay, DECAY_BOUNDS, decay(DECAY_TRUTH))
    np.testing.assert_allclose(result.draws, np.broadcast_to([1.8, 0.7], result.draws.shape), rtol=1e-3)


def test_tiny_and_log_scaled_parameters_and_large_offsets_lose_nothing():
    measured = noisy(decay(DECAY_TRUTH), sd=0.02)
    plain = calibrate(decay, DECAY_BOUNDS, measured)

    def awkward(p):
        assert p["fixed"] == 3
        return {"time": TIME + 1.7e9, "y": 1e5 + 1e-2 * decay({"a": p["C [F]"] * 1e12, "k": p["k"]})["y"]}

    parameters = {"C [F]": (0.5e-12, 3e-12), "fixed": (3, 3), "k": jaxcal.Parameter((0.2, 2.0), log=True)}
    result = calibrate(awkward, parameters, {"time": TIME + 1.7e9, "y": 1e5 + 1e-2 * measured["y"]})
    assert_moments(
        result.draws[["C [F]", "k"]] * [1e12, 1], plain.draws.mean().to_numpy(), plain.draws.std().to_numpy()
    )
    assert result.best["fixed"] == 3 and "e-12" in result.summary()


def test_a_random_simulator_still_gives_intervals_that_cover():
    def rough(p, seed):
        return noisy(decay(p), sd=0.05, seed=seed)

    measured = noisy(decay(DECAY_TRUTH), seed=5)
    exact, result = (calibrate(simulator, DECAY_BOUNDS, measured) for simulator in (decay, rough))
    assert (np.abs(result.draws.mean() - exact.draws.mean()) < exact.draws.std()).all()
    assert (result.draws.std() / exact.draws.std()).between(0.8, 2.0).all()


def test_prediction_bands_hold_their_share_of_new_measurements():
    result = calibrate(decay, DECAY_BOUNDS, noisy(decay(DECAY_TRUTH)))
    later, calls = np.linspace(0, 6, 2000), []

    def longer(p):
        calls.append(p)
        return {"time": later, "y": p["a"] * np.exp(-p["k"] * later), "unmeasured": p["a"] + 0 * later}

    bands = result.predict(longer, level=0.8)
    assert len(calls) == 30
    fresh = noisy(longer(DECAY_TRUTH), seed=9)["y"]
    assert np.mean((bands["y"]["low"] < fresh) & (fresh < bands["y"]["high"])) == pytest.approx(0.8, abs=0.06)
    width = bands["unmeasured"]["high"] - bands["unmeasured"]["low"]
    np.testing.assert_allclose(width, 2 * 1.2816 * result.draws["a"].std(), rtol=0.15)


def test_simulation_based_calibration_tells_honest_intervals_from_overconfident_ones():
    options = {"noise": {"sd": 0.05, "rho": 0.8}, "n_datasets": 8, "budget": 25, "progress": False}
    study = (line, DECAY_BOUNDS, line(DECAY_TRUTH))
    honest = jaxcal.simulation_based_calibration(*study, assumed_noise=options["noise"], **options)
    sure = jaxcal.simulation_based_calibration(*study, assumed_noise=0.01, **options)
    assert honest.coverage().min() >= 0.75 and honest.summary()["p-value"].min() > 0.01
    assert sure.coverage().max() <= 0.5
    assert honest.truths.equals(sure.truths)


def test_simulation_based_calibration_ranks_discrete_truths_within_their_constraints():
    def stepped(p):
        return {"time": TIME, "y": p["n"] + {"dry": 0.0, "wet": 0.3}[p["floor"]] * TIME}

    parameters = {"n": jaxcal.Parameter((1, 5), integer=True), "floor": jaxcal.Parameter(choices=["wet", "dry"])}
    options = {"noise": 0.01, "assumed_noise": 0.01, "constraints": ["n < 4"], "n_datasets": 20, "progress": False}
    check = jaxcal.simulation_based_calibration(stepped, parameters, line(DECAY_TRUTH), **options)
    assert set(check.truths["n"]) == {1, 2, 3} and set(check.truths["floor"]) == {"dry", "wet"}
    assert check.summary()["p-value"].min() > 0.01  # every draw equals its truth, so the ties decide


def test_simulation_based_calibration_asks_for_noise_unless_the_simulator_makes_it():
    def scattered(p, seed):
        return {"time": TIME, "y": np.random.default_rng(seed).normal(p["level"], 0.1, len(TIME))}

    options = {"n_datasets": 2, "budget": 150, "progress": False}
    check = jaxcal.simulation_based_calibration(scattered, {"level": (0, 1)}, {"time": TIME, "y": TIME}, **options)
    assert check.coverage(0.998)["level"] == 1
    with pytest.raises(jaxcal.JaxcalError, match="need the noise's size"):
        jaxcal.simulation_based_calibration(line, DECAY_BOUNDS, line(DECAY_TRUTH), **options)


def test_many_parameters_and_little_noise_give_the_linearised_posterior():
    shapes = np.sin(np.outer(np.arange(1, 13), TIME))

    def mix(p):
        x = np.array(list(p.values()))
        return {"time": TIME, "y": (x + x * np.roll(x, 1)) @ shapes}

    truth = {f"x{i}": value for i, value in enumerate(np.random.default_rng(0).uniform(0.1, 0.6, 12))}
    result = calibrate(mix, dict.fromkeys(truth, (0, 1)), noisy(mix(truth), 1e-3), 70, noise=1e-3)
    slopes = np.array(
        [(mix({**truth, name: value + 1e-6})["y"] - mix(truth)["y"]) / 1e-6 for name, value in truth.items()]
    )
    np.testing.assert_allclose(result.draws.std(), 1e-3 * np.sqrt(np.diag(np.linalg.inv(slopes @ slopes.T))), rtol=0.25)
    assert covers(result, truth, 0.999)


def test_settings_change_how_the_budget_is_spent_and_are_recorded():
    time = np.linspace(0, 5, 80)

    def decay(p):
        return {"time": time, "y": p["size"] * np.exp(-p["rate"] * time)}

    measured = decay({"size": 2, "rate": 0.7})
    measured["y"] += np.random.default_rng(0).normal(0, 0.02, time.size)
    study = partial(calibrate, decay, {"size": (1, 3), "rate": (0.2, 2)}, measured, budget=200)
    usual, brief = study(method="adaptive"), study(method={"name": "adaptive", "spare_restarts": 0})
    assert brief.converged and brief.n_runs < 0.8 * usual.n_runs == 0.8 * study().n_runs
    assert brief.settings["method"]["spare_restarts"] == 0
    np.testing.assert_allclose(brief.draws.std(), usual.draws.std(), rtol=0.15)
    for options, message in [
        ({"method": {"name": "adaptive", "restart": 2}}, "no option 'restart'.*'restarts'"),
        ({"method": {"name": "adaptive", "restarts": 0}}, "restarts"),
        ({"method": {"name": "adaptive", "search_share": 2}}, "at most 1"),
        ({"method": "adaptive", "budget": None}, "needs a simulator and a budget"),
    ]:
        with pytest.raises(jaxcal.JaxcalError, match=message):
            study(**options)


@pytest.mark.parametrize(("share", "searched"), [(None, 12), (0.25, 24)])
def test_the_rounds_start_from_the_first_of_a_few_wide_batches_unless_the_search_is_given_a_share(share, searched):
    measured, method = noisy(line({"a": 1.0, "k": 0.5}), sd=1.5), jaxcal.Adaptive(search_share=share)
    with jaxcal.Study({"a": (-5, 5), "k": (-5, 5)}, measured, budget=60, noise=1.5, method=method) as study:
        while jobs := study.ask(12):
            for job in jobs:
                study.tell(job.id, line(job.request.inputs))
        result = study.result()
    covariance = 1.5**2 * np.linalg.inv(DESIGN.T @ DESIGN)
    assert result.rounds["runs"][0] == searched
    assert_moments(result.draws, covariance @ DESIGN.T @ measured["y"] / 1.5**2, np.sqrt(covariance.diagonal()))


def test_the_misfit_of_an_early_run_is_not_kept_as_correlated_noise():
    """The gap of an early best run is off by a constant, which a correlation near 1 would excuse for good."""
    assert error_after(problems.braking(1, track=False), load_reference(1), 8, seed=935, noise="ar1") < 1
