"""A convolutional decoder from parameters to series."""

from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcal.surrogates.base import Grid, Params
from jaxcal.surrogates.mlp import Perceptron
from jaxcal.surrogates.training import Network, initial_weights


class Doubling(nn.Module):
    """Repeat each step of a signal ``(length, channels)`` twice, then convolve it with zero padding."""

    filters: int
    kernel_size: int

    @nn.compact
    def __call__(self, signal: Array) -> Array:
        # As one product on the short signal's windows, this trains several times faster on a CPU than nn.Conv.
        half = self.kernel_size // 2
        reach = (half + 1) // 2
        kernel = self.param("kernel", nn.initializers.lecun_normal(), (self.kernel_size, signal.shape[1], self.filters))
        sources = (np.arange(2)[:, None] + np.arange(self.kernel_size) - half) // 2 + reach
        merged = jnp.einsum("pks,kcf->scpf", np.eye(2 * reach + 1, dtype=np.float32)[sources], kernel)
        padded = jnp.pad(signal, ((reach, reach), (0, 0)))
        windows = jnp.hstack([padded[start : start + len(signal)] for start in range(2 * reach + 1)])
        doubled = (windows @ merged.reshape(-1, 2 * self.filters)).reshape(-1, self.filters)
        return doubled + self.param("bias", nn.initializers.zeros, (self.filters,))


class _Layers(nn.Module):
    model: "CNN"
    n_times: int
    n_channels: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        filters = self.model.filters
        length = -(-self.n_times // 2 ** len(filters))
        signal = nn.Dense(length * filters[0])(Perceptron(self.model.width, self.model.depth)(x)).reshape(length, -1)
        for block, count in enumerate(filters):
            signal = (nn.elu, jnp.tanh)[block % 2](Doubling(count, self.model.kernel_size)(signal))
        return nn.Dense(self.n_channels, name="head")(signal[: self.n_times])


@dataclass(frozen=True)
class CNN(Network):
    """Dense layers make a short signal, which blocks of upsampling and convolution stretch to full length.

    It is in the style of Carlier (2024), section 2.6.3, which does not give its sizes.

    Attributes:
        filters: The filters of each block. ELU and tanh alternate.
        kernel_size: The width of the convolutions; odd.
        width: Units in each dense layer.
        depth: Dense layers.
    """

    batch_size: int = 16
    learning_rate: float = 0.005
    filters: tuple[int, ...] = (32, 32, 16, 16, 16)
    kernel_size: int = 5
    width: int = 64
    depth: int = 3

    def default_steps(self, n_runs: int) -> int:
        return int(min(100 * n_runs**0.5, 15_000))

    def prepare(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> tuple[Params, np.ndarray]:
        times, slots = grid.union()
        weights = initial_weights(key, _Layers(self, len(times), len(grid.times)), x[0])
        return {"weights": weights, "times": times, "slots": slots, "mean": y.mean(axis=0)}, y

    def forward(self, params: Params, x: Array) -> Array:
        layers = _Layers(self, len(params["times"]), len(params["weights"]["head"]["bias"]))
        table = layers.apply({"params": params["weights"]}, x)
        return params["mean"] + Grid.flatten(table, params["slots"])  # type: ignore[arg-type]
