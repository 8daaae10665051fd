import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture

from jaxcal.analysis import (
    fit_conditional_density,
    fit_fpca_mixture,
    fit_marginals,
    mean_marginal_likelihood,
    score_curves,
)
from jaxcal.errors import JaxcalError

KEY = jax.random.key(0)
TIME = np.linspace(0, 1, 41)
ROOT = np.array([[1.0, 0.0], [80.0, 30.0]])


def gaussian_curves(n, d, seed=0):
    """Correlated coordinates on a steep trend, each curve at its own times."""
    rng = np.random.default_rng(seed)
    times = [np.sort(rng.random(rng.integers(40, 80))) for _ in range(n)]
    return [(t, 100 * t[:, None] + rng.normal(size=(len(t), d)) @ ROOT[:d, :d].T) for t in times]


@pytest.fixture(scope="module")
def line():
    return fit_marginals(gaussian_curves(300, 1))


@pytest.mark.parametrize("d", [1, 2])
def test_gaussian_marginals_give_the_closed_forms(d):
    marginals, radii = fit_marginals(gaussian_curves(1500, d)), np.array([0.5, 1, 2, 3])
    curves = [(TIME, 100 * TIME[:, None] + r * ROOT[:d, 0]) for r in radii]
    np.testing.assert_allclose(score_curves(marginals, curves).mean, stats.chi2.sf(radii**2, d), atol=0.03)
    np.testing.assert_allclose(
        score_curves(marginals, curves, scaling="density").mean, np.exp(-(radii**2) / 2), atol=0.05
    )
    fresh = gaussian_curves(100, d, seed=1)
    assert score_curves(marginals, fresh).mean.mean() == pytest.approx(0.5, abs=0.02)
    assert score_curves(marginals, fresh, scaling="density").mean.mean() == pytest.approx(2 ** (-d / 2), abs=0.03)


def test_the_fixed_kernel_equals_scipy():
    values = np.random.default_rng(0).gamma(4, size=(50, 41, 2))
    marginals = fit_marginals([(TIME, one) for one in values], n_bins=1, adaptive=False)
    peer = stats.gaussian_kde(values.reshape(-1, 2).T, 50 ** (-1 / 6))
    peak = peer(np.mgrid[2:5:0.05, 2:5:0.05].reshape(2, -1)).max()
    local = score_curves(marginals, [(TIME, values[0] + 0.1)], scaling="density").local[0]
    np.testing.assert_allclose(local, peer(values[0].T + 0.1) / peak, atol=0.003)


def test_whole_curves_are_left_out_so_new_smooth_curves_average_one_half():
    rng, means = np.random.default_rng(0), []
    for _ in range(12):
        curves = [(TIME, np.tile(level, (41, 1))) for level in rng.normal(size=(70, 2))]
        means.append(score_curves(fit_marginals(curves[:30], n_bins=1), curves[30:]).mean.mean())
    assert np.mean(means) == pytest.approx(0.5, abs=0.06)


def test_the_gap_between_two_modes_scores_low():
    rng = np.random.default_rng(0)
    references = [(TIME, (-1) ** i * 5 + rng.normal(0, 0.5, 41)) for i in range(200)]
    between, on_mode = score_curves(fit_marginals(references), [(TIME, 0 * TIME), (TIME, 0 * TIME + 5)]).mean
    assert between < 0.01 and on_mode > 0.8


@given(st.sampled_from([0, 1.7e9]), st.sampled_from([0, 1e5]), st.sampled_from([1e-3, 1e12]), st.booleans())
def test_clock_units_and_a_constant_coordinate_change_nothing(epoch, offset, scale, constant):
    def changed(curve):
        columns = [offset + scale * curve[1][:, 0], *([np.full(len(curve[0]), 0.1)] * constant)]
        return epoch + 60 * curve[0], np.column_stack(columns)

    curve, *references = gaussian_curves(21, 1)
    expected = mean_marginal_likelihood(curve, fit_marginals(references, n_bins=3), "density")
    found = mean_marginal_likelihood(changed(curve), fit_marginals(map(changed, references), n_bins=3), "density")
    assert found == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("scaling", ["confidence", "density"])
def test_identical_references_accept_only_themselves(scaling):
    references = [(TIME, np.full(41, 3.0))] * 5
    assert mean_marginal_likelihood(references[0], references, scaling) == pytest.approx(1)
    assert mean_marginal_likelihood((TIME, np.full(41, 3.01)), references, scaling) == 0


