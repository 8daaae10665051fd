"""The scales on which Hamiltonian chains move, against closed forms."""

import numpy as np
import pytest
from scipy import stats

from jaxcal.model.prior import NORMAL_SCORES
from jaxcal.strategies.curvature.coordinates import Bends, Scores

STATES = np.random.default_rng(0).standard_normal((16, 3))


def test_an_exponential_bend_has_the_inverse_and_the_force_of_a_lognormal():
    bends, u = Bends(np.array([1]), 0.5 * NORMAL_SCORES[None]), STATES
    y, lognormal = bends.of(u), stats.lognorm(0.5)
    values = np.exp(0.5 * u[:, 1])
    np.testing.assert_allclose(y[:, 1], (values - lognormal.mean()) / lognormal.std(), atol=1e-6)
    np.testing.assert_array_equal(y[:, [0, 2]], u[:, [0, 2]])
    np.testing.assert_allclose(bends.scores(y)[0], u, atol=1e-9)
    np.testing.assert_allclose(bends.scores(y)[1][:, 1], 0.5 * values / lognormal.std(), rtol=1e-6)
    force = (lognormal.logpdf(values + 1e-6) - lognormal.logpdf(values - 1e-6)) / 2e-6 * lognormal.std()
    np.testing.assert_allclose(bends.excess(y)[:, 1], force + y[:, 1], atol=1e-5)


def test_learnt_bends_straighten_an_exponential_and_a_power_and_skip_a_parameter_without_effect():
    quantiles = np.array([NORMAL_SCORES, 0.5 + 2.5 * stats.norm.cdf(NORMAL_SCORES), NORMAL_SCORES])
    scores = Scores(quantiles, np.ones(3, bool), np.zeros(3))
    x = scores.points(STATES)[0]
    bends = Bends.learnt(scores, STATES, np.column_stack([np.exp(-x[:, 0]), x[:, 1] ** -2, 0 * x[:, 2]]))
    assert bends.columns.tolist() == [0, 1]
    assert not Bends.learnt(Scores(quantiles, np.zeros(3, bool), np.zeros(3)), STATES, np.ones((16, 3))).columns.size
    for y, straight in zip(bends.of(STATES).T, (-np.exp(-x[:, 0]), -1 / x[:, 1]), strict=False):
        assert np.corrcoef(y, straight)[0, 1] == pytest.approx(1, abs=1e-3)
