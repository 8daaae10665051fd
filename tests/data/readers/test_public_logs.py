"""Real files, each against a reading that uses none of the libraries behind ``read_series``."""

import struct
import zlib
from datetime import datetime

import numpy as np
import pytest

from jaxcal import JaxcalError, read_series


def split(path, separator, skip=0):
    names, *rows = (line.split(separator) for line in path.read_text("latin-1").splitlines()[skip:])
    return list(zip(names, zip(*rows, strict=True), strict=True))


def test_a_platoon_log_below_five_ragged_lines(data):
    path = data / "openacc-zalazone/dynamic_part7.csv"
    expected = {name: [float(cell or "nan") for cell in cells] for name, cells in split(path, ",", 5)}
    np.testing.assert_equal(read_series(path), {"time": expected.pop("Time"), **expected})


def test_stops_with_date_time_stamps(data):
    paths = list((data / "tesla-stop-sign").glob("*.csv"))
    assert len(paths) == 8
    for path in paths:
        columns, series = dict(split(path, ",")), read_series(path, "Time", ["speed"])
        stamps = [datetime.strptime(cell, "%d-%m-%Y %H:%M:%S.%f %z") for cell in columns["Time"]]
        assert series["time"].tolist() == [(stamp - stamps[0]).total_seconds() for stamp in stamps]
        assert series["speed"].tolist() == [float(cell) for cell in columns["Speed"]]


def test_tabs_with_decimal_commas(data):
    path = data / "file-formats/T-cell_pOCV_data.txt"
    expected = {name: [float(cell.replace(",", ".")) for cell in cells] for name, cells in split(path, "\t")}
    series = read_series(path, "time/s")
    assert {name: values.tolist() for name, values in series.items()} == {"time": expected.pop("time/s"), **expected}


def test_a_vbox_log(data):
    path = data / "file-formats/Example_File.VBO"
    rows = [line.split() for line in path.read_text("latin-1").partition("[data]")[2].strip().splitlines()]
    clock = [datetime.strptime(row.pop(1), "%H%M%S.%f") for row in rows]
    time, *channels = read_series(path).values()
    assert time.tolist() == [(stamp - clock[0]).total_seconds() for stamp in clock]
    np.testing.assert_equal(np.transpose(channels), np.array(rows, float))


def test_a_nested_matlab_struct(data):
    path = data / "file-formats/LGM50_5Ah_OCV.mat"
    unpacked = zlib.decompress(path.read_bytes()[136:])
    series = read_series(path, "refSoC", ["meanOCV", "meanHys"])
    assert series["time"].tolist() == list(range(101))
    assert 0 < unpacked.find(series["meanOCV"].tobytes()) < unpacked.find(series["meanHys"].tobytes())


def test_a_dymola_result_obeys_its_own_equations(data):
    series = read_series(data / "file-formats/dymola.mat", channels={"angle": "revolute1.phi", "rate": "revolute1.w"})
    assert np.trapezoid(series["rate"], series["time"]) == pytest.approx(series["angle"][-1] - series["angle"][0], 0.01)


def test_tables_that_matlab_wrote(data):
    pytest.importorskip("matio")
    series = read_series(data / "file-formats/tables.mat", group="timetable_with_attrs", units={"data1": "km/h"})
    np.testing.assert_allclose([series["time"], series["data1"]], [[0, 86400, 172800], [3.6, 7.2, 10.8]])


def mdf_groups(content):
    """The raw values of each group's whole-byte numeric channels, by following the blocks of ASAM MDF 4."""

    def block(address):
        kind, length, n_links = struct.unpack_from("<4s4xQQ", content, address)
        links = struct.unpack_from(f"<{n_links}Q", content, address + 24)
        return kind, links, content[address + 24 + 8 * n_links : address + length]

    def chain(address):
        while address:
            yield (found := block(address))
            address = found[1][0]

    def records(address):
        kind, _, body = block(address)
        if kind == b"##DL":
            return b"".join(records(link) for _, each, _ in chain(address) for link in each[1:] if link)
        assert kind == b"##DT"
        return body

    for _, links, _ in chain(block(64)[1][0]):
        _, group_links, group = block(links[1])
        n_rows, width, extra = struct.unpack_from("<8xQ8xII", group)
        table = np.frombuffer(records(links[2]), np.uint8, n_rows * (width + extra)).reshape(n_rows, -1)
        columns = {}
        for _, channel_links, channel in chain(group_links[1]):
            kind, shift, start, bits = struct.unpack_from("<2xBBII", channel)
            if kind in (0, 2, 4) and not shift and bits in (8, 16, 32, 64):
                raw = table[:, start : start + bits // 8].copy().view(f"<{'uif'[kind // 2]}{bits // 8}")
                columns[block(channel_links[2])[2].rstrip(b"\0").decode()] = raw.ravel()
        yield columns


def test_an_mdf_file_with_several_rates(data):
    pytest.importorskip("asammdf")
    path = data / "file-formats/ASAP2_Demo_V171.mf4"
    series, n_checked = read_series(path), 0
    factors = {"IDENTICAL": 1, "DISCRETE": 1, "LINEAR_MUL_2": 2}
    for columns in mdf_groups(path.read_bytes()):
        for name, raw in columns.items():
            if factor := factors.get(name.rpartition(".")[2]):
                known = ~np.isnan(series[name])
                np.testing.assert_equal(series[name][known], factor * raw.astype(float))
                np.testing.assert_allclose(series["time"][known], columns["time"], atol=1e-9)
                n_checked += 1
    assert n_checked > 15


def test_raw_can_frames_get_a_message(data):
    pytest.importorskip("asammdf")
    with pytest.raises(JaxcalError, match=r"only raw bus frames.*DBC"):
        read_series(data / "file-formats/00000170.MF4")
