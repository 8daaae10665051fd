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
from jaxcal.surrogates.training import Network, initial_weights, squareplus

TIMES_IN_CACHE = 20  # for a batch of about a hundred runs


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
        times_per_run: Times sampled from each run of a training batch.
    """

    n_edges: int = 32
    n_shapes: int = 16
    width: int = 32
    depth: int = 4
    code_size: int = 12
    times_per_run: int = 24

    def default_steps(self, n_runs: int) -> int:
        return int(min(350 * n_runs**0.5, 40_000))

    def prepare(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> tuple[Params, np.ndarray]:
        times, slots = grid.union()
        table = grid.table(y)
        curves = table[-200:].reshape(-1, len(times))
        curves = curves / np.sqrt(0.1 + np.mean(curves**2, axis=1, keepdims=True))  # so that large runs do not rule
        basis = fit_basis(curves, Grid((times,)), "pca", self.n_shapes - 1)
        shapes = np.vstack([basis.mean, basis.components * np.sqrt(len(times))]).T
        shapes = np.pad(shapes, ((0, 0), (0, self.n_shapes - shapes.shape[1])))
        weights = initial_weights(key, _Layers(self, len(grid.times)), x[0], times, shapes)
        return {"weights": weights, "times": times, "shapes": shapes, "slots": slots}, table.transpose(0, 2, 1)

    def forward(self, params: Params, x: Array) -> Array:
        table = map_chunks(
            lambda *at: self._apply(params, x, *at), params["times"], params["shapes"], size=TIMES_IN_CACHE
        )
        return Grid.flatten(table, params["slots"])

    def residuals(self, params: Params, x: Array, targets: Array, rows: Array, draws: Array) -> Array:
        n_times = targets.shape[1]
        n = min(self.times_per_run, n_times)
        steps = jnp.minimum((jnp.arange(n) + draws[:, None]) * (n_times / n), n_times - 1).astype(int)
        at = params["times"][steps], params["shapes"][steps]
        return jax.vmap(self._apply, (None, 0, 0, 0))(params, x[rows], *at) - targets[rows[:, None], steps]

    def _apply(self, params: Params, x: Array, times: Array, shapes: Array) -> Any:
        layers = _Layers(self, len(params["weights"]["head"]["bias"]))
        return layers.apply({"params": params["weights"]}, x, times, shapes)
