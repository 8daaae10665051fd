import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxcal.analysis import check_emulator, random_runs_to_match, random_search_curve


def distance(y, z):
    return jnp.linalg.norm(y - z)


@given(st.integers(0, 1000))
def test_the_gap_is_at_most_the_model_error(seed):
    rng = np.random.default_rng(seed)
    check = check_emulator(distance, *rng.normal(size=(3, 6)), *rng.normal(size=(2, 5, 6)))
    assert check.gap <= check.model_error
    assert np.all(check.held_out_gaps <= check.held_out_model_errors)


def test_ranks_count_held_out_runs_and_skip_failed_ones():
    zero, held_out = np.zeros(6), np.outer([1, 2, 3, 4, np.nan], np.ones(6))
    check = check_emulator(distance, zero, zero + 3.5, zero, held_out, np.zeros((5, 6)))
    assert check.gap_rank == check.model_error_rank == 0.75
    perfect = check_emulator(distance, zero, zero + 1, zero + 1, held_out, held_out)
    assert perfect.gap == perfect.model_error == 0


def test_the_random_search_curve_matches_repeated_searches():
    rng = np.random.default_rng(0)
    pool = rng.exponential(size=20_000)
    searches = np.minimum.accumulate(rng.choice(pool, (20_000, 50)), axis=1)
    sizes = np.array([1, 10, 50])
    curve = random_search_curve(pool, sizes)
    np.testing.assert_allclose(curve, np.quantile(searches[:, sizes - 1], 0.95, axis=0), rtol=0.03)
    assert random_runs_to_match(pool, curve[2]) == pytest.approx(50, abs=1)
    assert random_runs_to_match(pool, np.array([-1.0, 1e9])).tolist() == [np.inf, 1]
