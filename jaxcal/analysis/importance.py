"""Measures of influence beside Sobol indices: Shapley values, and permutation and impurity importance."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import comb
from scipy.stats import rankdata

from jaxcal.errors import JaxcalError
from jaxcal.numerics.keys import seed_of

MAX_SHAPLEY_INPUTS = 15
ROWS_AT_ONCE = 2048

Batched = Callable[[Any], Any]


class Shapley(NamedTuple):
    """Two ways to share out an output among the inputs. Any axes of the output come last."""

    values: Any  #: ``(n, p)``: the parts of ``f(point)`` less the background's mean (SHAP)
    variances: Any  #: ``(p,)``: the parts of the variance; over their sum, they are the Shapley effects


class ForestImportance(NamedTuple):
    """Each has shape ``(p,)``."""

    impurity: np.ndarray  #: the share of the variance removed by splits on each input
    permutation: np.ndarray  #: see :func:`permutation_importance`


def shapley(function: Batched, points: Any, background: Any) -> Shapley:
    r"""Exact Shapley values, by the sum over all :math:`2^p` subsets of the inputs.

    A set :math:`S` is worth :math:`E f(x_S, X_{-S})` for the values, and :math:`\frac12 E (f(X) - f(X'_S, X_{-S}))^2`
    for the variances. Those need ``points`` and ``background`` to be samples of the same independent inputs.

    Args:
        function: Maps rows ``(m, p)`` to outputs ``(m, ...)``. It gets ``n * k * 2**p`` rows in all.
        points: Where to explain it, shape ``(n, p)``. With NumPy arrays, ``function`` need not be traceable.
        background: The values that an absent input takes, shape ``(k, p)``.

    References:
        Lundberg and Lee (2017); Song, Nelson and Staum (2016).
    """
    p = points.shape[1]
    check_shapley_size(p)
    xp = points.__array_namespace__()
    subsets = (np.arange(2**p)[:, None] >> np.arange(p)) % 2 == 1
    others = subsets.sum(axis=1, keepdims=True) - subsets
    weights = np.where(subsets, 1, -1) / (p * comb(p - 1, others))
    baseline, step = function(background), max(ROWS_AT_ONCE // len(background), 1)

    def explain(point: Any) -> Shapley:
        values = variances = 0
        for first in range(0, 2**p, step):
            mixed = xp.where(subsets[first : first + step, None], point, background)
            changes = function(mixed.reshape(-1, p)).reshape(len(mixed), *baseline.shape) - baseline
            values += xp.tensordot(weights[first : first + step].T, changes.mean(axis=1), axes=1)
            variances += xp.tensordot(weights[first : first + step].T, (changes**2).mean(axis=1) / 2, axes=1)
        return Shapley(values, variances)

    each = (
        jax.lax.map(explain, points) if xp is jnp else Shapley(*map(np.stack, zip(*map(explain, points), strict=True)))
    )
    return Shapley(each.values, each.variances.mean(axis=0))


def check_shapley_size(n_inputs: int) -> None:
    """Refuse more inputs than the exact sum can take."""
    if n_inputs > MAX_SHAPLEY_INPUTS:
        raise JaxcalError(
            f"Exact Shapley values take up to {MAX_SHAPLEY_INPUTS} parameters, and there are {n_inputs}. "
            "Fix those whose total Sobol index is near 0."
        )


def permutation_importance(key: Array, function: Batched, inputs: Any, outputs: Any, *, n_repeats: int = 8) -> Any:
    """The rise in mean squared error when one input is shuffled between runs, shape ``(p,)``.

    Args:
        key: The random key for the shuffles.
        function: A fitted model, from rows ``(n, p)`` to ``(n, ...)``. Traceable, unless ``inputs`` is a NumPy array.
        inputs: Runs that the model has not seen, shape ``(n, p)``.
        outputs: Their outputs, shape ``(n, ...)``.
        n_repeats: Shuffles to average over.

    References:
        Breiman (2001), *Random forests*.
    """
    xp, (n, p) = inputs.__array_namespace__(), inputs.shape
    orders = xp.asarray(jax.random.permutation(key, jnp.tile(jnp.arange(n), (n_repeats, 1)), 1, independent=True))

    def error(column: int) -> Any:
        shuffled = xp.where(np.arange(p) == column, inputs[orders], inputs).reshape(-1, p)
        return xp.mean((function(shuffled).reshape(n_repeats, *outputs.shape) - outputs) ** 2)

    return xp.stack([error(column) for column in range(p)]) - error(-1)


def forest_importance(key: Array, inputs: np.ndarray, outputs: np.ndarray, *, n_trees: int = 100) -> ForestImportance:
    """Both importances of a random forest of one channel, from runs ``(n, p)`` and ``(n, T)``.

    The last quarter of a random order is held out for the permutations.

    References:
        Carlier (2024), appendix B.1.
    """
    from sklearn.ensemble import RandomForestRegressor

    series = np.reshape(outputs, (len(inputs), -1))
    # Squared errors are the same on principal scores, of which far fewer matter than there are times.
    left, sizes, _ = np.linalg.svd(series - series.mean(axis=0), full_matrices=False)
    unit = sizes[0] / np.sqrt(len(series)) or 1.0
    scores = (left * sizes / unit)[:, : max(np.sum(sizes > 0.01 * sizes[0]), 2)].squeeze()
    ranks = rankdata(inputs, axis=0)  # the trees work in float32, and see only the order
    order_key, forest_key, shuffle_key = jax.random.split(key, 3)
    train, test = np.split(np.asarray(jax.random.permutation(order_key, len(inputs))), [3 * len(inputs) // 4])
    forest = RandomForestRegressor(n_trees, random_state=seed_of(forest_key))
    forest.fit(ranks[train], scores[train])
    rise = permutation_importance(shuffle_key, forest.predict, ranks[test], scores[test])
    return ForestImportance(forest.feature_importances_, rise * unit**2 * scores[0].size / series.shape[1])
