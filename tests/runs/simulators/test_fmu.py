import gc
import tempfile

import numpy as np
import psutil
import pytest

from jaxcal import FMU, JaxcalError
from jaxcal.runs.records import Job, Request
from jaxcal.runs.simulators.function import as_simulator
from tests.runs import lag
from tests.runs.helpers import kinds, run_all

POINT = {"gain": 2.0, "tau": 0.5}


@pytest.fixture
def path(tmp_path, library):
    return lag.write_fmu(tmp_path / "lag.fmu", library)


def run_here(fmu, conditions=None, inputs=POINT):
    return fmu.run(Job(0, 0, Request(inputs, conditions or {})))


@pytest.mark.parametrize("version", [2, 3])
def test_a_crash_or_an_error_costs_one_run(tmp_path, library, version):
    fmu = FMU(lag.write_fmu(tmp_path / "lag.fmu", library, version))
    runs = run_all(fmu, [POINT | {"tau": -1}, POINT | {"gain": 500}, POINT])
    assert kinds(runs) == ["exception", "crash", "ok"]
    assert "tau must be positive" in runs[0].failure.detail
    np.testing.assert_allclose(runs[2].output["y"], lag.simulate(POINT)["y"], atol=1e-12)


def test_model_exchange_repeats_event_times(tmp_path, library):
    output = run_here(FMU(lag.write_fmu(tmp_path / "lag.fmu", library, kind="ModelExchange")))
    assert np.isclose(output["time"], 1).sum() >= 2
    np.testing.assert_allclose(output["y"], -2 * np.expm1(-2 * output["time"]), atol=1e-3)


@pytest.mark.parametrize("version", [2, 3])
def test_conditions_drive_inputs_and_set_start_values(tmp_path, library, version):
    time = np.linspace(10, 12, 21)
    ramp = np.where(np.arange(21) == 7, np.nan, time - 10)
    fmu = FMU(lag.write_fmu(tmp_path / "lag.fmu", library, version), step=0.001)
    output = run_here(fmu, {"time": time, "u": ramp, "y0": 3})
    t = output["time"] - 10
    assert (t[0], t[-1]) == pytest.approx((0, 2))
    np.testing.assert_allclose(output["y"], 2 * (t - 0.5) + 4 * np.exp(-2 * t), atol=2e-3)


@pytest.mark.parametrize(("declared", "spacing", "step"), [(0.1, 5, 0.1), (None, 5, 0.01), (0.1, 0.025, 0.025)])
def test_the_span_follows_the_data_but_the_step_never_grows(tmp_path, library, declared, spacing, step):
    path = lag.write_fmu(tmp_path / "lag.fmu", library, step=f'stepSize="{declared}"' if declared else "")
    time = np.arange(0, 10.001, spacing)
    output = run_here(as_simulator(FMU(path), [{"time": time, "der(y)": time}]))
    np.testing.assert_allclose(np.diff(output["time"]), step)
    assert output["time"][-1] == pytest.approx(10)
    np.testing.assert_allclose(output["der(y)"], 4 * np.exp(-2 * output["time"]), atol=1e-9)


@pytest.mark.parametrize(("name", "cause"), [("gian", "is not in the FMU"), ("rate", "is calculated")])
def test_a_parameter_that_cannot_be_set_is_refused_with_those_that_can(path, name, cause):
    with pytest.raises(JaxcalError, match=f"'{name}' {cause}.*gain, tau, y0, u"):
        run_all(FMU(path), [{name: 1.0}])


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        ({"u": [1, 2]}, 'needs a condition "time"'),
        ({"time": [0, 1], "y0": [1, 2]}, "not an input"),
        ({"speed": 1}, "'speed' is not in the FMU"),
        ({"time": [0, 1e9], "u": [1, 2]}, "steps are allowed"),
    ],
)
def test_bad_conditions_are_refused_before_any_run(path, conditions, message):
    with pytest.raises(JaxcalError, match=message):
        run_all(FMU(path), [POINT], conditions=conditions)


def test_a_wrong_file_platform_or_channel_is_refused(tmp_path, library, path):
    with pytest.raises(JaxcalError, match=r"built for win64.*linux64"):
        FMU(lag.write_fmu(tmp_path / "windows.fmu", library, binary="win64/lag.dll"))
    with pytest.raises(JaxcalError, match="cannot be read as an FMU"):
        FMU(library)
    with pytest.raises(JaxcalError, match=r"no variable 'Y'\. Did you mean 'y'"):
        as_simulator(FMU(path), [{"time": lag.TIME, "Y": lag.TIME}])


def test_identity_is_the_content_and_not_the_place(tmp_path, library, path):
    assert FMU(lag.write_fmu(tmp_path / "copy.fmu", library)).identity == FMU(path).identity
    assert FMU(lag.write_fmu(tmp_path / "other.fmu", library, 3)).identity != FMU(path).identity


def test_three_thousand_runs_leak_nothing(path, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    fmu, process = FMU(path, step=4), psutil.Process()

    def held_after(n_runs):
        for _ in range(n_runs):
            run_here(fmu)
        gc.collect()
        return process.memory_info().rss, process.num_fds(), len(list(scratch.rglob("*")))

    before, after = held_after(300), held_after(2700)
    assert after[0] - before[0] < 8e6
    assert after[1] <= before[1]
    assert after[2] == before[2]
