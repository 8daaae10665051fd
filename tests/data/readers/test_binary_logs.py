from datetime import datetime, time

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


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_a_vbox_clock_runs_through_midnight(tmp_path, line_end):
    lines = ["[header]", "velocity kmh", "", "[column names]", "time velocity", "", "[data]"]
    (tmp_path / "log.vbo").write_bytes(line_end.join([*lines, "235959.90 036.0 ", "000000.00 072.0 "]).encode())
    series = read_series(tmp_path / "log.vbo", units={"velocity": "m/s"})
    np.testing.assert_allclose([series["time"], series["velocity"]], [[0, 0.1], [10, 20]])


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "mf4", "mat", "vbo", "csv", "csv.gz"])
def test_a_damaged_file_gets_a_message(tmp_path, suffix):
    (tmp_path / f"log.{suffix}").write_bytes(np.random.default_rng(0).bytes(3000))
    with pytest.raises(JaxcalError, match=f"log.{suffix}"):
        read_series(tmp_path / f"log.{suffix}")
