import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxcal import JaxcalError, samplers
from tests.samplers.problems import assert_matches, box, moments, normal

KEY = jax.random.key(0)
OBSERVED = np.array([1.0, -0.5])
POSTERIOR = OBSERVED / 1.25, np.sqrt(0.2)


def noisy(key, theta):
    return theta + 0.5 * jax.random.normal(key, theta.shape)


def exact(key, theta):
    return theta


def test_standard_and_shrunk_estimates_equal_scipys_density():
    simulated = np.random.default_rng(0).normal(size=(20, 3)) @ np.array([[1, 1, 0], [0, 1, 0], [0, 1, 100]])
    observed, mean, covariance = np.array([0.5, 1, -20]), simulated.mean(0), np.cov(simulated.T)
    shrunk = 0.7 * covariance + 0.3 * np.diag(np.diag(covariance))
    for options, matrix in [((), covariance), (("shrinkage", 0.3), shrunk)]:
        found = samplers.synthetic_log_likelihood(jnp.asarray(simulated), observed, *options)
        assert found == pytest.approx(stats.multivariate_normal.logpdf(observed, mean, matrix), rel=1e-5)


def test_the_unbiased_estimate_is_unbiased_where_the_standard_is_not():
    simulated, observed = jax.random.normal(KEY, (40_000, 8, 2)), jnp.array([0.3, -0.2])

    def ratio(estimator):
        logs = jax.jit(jax.vmap(lambda s: samplers.synthetic_log_likelihood(s, observed, estimator)))(simulated)
        return np.exp(logs).mean() / stats.norm.pdf(observed).prod()

    assert ratio("unbiased") == pytest.approx(1, abs=0.01)
    assert abs(ratio("standard") - 1) > 0.03


def test_an_unbiased_estimate_of_zero_has_a_gradient_of_zero():
    def estimate(shift):
        return samplers.synthetic_log_likelihood(jax.random.normal(KEY, (20, 2)) + shift, jnp.zeros(2), "unbiased")

    values, slopes = np.array(jax.jit(jax.vmap(jax.value_and_grad(estimate)))(jnp.array([0.99, 1.0, 1.01, 30.0])))
    assert slopes[1] == pytest.approx((values[2] - values[0]) / 0.02, rel=1e-2)
    assert (values[3], slopes[3]) == (-np.inf, 0)


def test_shrinkage_copes_with_more_summaries_than_simulations():
    simulated = jax.random.normal(KEY, (30, 40))
    found = jax.jit(samplers.synthetic_log_likelihood, static_argnums=2)(simulated, jnp.zeros(40), "shrinkage")
    assert found == pytest.approx(40 * stats.norm.logpdf(0), abs=3)
    with pytest.raises(JaxcalError, match="at least 41 simulations"):
        samplers.synthetic_log_likelihood(simulated, jnp.zeros(40))


@pytest.mark.parametrize(
    "options", [{"sampler": "smc", "chain_length": 10, "n_chains": 400}, {"n_chains": 400}], ids=str
)
def test_synthetic_likelihood_finds_the_conjugate_posterior(options):
    result = samplers.bsl(KEY, noisy, OBSERVED, normal(2), n_simulations=50, **options)
    assert_matches(result, *POSTERIOR)
    assert result.acceptance > 0.2
    assert result.tempering.log_evidence == pytest.approx(stats.norm.logpdf(OBSERVED, 0, 1.25**0.5).sum(), abs=0.15)


def test_summaries_of_another_shape_are_refused():
    with pytest.raises(JaxcalError, match=r"shape \(2,\), but the observed summaries have shape \(3,\)"):
        samplers.bsl(KEY, noisy, np.zeros(3), normal(2))


def test_rejection_gives_the_prior_truncated_to_the_tolerance():
    result = samplers.rejection_abc(KEY, exact, [1.0], normal(1), 20_000, tolerance=0.5)
    kept = np.asarray(result.draws)[np.asarray(result.weights) > 0, 0]
    assert stats.kstest(kept, stats.truncnorm(0.5, 1.5).cdf).pvalue > 0.01
    missed = samplers.rejection_abc(KEY, exact, [9.0], normal(1), 20_000, tolerance=0.5)
    assert missed.reason == samplers.Stop.BUDGET and np.count_nonzero(missed.weights) == 200


def test_abc_smc_finds_the_conjugate_posterior():
    result = samplers.abc_smc(KEY, noisy, OBSERVED, normal(2), 2000, tolerance=0.15)
    assert result.reason == samplers.Stop.TOLERANCE and result.distances.max() <= 0.15
    assert_matches(result, *POSTERIOR)


def test_an_unreachable_tolerance_keeps_the_budget_and_returns_the_last_population():
    result = samplers.abc_smc(KEY, noisy, OBSERVED, normal(2), 2000, tolerance=1e-9, budget=51_000)
    assert result.reason == samplers.Stop.BUDGET and result.n_simulations == 50_000
    assert result.distances.max() <= result.tolerance < 1
    assert result.weights.sum() == pytest.approx(1)


def test_abc_smc_stays_in_the_box_and_stops_when_whole_number_distances_can_fall_no_more():
    def counts(key, theta):
        return jnp.where(jnp.any(theta < 0), jnp.nan, jnp.floor(4 * theta))

    result = samplers.abc_smc(KEY, counts, [-1.0, 0.0], box([0, 0], [1, 1]))
    assert (result.reason, result.tolerance, result.n_failed) == (samplers.Stop.STALLED, 1, 0)
    assert_matches(result, 0.125, 0.25 / np.sqrt(12))


def bowl(theta):
    return jnp.sqrt(0.25 + (theta[0] - 1) ** 2)


def test_corrected_rd_smc_matches_quadrature_and_the_printed_one_forgets_the_prior():
    def spread(corrected):
        options = {"tolerance": bowl(np.zeros(2)), "corrected": corrected, "max_rounds": 60}
        runs = [samplers.rd_smc(jax.random.key(seed), bowl, normal(2), **options) for seed in range(5)]
        return np.median([moments(run)[1] for run in runs], 0)

    grid, tolerance = np.linspace(0, 2, 4001), np.sqrt(1.25) * 60 ** (-1 / 6)
    distances = np.sqrt(0.25 + (grid - 1) ** 2)
    weights = stats.norm.pdf(grid) * np.exp(-distances / tolerance) * (distances <= tolerance)
    np.testing.assert_allclose(spread(True), [np.sqrt(np.cov(grid, aweights=weights)), 1], rtol=0.08)
    assert spread(False)[1] > 5


def test_rd_smc_ends_when_its_tolerance_passes_the_least_loss():
    result = samplers.rd_smc(KEY, bowl, normal(2), tolerance=bowl(np.zeros(2)), corrected=False, max_rounds=500)
    assert result.reason == samplers.Stop.STALLED and 120 <= result.n_rounds <= 125
    assert samplers.weighted_mean(result.draws, result.weights)[0] == pytest.approx(1, abs=0.03)
    with pytest.raises(JaxcalError, match="No prior draw came within"):
        samplers.rd_smc(KEY, bowl, normal(2), tolerance=jnp.sqrt(0.1), corrected=False)
