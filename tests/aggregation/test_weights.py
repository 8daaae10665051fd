import cvxpy as cp
import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline

from jaxcal import JaxcalError, aggregation
from tests.aggregation.oracles import KINDS, hard_errors, least_squares_weights, mean_squares

KEY = jax.random.key(0)
N, T, M = 12, 264, 7  # more times than a chunk holds
ZEROS = np.zeros((N, T))


def hard_problems(seed):
    rng = np.random.default_rng(seed)
    return np.stack([hard_errors(rng, KINDS[t % len(KINDS)]) for t in range(T)], axis=1)


def drifting_errors(seed, n):
    """Each expert is the most accurate for a while."""
    deviations = 1.2 + np.cos(2 * np.pi * (np.linspace(0, 1, T)[:, None] + np.arange(M) / M))
    return deviations * np.random.default_rng(seed).normal(size=(n, T, M))


def fit(errors, *arguments, function=aggregation.fit_weights, **options):
    with jax.enable_x64(True):
        weights = np.asarray(function(KEY, errors, np.zeros(errors.shape[:2]), *arguments, **options))
    assert (weights >= 0).all() and np.allclose(weights.sum(axis=1), 1, rtol=0, atol=1e-9)
    return weights


@given(st.integers(0, 10**6), st.integers(-30, 30))
def test_the_exact_solver_is_certified_on_singular_problems_at_any_scale(seed, exponent):
    errors = hard_problems(seed)
    moments = np.einsum("nti,ntj->tij", errors, errors) / N
    weights = fit(errors * 10.0**exponent)
    gradient = np.einsum("tij,tj->ti", moments, weights)
    assert ((weights * gradient).sum(1) - gradient.min(1) <= 1e-10 * np.trace(moments, axis1=1, axis2=2)).all()


