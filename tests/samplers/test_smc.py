from functools import partial

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from numpyro import distributions
from scipy import stats

from benchmarks.evidence_problems import corner, curved_ridges, ridge_sds
from benchmarks.sampler_tasks import sbibm, slcp, uniform
from jaxcal import JaxcalError, samplers
from tests.samplers.problems import assert_matches, box, linear, moments, normal

KEY = jax.random.key(0)
smc = partial(samplers.smc, move="random_walk")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"move": "mala", "waste_free": False, "n_chains": 4000, "chain_length": 8},
    ],
    ids=str,
)
def test_conjugate_posterior_and_evidence(options):
    problem = linear()
    result = smc(KEY, problem.log_likelihood, normal(3), **options)
    assert_matches(result, problem.mean, problem.sd)
    covariance = np.cov(result.draws.T, aweights=result.weights)
    np.testing.assert_allclose((covariance - problem.covariance) / np.outer(problem.sd, problem.sd), 0, atol=0.15)
    assert abs(result.log_evidence - problem.log_evidence) < min(0.2, 4 * result.log_evidence_error)
    np.testing.assert_allclose(result.log_likelihoods, jax.vmap(problem.log_likelihood)(result.draws), atol=1e-3)


def test_early_stopping_samples_the_tempered_posterior():
    problem = linear(temperature=0.05)
    result = smc(KEY, problem.log_likelihood, normal(3), max_temperature=0.05)
    assert result.temperature == np.float32(0.05)
    assert_matches(result, problem.mean, problem.sd)


def test_thirty_data_sets_compile_once_and_the_evidence_error_is_honest(caplog):
    problems, prior, keys = [linear(seed) for seed in range(30)], normal(3), list(jax.random.split(KEY, 30))
    with jax.log_compiles():
        results = [smc(key, each.log_likelihood, prior) for key, each in zip(keys, problems, strict=True)]
    assert sum(message.startswith("Compiling") for message in caplog.messages) <= 1
    scores = [(r.log_evidence - p.log_evidence) / r.log_evidence_error for r, p in zip(results, problems, strict=True)]
    assert 0.7 < np.sqrt(np.mean(np.square(scores))) < 1.4
    assert results[0].n_evaluations == 10_000 + (results[0].n_stages - 1) * 200 * 49


def test_vmap_over_keys_and_data_inside_jit():
    problems = [linear(1), linear(2)]
    stacked = jax.tree.map(lambda *leaves: jnp.array(leaves), *(each.log_likelihood for each in problems))
    results = jax.jit(jax.vmap(lambda key, function: smc(key, function, normal(3))))(jax.random.split(KEY), stacked)
    for index, problem in enumerate(problems):
        assert_matches(jax.tree.map(lambda leaf, index=index: leaf[index], results), problem.mean, problem.sd)


def _flat_below(edge, beyond, theta):
    return jnp.where(theta[0] < edge, 0.0, beyond)


@pytest.mark.parametrize("share", [0.5, 0.05, 0.998])
@pytest.mark.parametrize("beyond", [-np.inf, np.nan, np.inf])
def test_an_impossible_or_failing_region_has_no_weight(share, beyond):
    result = smc(KEY, Partial(_flat_below, share, beyond), box([0, 0], [1, 1]))
    outside = np.asarray(result.draws[:, 0] >= share)
    assert result.log_evidence == pytest.approx(np.log(share), abs=0.12)
    assert not result.weights[outside].any()
    assert result.n_failed == 0 if beyond < 0 else result.n_failed >= 10_000 * -np.expm1(result.log_evidence) - 1


def test_the_default_keeps_the_four_modes_of_slcp(data):
    result = samplers.smc(KEY, Partial(slcp, sbibm("slcp")[0]), uniform(3.0, 5))
    assert np.bincount((np.asarray(result.draws)[:, 2:4] > 0) @ [1, 2], result.weights, 4).min() > 0.1


def test_a_likelihood_that_always_fails_is_refused():
    with pytest.raises(JaxcalError, match="10000 gave NaN"):
        smc(KEY, Partial(_flat_below, -1.0, np.nan), box([0, 0], [1, 1]))


