"""Which samples are ordinary, in records whose faults are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcal.model.noise.errors import coloured
from jaxcal.model.noise.records import Record
from jaxcal.model.noise.screening import CLIPPED, HELD, screen
from jaxcal.model.noise.wild import wild_values

DECAY = np.exp(-np.linspace(0, 5, 200))


def noise(seed, rho=0.0):
    return 0.01 * coloured(np.random.default_rng(seed).standard_normal(200), rho)


def screened(measured, simulated=DECAY):
    record = Record(0, slice(0, len(measured)), np.arange(float(len(measured))), measured)
    return screen([record], [simulated - measured])[0]


@pytest.mark.parametrize("rho", [0.0, 0.8])
def test_clean_noise_is_rarely_given_outliers_growth_or_structure(rho):
    found = [screened(DECAY + noise(seed, rho)) for seed in range(200)]
    assert sum(one.memory.has_structure or np.isfinite(one.growth.knee) or one.kinds.any() for one in found) <= 6


def test_counts_are_ordinary():
    rate = 10 * DECAY + 0.05
    assert sum(screened(1.0 * np.random.default_rng(seed).poisson(rate), rate).kinds.any() for seed in range(100)) <= 2


@given(rows=st.sets(st.integers(0, 199), min_size=1, max_size=12), code=st.sampled_from([-0.5, 655.35, -9999, 3e38]))
def test_exactly_the_spoilt_samples_are_set_aside(rows, code):
    measured, rows = DECAY + noise(1), sorted(rows)
    measured[rows] = code
    found = screened(measured)
    assert np.flatnonzero(found.wild).tolist() == rows
    assert found.size == pytest.approx(np.delete(noise(1), rows).std(), rel=0.05)


@pytest.mark.parametrize("width", [1.0, 1.5, 4.0])
def test_a_missed_peak_is_structure_and_a_stuck_sensor_is_not(width):
    since = np.maximum(np.arange(200) - 90, 0) / width
    missed = screened(DECAY + noise(2) + since * np.exp(-since))
    stuck = screened(DECAY + noise(2) + 0.4 * (np.abs(np.arange(200) - 95) < 6))
    assert missed.memory.has_structure and not missed.wild.any()
    assert not stuck.memory.has_structure and stuck.wild.sum() == 11


def test_a_step_that_the_simulation_takes_one_sample_late_is_no_outlier():
    simulated, measured = (1.0 * (np.arange(200) >= at) for at in (101, 100))
    assert not screened(measured + noise(3), simulated).wild.any()


@pytest.mark.parametrize("place", [5, 100, 150, 400])
def test_a_spike_is_an_outlier_even_where_the_fit_is_poor(place):
    errors = np.random.default_rng(place).normal(0, 0.02, 600) + 2 * np.exp(-(((np.arange(600) - 120) / 40) ** 2))
    errors[place] = -655.35
    assert np.flatnonzero(wild_values(errors, np.zeros(600))).tolist() == [place]


@given(times=st.sampled_from([2, 5, 10]), seed=st.integers(0, 99))
def test_only_the_first_of_each_repeated_reading_is_fresh(times, seed):
    found = screened((DECAY + noise(seed))[::times].repeat(times))
    np.testing.assert_equal(found.kinds == HELD, np.arange(200) % times > 0)


@given(top=st.floats(0.3, 0.8), seed=st.integers(0, 99))
def test_a_limit_of_the_range_is_clipping_unless_the_simulator_has_that_plateau(top, seed):
    measured = np.minimum(DECAY + noise(seed), top)
    np.testing.assert_equal(screened(measured).kinds == CLIPPED, measured == top)
    plateau = np.minimum(DECAY, top)
    assert not np.isin(screened(plateau + noise(seed) * (plateau < top), plateau).kinds, [CLIPPED, HELD]).any()


@given(step=st.sampled_from([0.02, 0.05, 0.1]), seed=st.integers(0, 99))
def test_a_rounded_slow_signal_is_neither_clipped_nor_held(step, seed):
    measured = step * np.round((DECAY + 0.1 * noise(seed)) / step)
    assert not np.isin(screened(measured).kinds, [CLIPPED, HELD]).any()


@given(first=st.floats(0.01, 0.99), last=st.floats(0.01, 0.99), length=st.integers(1, 18))
def test_an_error_code_is_set_aside_with_the_samples_on_its_flanks(first, last, length):
    shares = np.zeros(200)
    shares[70 : 72 + length] = first, *[1] * length, last
    np.testing.assert_equal(screened(DECAY + noise(0) - 9999 * shares).wild, shares > 0)


def test_a_lone_sample_that_the_run_meets_is_no_plateau():
    simulated = np.minimum(DECAY, 0.2)
    measured = simulated + noise(0)
    measured[10] = simulated[10]
    assert not screened(measured, simulated).kinds.any()


@pytest.mark.parametrize(("n_parameters", "rho"), [(12, 0.0), (30, 0.0), (30, 0.8), (150, 0.0)])
def test_the_noise_that_a_fit_absorbs_is_no_structure_but_a_misfit_is(n_parameters, rho):
    times = np.linspace(0, 3, 4000)
    shapes = np.linalg.qr(np.sin(np.outer(times, np.arange(1, n_parameters + 1))))[0]

    def has_structure(errors):
        residual = errors - shapes @ (errors @ shapes)
        record = Record(0, slice(0, 4000), times, times - residual, n_parameters=n_parameters)
        return screen([record], [residual])[0].memory.has_structure

    noises = [coloured(np.random.default_rng(seed).standard_normal(4000), rho) for seed in range(10)]
    assert sum(map(has_structure, noises)) <= 1
    assert all(has_structure(one + 2 * np.sin(1.5 * n_parameters * times)) for one in noises)
