from functools import partial

import numpy as np
from scipy import stats

from jaxcal.strategies.stochastic.likelihood import emulate
from jaxcal.strategies.stochastic.summaries import fit_summaries
from jaxcal.strategies.stochastic.traces import Trace
from jaxcal.surrogates import density
from jaxcal.surrogates.moments import Moments
from tests.samplers.compiling import quick_compiling  # noqa: F401


def test_learnt_summaries_are_the_posterior_mean_and_a_square_where_the_sign_does_not_show():
    rng = np.random.default_rng(0)
    points = rng.standard_normal((4000, 2))
    features = np.column_stack([points[:, 0], points[:, 1] ** 2 - 1]) + rng.standard_normal((4000, 2))
    coefficients = fit_summaries(points, features, np.array([1, 2]), robust=False)[0]
    # Each slope is the signal's share of its feature's variance: 1 of 2, and 2 of 3.
    np.testing.assert_allclose(coefficients, [[1 / 2, 0, 0], [0, 0, 2 / 3]], atol=0.04)


def test_scatter_with_two_peaks_gets_a_neural_density_that_has_both(monkeypatch):
    monkeypatch.setattr(density, "fit_neural_density", partial(density.fit_neural_density, n_steps=300))
    rng = np.random.default_rng(0)
    points = rng.uniform(-1, 1, (400, 1))
    runs = points + rng.choice([-0.5, 0.5], (400, 1)) + rng.normal(0, 0.1, (400, 1))
    trace = Trace("y", np.zeros(1), np.vstack([[0.0], runs]))
    likelihood = emulate(points, [trace], None, thorough=True, seed=0)
    grid = np.linspace(-1, 1, 201)
    found, exact = np.exp(likelihood(grid[:, None])), stats.norm.pdf(np.abs(grid), 0.5, 0.1)
    assert not isinstance(likelihood.density, Moments)
    assert np.abs(found / found.sum() - exact / exact.sum()).sum() / 2 < 0.2  # a Gaussian's distance is over 0.5
