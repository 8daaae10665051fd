import runpy
from functools import partial

import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.optimize import curve_fit, least_squares, minimize

import jaxcal
from benchmarks.fit_problems import DEVELOPMENT, draw, nist
from benchmarks.harness import ROOT

TIME = np.linspace(0, 4, 60)
BOUNDS = {"size": (0.5, 5), "rate": (0.1, 3)}
NOISE = np.random.default_rng(0).standard_normal((2, TIME.size))
fit = partial(jaxcal.fit, progress=False)


def decay(p):
    level = p["size"] * np.exp(-p["rate"] * TIME)
    return {"time": TIME, "level": level, "flow": 100 * p["rate"] * level}


def level(x):
    return decay(dict(zip(BOUNDS, x, strict=True)))["level"]


def values(result):
    return list(result.best.values())


def least(function, start=(2, 0.8)):
    return minimize(function, start, method="Nelder-Mead", options={"xatol": 1e-7, "fatol": 1e-12})


LOG = {"time": TIME, "level": level([2, 0.8]) + 0.03 * NOISE[0]}
SPIKED = {"time": TIME, "level": LOG["level"] + 3 * (np.arange(TIME.size) % 10 == 5)}


def test_fit_equals_scipy_and_stops_by_itself():
    result = fit(decay, BOUNDS, LOG, budget=1000)
    expected, _ = curve_fit(lambda _, *x: level(x), TIME, LOG["level"], [2, 1])
    np.testing.assert_allclose(values(result), expected, rtol=2e-3)
    assert result.converged
    assert len(result.runs) < 30
    assert result.loss == pytest.approx(
        np.sqrt(np.mean((level(values(result)) - LOG["level"]) ** 2) / LOG["level"].var())
    )


def test_a_larger_budget_continues_with_the_same_runs(tmp_path):
    short = fit(decay, BOUNDS, LOG, budget=5, store=tmp_path)
    assert (len(short.runs), short.converged) == (5, False)
    assert fit(decay, BOUNDS, LOG, store=tmp_path).runs.equals(fit(decay, BOUNDS, LOG).runs)


