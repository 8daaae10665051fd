import gc
import tempfile
import zipfile

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcal import FMU, Experiment, JaxcalError, Parameter, Study, calibrate
from jaxcal.cli.study_file import load_study
from jaxcal.data.series import resample
from jaxcal.runs.records import Job, Request
from jaxcal.runs.simulators.base import RunFailed
from jaxcal.runs.simulators.function import as_simulator
from tests.runs import lag
from tests.runs.helpers import kinds, run_all

POINT = {"gain": 2.0, "tau": 0.5}
BOTH = "ModelExchange CoSimulation"
INTERFACES = ["model-exchange", "co-simulation"]


@pytest.fixture
def path(tmp_path, library):
    return lag.write_fmu(tmp_path / "lag.fmu", library)


@pytest.fixture(scope="module")
def both(tmp_path_factory, library):
    return lag.write_fmu(tmp_path_factory.mktemp("both") / "lag.fmu", library, kind=BOTH, step='stepSize="1"')


def response(time, u, tau, gain=2.0):
    """The closed form for an input that is linear between its samples."""
    y = [0.0]
    for h, first, last in zip(np.diff(time), gain * u[:-1], gain * u[1:], strict=True):
        lagged = (last - first) / h * tau if h else 0
        y.append(last - lagged + (y[-1] - first + lagged) * np.exp(-h / tau) if h else y[-1])
    return np.array(y)


def driven(path, time, u, tau=0.5, channel="y", conditions=(), **options):
    fmu = FMU(path, **options).covering([{"time": np.unique(time), channel: np.unique(time)}])
    return resample(run_here(fmu, {"time": time, "u": u, **dict(conditions)}, POINT | {"tau": tau}), channel, time)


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


@pytest.mark.parametrize("interface", INTERFACES)
@settings(max_examples=12, deadline=None, derandomize=True)
@given(seed=st.integers(0, 2**31), origin=st.sampled_from([0, -3, 1.7e9]))
def test_any_input_with_ramps_and_jumps_gives_the_closed_form(both, interface, seed, origin):
    rng = np.random.default_rng(seed)
    time = origin + np.cumsum(np.r_[0, 0.1, rng.choice([0, 0.003, 0.1, 0.7], 20)])
    u = rng.normal(size=time.size)
    actual = driven(both, time, u, interface=interface)
    np.testing.assert_allclose(actual, response(time, u, 0.5), atol=1e-4 if interface == "model-exchange" else 2e-3)


@pytest.mark.parametrize("options", [{}, {"interface": "co-simulation"}, {"interface": "co-simulation", "step": 1}])
def test_a_short_pulse_after_a_long_rest_is_not_missed(both, options):
    time, u = np.array([0, 400.2, 400.3, 400.4, 402, 600]), np.array([0, 0, 50, 0, 0, 0])
    assert driven(both, time, u, 50, **options)[4] == pytest.approx(response(time, u, 50)[4], rel=0.01)


@pytest.mark.parametrize("interface", INTERFACES)
def test_an_output_that_follows_its_input_directly_does_not_lag(both, interface):
    time, u = np.array([0, 1, 2, 2, 3.0]), np.array([0, 5, 1, -4, 2.0])
    assert driven(both, time, u, channel="u", interface=interface) == pytest.approx([0, 5, -4, -4, 2])


@pytest.mark.parametrize("interface", INTERFACES)
def test_a_held_input_keeps_its_own_samples(both, interface):
    time, u = np.arange(5.0), np.array([1, np.nan, 3, np.nan, np.nan])
    exact = 2 * -np.expm1(-2 * time) + 4 * -np.expm1(-2 * np.maximum(time - 2, 0))
    np.testing.assert_allclose(driven(both, time, u, hold=["u"], interface=interface), exact, atol=1e-3)


@pytest.mark.parametrize(("variable", "euler", "error"), [("true", 0, 0.001), ("true", 1, 0.02), ("false", 0, 0.02)])
def test_an_hourly_default_step_does_not_delay_the_response(tmp_path, library, variable, euler, error):
    """Holding each hour's first value would be wrong by 0.24."""
    path = lag.write_fmu(tmp_path / "lag.fmu", library, step='stepSize="3600"', edits=[("true", variable)])
    time = np.arange(73) * 3600.0
    u = np.sin(2 * np.pi * time / 86400)
    actual = driven(path, time, u, 7200, conditions={"euler": euler})
    np.testing.assert_allclose(actual, response(time, u, 7200), atol=error)


@pytest.mark.parametrize("interface", INTERFACES)
def test_measured_times_between_coarse_steps_are_simulated_and_not_interpolated(both, interface):
    time = np.array([0.3, 1.55, 2.8])
    output = run_here(FMU(both, interface=interface).covering([{"time": time, "y": time}]))
    np.testing.assert_allclose(resample(output, "y", time), -2 * np.expm1(-2 * time), atol=2e-5)


