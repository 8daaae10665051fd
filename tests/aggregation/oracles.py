import numpy as np
from scipy.optimize import nnls

KINDS = ("plain", "few", "collinear", "hedged", "low rank", "identical", "wild", "integer")


def hard_errors(rng, kind, n=12, n_experts=7):
    """One time's errors, shape (n, n_experts)."""
    e = rng.normal(size=(n, n_experts))
    return {
        "plain": e,
        "few": (e + 1) * (np.arange(n) < 3)[:, None],
        "collinear": rng.normal(size=(n, 1)) + 10 ** rng.uniform(-8, -1) * e,
        "hedged": rng.normal(size=(n, 1)) * np.linspace(-1, 2, n_experts) + 0.01 * e,
        "low rank": rng.normal(size=(n, 2)) @ rng.normal(size=(2, n_experts)) + 10 ** rng.uniform(-2, -1) * e,
        "identical": e[:, rng.integers(0, 3, n_experts)],
        "wild": e * 10 ** rng.uniform(-3, 3, n_experts),
        "integer": np.round(e),
    }[kind]


def least_squares_weights(errors):
    """SciPy's answer, shape (T, M)."""
    rows = np.array(
        [nnls(np.vstack([e, np.ones(e.shape[1])]), np.eye(len(e) + 1)[-1])[0] for e in errors.swapaxes(0, 1)]
    )
    return rows / rows.sum(axis=1, keepdims=True)


def mean_squares(weights, errors):
    """At each time."""
    return np.mean(np.sum(np.asarray(weights, float) * errors, axis=-1) ** 2, axis=0)
