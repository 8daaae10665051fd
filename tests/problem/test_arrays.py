"""Parameters that are arrays."""

import sys

import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxcal
from jaxcal import Experiment, JaxcalError, Parameter
from jaxcal.data.arrays import elements, gathered
from jaxcal.problem.parameters import Space
from jaxcal.workflow.conclusion import Conclusion
from jaxcal.workflow.strategy import Proposal

TIME = np.linspace(0, 1, 30)
LOG = {"time": TIME, "y": np.random.default_rng(0).normal(1 - TIME, 0.01)}
LINE = {"w": Parameter((-3, 3), shape=2)}
EXACT = np.polyfit(TIME, LOG["y"], 1)[::-1]


def line(p):
    assert p["w"].shape == (2,)
    return {"time": TIME, "y": p["w"] @ [TIME**0, TIME] + np.sum(p.get("own", 0))}


@given(st.lists(st.integers(1, 3), min_size=1, max_size=3))
def test_labels_are_indices_and_an_array_comes_back_whole(shape):
    array = np.random.default_rng(0).normal(size=shape)
    flat = elements({"a": 1.0, "k": array})
    assert all(eval(label, {"a": 1.0, "k": array}) == value for label, value in flat.items())
    np.testing.assert_array_equal(gathered(flat, {"k": shape})["k"], array)


@pytest.mark.parametrize(
    ("prior", "oracle"),
    [
        (Parameter(([0, 1], 4), shape=(3, 2)), stats.uniform([[0, 1]] * 3, [4, 3])),
        (stats.norm([0, 5], scale=[[1], [2]]), stats.norm([0, 5], [[1], [2]])),
        (dist.Normal(np.array([0.0, 5.0]), 2).expand((2, 2)).to_event(1), stats.norm([[0, 5]] * 2, 2)),
        (dist.TruncatedNormal(0.0, 1.0, low=np.array([0.0, 1.0])), stats.truncnorm([0, 1], np.inf)),
        (dist.LogNormal(np.array([0.0, 1.0]), 0.5), stats.lognorm(0.5, scale=np.exp([0, 1]))),
    ],
)
def test_each_element_has_its_own_prior(prior, oracle):
    space = Space({"k": prior})
    found = gathered(space.values(space.from_quantiles(np.full(len(space.names), 0.8))), space.shapes)["k"]
    np.testing.assert_allclose(found, oracle.ppf(0.8), rtol=2e-3)


@pytest.mark.parametrize("family", [stats.multivariate_normal, dist.MultivariateNormal])
def test_a_multivariate_prior_ties_the_elements(family):
    space = Space({"k": Parameter(family(np.zeros(4), 0.8 + 0.2 * np.eye(4)), shape=(2, 2))})
    assert space.table(space.design(2000, 0)).corr().loc["k[0,0]", "k[1,1]"] == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("constraint", ["k[1:] > k[:-1]", "k[0,0] < k[1,0] < k[2,0]", lambda p: np.diff(p["k"].T) > 0])
def test_a_constraint_sees_the_whole_array(constraint):
    space = Space({"k": Parameter((0, 1), shape=(3, 1))}, constraints=[constraint])
    np.testing.assert_allclose(space.table(space.design(500, 0)).mean(), [0.25, 0.5, 0.75], atol=0.02)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        (LINE | {"w[1]": (0, 1)}, "two priors"),
        ({"w": Parameter((0, 1), shape=(0,))}, "positive whole"),
        ({"w": Parameter((0, 1), shape=(10**6, 10**6))}, "the limit"),
        ({"w": Parameter((0, 1), shape=2, start=[0, 0, 0])}, "its start has"),
    ],
)
def test_a_wrong_array_is_refused(parameters, message):
    with pytest.raises(JaxcalError, match=message):
        Space(parameters)