def test_model_exchange_is_the_default_and_follows_its_tolerance(both):
    def error(**options):
        output = run_here(FMU(both, **options), {"euler": 1})
        return np.abs(output["y"] + 2 * np.expm1(-2 * output["time"])).max()

    assert error(tolerance=1e-10) < 1e-8 < error() < 2e-5 < error(interface="co-simulation")


def test_an_error_inside_the_solver_fails_the_run(both):
    with pytest.raises(RunFailed, match="fmi2GetDerivatives failed"):
        run_here(FMU(both), {"u": 1000})


def test_a_worker_has_a_folder_of_its_own_with_the_named_files(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "y0.txt").write_text("7")
    first, second = FMU(path, files=["y0.txt"]), FMU(path, files=["y0.txt"])
    assert [run_here(fmu)["y"][0] for fmu in (first, first, second, FMU(path))] == [7, 8, 7, 0]
    assert (tmp_path / "y0.txt").read_text() == "7"


def test_an_edit_of_a_named_file_stops_the_study(path, tmp_path):
    (start := tmp_path / "y0.txt").write_text("7")
    with pytest.raises(JaxcalError, match=r"edited while the study ran: y0\.txt changed"):
        run_all(FMU(path, files=[start]), [POINT] * 3, on_run=lambda run: start.write_text("70"))


@pytest.mark.parametrize(
    "fault",
    [
        ('"calculatedParameter" variability="fixed"', '"parameter" variability="constant"'),
        ('"parameter" variability="fixed"', '"parameter"'),
        ('<Real start="0"', '<Real declaredType="Missing" derivative="99" start="0"'),
        ("<Derivatives>", '<Outputs><Unknown index="99" dependencies="1  2"/></Outputs><Derivatives>'),
        ("<ModelVariables>", '<TypeDefinitions><SimpleType name="a"/></TypeDefinitions><ModelVariables>'),
    ],
)
def test_a_vendors_harmless_mistakes_are_passed_over(tmp_path, library, fault):
    output = run_here(FMU(lag.write_fmu(tmp_path / "lag.fmu", library, edits=[fault])))
    np.testing.assert_allclose(output["y"], lag.simulate(POINT)["y"], atol=1e-12)


def test_a_study_file_leaves_a_discrete_input_to_be_held(tmp_path, library):
    lag.write_fmu(
        tmp_path / "lag.fmu", library, edits=[('causality="input"', 'causality="input" variability="discrete"')]
    )
    gears = {0: 1.0, 8: 5.0}
    (tmp_path / "log.csv").write_text("time,gear,y\n" + "".join(f"{t},{gears.get(t, '')},0\n" for t in range(11)))
    (tmp_path / "study.toml").write_text(
        '[simulator]\nfmu = "lag.fmu"\n[parameters]\ntau = [1, 2]\n'
        '[[experiment]]\nfile = "log.csv"\ninputs = { u = "gear" }\nchannels = ["y"]'
    )
    study = load_study(tmp_path / "study.toml")
    output = run_here(study.simulator, study.experiments[0].conditions)
    exact = response(np.array([0.0, 7, 8, 8, 10]), np.array([1.0, 1, 1, 5, 5]), 0.5)
    np.testing.assert_allclose(resample(output, "y", np.array([7.0, 10])), exact[[1, -1]], atol=1e-3)


def test_a_study_file_names_a_corrected_description_and_the_other_options(tmp_path, library, both):
    broken = lag.write_fmu(tmp_path / "lag.fmu", library, edits=[("</ModelVariables>", "")])
    with pytest.raises(JaxcalError, match=r'faulty.*description="corrected\.xml"'):
        FMU(broken)
    with zipfile.ZipFile(both) as archive:
        archive.extract("modelDescription.xml", tmp_path)
    (tmp_path / "y0.txt").write_text("7")
    (tmp_path / "log.csv").write_text("time,u,y\n0,1,0\n4,9,0\n")
    (tmp_path / "study.toml").write_text(
        '[simulator]\nfmu = "lag.fmu"\ndescription = "modelDescription.xml"\nfiles = ["y0.txt"]\n'
        'interface = "co-simulation"\ntolerance = 1e-8\n[parameters]\ntau = [1, 2]\n'
        '[[experiment]]\nfile = "log.csv"\ninputs = ["u"]\nhold = ["u"]\nchannels = ["y"]'
    )
    study = load_study(tmp_path / "study.toml")
    output = run_here(fmu := study.simulator, study.experiments[0].conditions)
    assert (fmu.interface, fmu.tolerance) == ("co-simulation", 1e-8)
    np.testing.assert_allclose(output["y"], 2 + 5 * np.exp(-2 * output["time"]), atol=0.01)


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
        ({"time": [1, 0], "u": [1, 2]}, "never decrease"),
        ({"time": [0, 1], "u": [np.nan, np.nan]}, "blank throughout"),
        ({"time": [0, 1], "u": [1, np.inf]}, "finite number"),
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
    with pytest.raises(JaxcalError, match="no interface 'model-exchange'"):
        FMU(path, interface="model-exchange")
    with pytest.raises(JaxcalError, match="lacks the file"):
        FMU(lag.write_fmu(tmp_path / "misnamed.fmu", library, edits=[('Identifier="lag"', 'Identifier="other"')]))
    with pytest.raises(JaxcalError, match="neither co-simulation nor model exchange"):
        FMU(lag.write_fmu(tmp_path / "clocks.fmu", library, 3, kind="ScheduledExecution"))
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


