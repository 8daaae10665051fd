"""A simulator's output against measured data, when either has dates or comes from a file."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcal import Experiment, JaxcalError, Study, read_series
from jaxcal.data.axis import axis_of
from jaxcal.data.readers import read_output
from jaxcal.data.series import NotCovered, as_output, resample
from jaxcal.runs.store.outputs import decode, encode

HOURS = pd.date_range("2025-03-29", periods=72, freq="h", tz="UTC")  # Paris goes over to summer time


def at_data(output, data):
    measured = Experiment(data).measured
    return resample(decode(*encode(output)), "y", measured["time"], axis_of(measured)).tolist()


def table(path, stamps, values):
    path.write_text("time,y\n" + "".join(f"{stamp},{value}\n" for stamp, value in zip(stamps, values, strict=True)))
    return path


@settings(max_examples=25)
@given(first=st.integers(0, 60), zones=st.tuples(*[st.sampled_from(["UTC", "Europe/Paris", "Asia/Kolkata"])] * 2))
def test_each_sample_meets_the_output_of_its_own_date(first, zones):
    output = as_output(pd.DataFrame({"y": np.arange(72)}, HOURS.tz_convert(zones[0])))
    data = {"time": HOURS[first : first + 9].tz_convert(zones[1]), "y": np.ones(9)}
    assert at_data(output, data) == list(range(first, first + 9))


@pytest.mark.parametrize(
    "options", [{}, {"time_zero": "start"}, {"time_zero": "2025-01-01"}, {"units": {"time": "day"}, "time_zero": 1}]
)
def test_a_window_a_new_zero_and_another_unit_keep_the_dates(tmp_path, options):
    log = table(tmp_path / "log.csv", HOURS[20:30].tz_convert("Europe/Paris"), np.ones(10))
    data = read_series(log, window=("2025-03-29 23:00Z", None), **options)
    assert at_data(read_output(table(tmp_path / "out.csv", HOURS, range(72))), data) == pytest.approx(range(23, 30))


def test_python_dates_and_clock_times(tmp_path):
    days = [date(2020, 1, 1) + timedelta(k) for k in range(5)]
    assert at_data(as_output({"time": days, "y": range(5)}), {"time": days[3:], "y": [1, 1]}) == [3, 4]
    clock = table(tmp_path / "out.csv", ["10:00:00", "10:01:40"], [0, 100])
    dated = as_output({"time": pd.to_datetime(["2025-05-14 10:00:00", "2025-05-14 10:01:40"]), "y": [0, 100]})
    (tmp_path / "day.csv").write_text("Date,Time,y\n2025-05-14,10:00:30,1\n2025-05-14,10:00:40,1\n")
    for log in (table(tmp_path / "log.csv", ["10:00:30", "10:00:40"], [1, 1]), tmp_path / "day.csv"):
        assert at_data(read_output(clock), log) == at_data(dated, log) == [30, 40]


def test_plain_numbers_count_from_the_first_date_of_the_other():
    assert at_data(as_output({"time": [0, 7200], "y": [0, 2]}), {"time": HOURS[5:7], "y": [1, 1]}) == [0, 1]
    assert at_data(as_output({"time": HOURS[5:8], "y": [0, 1, 2]}), {"time": [0, 3600], "y": [1, 1]}) == [0, 1]


def test_dates_that_cannot_be_aligned_get_a_message(tmp_path):
    output = as_output({"time": HOURS[2:], "y": np.ones(70)})
    with pytest.raises(NotCovered, match=r"covers times 2025-03-29 02:00.*measured from 2025-03-29 00:00"):
        at_data(output, {"time": HOURS[:3], "y": [1, 1, 1]})
    with pytest.raises(JaxcalError, match="only one has a time zone"):
        at_data(output, {"time": HOURS[5:7].tz_localize(None), "y": [1, 1]})
    with pytest.raises(JaxcalError, match="time_format"):
        at_data(output, table(tmp_path / "log.csv", ["03/04/2025 10:00", "03/04/2025 11:00"], [1, 1]))


def test_told_and_imported_runs_are_aligned():
    def output(gain):
        return {"time": HOURS, "y": gain * np.arange(72.0)}

    with Study({"gain": (0, 4)}, {"time": HOURS[30:40], "y": 2 * np.arange(30, 40)}, goal="fit", budget=20) as study:
        study.add_runs([({"gain": 1.0}, output(1))])
        while jobs := study.ask():
            for job in jobs:
                study.tell(job.id, output(job.request.inputs["gain"]))
        assert study.result().best["gain"] == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize("kind", [str, "datetime64[us, UTC]"])
def test_a_table_of_dated_runs_is_aligned(kind):
    runs = pd.concat(pd.DataFrame({"gain": gain, "time": HOURS, "y": gain * np.arange(72)}) for gain in (1.0, 2.0, 3.0))
    with Study({"gain": (0, 4)}, {"time": HOURS[30:40], "y": 2 * np.arange(30, 40)}, goal="fit") as study:
        study.add_runs(runs.astype({"time": kind}))
        assert study.result().best["gain"] == 2
        assert study.result().settings["experiments"][0]["time_zero"] == HOURS[30].isoformat()


def test_a_fortran_table_is_read_as_a_log_is(tmp_path):
    lines = ["RESULTS OF RUN", "  T0   TIME   Y[m]   Z", " 5 0.0D+00  0.25-100 1.0", " 5 0.1D+01 -0.15E+01 *****", ""]
    (tmp_path / "fort.7").write_text("\n".join(lines))
    output = read_output(tmp_path / "fort.7")
    assert resample(output, "y", np.array([0.0, 1])).tolist() == [0.25e-100, -1.5]
    with pytest.raises(JaxcalError, match=r"'\*+' in row 4 of 'Z' is not a number"):
        resample(decode(*encode(output)), "z", np.array([0.0]))
    with pytest.raises(JaxcalError, match="'oops' in row 3 of 'y'"):
        read_output(table(tmp_path / "out.csv", range(3), [1, "oops", 3]))
