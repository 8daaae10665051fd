import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxcal
from jaxcal import JaxcalError
from jaxcal.problem import Problem
from jaxcal.workflow.methods.direct.traced import traced
from tests.runs.helpers import run_all
from tests.samplers.compiling import quick_compiling  # noqa: F401

TIME = np.linspace(0, 1, 41)
SHAPES = np.array([np.ones_like(TIME), np.sin(3 * TIME)])
BOUNDS, SD = {"a": (-2, 2), "b": (0, 4)}, 0.1
MEASURED = {"time": TIME, "y": [0.5, 1.5] @ SHAPES + SD * np.random.default_rng(0).normal(size=41)}
MEAN = np.linalg.lstsq(SHAPES.T, MEASURED["y"])[0]
SPREAD = SD * np.sqrt(np.diag(np.linalg.inv(SHAPES @ SHAPES.T)))


def linear(p):
    return {"time": TIME, "y": p["a"] + p["b"] * SHAPES[1]}


@jax.jit
def _compiled(a, b):
    assert a.dtype == jnp.float32, "the simulator must keep the caller's precision"
    return a + b * jnp.sin(3 * jnp.linspace(0, 1, 81))


def finer(p):
    return {"time": np.linspace(0, 1, 81), "y": _compiled(p["a"], p["b"])}


def noisy(p, seed):
    return {"time": TIME, "y": p["a"] + p["b"] * SHAPES[1] + SD * jax.random.normal(jax.random.key(seed), (41,))}


IN_JAX = jaxcal.Simulator(finer, jax=True)


def calibrate(simulator, measured=MEASURED, parameters=BOUNDS, **options):
    return jaxcal.calibrate(simulator, parameters, measured, progress=False, **{"budget": None, "noise": SD, **options})


def assert_exact(result, tolerance=0.15):
    np.testing.assert_allclose((result.draws.mean() - MEAN) / SPREAD, 0, atol=tolerance)
    np.testing.assert_allclose(result.draws.std() / SPREAD, 1, atol=tolerance)


def table(simulate, n, bounds=BOUNDS):
    rng = np.random.default_rng(n)
    inputs = {name: rng.uniform(*ends, n) for name, ends in bounds.items()}
    rows = [simulate({name: values[i] for name, values in inputs.items()})["y"] for i in range(n)]
    return inputs, {"time": TIME, "y": np.array(rows)}


def test_a_jax_simulator_gives_the_exact_posterior_and_compiles_once_for_new_data(caplog):
    configuration = dict(jax.config.values)
    result = calibrate(IN_JAX, method="hmc")
    assert_exact(result)
    np.testing.assert_allclose(list(result.best.values()), MEAN, atol=1e-3)
    assert result.converged and result.n_runs == 11 and jax.config.values == configuration
    with jax.log_compiles():
        shifted = calibrate(IN_JAX, {"time": TIME, "y": MEASURED["y"] + 1}, method="hmc", noise="ar1")
    assert not [message for message in caplog.messages if message.startswith("Compiling")]
    assert shifted.draws["a"].mean() == pytest.approx(MEAN[0] + 1, abs=0.02)


def test_a_python_simulator_may_fail_or_use_jax_and_stays_in_its_box():
    seen = []

    def simulate(p):
        seen.append(list(p.values()))
        if p["a"] < -1:
            raise RuntimeError("diverged")
        return finer(p)

    assert_exact(calibrate(simulate), 0.2)
    assert np.all(np.min(seen, axis=0) >= [-2, 0]) and np.all(np.max(seen, axis=0) <= [2, 4])


def test_a_random_python_simulator_that_uses_jax_does_not_deadlock_abc():
    """The summaries' pilot is more batches than JAX queues, and each run needs a place in that queue."""
    noise = np.random.default_rng(1).normal(0, SD, (997, 81))

    def simulate(p, seed):
        return {**finer(p), "y": np.asarray(finer(p)["y"]) + noise[seed % 997]}

    result = calibrate(simulate, method={"name": "abc", "n_simulations": 2000}, noise=None)
    assert (result.parameters["low"] < MEAN).all() and (result.parameters["high"] > MEAN).all()
    assert (result.draws.std() < 0.5).all()
    assert "multimodal" not in [one.kind for one in result.findings]  # the exact posterior is Gaussian


