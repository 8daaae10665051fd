import numpy as np
import pytest

import jaxcal
from jaxcal.runs.store import read_store

TIME = np.linspace(0, 1, 30)
BOUNDS = {"a": (0, 2), "b": (0, 4)}


def line(p):
    return {"time": TIME, "y": p["a"] + p["b"] * TIME}


LOG = {"time": TIME, "y": line({"a": 0.5, "b": 3})["y"] + np.random.default_rng(0).normal(0, 0.01, 30)}


class Diagonal:
    """Walks along the diagonal, one point at a time."""

    def propose(self, state, study, n_wanted, n_left):
        step = state.get("step", 0)
        return jaxcal.Proposal([[step / 4, 1 - step / 4]] if step <= 4 else [], {"step": min(step + 1, 5)}, "walk")

    def conclude(self, state, study):
        return jaxcal.Conclusion(state["step"] == 5, [jaxcal.Finding("walked", "It walked.", state)])


def test_a_users_strategy_resumes_from_its_state_and_gets_a_whole_result(tmp_path):
    first, second = (
        jaxcal.fit(line, BOUNDS, LOG, strategy=Diagonal(), budget=budget, store=tmp_path, progress=False)
        for budget in (2, 50)
    )
    assert not first.converged and second.converged and second.runs["a"].tolist() == [0, 0.5, 1, 1.5, 2]
    assert second.best == {"a": 0.5, "b": 3} and set(second.run_log["phase"]) == {"walk"}
    assert [finding.kind for finding in second.findings] == ["walked", "consistent_with_noise"]
    assert second.verdict[0] == "It walked." and read_store(tmp_path).memo["state"] == {"step": 5}


def test_a_users_draws_make_a_calibration():
    class Sure(Diagonal):
        def conclude(self, state, study):
            draws = np.random.default_rng(0).normal([0.25, 0.75], 0.002, (500, 2))
            return jaxcal.Conclusion(True, posterior=draws, fields={"log_evidence": -3.0})

    result = jaxcal.calibrate(line, BOUNDS, LOG, strategy=Sure(), budget=None, progress=False)
    np.testing.assert_allclose(result.parameters[["mean", "sd"]], [[0.5, 0.004], [3, 0.008]], rtol=0.1)
    assert 0.8 <= result.series["measured"].between(result.series["low"], result.series["high"]).mean() < 1
    assert result.log_evidence == -3 and result.parameters["note"].tolist() == ["determined"] * 2


def test_a_faulty_strategy_gets_a_message():
    class Flat(Diagonal):
        def propose(self, *arguments):
            return jaxcal.Proposal([0.5, 0.5])

    for strategy, message in ((Diagonal, "Give an object"), (Flat(), r"shape \(n, 2\)")):
        with pytest.raises(jaxcal.JaxcalError, match=message):
            jaxcal.fit(line, BOUNDS, LOG, strategy=strategy, progress=False)


def test_a_state_of_the_first_release_is_dropped_and_its_runs_are_used(tmp_path):
    jaxcal.fit(line, BOUNDS, LOG, budget=3, store=tmp_path, progress=False)
    with jaxcal.Study(BOUNDS, LOG, goal="fit", simulator=line, store=tmp_path) as study:
        study.store.add([], {"purpose": "calibrate 0123 ", "state": {"scout": [None, 0, [], [], -1, False]}})
        study.run(progress=False)
        result = study.result()
    assert result.converged and not result.runs[:4].duplicated().any()
    np.testing.assert_allclose([result.best["b"], result.best["a"]], np.polyfit(TIME, LOG["y"], 1), atol=1e-3)


def test_earlier_runs_come_from_tuples_a_table_or_a_store_and_count_once(tmp_path):
    a, b = np.random.default_rng(1).uniform(0, 2, (2, 4, 1))
    table = {"a": a[:, 0], "b": b[:, 0]}, line({"a": a, "b": b})
    table[1]["y"][0] = np.nan
    with jaxcal.Study(BOUNDS, LOG, goal="fit", store=tmp_path) as study:
        assert [study.add_runs(table), study.add_runs(table)] == [3, 0]
        assert study.add_runs([({"a": 0.5, "b": 3}, line({"a": 0.5, "b": 3})), ({"a": 0, "b": 0}, None)]) == 2
        assert [one.details for one in study.result().findings if one.kind == "runs_left_out"] == [{"count": 1}]
    with jaxcal.Study(BOUNDS, LOG, goal="fit") as study:
        assert study.add_runs(tmp_path) == 5
        assert (study.result().best, study.result().n_failed) == ({"a": 0.5, "b": 3}, 1)
    with jaxcal.Study({"a": (0, 2)}, LOG) as study, pytest.raises(jaxcal.JaxcalError, match="None of the 5 runs"):
        study.add_runs(tmp_path)


def test_the_store_shows_the_best_of_the_result_although_an_outlier_favours_another_run(tmp_path):
    time = np.linspace(0, 1, 30)
    measured = {"time": time, "y": np.random.default_rng(0).normal(time, 0.01) + 20 * (time == time[20])}
    result = jaxcal.fit(lambda p: {"time": time, "y": p["k"] * time}, {"k": (0, 4)}, measured, store=tmp_path)
    shown = read_store(tmp_path).notes["progress"]
    assert (shown["best"], shown["loss"]) == (result.best, result.loss)
    assert result.best["k"] == pytest.approx(1, abs=0.02)