def test_a_spike_in_a_reference_and_a_blank_in_the_curve_change_little(line):
    spiked = gaussian_curves(300, 1)
    spiked[0][1][::10] = 1e30
    curve = (TIME, 100 * TIME + 1)
    blanked = (TIME, np.where(np.arange(41) % 5 == 2, np.nan, curve[1]))
    assert mean_marginal_likelihood(blanked, spiked) == pytest.approx(mean_marginal_likelihood(curve, line), abs=0.02)


def test_bins_between_sparse_samples_borrow_and_a_long_gap_is_refused():
    rng, coarse = np.random.default_rng(0), np.linspace(0, 1, 6)
    marginals = fit_marginals([(coarse, 100 * coarse + rng.normal(size=6)) for _ in range(500)])
    assert mean_marginal_likelihood((TIME, 100 * TIME + 1), marginals) == pytest.approx(0.317, abs=0.04)
    gapped = [(t[abs(t - 0.5) > 0.35], z[abs(t - 0.5) > 0.35]) for t, z in gaussian_curves(30, 1)]
    with pytest.raises(JaxcalError, match="empty time bins"):
        mean_marginal_likelihood((TIME, 100 * TIME), gapped)


def test_time_outside_the_references_never_adds_to_a_score(line):
    late = (TIME + 0.5, 100 * (TIME + 0.5))
    scores = score_curves(line, [late], scaling="density")
    assert scores.covered[0] == pytest.approx(0.52, abs=0.03) and scores.mean[0] <= scores.covered[0]
    with pytest.raises(JaxcalError, match="outside the references' time span"):
        mean_marginal_likelihood(late, line)


def test_the_traced_score_has_the_same_value_and_the_gaussian_slope(line):
    def score(shift):
        return mean_marginal_likelihood((TIME, 100 * TIME + shift), gaussian_curves(300, 1), "density")

    value, slope = jax.jit(jax.value_and_grad(score))(1.0)
    assert value == pytest.approx(mean_marginal_likelihood((TIME, 100 * TIME + 1), line, "density"), abs=1e-4)
    assert slope == pytest.approx(-np.exp(-0.5), abs=0.06)


@pytest.mark.parametrize(
    ("curve", "references", "message"),
    [
        ((TIME, TIME), gaussian_curves(2, 1), "Too few references"),
        ((TIME, TIME), [], "Too few references"),
        ((TIME, TIME), gaussian_curves(5, 2), "1 coordinates where the references have 2"),
        ((TIME, TIME[1:]), gaussian_curves(5, 1), "shape"),
        ((TIME, TIME * np.nan), gaussian_curves(5, 1), "no sample"),
        ((TIME, TIME), [(TIME + 2 * i, TIME) for i in range(9)], "common clock"),
    ],
)
def test_bad_curves_are_refused(curve, references, message):
    with pytest.raises(JaxcalError, match=message):
        mean_marginal_likelihood(curve, references)


def test_the_functional_mixture_equals_scikit_learn_on_a_two_dimensional_family():
    time = np.linspace(0, 1, 101)
    values = np.random.default_rng(0).normal(size=(110, 2)) @ [np.sin(2 * np.pi * time), np.cos(2 * np.pi * time)]
    scores = PCA(2).fit(values[:100]).transform(values)
    peer = GaussianMixture(1).fit(scores[:100])
    expected = np.exp(peer.score_samples(scores[100:]) - peer.score_samples(peer.means_))
    curves = [(time, one) for one in values]
    np.testing.assert_allclose(fit_fpca_mixture(KEY, curves[:100]).score(curves[100:]), expected, atol=1e-3)


def test_ls_cde_finds_a_gaussian_conditional():
    rng = np.random.default_rng(0)
    model = fit_conditional_density(KEY, [(TIME, 3 * TIME + rng.normal(size=41)) for _ in range(100)])
    values = np.linspace(-5, 8, 300)
    density = model.density(np.full(300, 0.5), values)
    np.testing.assert_allclose(density, stats.norm.pdf(values, 1.5), atol=0.05)
    assert np.trapezoid(density, values) == pytest.approx(1, abs=1e-3)
    assert np.all(np.diff(model.score([(TIME, 3 * TIME + shift) for shift in (0, 1, 2)])) < 0)