def test_an_interrupted_abc_study_goes_on_from_its_evaluations(tmp_path):
    noise, calls, fatal = np.random.default_rng(1).normal(0, SD, (997, 41)), [], []

    def simulate(p, seed):
        calls.append(seed)
        if len(calls) in fatal:
            raise KeyboardInterrupt
        return {"time": TIME, "y": linear(p)["y"] + noise[seed % 997]}

    options = {"method": {"name": "abc", "n_simulations": 2000}, "noise": None}
    unbroken, n_calls = calibrate(simulate, **options), len(calls)
    fatal.append(n_calls + 1900)
    with pytest.raises(KeyboardInterrupt):
        calibrate(simulate, store=tmp_path, **options)
    assert calibrate(simulate, store=tmp_path, **options).draws.equals(unbroken.draws)
    assert len(calls) < 2 * n_calls + 300 and not (tmp_path / "sampling.sqlite").exists()
    assert unbroken.channels["noise_sd"].tolist() == [0]  # a band gets the scatter from its runs


def test_a_python_simulator_says_that_it_needs_the_cpu_backend(monkeypatch):
    def gpu_only(backend=None):
        raise RuntimeError(f"Unknown backend {backend}. Available backends are ['cuda']")

    monkeypatch.setattr(jax, "local_devices", gpu_only)
    with pytest.raises(JaxcalError, match="JAX_PLATFORMS=cuda,cpu"):
        jaxcal.calibrate(linear, BOUNDS, MEASURED, noise=SD, budget=None, method="abc", progress=False)


def test_an_interruption_gets_through_the_compiled_loop():
    calls = iter(range(10**6))

    def simulate(p):
        if next(calls) == 3000:
            raise KeyboardInterrupt
        return linear(p)

    with pytest.raises(KeyboardInterrupt):
        calibrate(simulate, method={"name": "smc", "n_chains": 100})
    assert next(calls) == 3001


@pytest.mark.parametrize("method", [None, {"name": "abc-smc", "budget": 200_000}], ids=str)
def test_a_random_simulator_is_matched_by_summaries(method):
    result = calibrate(jaxcal.Simulator(noisy, jax=True), method=method, noise=None)
    assert result.settings["method"]["name"] == ("abc-smc" if method else "bsl") and result.converged
    assert_exact(result, 0.3)


@pytest.mark.parametrize(("scatter", "method"), [(1e-6, "smc"), (0.02, "bsl")])
def test_noise_that_a_random_simulator_does_not_make_is_learnt(scatter, method):
    def quiet(p, seed):
        return {"time": TIME, "y": linear(p)["y"] + scatter * jax.random.normal(jax.random.key(seed), (41,))}

    result = calibrate(jaxcal.Simulator(quiet, jax=True), noise=None)
    assert result.settings["method"]["name"] == method and result.converged
    sd = np.std(MEASURED["y"] - MEAN @ SHAPES, ddof=2)
    assert result.channels["noise_sd"][0] == pytest.approx(sd, rel=0.25)
    np.testing.assert_allclose((result.draws.mean() - MEAN) / SPREAD, 0, atol=0.3)
    np.testing.assert_allclose(result.draws.std() / SPREAD, sd / SD, rtol=0.25)


def test_summaries_do_not_hide_a_log_that_the_simulator_cannot_produce():
    log = {"time": TIME, "y": MEASURED["y"] + 0.6 * np.sin(14 * TIME)}
    result = calibrate(jaxcal.Simulator(noisy, jax=True), log, noise=None)
    assert result.findings[0].details["reason"] == "unlike_runs" and not result.converged


def test_a_users_summary_gets_each_experiment_with_its_times():
    def coefficients(series):  # which are sufficient
        return jnp.array([series["y"].mean(), jnp.mean(series["y"] * jnp.sin(3 * series["time"]))])

    halves = [{name: values[start::2] for name, values in MEASURED.items()} for start in (0, 1)]
    method = {"name": "abc-smc", "budget": 200_000, "summary": coefficients}
    result = calibrate(jaxcal.Simulator(noisy, jax=True), halves, method=method, noise=None)
    np.testing.assert_allclose((result.draws.mean() - MEAN) / SPREAD, 0, atol=0.3)  # the tolerance only widens it
    assert [one.details["count"] for one in result.findings if one.details.get("reason") == "summaries"] == [4]