def test_a_calibrated_fmu_is_validated_on_a_longer_log_and_exported(both, tmp_path):
    from fmpy.ssp.ssd import read_ssv

    def logged(end):
        time = np.linspace(0, end, 41)
        y = np.random.default_rng(end).normal(response(time, np.ones(41), 0.5), 0.02)
        return Experiment({"time": time, "y": y}, {"u": 1.0})

    parameters = {"gain": (1, 3), "tau": 0.5}
    result = calibrate(FMU(both), parameters, logged(2), budget=15, store=tmp_path, progress=False)
    assert result.validate(logged(5), n_runs=5).passed
    result.export(tmp_path)
    read = read_ssv(str(tmp_path / "lag.ssv"))  # it checks the file against the standard's schema
    assert {one.name: float(one.value) for one in read.parameters} == result.best


def test_an_fmu_can_be_called_once(path):
    time = np.array([0.0, 2.0])
    output = FMU(path)(POINT, conditions={"time": time, "u": np.ones(2)})
    np.testing.assert_allclose(output["y"][-1], POINT["gain"] * (1 - np.exp(-2 / POINT["tau"])), rtol=1e-2)


@pytest.mark.parametrize("prior", [(1, 8), 2.5, Parameter(choices=[1, "two"])])
def test_a_prior_that_does_not_suit_an_integer_variable_is_refused_before_any_run(tmp_path, library, prior):
    fmu = FMU(lag.write_fmu(tmp_path / "lag.fmu", library, edits=[('<Real start="0"/>', '<Integer start="0"/>')]))
    with pytest.raises(JaxcalError, match=r"'y0' cannot be .* need the option integer"):
        Study({"tau": (0.1, 1), "y0": prior}, lag.simulate(POINT), simulator=fmu)
    Study({"tau": (0.1, 1), "y0": Parameter((1, 8), integer=True)}, lag.simulate(POINT), simulator=fmu)


def test_a_store_of_format_1_goes_on_with_co_simulation_in_constant_steps(tmp_path, both):
    study = {"parameters": {"tau": (0.1, 1), "gain": 2}, "measured": lag.simulate(POINT), "store": tmp_path}
    with Study(**study, goal="fit", simulator=FMU(both, interface="co-simulation", step=0.1)) as old:
        parts = {name: old.store.setting.parts[name] for name in list(old.store.setting.parts)[:5]}
        old.store.note("setting", {"names": ["tau", "gain"], "conditions": [{}], "version": "auto-1", "parts": parts})
    for _ in range(2):
        with Study(**study, goal="fit", simulator=FMU(both)) as new:
            assert new.simulator.interface == "co-simulation"
            assert all(map(np.array_equal, run_here(new.simulator).values(), run_here(old.simulator).values()))
    assert list(parts) == ["kind of simulator", "the FMU's content", "start_time", "stop_time", "step"]


@pytest.mark.parametrize(("gain", "y0"), [(0, 1e-9), (1e-9, 0), (1e-4, 3e-4)])
def test_model_exchange_is_as_accurate_for_a_small_state(both, gain, y0):
    output = run_here(FMU(both, step=0.2), inputs={"gain": gain, "y0": y0, "tau": 0.5})
    exact = gain + (y0 - gain) * np.exp(-2 * output["time"])
    np.testing.assert_allclose(output["y"], exact, atol=5e-3 * max(gain, y0) if not y0 else 2e-5 * max(gain, y0))


def test_a_solver_that_stalls_goes_on_with_the_nominal_values(both, monkeypatch):
    monkeypatch.setattr("jaxcal.runs.simulators.fmu.model_exchange._LEVELS", [(0, 3), (1, 1000)])
    output = run_here(FMU(both))
    np.testing.assert_allclose(output["y"], -2 * np.expm1(-2 * output["time"]), atol=2e-5)


def test_without_cvode_the_default_is_co_simulation(both, monkeypatch):
    def unloadable(name):
        raise OSError(name)

    monkeypatch.setattr("jaxcal.runs.simulators.fmu.description.import_module", unloadable)
    assert FMU(both).interface == "co-simulation"
    with pytest.raises(JaxcalError, match="CVode solver, which does not load"):
        FMU(both, interface="model-exchange")