def _gaussian(matrix, centre, radius, theta):
    return jnp.where(jnp.abs(theta).max() < radius, -jnp.sum((matrix @ (theta - centre)) ** 2) / 2, -jnp.inf)


def gaussian(matrix, centre, radius=np.inf):
    return Partial(_gaussian, jnp.array(matrix, float), jnp.array(centre, float), radius)


def test_scales_of_one_and_ten_million():
    scale = np.array([1, 1e7, 1e-7])
    result = smc(KEY, gaussian(np.diag(10 / scale), scale), normal(3, scale))
    assert_matches(result, scale * 100 / 101, scale / np.sqrt(101))


def test_a_near_exact_ridge_keeps_its_length_and_width():
    result = smc(KEY, gaussian([[1e4, -1e4, 0], [0, 0, 0], [0, 0, 0]], np.zeros(3)), normal(3))
    rotated = result._replace(draws=np.asarray(result.draws, float) @ np.array([[1, 1, 0], [-1, 1, 0], [0, 0, 1]]))
    assert_matches(rotated, 0, np.array([1e-4, np.sqrt(2), 1]))


def test_fewer_distinct_particles_than_dimensions_spread_out_again():
    anywhere = smc(KEY, gaussian(np.zeros((3, 3)), np.zeros(3)), normal(3))
    radius = float(np.sort(np.abs(anywhere.draws).max(1))[2])
    result = smc(KEY, gaussian(np.eye(3) * 30 / radius, np.zeros(3), radius), normal(3))
    assert result.stages.ess[0] <= 2
    assert_matches(result, 0, radius / 30)


def test_every_stage_meets_its_ess_under_a_heavy_tailed_prior():
    prior = distributions.Cauchy(jnp.zeros(2), 1.0).to_event(1)
    result = smc(KEY, gaussian(np.eye(2) * 100, [7, -3]), prior, ess_fraction=0.7)
    np.testing.assert_allclose(result.stages.ess[: result.n_stages - 1], 7000, rtol=0.01)
    assert np.all(np.diff(result.stages.temperature[: result.n_stages]) > 0)
    assert_matches(result, [7, -3], 0.01)
    exact = stats.cauchy.logpdf([7, -3]).sum() + np.log(2 * np.pi * 1e-4)
    assert result.log_evidence == pytest.approx(exact, abs=0.3)


@pytest.mark.parametrize(
    "options", [{"move": "random_walk", "unbounded": True}, {"move": "hmc", "chain_length": 15}], ids=str
)
def test_nothing_leaves_the_box_when_the_truth_is_in_its_corner(options):
    def log_likelihood(theta):
        return jnp.where(jnp.any((theta < 0) | (theta > 1)), jnp.nan, -jnp.sum((theta / 0.05) ** 2) / 2)

    result = smc(KEY, log_likelihood, box(np.zeros(10), np.ones(10)), **options)
    assert result.n_failed == 0 and result.draws.min() >= 0
    assert_matches(result, stats.halfnorm.mean(scale=0.05), stats.halfnorm.std(scale=0.05), 0.2)
    assert result.log_evidence == pytest.approx(10 * np.log(0.05 * np.sqrt(np.pi / 2)), abs=0.5)


@pytest.mark.parametrize("task", [corner(30, 30, 0.05), curved_ridges(30, 1, 0.02, 0.5, 0.3)], ids=["corner", "ridge"])
def test_the_default_finds_the_evidence_in_a_corner_and_on_a_curved_ridge(task, long_run):
    result = samplers.smc(KEY, task.log_likelihood, task.prior)
    assert abs(result.log_evidence - task.log_evidence) < min(1, 3 * result.log_evidence_error)
    assert result.log_evidence_error < 1.5


def test_chains_that_do_not_mix_give_no_small_evidence_error():
    task = curved_ridges(30, 1, 0.02, 0.5, 0.3)
    result = smc(KEY, task.log_likelihood, task.prior)
    assert abs(result.log_evidence - task.log_evidence) < 2 * result.log_evidence_error
    assert result.log_evidence_error > 0.5 and not result.converged