def twice(p):
    return {**linear(p), "z": linear(p)["y"]}


@pytest.mark.parametrize("noise", [None, {"y": SD / 50, "z": 4 * SD}], ids=["learnt", "stated"])
def test_a_noisy_channel_does_not_pull_the_fit_away_from_a_precise_one(noise):
    precise, rough = np.random.default_rng(3).normal(size=(2, 41)) * [[SD / 50], [4 * SD]] + [0.5, 1.5] @ SHAPES
    result = calibrate(jaxcal.Simulator(twice, jax=True), {"time": TIME, "y": precise, "z": rough}, noise=noise)
    mean, spread = np.linalg.lstsq(SHAPES.T, precise)[0], SPREAD / 50
    np.testing.assert_allclose((list(result.best.values()) - mean) / spread, 0, atol=0.1)
    np.testing.assert_allclose(result.draws.std() / spread, 1, atol=0.25)
    assert result.channels["residual"].tolist() == ["independent noise"] * 2


def test_whether_an_optimiser_has_converged_does_not_depend_on_the_unit_of_its_loss():
    def tiny(measured, simulated):
        return 1e-9 * ((measured - simulated) ** 2).mean()

    assert not calibrate(IN_JAX, method={"name": "hill-climb", "n_steps": 1, "loss": tiny}).converged
    assert calibrate(IN_JAX, linear({"a": 0.5, "b": 1.5}), method="powell").converged


@pytest.mark.parametrize("method", ["powell", "gradient", "hill_climb"])
def test_optimisers_find_least_squares(method):
    result = calibrate(IN_JAX, method=method)
    np.testing.assert_allclose((list(result.best.values()) - MEAN) / SPREAD, 0, atol=0.1)
    assert result.converged and not hasattr(result, "draws")


def test_a_loss_is_the_same_objective_for_an_optimiser_as_for_fit():
    def pair(p):
        return {"time": TIME, "y": p["a"] + p["b"] * SHAPES[1], "z": p["a"] * TIME}

    def largest_channel(measured, simulated):
        return ((measured - simulated) ** 2).mean(0).max()

    log = {**MEASURED, "z": TIME}
    result = calibrate(jaxcal.Simulator(pair, jax=True), log, method={"name": "powell", "loss": largest_channel})
    errors = [np.mean((pair(result.best)[name] - log[name]) ** 2) for name in "yz"]
    assert result.settings["objective"] == pytest.approx(max(errors), rel=1e-4)


def test_plain_smc_goes_on_adaptively_from_given_runs():
    result = calibrate(linear, budget=12, method="smc", runs=table(linear, 15))
    phases = result.run_log["phase"]
    assert (phases[:15] == "imported").all() and 1 < len(phases[15:]) <= 12 and len(result.rounds)
    assert_exact(result)


def test_rd_smc_stops_within_one_round_of_the_least_loss():
    result = calibrate(IN_JAX, method={"name": "rd-smc", "gamma": 2, "tolerance": 1.0, "estimate": "mode"})
    least = np.sqrt(np.mean((MEAN @ SHAPES - MEASURED["y"]) ** 2)) / MEASURED["y"].std()
    assert least <= result.loss <= result.settings["tolerance"] < 1.05 * least
    assert result.settings["stop"] == "stalled"


def test_existing_runs_alone_give_an_unconfirmed_posterior(tmp_path):
    result = calibrate(None, runs=table(linear, 20), emulator="pce")
    assert_exact(result)
    assert result.n_runs == 20 and result.findings[0].kind == "unconfirmed"
    assert "unconfirmed" in result.report(tmp_path / "report.html").read_text("utf-8")


def test_a_design_keeps_to_its_budget_confirms_its_estimate_and_is_reused(tmp_path):
    first, again = (calibrate(linear, budget=21, emulator="pce", store=tmp_path) for _ in range(2))
    assert first.n_runs == again.n_runs == 21 and first.best == again.best
    assert (
        first.converged
        and first.settings["confirmed"]
        and first.settings["gap"] <= first.settings["model_error"] < 1e-4
    )
    assert_exact(calibrate(None, runs=tmp_path, emulator="pce"))


