"""A multilayer perceptron."""

from dataclasses import dataclass

import flax.linen as nn
import numpy as np
from jax import Array

from jaxcal.surrogates.base import Grid, Params
from jaxcal.surrogates.training import Network, initial_weights, squareplus


class Perceptron(nn.Module):
    """Smooth hidden layers. The input is shrunk, so that they start almost linear and bend only where the runs do."""

    width: int
    depth: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        hidden = 0.3 * x
        for _ in range(self.depth):
            hidden = squareplus(nn.Dense(self.width)(hidden))
        return hidden


class _Layers(nn.Module):
    width: int
    depth: int
    n_outputs: int

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return nn.Dense(self.n_outputs, name="head")(Perceptron(self.width, self.depth)(x))


@dataclass(frozen=True)
class MLP(Network):
    """Dense layers from the input to every output. Wrap it in :class:`Reduced` for long series.

    Attributes:
        width: Units in each hidden layer.
        depth: Hidden layers.
    """

    width: int = 64
    depth: int = 4

    def layers(self, n_outputs: int) -> nn.Module:
        """The network."""
        return _Layers(self.width, self.depth, n_outputs)

    def default_steps(self, n_runs: int) -> int:
        return int(min(180 * n_runs**0.5, 30_000))

    def prepare(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> tuple[Params, np.ndarray]:
        return {"weights": initial_weights(key, self.layers(y.shape[1]), x[0])}, y

    def forward(self, params: Params, x: Array) -> Array:
        weights = params["weights"]
        layers = self.layers(len(weights["head"]["bias"]))
        return layers.apply({"params": weights}, x)  # type: ignore[return-value]
