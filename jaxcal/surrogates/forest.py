"""Forests that scikit-learn grows, and that predict as JAX arrays."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from jaxcal.numerics.keys import seed_of
from jaxcal.surrogates.base import MAX_HELD_OUT, Fit, Grid, Params, check_runs, mean_run_error, stepwise
from jaxcal.surrogates.compose import leading_scores


@dataclass(frozen=True)
class Forest:
    """Unpruned bootstrap trees (Breiman 2001; Carlier 2024, section 2.3.2), with out-of-bag error.

    A leaf of an unpruned tree holds one run, so only that run's number is kept. Long outputs are split on their
    leading principal components, which give the same squared distances at a fraction of the cost.

    Attributes:
        n_trees: How many trees are averaged.
        max_features: The inputs tried at each split: "sqrt", or a share of them.
    """

    n_trees: int = 100
    max_features: str | float = "sqrt"

    def fit(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> Fit:
        check_runs(x, y, grid)
        trees, out_of_bag = _grow(key, x, leading_scores(y), self.n_trees, self.max_features)
        return Fit({"trees": trees, "y": y.astype(np.float32)}, out_of_bag[:MAX_HELD_OUT] @ y)

    def predict(self, params: Params, x: Array) -> Array:
        x = stepwise(x)
        return jnp.asarray(params["y"])[_leaf_runs(params["trees"], x)].mean(axis=0)


@dataclass(frozen=True)
class DeepForest:
    """A cascade whose layers see the inputs and the out-of-bag predictions of the layer before.

    A layer averages a random forest and a forest of extremely randomised trees. Layers are added while the out-of-bag
    error falls by 2% (Zhou and Feng 2017; Carlier 2024, section 2.6.1).

    Attributes:
        n_trees: Trees in each forest.
        max_layers: The most layers.
        n_passed: A layer passes on this many principal components of its prediction.
    """

    n_trees: int = 40
    max_layers: int = 4
    n_passed: int = 6

    def fit(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> Fit:
        check_runs(x, y, grid)
        scores = leading_scores(y)
        passed = scores[:, : self.n_passed].astype(np.float32)
        layers: Params = {}
        features, best_error = x, np.inf
        for layer, keys in enumerate(jax.random.split(key, (self.max_layers, 2))):
            plain, plain_weights = _grow(keys[0], features, scores, self.n_trees, "sqrt")
            extreme, extreme_weights = _grow(keys[1], features, scores, self.n_trees, 1.0, extreme=True)
            weights = (plain_weights + extreme_weights) / 2
            if (error := mean_run_error(weights @ scores, scores)) >= 0.98 * best_error:
                break
            layers[str(layer)], out_of_bag, best_error = {"plain": plain, "extreme": extreme}, weights, error
            features = np.hstack([x, weights @ passed])
        return Fit({"layers": layers, "passed": passed, "y": y.astype(np.float32)}, out_of_bag[:MAX_HELD_OUT] @ y)

    def predict(self, params: Params, x: Array) -> Array:
        x = stepwise(x)
        features = x
        for layer in range(len(params["layers"])):
            runs = jnp.concatenate([_leaf_runs(trees, features) for trees in params["layers"][str(layer)].values()])
            features = jnp.concatenate([x, jnp.asarray(params["passed"])[runs].mean(axis=0)])
        return jnp.asarray(params["y"])[runs].mean(axis=0)


def _grow(
    key: Array, x: np.ndarray, y: np.ndarray, n_trees: int, max_features: str | float, extreme: bool = False
) -> tuple[Params, sparse.csr_array]:
    """All nodes as arrays, and the matrix that takes the runs' outputs to their out-of-bag predictions."""
    from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor  # a saved forest predicts without it

    kind = ExtraTreesRegressor if extreme else RandomForestRegressor
    forest = kind(n_trees, max_features=max_features, bootstrap=True, random_state=seed_of(key))
    forest.fit(x, y[:, 0] if y.shape[1] == 1 else y)
    trees = [estimator.tree_ for estimator in forest.estimators_]
    roots = np.cumsum([0, *(tree.node_count for tree in trees)])
    leaves = forest.apply(x).T + roots[:-1, None]
    in_bag = np.array([np.bincount(rows, minlength=len(x)) > 0 for rows in forest.estimators_samples_])
    runs = np.zeros(roots[-1], np.int32)
    runs[leaves[in_bag]] = np.nonzero(in_bag)[1]

    children = np.concatenate([np.column_stack([tree.children_left, tree.children_right]) for tree in trees])
    own_root = np.repeat(roots[:-1], np.diff(roots))[:, None]
    exact = np.concatenate([tree.threshold for tree in trees])
    rounded = exact.astype(np.float32)
    nodes = {
        "roots": roots[:-1].astype(np.int32),
        "depth": np.array(max(tree.max_depth for tree in trees), np.int32),
        "features": np.concatenate([tree.feature for tree in trees]).clip(0).astype(np.int32),
        # Rounding down keeps every float32 input on the side where scikit-learn puts it.
        "thresholds": np.where(rounded > exact, np.nextafter(rounded, -np.inf), rounded),
        "children": np.where(children < 0, np.arange(roots[-1])[:, None], children + own_root).astype(np.int32),
        "runs": runs,
    }
    unseen = np.nonzero(~in_bag)[1]
    shares = 1 / np.sum(~in_bag, axis=0)[unseen]
    return nodes, sparse.csr_array((shares, (unseen, runs[leaves[~in_bag]])), shape=(len(x), len(x)))


def _leaf_runs(trees: Params, x: Array) -> Array:
    """The run in the leaf that ``x`` reaches in each tree. A leaf is its own child."""
    trees, x = jax.tree.map(jnp.asarray, trees), jnp.asarray(x, jnp.float32)

    def descend(_: Array, nodes: Array) -> Array:
        right = x[trees["features"][nodes]] > trees["thresholds"][nodes]
        return trees["children"][nodes, right.astype(jnp.int32)]

    return trees["runs"][jax.lax.fori_loop(0, trees["depth"], descend, trees["roots"])]
