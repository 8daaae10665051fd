import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

from jaxcal.analysis import Rollout, fit_marginals, penalised_control
from jaxcal.errors import JaxcalError
from jaxcal.examples import climb

TIME = np.linspace(0, 1, 5)


@pytest.fixture(scope="module")
def around_one():
    return fit_marginals([(TIME, np.full(5, 1 + z)) for z in stats.norm.ppf((np.arange(2000) + 0.5) / 2000)], n_bins=1)


def hold(floor, level):
    return Rollout(level[0] ** 2, TIME, jnp.full((5, 1), level[0]), jnp.zeros(0), level - floor)


def test_a_gaussian_penalty_moves_the_optimum_as_in_one_dimension(around_one):
    weights = [0, 1, 4]
    sweep = penalised_control(jax.tree_util.Partial(hold, 0.1), around_one, [1.0], (-3, 3), weights)
    for weight, controls in zip(weights, sweep.controls, strict=True):
        exact = optimize.minimize_scalar(lambda u, w=weight: u**2 - w * np.exp(-((u - 1) ** 2) / 2), bounds=(0.1, 3))
        assert controls[0] == pytest.approx(exact.x, abs=0.02)


def test_constraints_that_cannot_be_met_are_reported(around_one):
    with pytest.raises(JaxcalError, match="missed by 2"):
        penalised_control(jax.tree_util.Partial(hold, 5.0), around_one, [1.0], (-3, 3), [1])


def test_controls_whose_cost_is_not_a_number_are_no_optimum(around_one):
    with pytest.raises(JaxcalError, match="finite cost"):
        penalised_control(
            lambda level: hold(0.1, level)._replace(cost=jnp.log(-level[0])), around_one, [1.0], (0, 3), [1]
        )


def test_a_climb_burns_more_fuel_and_scores_higher_as_the_penalty_grows():
    flown, *references = climb.simulated_climbs(jax.random.key(0), 41)
    sweep = climb.optimise(climb.flight_like(flown), fit_marginals(references, n_bins=8), [0, 100, 400])
    assert np.all(np.diff(sweep.cost) > 0) and np.all(np.diff(sweep.score) > 0)
    for path in sweep.rollouts:
        np.testing.assert_allclose(path.values[-1, :2], flown.values[-1, :2], rtol=1e-3)
