import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcal import Experiment, JaxcalError
from jaxcal.data.series import NotCovered, as_output, as_series, resample


def measured(**columns):
    return as_series(columns, source="log")


def test_rows_that_share_a_time_merge_into_their_mean():
    series = measured(time=[0, 1, 1, 2], a=[1, 2, 4, 5], b=[np.nan, np.nan, 7, 8])
    np.testing.assert_equal(series, {"time": [0, 1, 2], "a": [1, 3, 5], "b": [np.nan, 7, 8]})


def test_at_a_step_the_measurement_is_the_value_after_it():
    series = measured(time=[0, 1, 1, 2], a=[1.0, 1.1, 5.0, 5.1], b=[7, 8, 9, 10])
    np.testing.assert_equal(series, {"time": [0, 1, 2], "a": [1, 5, 5.1], "b": [7, 9, 10]})


def test_two_records_in_one_table_are_not_averaged():
    with pytest.raises(JaxcalError, match="20 times repeat with different values of 'a', first in row 2"):
        measured(time=np.repeat(np.arange(20), 2), a=np.tile([1, 9], 20))


def test_a_log_with_its_newest_row_first_is_reversed():
    np.testing.assert_equal(measured(time=[2, 1, 0], a=[5, 6, 7]), {"time": [0, 1, 2], "a": [7, 6, 5]})


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"time": [0, 2, 1, 3], "a": [1, 2, 3, 4]}, "backwards in row 3"),
        ({"time": [0, np.nan], "a": [1, 2]}, "row 2 has values but no time"),
        ({"time": [0, 1], "a": [1, 2], "b": [np.nan, None]}, "'b' is blank throughout"),
        ({"time": [0, 1], "a": [1, np.inf]}, "infinite in row 2"),
        ({"time": [0, 1], "a": ["on", "off"]}, "'a' is not a list of real numbers"),
        ({"time": [0, 1], "a": [1j, 2]}, "'a' is not a list of real numbers"),
        ({"time": [0, 1], "a": [1, 2, 3]}, "3 values for 2 times"),
        ({"time": [0, 1]}, "no channel"),
        ({"time": [], "a": []}, "at least one"),
        ({"x": [0, 1], "a": [1, 2]}, "no 'time'"),
    ],
)
def test_bad_data_are_refused_with_the_cause(columns, message):
    with pytest.raises(JaxcalError, match=message):
        measured(**columns)


def test_a_frame_with_a_date_index_and_missing_values():
    index = pd.date_range("2025-03-30 01:59:59.999", periods=3, freq="ms", tz="Europe/Paris")
    frame = pd.DataFrame({"a": pd.array([1, None, 3], "Int64"), "on": [True, False, True]}, index)
    np.testing.assert_equal(Experiment(frame).measured, {"time": [0, 1e-3, 2e-3], "a": [1, np.nan, 3], "on": [1, 0, 1]})


def test_an_experiment_does_not_follow_later_changes_to_its_arrays():
    values = np.array([1.0, 2.0])
    experiment = Experiment({"time": [0, 1], "a": values})
    values[0] = 9
    assert experiment.measured["a"][0] == 1


def test_an_output_is_copied_out_of_a_reused_buffer():
    buffer = np.zeros(2)
    output = as_output({"time": [0, 1], "y": buffer})
    buffer += 1
    assert not output["y"].any()


@pytest.mark.parametrize("unusable", [["a", "b"], [1j, 2j], 3.0, [[1, 2], [3, 4]], [1, 2, 3], None])
def test_an_unusable_channel_matters_only_if_it_was_measured(unusable):
    output = as_output({"time": [0, 1], "y": [[0], [2]], "extra": unusable})
    assert resample(output, "Y", np.array([0.5])) == 1
    with pytest.raises(JaxcalError, match="'extra' is text, complex or of the wrong shape"):
        resample(output, "extra", np.array([0.5]))


def test_at_an_event_the_later_value_counts():
    output = as_output({"time": [0, 1, 1, 2], "y": [0, 1, 5, 6]})
    np.testing.assert_equal(resample(output, "y", np.array([0.5, 1, 1.5])), [0.5, 5, 5.5])


@pytest.mark.parametrize("start", [0.0, 1.7e9])
def test_a_run_that_ends_one_step_early_is_not_padded(start):
    times = start + np.arange(1000) / 100
    with pytest.raises(NotCovered):
        resample(as_output({"time": times[:-1], "y": times[:-1]}), "y", times)


def test_times_rounded_to_float32_still_cover_the_data():
    times = 0.1 + np.arange(650) / 100
    output = as_output({"time": times.astype(np.float32), "y": times})
    np.testing.assert_allclose(resample(output, "y", times), times, atol=1e-6)


@given(st.lists(st.tuples(st.integers(0, 40), st.floats(-1e6, 1e6)), min_size=1, max_size=8, unique_by=lambda r: r[0]))
def test_repeating_whole_rows_changes_nothing(rows):
    time, values = np.array(sorted(rows)).T
    np.testing.assert_equal(measured(time=time.repeat(3), a=values.repeat(3)), {"time": time, "a": values})
