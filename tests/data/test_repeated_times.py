"""Rows of one time: replicates count, steps stay, and tables that only look like replicates are refused."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcal.data.series import as_measured
from jaxcal.errors import JaxcalError


def measured(**columns):
    return as_measured(columns, "the log")


def curve(time):
    return 50 * np.exp(-time / 6)


@pytest.mark.parametrize(("n_times", "count"), [(6, 2), (10, 4), (40, 2), (30, 3)])
def test_replicates_all_count(n_times, count):
    time, whole = np.repeat(np.linspace(0, 30, n_times), count), 0
    for seed in range(30):
        values = np.random.default_rng(seed).normal(curve(time), 0.3 + 0.03 * curve(time))
        whole += np.array_equal(measured(time=time, a=values)["a"], values)
    assert whole >= 28


def test_replicates_may_be_sorted_by_value():
    time = np.repeat(np.arange(30.0), 3)
    values = np.sort(np.random.default_rng(0).normal(curve(time), 1).reshape(-1, 3)).ravel()
    assert len(measured(time=time, a=values)["a"]) == 90


def test_a_channel_that_was_measured_once_for_all_replicates_counts_once():
    time = np.repeat(np.arange(10.0), 3)
    series = measured(time=time, a=np.random.default_rng(0).normal(curve(time), 1), b=2 * time)
    assert series["b"][~np.isnan(series["b"])].tolist() == [*range(0, 20, 2)]


def test_a_clear_step_among_replicates_stays_a_step():
    time, rng = np.repeat(np.arange(20.0), 2), np.random.default_rng(1)
    values = rng.normal(np.arange(40) > 20, 0.01)
    np.testing.assert_equal(measured(time=time, a=values)["a"], np.delete(values, 20))


@given(rate=st.sampled_from([2, 5, 20]), seed=st.integers(0, 99))
def test_rows_that_follow_the_signal_are_refused(rate, seed):
    time = np.arange(20 * rate) / rate
    with pytest.raises(JaxcalError, match=r"follow the signal.*more digits"):
        measured(time=np.floor(time), a=np.random.default_rng(seed).normal(curve(time), 0.2))


@given(count=st.integers(2, 5), is_shuffled=st.booleans(), seed=st.integers(0, 99))
def test_rows_that_form_separate_curves_are_refused(count, is_shuffled, seed):
    time, rng = np.arange(25.0), np.random.default_rng(seed)
    table = rng.normal(np.outer(20 + curve(time), 1 + 0.2 * np.arange(count)), 0.3)
    with pytest.raises(JaxcalError, match="separate curves"):
        measured(time=time.repeat(count), a=(rng.permuted(table, axis=1) if is_shuffled else table).ravel())
