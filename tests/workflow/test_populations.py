import json
import sys

import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax

import jaxcal
from jaxcal import Experiment, JaxcalError, Parameter

TIME, SD = np.linspace(0, 1, 12), 0.3
PRIORS = {"level": stats.norm(0, 2), "slope": Parameter(stats.norm(1, 3), varies=1.0)}


def line(p, conditions):
    return {"time": TIME, "y": p["level"] + p.get("extra", 0) + conditions["load"] * p["slope"] * TIME}


def logged(slope, load=1.0, seed=0, level=0.5, **options):
    clean = line({"level": level, "slope": slope}, {"load": load})["y"]
    return Experiment({"time": TIME, "y": np.random.default_rng(seed).normal(clean, SD)}, {"load": load}, **options)


def parts(count, spread=1.0, seed=0):
    slopes = np.random.default_rng(seed).normal(2, spread, count)
    return [logged(slope, seed=100 * seed + i + 1, name=f"p{i}") for i, slope in enumerate(slopes)]


def calibrate(tests, priors=PRIORS, simulator=line, **options):
    return jaxcal.calibrate(simulator, priors, tests, **{"noise": SD, "progress": False} | options)


def exact_moments(tests):
    """The model is Gaussian for each spread, so one quadrature gives every mean and sd."""
    units = list(dict.fromkeys(one.specimen or one.name for one in tests))
    names = ["level", "slope", *(f"slope[{unit}]" for unit in units), "extra[again]"]
    design = np.zeros((len(tests), len(TIME), len(names)))
    for rows, one in zip(design, tests, strict=True):
        rows[:, 0], rows[:, -1] = 1, bool(one.parameters)
        rows[:, 2 + units.index(one.specimen or one.name)] = one.conditions["load"] * TIME
    design, y = design.reshape(-1, len(names)), np.concatenate([one.measured["y"] for one in tests])
    is_slope, spreads = np.r_[0, np.ones(len(units) + 1), 0], np.linspace(0.005, 5, 250)
    logs, moments = [], []
    for spread in spreads:
        prior = 9 * np.outer(is_slope, is_slope) + np.diag([4, 0, *[spread**2] * len(units), 1])
        total = design @ prior @ design.T + SD**2 * np.eye(len(y))
        gain = np.linalg.solve(total, design @ prior).T
        mean = is_slope + gain @ (y - design @ is_slope)
        logs.append(stats.multivariate_normal(design @ is_slope, total).logpdf(y) - spread**2 / 2)
        moments.append([[*mean, spread], [*(mean**2 + np.diag(prior - gain @ design @ prior)), spread**2]])
    means, squares = np.tensordot(softmax(logs), moments, 1)
    return [*names, "slope.spread"], means, np.sqrt(squares - means**2)


def mixed_tests(spread, seed):
    again = logged(2.0, 2.0, 99, name="again", specimen="p0", parameters={"extra": stats.norm(0, 1)})
    return [logged(2.0, seed=98, name="p0"), *parts(5, spread, seed)[1:], again]


def kinds(result):
    return {(one.kind, one.details.get("reason")) for one in result.findings}


@pytest.fixture(scope="module")
def result():
    return calibrate(mixed_tests(1.0, 1))


@pytest.mark.parametrize(("spread", "reason"), [(1.0, "clearly"), (0.0, "unclear")])
def test_centre_spread_and_units_match_the_closed_form(result, spread, reason):
    tests = mixed_tests(spread, 1)
    found = result if spread else calibrate(tests)
    names, means, sds = exact_moments(tests)
    assert found.converged and set(found.draws) == set(names) == set(found.best) == set(found.parameters.index)
    assert np.abs((found.draws[names].mean() - means) / sds).max() < 0.15
    np.testing.assert_allclose(found.draws[names].std(), sds, rtol=0.1)
    assert ("varies", reason) in kinds(found) and ("few_units", None) not in kinds(found)


def test_a_prediction_is_of_a_new_unit_unless_one_is_named(result):
    rise, draws = {"rise": "y[-1] - y[0]"}, result.draws
    new = result.quantities(rise, {"load": 1.0})["rise"]
    assert new.mean() == pytest.approx(draws["slope"].mean(), abs=0.1)
    assert new.var() == pytest.approx(draws["slope"].var() + np.mean(draws["slope.spread"] ** 2), rel=0.15)
    for choice in ({"specimen": "p3"}, {"experiment": "p3"}):
        own = result.quantities(rise, n_runs=20, **choice)["rise"]
        np.testing.assert_allclose([own.mean(), own.std()], draws["slope[p3]"].agg(["mean", "std"]), atol=0.03)
    with pytest.raises(JaxcalError, match="No specimen 'p9'"):
        result.predict(conditions={"load": 1.0}, specimen="p9")


def test_a_held_out_test_of_a_known_unit_gets_that_units_band(result):
    check = result.validate([logged(2.0, seed=7, name="known", specimen="p0"), logged(2.0, seed=7, name="p1")])
    ends = check.series.groupby("experiment").last()
    assert (ends["high"] - ends["low"])["known"] < 1.3 * 3.29 * SD < (ends["high"] - ends["low"])["p1"] / 2
    assert check.passed and any("seen the unit of known" in line for line in check.verdict)


