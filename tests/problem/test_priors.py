import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

from jaxcal.errors import JaxcalError
from jaxcal.problem.parameters import Space
from jaxcal.problem.priors import marginal_of


@pytest.mark.parametrize(
    ("prior", "twin"),
    [
        (stats.truncate(stats.Normal(mu=2, sigma=1), lb=0), stats.truncnorm(-2, np.inf, 2, 1)),
        (stats.exp(stats.Normal()), stats.lognorm(1)),
    ],
)
def test_a_transformed_random_variable_of_scipy_equals_its_classic_twin(prior, twin):
    found, wanted = (marginal_of("a", one, log=False) for one in (prior, twin))
    assert found.support == wanted.support
    np.testing.assert_allclose(found.quantiles[80:-80], wanted.quantiles[80:-80], rtol=1e-6)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        *[(one, "over a million") for one in (stats.poisson(1e11), stats.zipf(1.5), stats.betabinom(10**8, 2, 2))],
        (dist.Poisson(1e11), "over a million"),
        (stats.poisson(-1), "not a valid distribution"),
        (stats.Normal, "family of distributions"),
    ],
)
def test_a_prior_that_cannot_be_tabulated_is_refused(prior, message):
    with pytest.raises(JaxcalError, match=message):
        marginal_of("a", prior, log=False)


def test_a_constraint_counts_comparisons_and_excludes_points_where_it_has_no_value():
    space = Space({"a": (-1, 1), "b": (-1, 1)}, constraints=["(a > 0) + (b > 0) <= 1", "not sqrt(a + 0.5) > 9"])
    points = space.table(space.design(200, 0))
    assert (points.min(axis=1) <= 0).all() and points["a"].min() >= -0.5 and (points > 0).any().all()
