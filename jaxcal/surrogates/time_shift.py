"""A network of time whose edges slide with the parameters."""

from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcal.numerics.chunks import map_chunks
from jaxcal.surrogates.base import Grid, Params
from jaxcal.surrogates.compose import fit_basis
from jaxcal.surrogates.mlp import Perceptron
from jaxcal.surrogates.training import REFIT_BELOW, Network, initial_weights, squareplus

TIMES_IN_CACHE = 20  # for a batch of about a hundred runs
N_CELLS, EVEN_SHARE = 64, 0.3  # of the density from which training draws a run's times


class _Layers(nn.Module):
    model: "TimeShift"
    n_channels: int

    @nn.compact
    def __call__(self, x: Array, times: Array, shapes: Array) -> Array:
        n_edges, width, code_size = self.model.n_edges, self.model.width, self.model.code_size
        code = nn.Dense(code_size)(jnp.concatenate([x, Perceptron(width, self.model.depth)(x)]))
        shifts = 0.2 * nn.Dense(n_edges, name="head_shifts")(code)
        gains, first, second = (nn.Dense(width, name=f"head_{name}")(code) for name in ("gains", "first", "second"))

        slopes = 0.375 * n_edges * jnp.exp(self.param("log_slopes", nn.initializers.zeros, (n_edges,)))
        past = slopes * (times[:, None] - np.linspace(-1, 1, n_edges, dtype=np.float32) - shifts)
        edges = past * jax.lax.rsqrt(1 + past**2)  # a sigmoid at half the cost of tanh
        fixed = nn.Dense(width, use_bias=False)(shapes) * (0.3 + gains)
        hidden = squareplus(nn.Dense(width, use_bias=False)(edges) + fixed + first)
        hidden = squareplus(nn.Dense(width, use_bias=False)(hidden) + second)
        return nn.Dense(self.n_channels, name="head")(hidden)


@dataclass(frozen=True)
class TimeShift(Network):
    r"""A small network of time, steered by a perceptron of the parameters.

    .. math:: y(t) = g\big(\sigma(s\,(t - \tau(x))),\ a(x) \odot \phi(t),\ b(x)\big)

    The sigmoids :math:`\sigma` sit at times :math:`\tau(x)`, so an event can move with the parameters, which no sum of
    fixed shapes can do. The runs' principal shapes :math:`\phi` carry what a measured input imprints on every run.

    Attributes:
        n_edges: Sliding sigmoids.
        n_shapes: Principal shapes.
        width: Units in each hidden layer.
        depth: Hidden layers of the perceptron.
        code_size: The perceptron steers through this many numbers.
        times_per_run: Times sampled from each run of a training batch, mostly where the principal shapes miss it.
    """

    n_edges: int = 32
    n_shapes: int = 16
    width: int = 32
    depth: int = 4
    code_size: int = 12
    times_per_run: int = 8
    refit = (2.2, 0.7)  # short folds, since only one of them goes on to be the model

    def default_steps(self, n_runs: int) -> int:
        return int(min((175 if n_runs < REFIT_BELOW else 350) * n_runs**0.5, 40_000))

    def prepare(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> tuple[Params, Any]:
        times, slots = grid.union()
        table = grid.table(y)
        curves = table[-200:].reshape(-1, len(times))
        curves = curves / np.sqrt(0.1 + np.mean(curves**2, axis=1, keepdims=True))  # so that large runs do not rule
        basis = fit_basis(curves, Grid((times,)), "pca", self.n_shapes - 1)
        shapes = np.vstack([basis.mean, basis.components * np.sqrt(len(times))]).T
        shapes = np.pad(shapes, ((0, 0), (0, self.n_shapes - shapes.shape[1])))
        weights = initial_weights(key, _Layers(self, len(grid.times)), x[0], times, shapes)
        span = np.linalg.qr(shapes)[0]
        targets = table.transpose(0, 2, 1), np.array([_cells(run - run @ span @ span.T) for run in table])
        return {"weights": weights, "times": times, "shapes": shapes, "slots": slots}, targets

    def forward(self, params: Params, x: Array) -> Array:
        table = map_chunks(
            lambda *at: self._apply(params, x, *at), params["times"], params["shapes"], cpu_rows=TIMES_IN_CACHE
        )
        return Grid.flatten(table, params["slots"])

    def residuals(self, params: Params, x: Array, targets: Any, rows: Array, draws: Array) -> Array:
        (table, cells), n = targets, self.times_per_run
        places = (jnp.arange(n) + draws[:, None]) * (N_CELLS / n)
        cell = jnp.minimum(places.astype(int), N_CELLS - 1)
        start, width = cells[rows[:, None], cell].transpose(2, 0, 1)
        steps = jnp.minimum((start + (places - cell) * width) * table.shape[1], table.shape[1] - 1).astype(int)
        at = params["times"][steps], params["shapes"][steps]
        errors = jax.vmap(self._apply, (None, 0, 0, 0))(params, x[rows], *at) - table[rows[:, None], steps]
        return errors * jnp.sqrt(N_CELLS * width)[..., None]  # so that the mean square is that over all times

    def _apply(self, params: Params, x: Array, times: Array, shapes: Array) -> Any:
        layers = _Layers(self, len(params["weights"]["head"]["bias"]))
        return layers.apply({"params": params["weights"]}, x, times, shapes)


def _cells(misfit: np.ndarray) -> np.ndarray:
    """The starts and widths of equally likely cells of [0, 1], narrow where ``misfit`` (channels, times) is large."""
    size = np.linalg.norm(misfit, axis=0) + 1e-12
    mass = np.append(0, np.cumsum(EVEN_SHARE * size.mean() + (1 - EVEN_SHARE) * size))
    edges = np.interp(np.linspace(0, mass[-1], N_CELLS + 1), mass, np.linspace(0, 1, len(mass)))
    return np.column_stack([edges[:-1], np.diff(edges)])
