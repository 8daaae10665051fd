"""Surrogates made from other surrogates: by channel, on a basis, or with time as an input."""

from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcal.model import bases
from jaxcal.numerics.keys import seed_of
from jaxcal.numerics.precision import float64
from jaxcal.numerics.tracing import is_traced
from jaxcal.surrogates.base import Fit, Grid, Params, Surrogate, check_runs, n_held_out, predict_many

BASIS_VALUES = 3_000_000
BasisKind = Literal["pca", "functional", "sparse"]


def fit_basis(y: np.ndarray, grid: Grid, kind: BasisKind, n_components: int, tolerance: float = 0.0) -> bases.Basis:
    """A basis as NumPy arrays, less the last components that together hold under ``tolerance`` of the variance.

    It is fitted to the last runs, as many as fill ``BASIS_VALUES`` but at least four per component.
    """
    sample = y[-max(4 * n_components, min(1000, BASIS_VALUES // y.shape[1])) :]
    with float64():
        if kind == "functional":
            weights = np.concatenate([len(times) * bases.quadrature_weights(times) for times in grid.times])
            basis = bases.functional_pca(sample, weights, n_components)
        elif kind == "sparse":
            basis = bases.sparse_pca(sample, n_components, n_nonzero=-(-y.shape[1] // 4))
        else:
            basis = bases.principal_components(sample, n_components, np)
    mean, encoder, components, variances = map(np.asarray, basis)
    tails = np.cumsum(variances[::-1])[::-1]
    kept = max(1, int(np.sum(tails > tolerance * tails[0])))
    return bases.Basis(mean, encoder[:kept], components[:kept], variances[:kept])  # type: ignore[arg-type]


def leading_scores(y: np.ndarray, n_components: int = 24) -> np.ndarray:
    """The outputs' leading principal scores, which keep almost the same distances between runs."""
    if y.shape[1] <= n_components:
        return y - y.mean(axis=0)
    return np.asarray(fit_basis(y, Grid.regular(y.shape[1]), "pca", n_components).encode(y))


@dataclass(frozen=True)
class Reduced:
    """Regress the scores on a basis, and decode them (Carlier 2024, section 2.5).

    Attributes:
        model: The regressor of the scores, which keep their natural sizes.
        basis: "pca", "functional", or "sparse" with a quarter of the times in each component.
        n_components: The most components to keep.
        tolerance: The share of the variance that may be dropped.
    """

    model: Surrogate
    basis: BasisKind = "pca"
    n_components: int = 128
    tolerance: float = 1e-13

    def fit(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> Fit:
        check_runs(x, y, grid)
        basis = fit_basis(y, grid, self.basis, self.n_components, self.tolerance)
        size = np.sqrt(basis.variances.sum()) or 1.0
        fit = self.model.fit(key, x, np.asarray(basis.encode(y)) / size, Grid.regular(len(basis.variances)))
        params = {"model": fit.params, "mean": basis.mean, "components": basis.components * size}
        return Fit(params, basis.decode(fit.held_out * size))  # type: ignore[arg-type]

    def predict(self, params: Params, x: Array) -> Array:
        return params["mean"] + self.model.predict(params["model"], x) @ params["components"]


@dataclass(frozen=True)
class PerChannel:
    """One copy of ``model`` for each channel. Beyond ``max_copies`` channels, neighbours share a copy."""

    model: Surrogate
    max_copies: int = 12

    def fit(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> Fit:
        check_runs(x, y, grid)
        groups = np.array_split(np.arange(len(grid.times)), min(len(grid.times), self.max_copies))
        fits = []
        for own_key, group in zip(jax.random.split(key, len(groups)), groups, strict=True):
            columns = slice(grid.slices[group[0]].start, grid.slices[group[-1]].stop)
            fits.append(self.model.fit(own_key, x, y[:, columns], Grid(tuple(grid.times[i] for i in group))))
        held_out: Any = (jnp if is_traced(fits[0].held_out) else np).hstack([fit.held_out for fit in fits])
        return Fit({str(i): fit.params for i, fit in enumerate(fits)}, held_out)

    def predict(self, params: Params, x: Array) -> Array:
        return jnp.concatenate([self.model.predict(params[str(i)], x) for i in range(len(params))])


@dataclass(frozen=True)
class TimeAsInput:
    """The matrix layout: ``model`` maps an input and one time to the channels then (Carlier 2024, section 2.2).

    A channel is interpolated to times at which only others have values.

    Attributes:
        model: The regressor, of ``p + 1`` inputs.
        max_rows: It sees a random sample of at most this many pairs of run and time.
    """

    model: Surrogate
    max_rows: int = 150_000

    def fit(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> Fit:
        check_runs(x, y, grid)
        times, slots = grid.union()
        table = grid.table(y)
        rng = np.random.default_rng(seed_of(key))

        def fit_from(first: int) -> Params:
            n_rows = (len(x) - first) * len(times)
            runs, steps = np.divmod(rng.choice(n_rows, min(n_rows, self.max_rows), replace=False), len(times))
            rows = np.column_stack([x[first + runs], times[steps]])
            fit = self.model.fit(key, rows, table[first + runs, :, steps], Grid.regular(*[1] * len(grid.times)))
            return {"model": fit.params, "times": times, "slots": slots}

        # The regressor's own held-out rows share their runs with its training rows, so whole runs are set aside.
        m = n_held_out(len(x))
        return Fit(fit_from(0), predict_many(self, fit_from(m), x[:m]))

    def predict(self, params: Params, x: Array) -> Array:
        table = jax.vmap(lambda time: self.model.predict(params["model"], jnp.append(x, time)))(params["times"])
        return Grid.flatten(table, params["slots"])