def test_a_unit_is_left_out_with_all_its_tests():
    tests = [logged(slope, seed=i, specimen=unit) for i, (slope, unit) in enumerate([(1, "a"), (1, "a"), (3, "b")])]
    found = calibrate(tests)
    ends = found.validate(n_runs=10).series.groupby("experiment").last()
    np.testing.assert_allclose(ends["best"], [3.5, 3.5, 1.5], atol=0.8)  # each is predicted by the other unit
    assert ("few_units", None) in kinds(found)


def test_a_saved_result_predicts_reports_and_exports_its_units(result, tmp_path):
    result.save(tmp_path / "result.npz")
    again = jaxcal.load_result(tmp_path / "result.npz")
    for specimen in (None, "p2"):
        bands = [one.predict(line, conditions={"load": 1.0}, specimen=specimen, n_runs=5) for one in (result, again)]
        assert bands[0]["y"].equals(bands[1]["y"])
    assert [one.get_text() for one in again.plot("units").axes[0].get_yticklabels()] == [f"p{i}" for i in range(5)]
    assert ">p4<" in again.report(tmp_path / "report.html").read_text("utf-8").partition("drawn towards the centre")[2]
    (tmp_path / "in.template").write_text("{slope} {level}")
    result.export(tmp_path, jaxcal.Executable([sys.executable], templates={"in.txt": tmp_path / "in.template"}))
    assert float((tmp_path / "in.txt").read_text().split()[0]) == result.best["slope"]
    assert float((tmp_path / "units/3-p2/in.txt").read_text().split()[0]) == result.best["slope[p2]"]
    assert json.loads((tmp_path / "units/3-p2/parameters.json").read_text())["slope"] == result.best["slope[p2]"]


def test_more_units_reuse_the_stored_runs_and_a_broken_study_resumes(tmp_path):
    whole = calibrate(parts(4))
    options = {"simulator": line, "noise": SD, "store": tmp_path}
    for _ in range(whole.n_runs - 3):
        with jaxcal.Study(PRIORS, parts(4), **options) as study:
            job = (study.pending or study.ask())[0]
            study.tell(job.id, line(job.request.inputs, job.request.conditions))
    resumed = calibrate(parts(4), store=tmp_path)
    assert resumed.runs.equals(whole.runs) and resumed.draws.equals(whole.draws)
    grown = calibrate([*parts(30), logged(2.0, load=3.0, name="heavy")], store=tmp_path)
    assert grown.converged and grown.runs[: whole.n_runs].equals(whole.runs) and grown.n_runs < 3 * whole.n_runs
    assert grown.best["slope[heavy]"] == pytest.approx(2, abs=0.3)


def test_the_verdict_names_only_what_differs_without_varies():
    rng = np.random.default_rng(0)
    tests = [logged(rng.normal(2, 1.5), seed=i, level=0.5) for i in range(8)]
    plain = calibrate(tests, PRIORS | {"slope": (-5, 10)}, noise=None, budget=40)
    (found,) = (one for one in plain.findings if one.kind == "units_differ")
    assert found.details["parameters"] == ["slope"] and "varies=True" in found.text
    varied = calibrate(tests, noise=None)
    assert not {"units_differ", "model_error"} & {one.kind for one in varied.findings}
    assert varied.channels["noise_sd"].mean() == pytest.approx(SD, rel=0.15)


def test_fit_gives_arrays_that_keep_their_bounds_and_constraints():
    def simulate(p, conditions):
        return line({"level": p["k"][0], "slope": p["k"][1]}, conditions)

    tests = [logged(slope, seed=i, name=name) for i, (slope, name) in enumerate([(1, "a"), (2, "b"), (5, "c")])]
    priors = {"k": Parameter((0, 4), shape=2, varies=True)}
    found = jaxcal.fit(
        simulate, priors, tests, constraints=lambda p: p["k"][1] < 3.5, noise=SD, budget=40, progress=False
    )
    assert not hasattr(found, "draws") and found.runs["k[1]"].max() < 3.5 and found.best["k.spread"].shape == (2,)
    assert found.best["k[b]"] == pytest.approx([0.5, 2], abs=0.4) and 3 < found.parameters["best"]["k[c][1]"] < 3.5


@pytest.mark.parametrize(
    ("priors", "test", "options", "message"),
    [
        ({"slope": Parameter((1, 5), integer=True, varies=True)}, {}, {}, "'slope' is of the kind 'integer'"),
        ({"slope.spread": (0, 1)}, {}, {}, "'slope.spread' would name two things"),
        ({}, {"shift": (-0.1, 0.1)}, {}, "has a shift, gain or offset, and 'slope' varies"),
        ({}, {"parameters": {"extra": Parameter((0, 1), varies=True)}}, {}, "alone has varies"),
        ({}, {}, {"method": "abc"}, "'slope' varies, so the study needs a simulator"),
        ({}, {}, {"method": "hmc"}, "takes no method"),
        ({}, {}, {"budget": 3}, "too few good runs"),
    ],
)
def test_what_a_population_cannot_take_is_refused_by_name(priors, test, options, message):
    with pytest.raises(JaxcalError, match=message):
        calibrate([logged(1.0), logged(2.0, **test)], PRIORS | priors, **options)


@pytest.mark.parametrize("varies", [-1, "yes", np.nan, None])
def test_varies_is_true_or_a_scale(varies):
    with pytest.raises(JaxcalError, match="Give True, or the scale"):
        Parameter((0, 1), varies=varies)
