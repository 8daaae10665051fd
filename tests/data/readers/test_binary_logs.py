import warnings
from datetime import datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from jaxcal import JaxcalError, read_series

TIME, SPEED = np.array([0, 0.5, 1]), np.array([10.5, -11.125, 1e-7])
CLEAN = {"time": TIME, "speed": SPEED}


def save_workbook(path, **sheets):
    book = pytest.importorskip("openpyxl").Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.mark.parametrize(
    "stamps",
    [
        TIME.tolist(),
        ["0", "0,5", "1"],
        [datetime(2025, 5, 14, 10, 0, int(t), int(t % 1 * 1e6)) for t in TIME],
        [time(10, 0, int(t), int(t % 1 * 1e6)) for t in TIME],
    ],
)
def test_a_sheet_with_a_title_and_units_behind_a_cover_sheet(tmp_path, stamps):
    rows = [[None, *row] for row in zip(stamps, SPEED.tolist(), strict=True)]
    log = [["Brake test"], [], [None, "Time", "Speed"], [None, "s", "km/h"], *rows[:2], [], rows[2]]
    path = save_workbook(tmp_path / "log.XLSX", About=[["Driver", "Kim"]], Log=log)
    np.testing.assert_equal(read_series(path, channels=["speed"]), CLEAN)


def test_a_name_on_two_sheets_is_never_picked_silently(tmp_path):
    path = save_workbook(tmp_path / "log.xlsx", dry=[["time", "y"], [0, 1]], wet=[["time", "y"], [0, 2]])
    with pytest.raises(JaxcalError, match="'dry/y', 'wet/y'"):
        read_series(path, channels=["y"])
    assert read_series(path, channels=["y"], group="wet")["y"] == 2


def test_parquet_with_a_column_or_an_index_of_times(tmp_path):
    pytest.importorskip("pyarrow")
    pd.DataFrame(CLEAN).to_parquet(tmp_path / "column.parquet")
    stamps = pd.Timestamp("2025-05-14", tz="UTC") + pd.to_timedelta(TIME, "s")
    pd.DataFrame({"speed": SPEED, "note": "dry"}, stamps).to_parquet(tmp_path / "index.parquet")
    for name in ("column", "index"):
        np.testing.assert_equal(read_series(tmp_path / f"{name}.parquet"), CLEAN)


def test_parquet_with_an_evenly_spaced_index_and_decimals(tmp_path):
    pytest.importorskip("pyarrow")
    frame = pd.DataFrame({"y": [Decimal("1.50"), None, Decimal("2.25")]}, pd.RangeIndex(5, 35, 10, name="time"))
    frame.to_parquet(tmp_path / "log.parquet")
    np.testing.assert_equal(read_series(tmp_path / "log.parquet"), {"time": [5, 15, 25], "y": [1.5, np.nan, 2.25]})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("version", ["v7", "v7.3"])
def test_matlab_tables_beside_structs_and_strings(tmp_path, version):
    variables = {
        "run": {"t": TIME, "speed": SPEED},
        "plain": pd.DataFrame({"time": TIME, "gap": SPEED}),
        "timed": pd.DataFrame({"load": SPEED}, pd.Index((2 * TIME).astype("m8[s]"), name="Time")),
        "note": np.array([["dry"]], np.dtypes.StringDType()),
    }
    pytest.importorskip("matio").save_to_mat(path := tmp_path / "log.mat", variables, version=version)
    for name in ("run.speed", "gap", "plain.gap"):
        np.testing.assert_equal(read_series(path, channels={"speed": name}), CLEAN)
    np.testing.assert_equal(read_series(path, group="timed"), {"time": [0, 1, 2], "load": SPEED})


