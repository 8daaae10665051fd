import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxcal
from jaxcal.errors import JaxcalError
from jaxcal.problem.parameters import Space
from jaxcal.workflow.sensitivity.measures import other_measures
from jaxcal.workflow.sensitivity.models import Model
from tests.analysis.ishigami import FIRST, SECOND_13, TOTAL, ishigami
from tests.cli.decay import run
from tests.samplers.compiling import quick_compiling  # noqa: F401

TIME = np.linspace(0, np.pi, 12)
UNIT = {"a": (0, 1), "b": (0, 1), "c": (0, 1)}
QUICK = {"budget": 32, "model": "gp", "progress": False}


def rotating(p):
    return {"time": TIME, "y": p["a"] * np.sin(TIME) + p["b"] * np.cos(TIME)}


def one_number(p):
    return {"time": [0.0], "y": [ishigami([p[name] for name in UNIT])]}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def indices(store):
    return jaxcal.sensitivity(rotating, UNIT, store=store, **QUICK)


def test_one_call_gives_sine_squared_and_an_overall_index(indices):
    np.testing.assert_allclose(indices.over_time("y")["a"], np.sin(TIME) ** 2, atol=0.005)
    share = np.mean(np.sin(TIME) ** 2)
    np.testing.assert_allclose(indices.first["y"], [share, 1 - share, 0], atol=0.005)
    low, high = indices.intervals.loc[("y", "total", "a"), ["low", "high"]]
    assert share - 0.03 < low <= share <= high < share + 0.03
    assert indices.over_time("y", "second")["a", "b"].max() < 0.005
    assert (indices.n_runs, indices.n_failed) == (32, 0)


def test_a_store_an_emulator_and_its_file_need_no_simulator(indices, store, tmp_path):
    indices.emulator.save(tmp_path / "e.safetensors")
    for source in (store, indices.emulator, tmp_path / "e.safetensors"):
        np.testing.assert_allclose(jaxcal.sensitivity(source, UNIT, emulator="gp").total, indices.total, atol=0.003)


def test_indices_follow_the_stated_distribution(indices):
    found = jaxcal.sensitivity(indices.emulator, {"a": stats.triang(0.5), "b": (0, 1), "c": 0.5})
    a, b = np.sum(np.sin(TIME) ** 2) / 24, np.sum(np.cos(TIME) ** 2) / 12
    assert found.first["y"].to_dict() == pytest.approx({"a": a / (a + b), "b": b / (a + b)}, abs=0.005)
    assert "a: triang" in found.summary()
    with pytest.raises(JaxcalError, match="reaches well beyond"):
        jaxcal.sensitivity(indices.emulator, {"a": (0, 5)})


def test_a_poor_emulator_has_intervals_that_still_cover_and_more_runs_narrow_them():
    widths = []
    for budget in (50, 200):
        table = jaxcal.sensitivity(one_number, UNIT, **QUICK | {"budget": budget}).intervals
        assert np.all((table["low"] <= np.add(FIRST + TOTAL, 1e-4)) & (np.array(FIRST + TOTAL) <= table["high"]))
        widths.append((table["high"] - table["low"]).mean())
    assert widths[1] < widths[0] / 2


def test_runs_that_crowd_in_one_place_do_not_vouch_for_the_rest():
    rng = np.random.default_rng(0)
    unit = np.vstack([rng.random((15, 3)), 0.3 + 0.02 * rng.random((185, 3))])
    runs = dict(zip(UNIT, unit.T, strict=True)), {"time": [0.0], "y": ishigami(unit)[:, None]}
    table = jaxcal.sensitivity(runs, model="gp").intervals
    assert not np.any((table["low"] > np.add(FIRST + TOTAL, 1e-4)) | (table["high"] < FIRST + TOTAL))


def test_flat_times_rounding_and_an_offset():
    def simulator(p):
        a, b = p["a"], p["b"]
        rounding = np.full(12, (a + 0.1 * b + 3) - a - 0.1 * b)
        return {"time": TIME, "y": 1e5 + 1e-2 * b * (TIME > 1), "rounding": rounding, "balance": rounding - 3}

    found = jaxcal.sensitivity(simulator, UNIT, **QUICK)
    np.testing.assert_allclose(found.first["y"], [0, 1, 0], atol=0.003)
    np.testing.assert_array_equal(found.over_time("y")["b"].isna(), TIME <= 1)
    assert found.total[["rounding", "balance"]].isna().all(axis=None)
    assert all(name in " ".join(found.notes) for name in ("'y'", "'rounding'", "'balance'"))


@pytest.mark.parametrize(("channels", "message"), [(None, "same in every run"), (["yy"], "Did you mean 'y'")])
def test_a_deaf_simulator_or_a_wrong_channel_stops_after_the_pilot(channels, message):
    calls = []
    with pytest.raises(JaxcalError, match=message):
        jaxcal.sensitivity(lambda p: calls.append(p) or {"time": TIME, "y": TIME}, UNIT, channels=channels)
    assert len(calls) == 20


def test_failed_runs_in_a_direct_design_are_counted_and_shift_nothing():
    calls = []

    def flaky(p):
        calls.append(p)
        return None if len(calls) % 200 == 0 else rotating(p)

    found = jaxcal.sensitivity(flaky, UNIT, budget=1100, method="direct", progress=False)
    assert (found.n_runs, found.n_failed) == (len(calls), 5) == (1024, 5)
    np.testing.assert_allclose(found.over_time("y")["a"], np.sin(TIME) ** 2, atol=0.03)
    assert found.total.loc["c", "y"] == 0 and "5 of the design's 128 rows" in found.notes[-1]


