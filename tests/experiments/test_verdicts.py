import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from scipy import integrate, stats

from experiments.shared import verdicts
from experiments.shared.printed import algorithm_6


def test_an_interval_of_a_mean_covers_it_95_times_in_100():
    found = np.array([verdicts.mean(sample) for sample in np.random.default_rng(0).normal(size=(600, 5))])
    assert np.mean((found[:, 1] < 0) & (found[:, 2] > 0)) == pytest.approx(0.95, abs=0.025)


def test_noise_a_near_tie_and_a_single_repeat_decide_nothing():
    assert [verdicts.Interval(*ends).below(1) for ends in [(0.9, 0.8, 0.99), (1, 0.9, 1.1), (2, 1.1, 3)]] == [
        True,
        None,
        False,
    ]
    assert verdicts.Interval(0.99, 0.985, 0.995).below(1, verdicts.TIE) is None
    assert verdicts.ratio([1.0], [100.0]).below(1) is None and verdicts.share([True] * 3).above(0.5) is None
    assert [verdicts.every(True, other) for other in (True, None, np.False_)] == [True, None, False]
    assert verdicts.every(None, False) is False


def test_algorithm_6_samples_the_density_cut_off_at_one():
    density = Partial(lambda points: jax.scipy.stats.norm.pdf(points[:, 0], 0, 0.1))
    draws, complete = algorithm_6(jax.random.key(0), density, jnp.array([-0.3]), jnp.array([0.3]), 5000)
    grid = np.linspace(-0.3, 0.3, 1001)
    mass = integrate.cumulative_trapezoid(np.minimum(stats.norm.pdf(grid, 0, 0.1), 1), initial=0)
    assert complete and stats.kstest(draws[:, 0], lambda x: np.interp(x, grid, mass / mass[-1])).pvalue > 0.01
