import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor

from jaxcal import JaxcalError
from jaxcal import surrogates as s
from jaxcal.numerics.keys import seed_of
from jaxcal.surrogates import gp_tuning, ridge
from jaxcal.surrogates.cnn import Doubling
from jaxcal.surrogates.lstm import Reader
from jaxcal.surrogates.soap import scale_by_soap
from jaxcal.surrogates.training import initial_weights
from tests.samplers.compiling import quick_compiling  # noqa: F401

KEY, GRID = jax.random.key(3), s.Grid.regular(4, 4)
RNG = np.random.default_rng(0)
X, NEW = RNG.uniform(-1, 1, (50, 3)), RNG.uniform(-1, 1, (20, 3))
Y = np.sin(X @ RNG.normal(size=(3, 8)))
CENTRED = Y - Y.mean(axis=0)


def trained(model, y=Y):
    fit = model.fit(KEY, X, y, GRID)
    return fit, s.predict_many(model, fit.params, NEW)


@pytest.mark.parametrize(
    ("model", "peer"),
    [
        (s.NearestNeighbours(k=4), KNeighborsRegressor(4)),
        (s.KernelRidge(length_scale=2.0, penalty=1e-3), KernelRidge(alpha=1e-3, kernel="rbf", gamma=1 / 8)),
    ],
)
def test_predictions_and_leave_one_out_equal_scikit_learn(model, peer):
    fit, predicted = trained(model, CENTRED)
    np.testing.assert_allclose(predicted, peer.fit(X, CENTRED).predict(NEW), atol=1e-5)
    np.testing.assert_allclose(fit.held_out, cross_val_predict(peer, X, CENTRED, cv=LeaveOneOut()), atol=1e-5)


def test_kernel_ridge_on_a_subset_of_centres_stays_near_the_exact_fit(monkeypatch):
    model = s.KernelRidge(length_scale=3.0, penalty=1e-3)
    exact = trained(model)
    monkeypatch.setattr(ridge, "MAX_CENTRES", 40)
    fit, predicted = trained(model)
    assert len(fit.params["expansion"]["centres"]) == 40
    np.testing.assert_allclose(predicted, exact[1], atol=2e-3)
    np.testing.assert_allclose(fit.held_out, exact[0].held_out, atol=5e-3)


def test_the_forest_and_its_out_of_bag_error_equal_scikit_learn():
    fit, predicted = trained(s.Forest(n_trees=30), CENTRED)
    peer = RandomForestRegressor(30, max_features="sqrt", oob_score=True, random_state=seed_of(KEY))
    np.testing.assert_allclose(predicted, peer.fit(X, CENTRED - CENTRED.mean(axis=0)).predict(NEW), atol=1e-6)
    np.testing.assert_allclose(fit.held_out, peer.oob_prediction_, atol=1e-6)


def test_one_layer_of_the_deep_forest_is_the_average_of_two_forests():
    _, predicted = trained(s.DeepForest(n_trees=10, max_layers=1))
    first, second = map(seed_of, jax.random.split(KEY, (1, 2))[0])
    peers = (
        RandomForestRegressor(10, max_features="sqrt", random_state=first),
        ExtraTreesRegressor(10, bootstrap=True, random_state=second),
    )
    expected = Y.mean(axis=0) + np.mean([peer.fit(X, CENTRED).predict(NEW) for peer in peers], axis=0)
    np.testing.assert_allclose(predicted, expected, atol=1e-6)


def test_regression_on_a_basis_equals_the_scikit_learn_pipeline():
    pca = PCA(3).fit(Y)
    expected = pca.inverse_transform(KNeighborsRegressor(2).fit(X, pca.transform(Y)).predict(NEW))
    np.testing.assert_allclose(trained(s.Reduced(s.NearestNeighbours(2), n_components=3))[1], expected, atol=1e-6)


def test_the_matrix_layout_gives_each_run_back():
    model = s.TimeAsInput(s.NearestNeighbours(1))
    grid = s.Grid((np.array([0.0, 1, 2, 3, 4]), np.array([0.5, 2, 3])))
    np.testing.assert_allclose(s.predict_many(model, model.fit(KEY, X, Y, grid).params, X), Y, atol=1e-6)


def test_the_gaussian_process_equals_scikit_learn_at_its_own_kernel():
    fit, predicted = trained(s.GaussianProcess())
    tuned = fit.params["kernel"]
    rough = expit(tuned["rough_logit"]).item()
    kernel = (1 - rough) * RBF() + rough * Matern(np.exp(-tuned["log_rough_scale"]).item(), nu=2.5)
    peer = GaussianProcessRegressor(kernel, alpha=gp_tuning.MIN_NUGGET + np.exp(tuned["log_nugget"]), optimizer=None)
    with jax.enable_x64(True):
        old, new = (np.asarray(gp_tuning.embed(tuned, x)) for x in (X, NEW))
    np.testing.assert_allclose(predicted, Y.mean(axis=0) + peer.fit(old, CENTRED).predict(new), atol=1e-4)