def test_a_direct_design_leaves_out_diverged_and_short_runs_and_a_stretch_that_failed_whole():
    calls = []

    def flaky(p):
        calls.append(p)
        output, n = rotating(p), len(calls)
        if n == 100 or n > 960:
            return {"time": TIME[:5], "y": output["y"][:5]}
        return {"time": TIME, "y": output["y"] * (1e9 if n == 300 else 1)}

    found = jaxcal.sensitivity(flaky, UNIT, budget=1024, method="direct", progress=False)
    assert found.n_failed == 66 and "10 of the design's 128 rows" in found.notes[-1]
    np.testing.assert_allclose(found.over_time("y")["a"], np.sin(TIME) ** 2, atol=0.04)


def test_a_jax_simulator_is_analysed_directly_by_every_measure():
    def simulator(p):
        return {"time": [0.0], "y": jnp.sin(p["a"]) * (1 + 0.1 * p["c"] ** 4) + 7 * jnp.sin(p["b"]) ** 2 * jnp.ones(1)}

    box, measures = dict.fromkeys(UNIT, (-np.pi, np.pi)), ["shapley", "shapley_effects", "permutation", "impurity"]
    found = jaxcal.sensitivity(jaxcal.Simulator(simulator, jax=True), box, budget=None, measures=measures)
    np.testing.assert_allclose(found.total["y"], TOTAL, atol=0.005)
    assert found.second["y"].loc["a", "c"] == pytest.approx(SECOND_13, abs=0.01)
    np.testing.assert_allclose(found.importance["shapley_effects"]["y"], [0.436, 0.442, 0.122], atol=0.04)
    assert found.importance["shapley"].loc["b", "y"] == pytest.approx(7 / np.pi, rel=0.03)
    assert found.importance["permutation"]["y"].idxmin() == found.importance["impurity"]["y"].idxmin() == "c"


@pytest.mark.parametrize("p", [3, 12, 20])
def test_shapley_measures_equal_their_closed_forms_for_any_number_of_parameters(p):
    slopes, unused = 1 / np.arange(1, p + 1), np.zeros(p - 3)
    space = Space({f"x{i}": (-1, 1) for i in range(p)})

    def evaluate(coordinates):
        x = space.decode(coordinates)
        outputs = {"sum": x @ slopes, "pair": x[:, 0] + 3 * x[:, 1] * x[:, 2]}
        outputs["sum"][::997] = np.nan  # failed runs
        return {name: values[:, None] for name, values in outputs.items()}

    model = Model(evaluate, {"sum": TIME[:1], "pair": TIME[:1]})
    found = other_measures(jax.random.key(0), model, space, ["shapley", "shapley_effects"])
    effects = np.c_[slopes**2 / np.sum(slopes**2), np.r_[0.25, 0.375, 0.375, unused]]
    np.testing.assert_allclose(found["shapley_effects"], effects, atol=0.015)
    np.testing.assert_allclose(found["shapley"], np.c_[slopes / 2, np.r_[0.5, 0.375, 0.375, unused]], rtol=0.05)


def test_other_measures_with_a_budget_that_would_be_direct_come_from_an_emulator(monkeypatch):
    monkeypatch.setattr("jaxcal.workflow.sensitivity.DIRECT_ROWS", 4)
    found = jaxcal.sensitivity(rotating, UNIT, measures="shapley_effects", **QUICK)
    share = np.mean(np.sin(TIME) ** 2)
    np.testing.assert_allclose(found.importance["shapley_effects"]["y"], [share, 1 - share, 0], atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 4}, "budget"),
        ({"budget": 100, "method": "direct"}, "budget"),
        ({"model": "gpp"}, "Did you mean 'gp'"),
        ({"measures": ["shapely"]}, "Did you mean 'shapley'"),
    ],
)
def test_bad_options_are_refused_before_any_run(options, message):
    with pytest.raises(JaxcalError, match=message):
        jaxcal.sensitivity(lambda p: pytest.fail("ran"), **{"parameters": UNIT, **options})


def test_the_command_writes_the_indices_and_keeps_names_as_text(tmp_path, capsys):
    (tmp_path / "rotating_model.py").write_text(
        "import numpy as np\nt = np.linspace(0, np.pi, 12)\n"
        "def simulate(p):\n    return {'time': t, 'y': p['=<b>$a'] * np.sin(t) + p['b'] * np.cos(t), 'flat': 0 * t}"
    )
    (tmp_path / "study.toml").write_text(
        'budget = 32\n[simulator]\npython = "rotating_model.py:simulate"\n'
        '[parameters]\n"=<b>$a" = [0, 1]\nb = [0, 1]\nc = [0, 1]'
    )
    assert run("sensitivity", tmp_path / "study.toml", "--out", tmp_path / "out", "--model", "gp") == 0
    result = json.loads((tmp_path / "out/result.json").read_text(), parse_constant=pytest.fail)
    assert result["first"]["y"]["=<b>$a"] == pytest.approx(np.mean(np.sin(TIME) ** 2), abs=0.005)
    assert result["first"]["flat"]["b"] is None and "=<b>$a" in capsys.readouterr().out
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "=&lt;b&gt;$a" in page and "=<b>$a" not in page
    assert "'=<b>$a" in (tmp_path / "out/indices.csv").read_text("utf-8")