def test_a_modelica_result_has_its_names_units_aliases_and_events(tmp_path):
    def transposed(*texts):
        return np.array(["".join(letters) for letters in zip(*(text.ljust(20) for text in texts), strict=True)])

    result = {
        "Aclass": np.array(["Atrajectory", "1.1".ljust(11), " " * 11, "binTrans".ljust(11)]),
        "name": transposed("time", "car.v", "der(car.gap)", "car.m"),
        "description": transposed("Time [s]", "Speed [m/s|km/h]", "Gear [0|1|2]", "Mass [kg]"),
        "dataInfo": np.array([[0, 1, 0, -1], [2, 2, 0, -1], [2, -2, 0, -1], [1, 2, 0, 0]], np.int32).T,
        "data_1": np.array([[0.0, 2], [1500, 1500]]),
        "data_2": np.array([[0.0, 1, 1, 2, 2], [10, 10, 0, 0, 0]]),
    }
    savemat(tmp_path / "result.mat", result, format="4")
    series = read_series(tmp_path / "result.mat", units={"car.v": "km/h"})
    expected = {"time": [0, 1, 1, 2], "car.v": [36, 36, 0, 0], "der(car.gap)": [-10, -10, 0, 0], "car.m": [1500] * 4}
    assert {name: values.round(9).tolist() for name, values in series.items()} == expected


def test_tdms_waveforms_keep_their_rates_and_starts(tmp_path):
    nptdms = pytest.importorskip("nptdms")
    start = np.datetime64("2025-05-14T10:00:00")
    fast = {"wf_increment": 0.5, "wf_start_offset": 0.0, "wf_start_time": start, "unit_string": "km/h"}
    slow = {"wf_increment": 2.0, "wf_start_offset": 0.25, "wf_start_time": start + 1}
    channels = [("rig", "speed", SPEED, fast), ("rig", "temp", np.float32([20, -999.9, 22]), slow)]
    channels += [("notes", "Time", TIME, {"wf_increment": 1.0}), ("notes", "gap", SPEED, {"wf_increment": 1.0})]
    with nptdms.TdmsWriter(path := tmp_path / "log.tdms") as writer:
        writer.write_segment([nptdms.ChannelObject(*channel) for channel in channels])
    np.testing.assert_equal(read_series(path, channels={"speed": "gap"}), CLEAN)
    frame = pd.DataFrame(read_series(path, group="rig", units={"speed": "m/s"}, missing=-999.9))
    np.testing.assert_allclose(frame[["time", "speed"]].dropna(), np.c_[TIME, SPEED / 3.6])
    np.testing.assert_equal(frame[["time", "temp"]].dropna().to_numpy(), [[1.25, 20], [5.25, 22]])


def test_matlab_vectors_structs_and_matrices(tmp_path):
    path = tmp_path / "log.mat"
    savemat(path, {"run": {"t": TIME, "speed": SPEED[:, None], "note": "dry"}, "table": np.c_[TIME, SPEED], "k": 3})
    np.testing.assert_equal(read_series(path, channels=["speed"]), CLEAN)
    np.testing.assert_equal(read_series(path, "table(:,1)", {"speed": "table(:,2)"}), CLEAN)


@pytest.fixture
def mdf(tmp_path):
    asammdf = pytest.importorskip("asammdf")
    fast, slow = np.arange(200) / 100, np.array([0.505, 1.505])
    with asammdf.MDF(version="4.10") as file:
        speed = asammdf.Signal(np.arange(200), fast, "km/h", "speed", conversion={"a": 3.6, "b": 0.0})
        torque = asammdf.Signal(fast, fast, name="torque", invalidation_bits=fast < 1)
        file.append([speed, torque, asammdf.Signal(fast, fast, name="status")], acq_name="fast")
        file.append([asammdf.Signal(2 * slow, slow, name=name) for name in ("temp", "status")], acq_name="slow")
        return file.save(tmp_path / "log.mf4")


def test_mdf_groups_keep_their_own_times(mdf):
    frame = pd.DataFrame(read_series(mdf, channels=["Speed", "temp", "torque"], units={"Speed": "m/s"}))
    assert len(frame) == 202
    np.testing.assert_allclose(frame.Speed.dropna(), np.arange(200))
    np.testing.assert_equal(frame[["time", "temp"]].dropna().to_numpy(), [[0.505, 1.01], [1.505, 3.01]])
    np.testing.assert_equal(frame.torque.dropna().to_numpy(), np.arange(100, 200) / 100)