def test_the_exact_solver_agrees_with_cvxpy_scipy_and_inverse_variances():
    errors = hard_problems(0)
    errors[:, -1] = np.eye(N, M) * np.arange(1, M + 1)
    with jax.enable_x64(True):
        weights, gap = map(np.asarray, aggregation.solve(aggregation.error_moments(errors)))
    least = mean_squares(weights, errors)
    np.testing.assert_allclose(least, mean_squares(least_squares_weights(errors), errors), rtol=1e-7, atol=1e-12)
    np.testing.assert_allclose(weights[-1], np.arange(1, M + 1.0) ** -2 / np.sum(np.arange(1, M + 1.0) ** -2))
    assert (gap < 1e-10 * (errors**2).sum(axis=(0, 2))).all()
    for t in range(6):
        w = cp.Variable(M, nonneg=True)
        problem = cp.Problem(cp.Minimize(cp.sum_squares(errors[:, t] @ w) / N), [cp.sum(w) == 1])
        assert least[t] == pytest.approx(problem.solve(solver="CLARABEL"), rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("method", ["projected", "mirror"])
def test_descent_ends_near_the_least_risk_at_every_time_and_scale(method):
    errors = hard_problems(1)
    errors[:, 0], errors[:, 8, 2] = 0, 0  # all experts are perfect; one is
    errors[:, 16] += 1e5 * errors[:, 24, :1] * np.linspace(-1, 2, M)  # too stiff for any descent
    least = mean_squares(least_squares_weights(errors), errors)
    for scale in (1e-12, 1e9):
        assert (mean_squares(fit(scale * errors, method), errors) <= 1.002 * least + 1e-7).all()


def test_small_errors_on_large_values_survive_jaxs_default_precision():
    errors = drifting_errors(0, N)
    weights = aggregation.fit_weights(KEY, 1e5 + 1e-3 * errors, ZEROS + 1e5)
    assert weights.dtype == "float32"
    np.testing.assert_allclose(weights, least_squares_weights(errors), atol=1e-6)


@pytest.mark.parametrize(
    ("function", "options"), [(aggregation.fit_weights, {"smoothing": "cv"}), (aggregation.fit_spline_weights, {})]
)
def test_cross_validation_beats_raw_and_constant_weights_on_fresh_scenarios(function, options):
    errors, fresh = drifting_errors(0, N), drifting_errors(1, 200)
    errors[10:] = 0  # ten scenarios, in the shape that is compiled already
    chosen = mean_squares(fit(errors, function=function, **options), fresh).mean()
    assert chosen < 0.7 * min(mean_squares(fit(errors, smoothing=h), fresh).mean() for h in (0, np.inf))


def test_smoothing_equals_the_dense_kernel_on_an_uneven_grid_and_stays_in_its_channel():
    times = np.sort(np.random.default_rng(0).uniform(3, 7, T))
    errors = np.concatenate([drifting_errors(0, N), 1e3 * drifting_errors(1, N)], axis=1)
    weights = fit(errors, smoothing=0.1, times=np.tile(times, 2), lengths=[T, T])
    kernel = np.exp(-2 * abs(times[:, None] - times) / (0.1 * np.ptp(times))) * np.gradient(times)
    kernel /= kernel.sum(axis=1, keepdims=True)
    moments = np.einsum("ts,nsi,nsj->tij", kernel @ kernel, errors[:, :T], errors[:, :T], optimize=True)
    np.testing.assert_allclose(
        weights[:T], least_squares_weights(np.linalg.cholesky(moments).transpose(2, 0, 1)), atol=1e-9
    )


def test_spline_weights_agree_with_cvxpy():
    errors, times = drifting_errors(0, N), np.linspace(0, 1, T) ** 2
    basis = BSpline.design_matrix(times, [0, 0, 0, 0, 0.5, 1, 1, 1, 1], 3).toarray()
    quadrature = np.gradient(times) / np.gradient(times).sum()
    design = np.einsum("t,tb,ntm->ntbm", np.sqrt(quadrature / N), basis, errors).reshape(N * T, -1)
    rows = cp.Variable((5, M), nonneg=True)
    risk = cp.quad_form(cp.vec(rows, "C"), cp.psd_wrap(design.T @ design))
    least = cp.Problem(cp.Minimize(risk), [cp.sum(rows, axis=1) == 1]).solve(solver="CLARABEL")
    weights = fit(errors, 2, function=aggregation.fit_spline_weights, times=times)
    assert quadrature @ mean_squares(weights, errors) == pytest.approx(least, rel=1e-5)


def test_constant_weights_reproduce_the_best_convex_blend_of_the_weekly_load_experts(data):
    experts, load = (pd.read_csv(data / f"opera-load/{name}.csv").to_numpy() for name in ("experts", "targets"))
    weights = aggregation.fit_weights(KEY, experts[None], load.T, smoothing=np.inf)
    np.testing.assert_allclose(weights, np.tile([0.719, 0.201, 0.080], (112, 1)), atol=1e-3)
    assert round(np.sqrt(np.mean((np.asarray(aggregation.blend(weights, experts)) - load[:, 0]) ** 2))) == 1442


def test_it_runs_under_vmap_of_jit_where_bad_data_spoil_only_their_time():
    errors = np.stack([drifting_errors(seed, N)[:, :3] for seed in (0, 1)])
    expected = np.stack([least_squares_weights(e) for e in errors])
    errors[1, 0, 2, 4], expected[1, 2] = np.nan, np.nan
    weights = jax.vmap(jax.jit(aggregation.fit_weights), (None, 0, None))(KEY, errors, ZEROS[:, :3])
    np.testing.assert_allclose(weights, expected, atol=1e-5)


def test_every_fit_lowers_for_accelerators_at_full_precision():
    def everything(key, predictions, targets):
        fits = [aggregation.fit_weights(key, predictions, targets, m, "cv") for m in ("exact", "projected", "mirror")]
        fits += [f(key, predictions, targets) for f in (aggregation.fit_spline_weights, aggregation.ewa_weights)]
        return fits, aggregation.hybrid_weights(predictions, targets, keep=3)

    module = jax.export.export(jax.jit(everything), platforms=("cuda", "tpu"))(
        KEY, hard_problems(0), ZEROS
    ).mlir_module()
    products = [line for line in module.splitlines() if "stablehlo.dot_general" in line]
    assert "callback" not in module and products and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"predictions": np.where(np.arange(M) == 3, np.inf, np.ones((N, T, 1)))}, r"predictions\[0, 0, 3\] is inf"),
        ({"targets": np.nan * ZEROS}, "targets must be finite"),
        ({"targets": ZEROS.astype(str)}, "real numbers"),
        ({"targets": ZEROS.T}, "scenarios, times, experts"),
        ({"smoothing": -0.1}, "not negative"),
        ({"smoothing": np.nan}, "not negative"),
        ({"smoothing": "auto"}, "cv"),
        ({"method": "miror"}, "Did you mean 'mirror'"),
        ({"lengths": [3, 4]}, "add up to 264"),
        ({"times": np.arange(T) % 100}, "pass lengths"),
        ({"predictions": np.ones((1, 2, 2)), "targets": np.ones((1, 2)), "smoothing": "cv"}, "two scenarios"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(JaxcalError, match=message):
        aggregation.fit_weights(KEY, **{"predictions": np.ones((N, T, M)), "targets": ZEROS} | changes)


@pytest.mark.parametrize("n_intervals", [2.5, 10**6])
def test_a_bad_number_of_spline_pieces_is_refused(n_intervals):
    with pytest.raises(JaxcalError, match="whole number from 0 to 1000"):
        aggregation.fit_spline_weights(KEY, np.ones((N, T, M)), ZEROS, n_intervals)


@pytest.mark.parametrize(("method", "smoothing"), [("exact", 0.3), ("mirror", 0)])
def test_the_gradient_equals_central_differences(method, smoothing):
    rng = np.random.default_rng(0)
    predictions, direction = rng.normal(size=(2, 30, 4, 3))
    targets, reward = predictions @ [0.8, 0.7, -0.5], rng.normal(size=(4, 3))  # the last expert gets no weight

    def score(step, method):
        width = smoothing + step / 3 if smoothing else 0
        moved = (predictions + step * direction, targets * (1 + step))
        return (reward * aggregation.fit_weights(KEY, *moved, method, width)).sum()

    expected = (score(1e-3, "exact") - score(-1e-3, "exact")) / 2e-3
    assert jax.jit(jax.grad(score), static_argnums=1)(0.0, method) == pytest.approx(float(expected), rel=2e-3)


@pytest.mark.parametrize("n_intervals", [2, "cv"])
def test_the_gradient_of_spline_weights_equals_central_differences(n_intervals):
    rng = np.random.default_rng(1)
    predictions, direction = rng.normal(size=(2, 30, 24, 3))
    ramp = np.tile(np.linspace(-0.6, 0.8, 12), 2)  # the first expert's weight is zero at first, and then rises
    targets, reward = np.sum(predictions * np.c_[ramp, 0.8 - ramp, 0.2 + 0 * ramp], -1), rng.normal(size=(24, 3))

    def score(step):
        moved = (predictions + step * direction, targets * (1 + step))
        return (reward * aggregation.fit_spline_weights(KEY, *moved, n_intervals, lengths=[12, 12])).sum()

    with jax.enable_x64(True):  # in single precision, rounding moves the differences by 1%
        differences = float(score(2e-4) - score(-2e-4)) / 4e-4
    assert jax.jit(jax.grad(score))(0.0) == pytest.approx(differences, rel=5e-3)


def test_cross_validated_weights_say_that_they_have_no_derivative():
    def first(targets):
        return aggregation.fit_weights(KEY, np.ones((10, 3, 2)), targets, smoothing="cv")[0, 0]

    with pytest.raises(JaxcalError, match="no derivative"):
        jax.grad(first)(np.ones((10, 3)))