def test_a_calibration_is_stored_saved_and_used_with_whole_arrays(tmp_path):
    options = {"noise": 0.01, "store": tmp_path / "runs", "start": {"w": [0.5, 0]}, "progress": False}
    result = jaxcal.calibrate(line, LINE, LOG, budget=40, **options)
    np.testing.assert_allclose(result.draws[["w[0]", "w[1]"]].mean(), EXACT, atol=0.002)
    assert result.runs.iloc[0].tolist() == [0.5, 0]
    assert jaxcal.calibrate(line, LINE, LOG, budget=40, **options).n_runs == result.n_runs
    result.save(tmp_path / "result")
    saved = jaxcal.load_result(tmp_path / "result")
    assert saved.best["w"].tolist() == result.best["w"].tolist()
    np.testing.assert_allclose(saved.predict(line, n_runs=8)["y"]["mean"], 1 - TIME, atol=0.01)
    assert result.validate(LOG, n_runs=8).table["rmse"].item() < 0.012
    with pytest.raises(JaxcalError, match="were made with the parameters"):
        jaxcal.calibrate(line, {"w": Parameter((-3, 3), shape=3)}, LOG, **options | {"start": None})


def test_jobs_are_handed_out_with_an_experiments_own_array():
    measured = Experiment(LOG, name="wet", parameters={"own": Parameter((0, 1e-9), shape=2)})
    with jaxcal.Study(LINE, measured, goal="fit", budget=20) as study:
        while jobs := study.ask():
            for job in jobs:
                study.tell(job.id, line(job.request.inputs))
        result = study.result()
    assert list(result.runs) == ["w[0]", "w[1]", "own[wet][0]", "own[wet][1]"]
    assert result.best["own[wet]"].shape == (2,)
    np.testing.assert_allclose(result.best["w"], EXACT, atol=0.002)


def test_a_program_gets_an_array_as_its_template_prints_it(tmp_path):
    (tmp_path / "deck").write_text("{w:.2f}")
    code = "a, b = map(float, open('deck').read().split()); print(f'time,y\\n0,{a}\\n1,{a + b}')"
    program = jaxcal.Executable([sys.executable, "-Sc", code], templates={"deck": tmp_path / "deck"}, output="stdout")
    result = jaxcal.fit(program, LINE, LOG, budget=8, progress=False)
    assert result.best["w"].tolist() == result.best["w"].round(2).tolist()
    result.export(tmp_path / "out")
    assert (tmp_path / "out/deck").read_text() == "{:.2f} {:.2f}".format(*result.best["w"])


def test_an_emulator_learns_from_arrays_and_takes_them():
    w = np.random.default_rng(0).uniform(-1, 1, (20, 2))
    emulator = jaxcal.emulate({"w": w}, {"time": TIME, "y": w @ [TIME**0, TIME]}, model="pce")
    np.testing.assert_allclose(emulator({"w": np.array([0.5, -0.5])})["y"], 0.5 - 0.5 * TIME, atol=0.01)


def test_a_large_array_is_one_thing_in_the_summary_the_verdict_and_the_report(tmp_path):
    class Given:
        def propose(self, state, study, n_wanted, n_left):
            return Proposal([] if len(study.history.points) else study.problem.space.design(2, 0))

        def conclude(self, state, study):
            return Conclusion(True, posterior=0.5 + (study.problem.space.design(500, 0) - 0.5) * widths)

    def simulate(p):
        return {"time": TIME, "y": 1 - TIME + 1e-4 * (p["profile"].sum() + p["map"].sum())}

    widths = np.r_[np.full(10, 0.01), np.ones(18)]
    parameters = {"profile": Parameter((0, 1), shape=16), "map": Parameter((0, 1), shape=(3, 4))}
    result = jaxcal.calibrate(simulate, parameters, LOG, noise=0.01, strategy=Given(), progress=False)
    assert "The data determine 10 of the 16 elements of profile." in result.verdict
    assert any("6 of the 16 elements of profile and all 12 elements of map" in one for one in result.verdict)
    assert "10 determined, 6 not determined" in result.summary() and "profile[" not in result.summary()
    titles = [axes.get_title("left") for axes in result.plot("arrays").axes]
    assert list(filter(None, titles)) == ["profile", "map: mean", "map: sd"]
    assert "map[" not in result.report(tmp_path / "report.html").read_text("utf-8")