def test_a_check_is_made_beside_given_runs_and_counts_although_its_inputs_were_rounded():
    class Rounding(jaxcal.Simulator):
        def rounded(self, inputs):
            return {name: round(value, 3) for name, value in inputs.items()}

    result = calibrate(Rounding(linear), budget=1, runs=table(linear, 20), emulator="pce", method="powell")
    assert result.n_runs == 21 and result.settings["confirmed"]
    assert list(result.best.values()) == pytest.approx(MEAN.round(3), abs=1e-9)


@pytest.mark.parametrize(
    ("method", "change", "converged"),
    [
        ("smc", SPREAD[0] / 20, True),
        ("smc", 5 * SPREAD[0], False),  # the exact posterior of a lies five standard deviations away
        ("smc", 3 * SD * np.sin(40 * TIME), False),  # no parameter can take this up
        ("smc", np.nan, False),
        ("powell", SPREAD[0] / 20, True),
        ("powell", 5 * SPREAD[0], False),
    ],
    ids=["near", "shifted", "rippled", "failed", "near-fit", "shifted-fit"],
)
def test_a_result_on_one_emulator_has_converged_only_if_the_real_run_bears_it_out(method, change, converged):
    def changed(p):
        return {"time": TIME, "y": linear(p)["y"] + change}

    result = calibrate(changed, budget=1, runs=table(linear, 20), emulator="pce", method=method)
    kinds = [one.kind for one in result.findings]
    assert result.converged == converged == ("not_converged" not in kinds)
    assert converged or "converged" not in kinds
    assert ("has not converged" in result._repr_html_()) == (method == "smc" and not converged)


def test_intervals_from_a_rough_emulator_cover_the_truth_and_shrink_with_more_runs():
    def wave(p):
        return {"time": TIME, "y": np.tanh(4 * (TIME - 0.5) + p["a"]) * np.sin((3 + 2 * p["b"]) * TIME)}

    widths = []
    for n in (20, 80):
        emulator, scores, sds = jaxcal.emulate(*table(wave, n), model="krr"), [], []
        for truth in np.random.default_rng(1).uniform([-1.5, 0.5], [1.5, 3.5], (6, 2)):
            measured = wave(dict(zip(BOUNDS, truth, strict=True)))
            draws = calibrate(
                None, measured, emulator=emulator, noise=1e-4, method={"name": "smc", "move": "random_walk"}
            ).draws
            scores.append((draws.mean() - truth) / draws.std())
            sds.append(draws.std())
        assert np.mean(np.abs(scores) < 2) >= 0.9
        widths.append(np.median(sds))
    assert widths[1] < widths[0] / 2 < 0.2


@pytest.mark.parametrize(
    ("simulator", "options", "message"),
    [
        (None, {}, "no simulator"),
        (linear, {"method": "scm"}, "Did you mean 'smc'"),
        (linear, {"method": {"name": "smc", "chains": 5}}, "Did you mean 'n_chains'"),
        (linear, {"method": "hmc"}, "needs gradients"),
        (linear, {"emulator": "gp"}, "needs runs"),
        (linear, {"emulator": "forrest", "budget": 50}, "Did you mean 'forest'"),
        (jaxcal.Simulator(lambda p: linear({**p, "a": float(p["a"])}), jax=True), {}, "cannot trace"),
        (None, {"runs": table(linear, 20), "parameters": {**BOUNDS, "c": (0, 1)}}, "no parameter 'c'"),
        (None, {"runs": table(linear, 20), "parameters": {**BOUNDS, "a": (5, 6)}, "emulator": "pce"}, "no room"),
    ],
)
def test_impossible_requests_are_refused(simulator, options, message):
    with pytest.raises(JaxcalError, match=message):
        calibrate(simulator, **options)


def test_compiled_code_is_not_reused_once_a_value_that_the_simulator_reads_has_changed():
    settings = {"offset": 0.0}
    simulator = jaxcal.Simulator(lambda p: finer(p | {"a": p["a"] + settings["offset"]}), jax=True)
    problem = Problem(BOUNDS, MEASURED)

    pilot = [run_all(simulator, [{"a": 0, "b": 1}] * 2)]
    run = jax.jit(lambda simulate: simulate(jax.random.key(0), jnp.full(2, 0.5)))
    before = run(traced(problem, simulator, pilot, False))
    settings["offset"] = 1.0
    np.testing.assert_allclose(run(traced(problem, simulator, pilot, False)) - before, 1, atol=1e-5)