def test_an_mdf_name_in_two_groups_is_never_picked_silently(mdf):
    with pytest.raises(JaxcalError, match="'fast/status', 'slow/status'"):
        read_series(mdf, channels=["status"])
    assert read_series(mdf, channels={"status": "slow/status"})["time"].tolist() == [0.505, 1.505]


def save_mdf(path, *groups, version="4.10"):
    asammdf = pytest.importorskip("asammdf")
    with asammdf.MDF(version=version) as file:
        for signal in groups:
            file.append([asammdf.Signal(**signal)])
        return file.save(path)


@pytest.mark.parametrize(
    ("rule", "unit", "expected"),
    [
        ({"val_0": 255, "text_0": b"Init", "default_addr": {"a": 0.5, "b": -40}}, "", [-40, -39, np.nan]),
        ({"val_0": 255, "text_0": b"Init"}, "rpm", [0, 2, np.nan]),
        ({"lower_0": 250, "upper_0": 255, "text_0": b"Fault", "default_addr": {"a": 2, "b": 0}}, "", [0, 4, np.nan]),
        ({"val_0": 0, "text_0": b"N", "val_1": 255, "text_1": b"R"}, "", [0, 2, 255]),
        (
            {"val_0": 0, "text_0": b"N", "val_1": 255, "text_1": b"Gear_SNA", "default_addr": {"a": 1, "b": 0}},
            "",
            [0, 2, np.nan],
        ),
    ],
)
def test_mdf_error_codes_are_blank_and_named_states_are_numbers(tmp_path, rule, unit, expected):
    signal = {"samples": np.uint8([0, 2, 255]), "timestamps": TIME, "name": "y", "unit": unit, "conversion": rule}
    np.testing.assert_equal(read_series(save_mdf(tmp_path / "log.mf4", signal))["y"], expected)


def test_mdf_is_known_by_its_content_and_a_distance_is_not_taken_for_time(tmp_path):
    signal = {"samples": SPEED, "timestamps": TIME, "name": "speed"}
    path = save_mdf(tmp_path / "log.mdf", signal, version="3.30").rename(tmp_path / "log.dat")
    np.testing.assert_equal(read_series(path), CLEAN)
    path = save_mdf(tmp_path / "log.mf4", signal | {"master_metadata": ("distance", 3)})
    with pytest.raises(JaxcalError, match="no column is called time"):
        read_series(path)
    np.testing.assert_equal(read_series(path, "distance"), CLEAN)


def test_a_step_survives_beside_a_slower_group(tmp_path):
    fast = {"samples": np.array([0.0, 0, 9, 9]), "timestamps": np.array([0.0, 1, 1, 2]), "name": "u"}
    slow = {"samples": np.array([5.0, 6]), "timestamps": np.array([0.5, 1]), "name": "y"}
    expected = {"time": [0, 0.5, 1, 1, 2], "u": [0, np.nan, 0, 9, 9], "y": [np.nan, 5, 6, np.nan, np.nan]}
    np.testing.assert_equal(read_series(save_mdf(tmp_path / "log.mf4", fast, slow)), expected)


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_vbox_clock_runs_through_midnight(tmp_path, line_end):
    lines = ["[header]", "velocity kmh", "", "[column names]", "time velocity", "", "[data]"]
    (tmp_path / "log.vbo").write_bytes(line_end.join([*lines, "235959.90 036.0 ", "000000.00 072.0 "]).encode())
    series = read_series(tmp_path / "log.vbo", units={"velocity": "m/s"})
    np.testing.assert_allclose([series["time"], series["velocity"]], [[0, 0.1], [10, 20]])


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "mf4", "mat", "tdms", "vbo", "csv", "csv.gz"])
def test_a_damaged_file_gets_a_message(tmp_path, suffix):
    (tmp_path / f"log.{suffix}").write_bytes(np.random.default_rng(0).bytes(3000))
    with pytest.raises(JaxcalError, match=f"log.{suffix}"):
        read_series(tmp_path / f"log.{suffix}")


