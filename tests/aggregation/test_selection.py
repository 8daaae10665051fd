import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from jaxcal import aggregation
from tests.aggregation.oracles import least_squares_weights, mean_squares

KEY = jax.random.key(0)
N, T, M = 10, 30, 5
ZEROS = np.zeros((N, T))
seeds = st.integers(0, 10**6)


def draw(seed):
    rng = np.random.default_rng(seed)
    return rng.uniform(-1, 1, (N, T, M)) * rng.uniform(0.2, 1, M)


@given(seeds)
def test_hybrid_1_is_the_best_expert_at_each_time_and_hybrid_2_keeps_the_three_most_chosen(seed):
    errors = draw(seed) / np.abs(draw(seed)).mean(axis=(0, 1))
    squares = np.mean(errors**2, axis=0)
    np.testing.assert_allclose(mean_squares(aggregation.hybrid_weights(errors, ZEROS), errors), squares.min(axis=1))
    kept = np.argsort(-np.bincount(squares.argmin(axis=1), minlength=M), stable=True)[:3]
    second = aggregation.hybrid_weights(errors, ZEROS, keep=3)
    np.testing.assert_allclose(mean_squares(second, errors), squares[:, kept].min(axis=1))


@given(seeds, st.floats(0.01, 20))
def test_online_weights_follow_the_formula_and_keep_the_regret_bound(seed, eta):
    errors = draw(seed)
    losses = np.abs(errors)
    weights = np.asarray(aggregation.online_weights(errors, ZEROS, eta))
    np.testing.assert_allclose(weights, softmax(-eta * (losses.cumsum(axis=1) - losses), axis=-1), atol=1e-6)
    regret = (weights * losses).sum(axis=(1, 2)) - losses.sum(axis=1).min(axis=1)
    assert (regret <= np.log(M) / eta + eta * T / 8).all()


def test_eta_runs_from_the_plain_mean_to_following_the_leader_and_restarts_at_each_channel():
    errors = draw(0)
    np.testing.assert_allclose(aggregation.ewa_weights(KEY, errors, ZEROS, 0.0), 1 / M)
    weights = np.asarray(
        aggregation.online_weights(np.tile(errors, (1, 2, 1)), np.zeros((N, 2 * T)), np.inf, lengths=[T, T])
    )
    np.testing.assert_array_equal(weights[:, 1:T], np.eye(M)[np.abs(errors).cumsum(axis=1).argmin(axis=-1)[:, :-1]])
    np.testing.assert_array_equal(weights[:, :T], weights[:, T:])


@pytest.mark.parametrize("scale", [1e-9, 1e6])
def test_a_cross_validated_eta_suits_any_scale_and_cannot_beat_the_exact_weights_on_their_own_data(scale):
    errors = draw(0) * [1, 1, 5, 5, 100]
    risk = mean_squares(aggregation.ewa_weights(KEY, scale * errors, ZEROS), errors)
    assert (risk >= mean_squares(least_squares_weights(errors), errors)).all()
    assert risk[1:].mean() < 1.1 * np.mean(errors**2, axis=(0, 1)).min()
