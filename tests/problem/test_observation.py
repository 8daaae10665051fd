"""The logger's unknowns, ignored windows, scalar targets and runs that end early, against exact posteriors."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxcal
from jaxcal import Experiment
from jaxcal.problem import Problem

TIME, FINE, SD = np.linspace(0, 8, 60), np.linspace(-2, 10, 1201), 0.02
BOX = {"height": (1.0, 3.0), "width": (0.5, 2.0)}


def bell(time, height=2.0, width=1.0, onset=4.0, base=0.0):
    return base + height * np.exp(-(((time - onset) / width) ** 2) / 2)


def pulse(p):
    return {"time": FINE, "y": bell(FINE, **p)}


def noisy(values, sd=SD, seed=0):
    return values + np.random.default_rng(seed).normal(0, sd, np.shape(values))


def calibrate(*arguments, **options):
    return jaxcal.calibrate(*arguments, progress=False, **options)


def fit(*arguments, **options):
    return jaxcal.fit(*arguments, progress=False, **options)


def found(result, kind):
    return [one.details for one in result.findings if one.kind == kind]


def assert_matches(draws, log_density, axes, tolerance=0.2):
    """Against quadrature on a grid: each mean in standard deviations, and the logarithm of each spread."""
    grids = np.meshgrid(*axes, indexing="ij")
    logs = log_density(*(grid[..., None] for grid in grids))
    weights = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    for column, grid in zip(np.transpose(draws), grids, strict=True):
        mean = np.sum(weights * grid)
        sd = np.sqrt(np.sum(weights * (grid - mean) ** 2))
        assert abs(column.mean() - mean) < tolerance * sd
        assert abs(np.log(column.std() / sd)) < 0.6 * tolerance


def around(draws, n):
    return [np.linspace(column.mean() - 5 * column.std(), column.mean() + 5 * column.std(), n) for column in draws.T]


def gaussian(measured, expected, sd=SD):
    return -np.sum(((measured - expected) / sd) ** 2, axis=-1) / 2


LOG = {"time": TIME, "y": noisy(1.05 * bell(TIME - 0.3) + 0.2)}


@pytest.mark.parametrize("method", ["default", "one design", "direct"])
def test_a_shift_a_gain_an_offset_and_a_scalar_have_their_exact_posterior(method):
    def simulate(p):
        assert list(p) == ["width"]
        xp = jnp if method == "direct" else np
        return {"time": FINE[::4], "y": 2 * xp.exp(-(((FINE[::4] - 4) / p["width"]) ** 2) / 2), "area": 5 * p["width"]}

    test = Experiment(
        LOG | {"area": 5.03}, name="a", shift=(-1, 1), gain={"y": (0.8, 1.2)}, offset={"y": stats.norm(0, 0.3)}
    )
    options = {"default": {}, "one design": {"budget": 20, "emulator": "gp"}, "direct": {"budget": None}}[method]
    result = calibrate(
        jaxcal.Simulator(simulate, jax=method == "direct"), {"width": (0.8, 1.3)}, test, noise=SD, **options
    )
    assert list(result.draws) == ["width", "shift[a]", "gain.y[a]", "offset.y[a]"] and result.converged

    def log_density(width, shift, gain, offset):
        series = gaussian(LOG["y"], gain * bell(TIME - shift, width=width) + offset)
        return series + gaussian(5.03, 5 * width) + gaussian(0, offset, 0.3)

    assert_matches(result.draws.to_numpy(), log_density, around(result.draws.to_numpy(), 13))
    assert not found(result, "confounded") and not found(result, "model_error")


@pytest.mark.parametrize(
    ("name", "prior", "kind", "limits", "truth"),
    [
        ("height", (1, 4), "gain", (0.6, 1.6), 2),
        ("onset", (2, 6), "shift", (-0.5, 1), 4),
        ("base", (-1, 0.1), "offset", (-0.3, 0.4), 0),
    ],
)
def test_an_unknown_that_cannot_be_told_from_a_parameter(name, prior, kind, limits, truth):
    log, column = noisy(bell(TIME), 0.05), "shift[1]" if kind == "shift" else f"{kind}.y[1]"
    test, box = Experiment({"time": TIME, "y": log}, **{kind: limits}), {name: prior, "width": (0.5, 2)}
    result = calibrate(pulse, box, test, noise=0.05)
    combine, apart = (np.multiply, np.divide) if kind == "gain" else (np.add, np.subtract)
    draws = np.column_stack([combine(result.draws[name], result.draws[column]), result.draws[["width", column]]])

    def log_density(both, width, unknown):
        value = apart(both, unknown)[..., 0]
        stretch = -np.log(unknown[..., 0]) if kind == "gain" else 0.0
        likelihood = gaussian(log, bell(TIME, width=width, **{name: both}), 0.05)
        return np.where((prior[0] < value) & (value < prior[1]), likelihood + stretch, -np.inf)

    assert_matches(draws, log_density, [*around(draws[:, :2], 21), np.linspace(*limits, 201)[1::2]])
    for one in (result, fit(pulse, box, test)):
        assert found(one, "confounded") == [{"parameters": [name, column]}]


def test_adding_an_unknown_keeps_the_store_and_a_misfit_suggests_the_shift(tmp_path):
    log, calls = {"time": TIME, "y": noisy(bell(TIME - 0.2))}, []

    def counted(p):
        calls.append(p)
        return pulse(p)

    plain = calibrate(counted, BOX, log, store=tmp_path, budget=40)
    assert found(plain, "shift_suggested")[0]["shift"] == pytest.approx(0.2, rel=0.1)
    n_before = len(calls)
    shifted = calibrate(counted, BOX, Experiment(log, shift=(-1, 1)), store=tmp_path, budget=plain.n_runs)
    assert len(calls) <= n_before + 1  # the store's check of the simulator
    assert shifted.draws["shift[1]"].mean() == pytest.approx(0.2, abs=0.01) and not found(shifted, "shift_suggested")
    shifted.save(tmp_path / "result.npz")
    assert jaxcal.load_result(tmp_path / "result.npz").best == shifted.best
    assert shifted.predict(n_runs=8)["y"]["mean"].max() == pytest.approx(2, abs=0.03)


def test_repeats_share_their_runs_and_an_outlier_does_not_drag_an_offset():
    logs = [noisy(bell(TIME - shift) + offset, seed=i) for i, (shift, offset) in enumerate([(0.4, 0.1), (-0.7, -0.2)])]
    logs[0][10] = 500.0
    tests = [Experiment({"time": TIME, "y": y}, shift=(-1, 1), offset=(-0.5, 0.5)) for y in logs]
    result = fit(pulse, BOX, tests)
    np.testing.assert_allclose(list(result.best.values()), [2, 1, 0.4, 0.1, -0.7, -0.2], atol=0.02)
    assert result.n_runs <= 1.2 * fit(pulse, BOX, {"time": TIME, "y": noisy(bell(TIME))}).n_runs + 2


def test_the_end_value_holds_where_a_shift_reaches_past_the_output():
    log = {"time": TIME, "y": 2 * np.minimum(TIME + 0.5, 8)}
    result = fit(lambda p: {"time": TIME, "y": p["slope"] * TIME}, {"slope": (1, 4)}, Experiment(log, shift=(-1, 1)))
    assert result.best == pytest.approx({"slope": 2, "shift[1]": -0.5}, abs=1e-4)


def test_an_offset_is_integrated_out_where_every_parameter_is_an_integer():
    log, offsets = noisy(bell(TIME, 2.1), 0.3), np.linspace(-0.05, 0.5, 400)
    test, box = (
        Experiment({"time": TIME, "y": log}, offset=(-0.05, 0.5)),
        {"n": jaxcal.Parameter((1, 20), integer=True)},
    )
    result = calibrate(lambda p: pulse({"height": p["n"] / 5}), box, test, noise=0.3)
    assert result.converged and not result.runs["n"].duplicated().any()
    axes = [np.arange(1, 21), offsets]
    assert_matches(result.draws.to_numpy(), lambda n, o: gaussian(log, bell(TIME, n / 5) + o, 0.3), axes, 0.1)


def test_a_random_simulator_with_an_offset():
    def scattered(p, seed):
        return {"time": TIME[::6], "y": noisy(p["slope"] * TIME[::6], 0.3, seed)}

    log = noisy(1.5 * TIME[::6] + 0.4, 0.3)
    result = calibrate(
        scattered, {"slope": (1, 2)}, Experiment({"time": TIME[::6], "y": log}, offset=(-1, 2)), budget=300
    )
    draws = result.draws.to_numpy()
    assert_matches(draws, lambda slope, offset: gaussian(log, slope * TIME[::6] + offset, 0.3), around(draws, 41), 0.4)


def test_an_ignored_window_is_as_if_it_had_not_been_logged():
    log, kept = noisy(bell(TIME)) + 5 * (TIME <= 1), (TIME > 1) & ((TIME < 4) | (TIME > 4.2))
    test = Experiment({"time": TIME, "y": log}, ignore=[(None, 1), (4, 4.2)])
    result = calibrate(pulse, BOX, test, noise=SD)
    draws = result.draws.to_numpy()
    assert_matches(draws, lambda height, width: gaussian(log[kept], bell(TIME[kept], height, width)), around(draws, 41))
    line = next(line for line in result.plot("fit").axes[0].lines if line.get_label() == "best run")
    pieces = np.split(line.get_xdata(), np.flatnonzero(np.isnan(line.get_ydata())))
    assert len(pieces) == 2 and pieces[0].max() < 4


def storm(p):
    return {"peak": p["V"] / p["k"], "volume": p["V"]}


STORM, TARGETS, TOLERANCES = {"V": (1, 20), "k": (0.5, 8)}, {"peak": 3.0, "volume": 9.0}, {"peak": 0.1, "volume": 0.3}


def test_scalar_targets_have_their_exact_posterior():
    draws = calibrate(storm, STORM, TARGETS, noise=TOLERANCES).draws.to_numpy()
    assert_matches(draws, lambda v, k: gaussian(3, v / k, 0.1) + gaussian(9, v, 0.3), around(draws, 61))


def test_scalar_targets_are_fitted_without_a_tolerance_but_not_calibrated(tmp_path):
    result = fit(storm, STORM, TARGETS)
    assert result.best == pytest.approx({"V": 9, "k": 3}, rel=1e-3)
    assert "Scalar targets" in result.report(tmp_path / "report.html").read_text()
    for options in ({}, {"noise": {"peak": 0.1}}, {"method": "abc"}):
        with pytest.raises(jaxcal.JaxcalError, match=r"tolerance.*'volume'"):
            calibrate(pytest.fail, STORM, TARGETS, **options)


def test_a_scalar_beside_a_series(tmp_path):
    def simulate(p):
        return pulse(p) | {"area": p["height"] * p["width"]}

    log, noise = noisy(bell(TIME)), {"y": SD, "area": 0.005}
    for _ in range(2):  # the second time, the store checks the simulator by its scalar too
        result = calibrate(simulate, BOX, {"time": TIME, "y": log, "area": 2.02}, noise=noise, store=tmp_path)
    draws = result.draws.to_numpy()
    assert_matches(
        draws, lambda h, w: gaussian(log, bell(TIME, h, w)) + gaussian(2.02, h * w, 0.005), around(draws, 41)
    )
    assert result.series["time"].isna().sum() == 1


def voltage(time, capacity, drop):
    return 4.2 - drop - 0.8 * time / capacity - 0.9 * np.exp(np.minimum(25 * (time / capacity - 1), 5))


def cell(p):
    time = np.arange(0, 5000.0, 10)
    values = voltage(time, **p)
    n = np.argmax(values < 2.5)
    return {"time": time[:n], "V": values[:n]}


def test_runs_that_end_at_a_cut_off_guide_the_search_to_the_exact_posterior():
    log = cell({"capacity": 3500, "drop": 0.1})
    log["V"] = noisy(log["V"], 0.01)
    box = {"capacity": (2500, 4500), "drop": (0, 0.3)}
    result = calibrate(cell, box, log, start={"capacity": 2600}, noise=0.01, budget=60)
    draws = result.draws.to_numpy()
    assert_matches(draws, lambda *p: gaussian(log["V"], voltage(log["time"], *p), 0.01), around(draws, 41))
    assert result.n_failed == 0 and result.converged and not found(result, "ended_early")
    short = fit(cell, box | {"capacity": (2500, 3000)}, log, budget=15)
    assert found(short, "ended_early")[0]["end"] < 3100


def test_a_run_that_stops_halfway_is_never_the_best_and_bounds_the_posterior():
    """The log has settled by then, so a run that held its last value would fit it well."""

    def settle(p):
        time = TIME[: 30 if p["level"] > 1.9 else 60]
        return {"time": time, "y": p["level"] * (1 - np.exp(-2 * time))}

    result = calibrate(settle, {"level": (1, 4)}, {"time": TIME, "y": noisy(2 * (1 - np.exp(-2 * TIME)))}, budget=60)
    assert 1.89 < result.best["level"] <= 1.9 and result.draws["level"].quantile(0.95) < 1.905


def test_a_held_out_test_has_its_own_window_target_and_logger(tmp_path):
    def simulate(p):
        return pulse(p) | {"area": p["height"] * p["width"]}

    def test(seed, shift, area):
        log = {"time": TIME, "y": noisy(bell(TIME - shift), seed=seed) + 5 * (TIME < 1), "area": area}
        return Experiment(log, shift=(-1, 1), ignore=[(0, 1)], noise={"area": 0.05})

    result = calibrate(simulate, BOX, test(0, 0.3, 2.02))
    check = result.validate([test(1, -0.5, 1.97)], n_runs=12)
    assert check.passed and check.table["samples"].tolist() == [52, 1]
    assert "area" in check.report(tmp_path / "check.html").read_text()
    assert not result.validate([test(1, -0.5, 2.5)], n_runs=12).passed


@pytest.mark.parametrize("seed", range(20))
def test_a_run_never_scores_better_for_stopping_than_for_holding_its_last_value(seed):
    rng = np.random.default_rng(seed)
    log, run = np.cumsum(rng.normal(size=(2, 60)), axis=1)
    problem, run = Problem(BOX, {"time": TIME, "y": log}), log if seed % 2 else run
    for n in range(2, 60):
        stopped = problem.simulated(problem.cases[0], {"time": TIME[:n], "y": run[:n]})
        assert problem.loss([stopped]) > problem.loss([np.interp(TIME, TIME[:n], run[:n])])


def test_synthetic_data_come_from_a_noise_model_of_your_own_through_the_logger():
    class Laplace:
        def log_prob(self, measured, simulated):
            return -np.abs(measured - simulated) / 0.05

        def sample(self, rng, simulated):
            drawn.extend(simulated)
            return rng.laplace(simulated, 0.05)

    drawn, test = [], Experiment(LOG, offset=(5, 6), ignore=[(0, 1)])
    check = jaxcal.simulation_based_calibration(
        pulse, BOX, test, noise=Laplace(), n_datasets=2, budget=20, progress=False
    )
    for simulated, (_, truth) in zip(drawn, check.truths.iterrows(), strict=True):
        np.testing.assert_allclose(simulated, bell(TIME[TIME > 1], *truth[:2]) + truth["offset.y[1]"], atol=1e-3)
    assert check.ranks.stack().between(0, 1, "neither").all()


@pytest.mark.parametrize(
    ("measured", "options", "message"),
    [
        (LOG, {"shift": (-10, 10)}, r"shift\[1\] reaches from -10 to 10, but the log is only 8 long"),
        (LOG, {"shift": (1, -1)}, "reversed bounds"),
        (LOG, {"shift": stats.randint(0, 2)}, "discrete or periodic"),
        (LOG, {"gain": {"Y": (0.9, 1.1)}}, "Did you mean 'y'"),
        (LOG, {"ignore": [(3, 1)]}, "is reversed"),
        (LOG, {"ignore": [(0, 5), (5, None)]}, "leaves no sample of 'y'"),
        (LOG, {"ignore": "warm-up"}, "pairs of times"),
        (TARGETS, {"shift": (-1, 1)}, "only scalar targets"),
        ({"peak": np.nan}, {}, "'peak' is nan"),
    ],
)
def test_a_contradictory_statement_is_refused_before_any_run(measured, options, message):
    with pytest.raises(jaxcal.JaxcalError, match=message):
        fit(pytest.fail, BOX, Experiment(measured, **options))