def test_the_gradient_that_tunes_the_gaussian_process_equals_finite_differences():
    rng = np.random.default_rng(0)
    kernel, direction = ({k: rng.normal(v, 0.3) for k, v in gp_tuning.prior_mean(3).items()} for _ in range(2))
    slopes = gp_tuning.negative_log_likelihood(kernel, X, CENTRED)[1]
    for name, step in direction.items():
        ends = [kernel | {name: kernel[name] + h * step} for h in (1e-5, -1e-5)]
        above, below = (gp_tuning.negative_log_likelihood(end, X, CENTRED)[0] for end in ends)
        assert np.sum(slopes[name] * step) == pytest.approx((above - below) / 2e-5, rel=1e-4)


@settings(max_examples=8)
@given(st.lists(st.tuples(*[st.integers(0, 3)] * 3).filter(lambda powers: sum(powers) <= 4), min_size=1, max_size=3))
def test_polynomial_chaos_is_exact_on_polynomials(monomials):
    def polynomial(x):
        return sum(np.prod(x ** np.array(powers), axis=1) for powers in monomials)[:, None] * np.arange(8)

    np.testing.assert_allclose(trained(s.PolynomialChaos(), polynomial(X))[1], polynomial(NEW), atol=1e-8)


def test_polynomial_chaos_coefficients_give_the_mean_and_variance():
    y = np.tile(X[:, :1] ** 2 + X[:, 1:2] * X[:, 2:], 8)
    coefficients = s.PolynomialChaos(2).fit(KEY, X, y, GRID).params["coefficients"][:, 0]
    assert (coefficients[0], np.sum(coefficients[1:] ** 2)) == pytest.approx((1 / 3, 4 / 45 + 1 / 9))
    with pytest.raises(JaxcalError, match="56 terms"):
        s.PolynomialChaos(5).fit(KEY, X, y, GRID)


@pytest.mark.parametrize("width", [3, 5, 7])
def test_a_doubling_block_equals_repeat_then_convolve(width):
    signal, layer = Y[:6, :2], Doubling(3, width)
    weights = initial_weights(KEY, layer, signal)
    repeated = np.repeat(signal, 2, axis=0)
    expected = [
        sum(np.convolve(repeated[:, c], weights["kernel"][::-1, c, f], "same") for c in range(2)) for f in range(3)
    ]
    np.testing.assert_allclose(jax.jit(layer.apply)({"params": weights}, signal).T, expected, atol=1e-5)


def test_the_reader_equals_an_lstm_loop():
    series, reader = Y[:7, 0].astype(np.float32), Reader(4)
    weights = initial_weights(KEY, reader, series)
    (cell,) = weights.values()
    hidden = memory = np.zeros(4)
    for value in series:
        i, f, g, o = (value * cell[f"i{k}"]["kernel"][0] + hidden @ cell[f"h{k}"]["kernel"] for k in "ifgo")
        memory = expit(f) * memory + expit(i) * np.tanh(g)
        hidden = expit(o) * np.tanh(memory)
    np.testing.assert_allclose(jax.jit(reader.apply)({"params": weights}, series), hidden, atol=1e-5)


def test_soap_solves_an_ill_conditioned_least_squares_problem():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(40, 6)) * np.geomspace(1, 1e-2, 6) @ np.linalg.qr(rng.normal(size=(6, 6)))[0]
    solution, optimiser = rng.normal(size=(6, 3)), scale_by_soap([(6, 3)])

    def step(carry, rate):
        weights, state = carry
        gradient = design.T @ design @ (weights.reshape(6, 3) - solution)
        direction, state = optimiser.update(gradient.ravel(), state)
        return (weights - rate * direction, state), None

    start = np.zeros(18, np.float32)
    (found, _), _ = jax.lax.scan(step, (start, optimiser.init(start)), np.linspace(0.1, 0, 400))
    np.testing.assert_allclose(found.reshape(6, 3), solution, atol=0.02)


def test_soap_makes_no_batched_lapack_call_that_could_deadlock_the_cpu_threads():
    optimiser, gradient = scale_by_soap([(64, 64)] * 3), np.zeros(3 * 64 * 64, np.float32)
    text = jax.jit(optimiser.update).trace(gradient, optimiser.init(gradient)).lower(lowering_platforms=("cpu",))
    calls = [line for line in text.as_text().splitlines() if "lapack" in line]
    assert calls and all("(tensor<64x64xf32>)" in call for call in calls)