def test_one_experiment_fixes_a_sum_and_another_a_difference():
    def line(p, conditions):
        return {"time": TIME, "y": (p["a"] + conditions["sign"] * p["b"]) * TIME}

    logs = [({"time": TIME, "y": 3 * TIME}, {"sign": 1}), ({"time": TIME[:9], "y": -TIME[:9]}, {"sign": -1})]
    result = fit(line, {"a": (0, 5), "b": (0, 5)}, [jaxcal.Experiment(*log) for log in logs])
    np.testing.assert_allclose(values(result), [1, 2], atol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_a_steep_edge_far_from_the_start_is_found(seed):
    problem = draw(DEVELOPMENT["logistic"], seed)
    expected, _ = curve_fit(lambda _, *x: problem.model(x), None, problem.measured, problem.truth)
    np.testing.assert_allclose(values(problem.fitted(seed=seed)), expected, rtol=5e-3)


def test_other_optima_are_mentioned():
    def wave(p):
        return {"time": TIME, "y": np.sin(p["frequency"] * TIME)}

    result = fit(wave, {"frequency": (1, 12)}, wave({"frequency": 10.5}))
    assert result.best["frequency"] == pytest.approx(10.5)
    assert any("local optima" in sentence for sentence in result.verdict)


@pytest.mark.parametrize("loss", ["mae", jaxcal.losses.mae, lambda y, z: float(np.abs(y - z).mean())])
def test_a_robust_loss_ignores_spikes(loss):
    result = fit(decay, BOUNDS, SPIKED, loss=loss)
    expected = least(lambda x: np.abs(level(x) - SPIKED["level"]).mean())
    assert np.abs(level(values(result)) - SPIKED["level"]).mean() < 1.001 * expected.fun
    np.testing.assert_allclose(values(result), [2, 0.8], rtol=0.03)


def test_dtw_fits_the_size_of_a_pulse_that_comes_late():
    def pulse(p):
        return {"time": TIME, "y": p["size"] * np.exp(-(((TIME - p.get("at", 1.5)) / 0.3) ** 2))}

    late = pulse({"size": 2.0, "at": 1.5 + 12 * TIME[1]})
    assert fit(pulse, {"size": (0.1, 5)}, late, loss="dtw").best["size"] == pytest.approx(2, rel=1e-3)
    assert fit(pulse, {"size": (0.1, 5)}, late).best["size"] < 0.2


def test_a_loss_gets_channels_in_their_own_units():
    log = decay({"size": 2, "rate": 0.8})
    log["level"] = log["level"] * 1.5

    def flow_only(measured, simulated):
        assert measured.shape == simulated.shape == (TIME.size, 2)
        return ((simulated[:, 1] - 160 * np.exp(-0.8 * TIME)) ** 2).mean()

    np.testing.assert_allclose(values(fit(decay, BOUNDS, log, loss=flow_only, noise="lognormal")), [2, 0.8], rtol=5e-3)


def test_another_loss_of_the_same_name_is_searched_anew(tmp_path):
    fit(decay, BOUNDS, LOG, store=tmp_path, loss=lambda y, z: ((y - z) ** 2).sum())
    result = fit(decay, BOUNDS, LOG, store=tmp_path, loss=lambda y, z: ((2 * y - z) ** 2).sum())
    assert result.best["size"] == pytest.approx(4, rel=0.02)


@pytest.mark.parametrize(
    ("loss", "message"), [("mea", "mae"), (3, "function"), (lambda y, z: y - z, "one real number")]
)
def test_a_bad_loss_is_refused_before_any_run(loss, message):
    with pytest.raises(jaxcal.JaxcalError, match=message):
        fit(lambda p: pytest.fail("a run was spent"), BOUNDS, LOG, loss=loss)


def test_known_noise_weighs_the_channels():
    log = {**LOG, "flow": 1.3 * decay({"size": 2, "rate": 0.8})["flow"] + 30 * NOISE[1]}
    sds = {"level": 0.03, "flow": 30.0}
    expected = least(
        lambda x: sum(np.sum((decay({"size": x[0], "rate": x[1]})[c] - log[c]) ** 2) / sd**2 for c, sd in sds.items())
    )
    np.testing.assert_allclose(values(fit(decay, BOUNDS, log, noise=sds)), expected.x, rtol=2e-3)


def test_stated_ar1_noise_gives_generalised_least_squares():
    covariance = toeplitz(0.9 ** np.arange(TIME.size))
    log = {"time": TIME, "level": level([2, 0.8]) + 0.1 * np.linalg.cholesky(covariance) @ NOISE[0]}
    expected, _ = curve_fit(lambda _, *x: level(x), TIME, log["level"], [2, 1], sigma=covariance)
    np.testing.assert_allclose(values(fit(decay, BOUNDS, log, noise=jaxcal.Noise(rho=0.9))), expected, rtol=5e-3)


def test_student_noise_ignores_spikes():
    np.testing.assert_allclose(values(fit(decay, BOUNDS, SPIKED, noise="student")), [2, 0.8], rtol=0.02)


@pytest.mark.parametrize("name", ["BoxBOD", "Misra1a", "Thurber"])
def test_nist_regressions_reach_the_certified_residual(data, name):
    problem = nist(data / "nist-strd", name)
    result = problem.fitted(budget=500)
    squares = [np.sum((problem.model(np.array(x)) - problem.measured) ** 2) for x in (values(result), problem.truth)]
    assert squares[0] < 1.001 * squares[1]


def test_the_stop_sign_example_reaches_the_optimum_that_scipy_finds(data):
    example = runpy.run_path(str(ROOT / "docs/examples/stop-sign/fit_stops.py"))
    result = example["fit_stops"](data / "tesla-stop-sign", progress=False)
    logs = [example["experiment"](path) for path in sorted((data / "tesla-stop-sign").glob("*.csv"))]

    def residuals(x):
        shared, parts = dict(zip(example["PARAMETERS"], x[:4], strict=True)), []
        for log, onset in zip(logs, x[4:], strict=True):
            output, speed = example["simulate"]({**shared, "onset": onset}, log.conditions), log.measured["speed"]
            error = np.interp(log.measured["time"], output["time"], output["speed"]) - speed
            parts.append(error / speed.std() / np.sqrt(8 * speed.size))
        return np.concatenate(parts)

    # SciPy starts in the middle of the ranges, and knows nothing of jaxcal's answer.
    low, high = np.transpose([*example["PARAMETERS"].values(), *(log.parameters["onset"] for log in logs)])
    sparsity = np.repeat(np.hstack([np.ones((8, 4)), np.eye(8)]), [log.measured["time"].size for log in logs], axis=0)
    oracle = least_squares(residuals, (low + high) / 2, bounds=(low, high), x_scale=high - low, jac_sparsity=sparsity)
    assert oracle.success and result.converged
    assert result.loss == pytest.approx(np.linalg.norm(oracle.fun), rel=2e-3)
    np.testing.assert_allclose((values(result) - oracle.x) / (high - low), 0, atol=0.02)

    # Each shift mimics an onset, which is the hardest case for the search.
    logger = {"shift": (-1, 1), "offset": (-0.5, 0.5)}
    tests = [jaxcal.Experiment(log.measured, log.conditions, parameters=log.parameters, **logger) for log in logs]
    logged = jaxcal.fit(example["simulate"], example["PARAMETERS"], tests, budget=600, progress=False)
    assert logged.converged and logged.loss < result.loss and logged.n_runs <= 1.2 * result.n_runs


def test_a_parameter_that_the_simulator_ignores_is_named_and_its_range_is_not_blamed():
    result = fit(decay, {**BOUNDS, "unused": (0, 1)}, LOG, budget=25)
    assert result.parameters["note"].tolist() == ["", "", "no effect seen"]
    assert "A change of unused alone" in result.verdict[1] and "Widen" not in result.summary()
