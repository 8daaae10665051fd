"""The error model against dense Gaussians, closed forms and its own traced form."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from scipy.linalg import block_diag, toeplitz

from jaxcal.model.noise.densities import Digitised
from jaxcal.model.noise.errors import Errors, coloured
from jaxcal.model.noise.likelihood import ErrorModel
from jaxcal.model.noise.linear import Slopes
from jaxcal.model.noise.records import Record, StatedNoise
from jaxcal.model.noise.summary import summaries
from jaxcal.model.noise.traced import TracedErrors


def weighed(errors, stated=None, times=None, simulated=None, slopes=None, factor=1.0):
    times = np.arange(float(len(errors))) if times is None else times
    simulated = 5 + np.sin(3 * times / times[-1]) if simulated is None else simulated
    record = Record(0, slice(0, len(times)), times, simulated - errors, factor, stated=stated or StatedNoise())
    if slopes is not None:
        p = len(slopes)
        slopes = Slopes([factor * slopes], np.ones((1, p), bool), np.outer([-1e3, 1e3], np.ones(p)), np.arange(p))
    return ErrorModel(0, [record], [factor * errors], slopes)


def ar1(rho, n, seed):
    return coloured(np.random.default_rng(seed).standard_normal(n), rho)


@given(rho=st.floats(-0.9, 0.95), sd=st.floats(0.1, 10), before_gap=st.integers(1, 11), seed=st.integers(0, 99))
def test_known_ar1_noise_equals_the_dense_gaussian_on_each_side_of_a_gap(rho, sd, before_gap, seed):
    times = np.arange(12.0) + 50 * (np.arange(12) >= before_gap)
    covariance = sd**2 * block_diag(*(toeplitz(rho ** np.arange(n)) for n in (before_gap, 12 - before_gap)))
    errors = np.random.default_rng(seed).standard_normal((2, 12))
    model = weighed(errors[0], StatedNoise("ar1", sd, rho), times, factor=0.3)
    exact = stats.multivariate_normal(np.zeros(12), covariance).logpdf(errors)
    np.testing.assert_allclose(model.log_likelihood([0.3 * errors]), exact, atol=1e-5)
    assert np.diff(-np.sum(model.whiten(0, 0.3 * errors) ** 2, axis=1) / 2) == pytest.approx(np.diff(exact))


def test_an_unknown_size_is_integrated_out_under_jeffreys_prior():
    errors = 2 * ar1(0, 40, 0)
    exact = special.gammaln(20) - np.log(2) - 20 * np.log(np.pi * errors @ errors)
    assert weighed(errors, StatedNoise("white")).log_likelihood([errors[None]])[0] == pytest.approx(exact, abs=0.15)


def test_student_noise_has_its_exact_density_and_the_likeliest_scale():
    errors = 2 * np.random.default_rng(0).standard_t(3, (2, 500))
    model = weighed(errors[0], StatedNoise("student", 2.0, df=3))
    np.testing.assert_allclose(model.log_likelihood([errors]), stats.t.logpdf(errors, 3, scale=2).sum(1))
    scale = weighed(errors[0], StatedNoise("student", df=3)).sites[0].model.scale
    assert scale == pytest.approx(stats.t.fit(errors[0], f0=3, floc=0)[2], rel=0.01)


@given(simulated=st.floats(-4, 4), sd=st.floats(0.05, 2))
def test_the_chances_of_all_rounded_and_clipped_readings_sum_to_one(simulated, sd):
    readings, step = np.arange(-2.0, 2.1, 0.5), 0.5
    logs = Digitised(sd, step, -2.25, 2.25).log_prob(np.r_[readings, -3, 3], np.full(11, simulated))
    assert np.exp(logs) @ np.r_[np.full(9, step), 1, 1] == pytest.approx(1)


@pytest.mark.parametrize("kind", ["drift", "clipped"])
def test_the_traced_likelihood_is_the_same_for_a_linear_simulator(kind):
    rng, times = np.random.default_rng(0), np.arange(200.0)
    slopes, simulated = np.array([np.ones(200), times / 200]), 5 + times / 50
    measured = simulated + 0.1 * ar1(0, 200, 1) + 0.1 * ar1(0.97, 200, 2) * (kind == "drift")
    errors = simulated - measured.clip(max=8 if kind == "clipped" else None)
    model, rows = weighed(errors, None, times, simulated, slopes), errors + rng.normal(0, 0.03, (4, 2)) @ slopes
    assert bool(model.sites) == (kind == "clipped")
    traced = TracedErrors.of(model, [np.vstack([errors, slopes])])
    with jax.enable_x64(True):
        found = jax.jit(jax.vmap(lambda tree, row: tree.log_likelihood([row]), (None, 0)))(traced, rows)
    np.testing.assert_allclose(found, model.log_likelihood([rows]), atol=1e-6)


def sd_of_level(errors, **options):
    """The posterior sd of a constant, by quadrature."""
    model, levels = weighed(errors, slopes=np.full((1, len(errors)), 30.0), **options), np.linspace(-2, 2, 401)
    weights = special.softmax(model.log_likelihood([errors + levels[:, None]]))
    return np.sqrt(weights @ levels**2 - (weights @ levels) ** 2), summaries(model)[0]


@pytest.mark.parametrize("rho", [0.0, 0.7])
def test_short_memory_gives_about_the_exact_interval_and_is_no_model_error(rho):
    sds, found = zip(*(sd_of_level(ar1(rho, 400, seed)) for seed in range(6)), strict=True)
    assert np.median(sds) == pytest.approx(np.sqrt((1 + rho) / (1 - rho) / 400), rel=0.25)
    assert not any(one.is_missed for one in found)


def test_a_faint_slow_error_under_white_noise_is_found_and_counted():
    n, rng = 20_000, np.random.default_rng(0)
    errors = rng.standard_normal(n) + 0.2 * np.repeat(rng.standard_normal(100), n // 100)
    sd, found = sd_of_level(errors)
    assert found.is_missed and sd == pytest.approx(np.sqrt(1 / n + 0.2**2 / 100), rel=0.35)


def test_hum_is_named_and_costs_no_precision():
    sd, found = sd_of_level(ar1(0, 400, 0) + 5 * np.sin(2 * np.pi * np.arange(400) / 7.3))
    assert found.hum == pytest.approx(7.3, rel=0.01) and sd == pytest.approx(1 / 20, rel=0.3)


@pytest.mark.parametrize("power", [0.5, 1.0])
def test_noise_that_grows_with_the_reading_is_followed_over_two_decades(power):
    decay = np.exp(-np.linspace(0, 5, 200))
    errors = summaries(weighed(0.05 * decay**power * ar1(0, 200, 0), simulated=decay))[0].errors
    np.testing.assert_allclose(np.log(np.median(errors.sd_at(decay), axis=0) / (0.05 * decay**power)), 0, atol=0.5)


def test_sampled_records_have_the_stated_variance_and_memory():
    errors, runs = Errors.of(noise=[1, 0, 0.04], rho=0.6, misfit=[2, 0, 0], steady=0.5), np.full((4000, 30), 5.0)
    added = errors.sample(np.random.default_rng(0), 50 * np.arange(30.0), runs) - runs
    expected = 2 * toeplitz(0.6 ** np.arange(30)) + 1 + np.eye(30)
    np.testing.assert_allclose(np.cov(added.T), expected, atol=0.35)


def test_a_band_stays_positive_only_while_all_runs_do():
    errors = Errors.of(misfit=[4, 0, 0], lowest=0.2)
    assert errors.quantiles(np.array([[0.5, 3.0]]), [0.05]).min() > 0
    assert errors.quantiles(np.array([[0.5, -3.0]]), [0.05])[0] == pytest.approx([0.5 - 3.29, -6.29], abs=0.02)


def test_a_misfit_that_the_parameters_can_remove_does_not_raise_a_learnt_correlation():
    errors = ar1(0.9, 650, 0)
    model = weighed(errors + 8, StatedNoise("ar1"), slopes=np.full((1, 650), 30.0))
    rhos = [model.families[0].options[k].growth.rho for k in model.draws.terms[0].growth]
    assert np.median(rhos) == pytest.approx(np.corrcoef(errors[1:], errors[:-1])[0, 1], abs=0.03)


def test_experiments_differ_by_little_more_than_their_residuals_show():
    times = np.linspace(0, 1, 400)
    bends = [0.01 * np.sin(25 * times) + 0.02 * load * times**40 for load in (1, 5)]
    slopes = [np.array([load + 0 * times, times, times**8 * load, times**30]) for load in (1, 5)]
    joined = np.concatenate(bends)
    errors = np.split(joined - np.linalg.lstsq(np.hstack(slopes).T, joined)[0] @ np.hstack(slopes), 2)
    errors = [one + 1e-4 * ar1(0, 400, b) for b, one in enumerate(errors)]
    records = [Record(b, slice(0, 400), times, 4 - times - errors[b], experiment=str(b)) for b in range(2)]
    room = np.outer([-1e3, 1e3], np.ones(4))
    model = ErrorModel(0, records, errors, Slopes(slopes, np.ones((2, 4), bool), room, np.arange(4)))
    caused = model.draws.spreads.variances @ np.mean(np.hstack(model.linear.moves) ** 2, axis=1)
    assert np.sqrt(caused.max() / np.mean(np.square(errors))) < 4


def test_many_smooth_parameters_are_no_evidence_of_model_error():
    slopes = 3 * np.sin(np.outer(np.arange(1, 31), np.linspace(0, 3, 4000)))
    model = weighed(ar1(0, 4000, 0), slopes=slopes)
    assert not summaries(model)[0].is_missed
    assert np.median(model.grams(0, slopes[:1])[:, 0, 0]) == pytest.approx(slopes[0] @ slopes[0], rel=0.1)