def save_tdms(path, **channels):
    nptdms = pytest.importorskip("nptdms")
    with nptdms.TdmsWriter(path) as writer:
        writer.write_segment([nptdms.ChannelObject("rig", name, *content) for name, content in channels.items()])
    return path


@pytest.mark.parametrize("year", ["1904", "2025"])
def test_tdms_waveforms_in_milliseconds_keep_their_starts(tmp_path, year):
    def starting(second):
        start = np.datetime64(f"{year}-01-01T00:00:0{second}")
        return SPEED, {"wf_increment": 500.0, "wf_xunit_string": "ms", "wf_start_time": start}

    series = read_series(save_tdms(tmp_path / "log.tdms", u=starting(0), y=starting(3)), units={"time": "s"})
    np.testing.assert_allclose(series["time"], [*TIME, *(TIME + 3)])
    np.testing.assert_equal(series["y"][3:], SPEED)


@pytest.mark.parametrize(("name", "given"), [("Time", None), ("Elapsed", "elapsed")])
def test_a_time_channel_serves_the_waveforms_of_its_tdms_group(tmp_path, name, given):
    path = save_tdms(tmp_path / "log.tdms", speed=(SPEED, {"wf_increment": 1.0}), **{name: (TIME,)})
    np.testing.assert_equal(read_series(path, given), CLEAN)


def test_times_in_two_units_are_not_mixed(tmp_path):
    path = save_workbook(
        tmp_path / "log.xlsx", a=[["t [s]", "u"], [0, 1], [1, 2]], b=[["t [ms]", "y"], [0, 3], [500, 4]]
    )
    with pytest.raises(JaxcalError, match="times in 'ms' and in 's'"):
        read_series(path)
    assert read_series(path, units={"time": "s"})["time"].tolist() == [0, 0.5, 1]


@pytest.mark.parametrize(
    ("states", "blank"),
    [
        (["No Error", "Error", "SNA"], [2]),
        (["Valid", "Invalid", "Not available"], [2]),
        (["Off", "Error", "GEAR_INVALID"], [1, 2]),
    ],
)
def test_an_mdf_state_is_blank_only_if_its_name_says_that_there_is_no_value(tmp_path, states, blank):
    asammdf = pytest.importorskip("asammdf")
    table = {f"val_{i}": i for i in range(3)} | {f"text_{i}": name.encode() for i, name in enumerate(states)}
    with asammdf.MDF() as file:
        file.append([asammdf.Signal(np.arange(3, dtype="u1"), TIME, name="state", conversion=table)])
        path = file.save(tmp_path / "log.mf4")
    np.testing.assert_equal(read_series(path)["state"], [np.nan if i in blank else i for i in range(3)])


def test_each_matlab_datetime_has_its_own_time_zone(tmp_path, monkeypatch):
    matio = pytest.importorskip("matio")
    writers = pytest.importorskip("matio.utils.matconvert").PY_TO_MAT
    write, zones = writers["datetime"], iter([{"tz": np.array(["Asia/Tokyo"])}, {}])
    monkeypatch.setitem(writers, "datetime", lambda stamps: write(stamps) | next(zones))  # mat-io writes no zone
    tables = {
        name: pd.DataFrame({"speed": SPEED}, pd.date_range(start, periods=3, freq="h", name="Time"))
        for name, start in (("zoned", "2025-05-14 01:00"), ("plain", "2025-05-14 10:00"))
    }
    with warnings.catch_warnings(action="ignore"):
        matio.save_to_mat(tmp_path / "log.mat", tables)
    for name in tables:
        assert read_series(tmp_path / "log.mat", group=name, window=("11:00", "11:30"))["speed"] == SPEED[1]