@pytest.mark.parametrize("max_sweeps", [None, 1])
def test_a_curved_ridge_has_its_full_width_or_the_result_says_that_it_has_not(max_sweeps, long_run):
    task = curved_ridges(30, 1, 0.15, 0.5, 0.3)
    for key in jax.random.split(KEY, 3):
        result = samplers.smc(key, task.log_likelihood, task.prior, max_sweeps=max_sweeps)
        assert result.converged == (max_sweeps is None)
        if result.converged:
            np.testing.assert_allclose(moments(result)[1][:2], ridge_sds(0.15, 0.5), rtol=0.15)


def test_an_easy_posterior_takes_one_sweep_in_each_stage_and_raises_no_alarm(long_run):
    task = curved_ridges(30, 0, 1.0, 0.0, 0.1)
    for key in jax.random.split(KEY, 5):
        result = samplers.smc(key, task.log_likelihood, task.prior)
        assert result.converged and result.n_evaluations == 10_000 + (result.n_stages - 1) * 200 * 49


def test_a_fitted_bend_does_not_trap_the_chains_that_it_was_fitted_to(long_run):
    task = curved_ridges(30, 1, 0.02, 0.5, 0.3)
    result = smc(KEY, task.log_likelihood, task.prior, move="ridge", max_sweeps=4)
    np.testing.assert_allclose(moments(result)[1][:2], ridge_sds(0.02, 0.5), rtol=0.2)


@pytest.mark.parametrize(("options", "is_right"), [({}, True), ({"move": "ridge", "n_chains": 100}, False)], ids=str)
def test_many_parameters_are_right_or_the_result_says_that_they_are_not(options, is_right):
    blur = np.exp(-(((np.linspace(0, 1, 100)[:, None] - np.linspace(0, 1, 64)) / 0.1) ** 2)) / 0.5
    result = samplers.smc(KEY, lambda x: -jnp.sum((blur @ x) ** 2) / 2, normal(64), **options)
    ratios = moments(result)[1] / np.sqrt(np.diag(np.linalg.inv(blur.T @ blur + np.eye(64))))
    assert (np.abs(np.log(ratios)).max() < np.log(1.25)) == result.converged == is_right


def test_ridge_moves_follow_a_thin_curved_ridge_in_double_precision():
    def log_likelihood(theta):
        return -(((theta[1] - 1.2 * theta[0] ** 2 + 0.6) / 0.003) ** 2) / 2

    with jax.enable_x64(True):
        result = smc(KEY, log_likelihood, box([-1, -1], [1, 1]), move="ridge")
    assert result.draws.dtype == np.float64
    assert_matches(result, [0, -0.2], np.array([1 / np.sqrt(3), 1.2 * np.sqrt(4 / 45)]))
    assert moments(result._replace(draws=np.asarray(result.log_likelihoods)))[0] == pytest.approx(-0.5, abs=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"move": "hcm"}, "Did you mean 'hmc'"),
        ({"n_chains": 0}, "n_chains"),
        ({"ess_fraction": 1.0}, "between 0 and 1"),
        ({"max_temperature": 0.0}, "positive"),
        ({"prior": {"a": distributions.Normal(), "b": 1.0}}, "only distributions"),
        ({"move": blackjax.nuts}, "BlackJAXMove"),
        ({"prior": distributions.Poisson(jnp.ones(2))}, "discrete"),
        ({"log_likelihood": jnp.negative}, "one number"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(JaxcalError, match=message):
        smc(KEY, **{"log_likelihood": jnp.sum, "prior": normal(2), **options})


def test_a_gaussian_in_64_dimensions_needs_about_one_sweep_in_each_stage(long_run):
    task = curved_ridges(64, 0, 1.0, 0.0, 0.1)
    result = samplers.smc(KEY, task.log_likelihood, task.prior)
    assert result.converged and result.n_evaluations < 1.2 * 10_000 * result.n_stages
    assert abs(result.log_evidence - task.log_evidence) < 0.5
