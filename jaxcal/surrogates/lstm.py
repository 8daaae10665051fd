"""A classical start to each series, continued by recurrent networks."""

from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcal.surrogates.base import Fit, Grid, Params, Surrogate, check_runs, predict_many
from jaxcal.surrogates.compose import Reduced
from jaxcal.surrogates.kernel_ridge import KernelRidge
from jaxcal.surrogates.mlp import MLP, Perceptron


class Reader(nn.Module):
    """The last hidden state of an LSTM that reads one series ``(n_steps,)``."""

    units: int

    @nn.compact
    def __call__(self, series: Array) -> Array:
        start = (jnp.zeros(self.units, series.dtype),) * 2
        return nn.RNN(nn.OptimizedLSTMCell(self.units))(series[:, None], initial_carry=start)[-1]


class _Layers(nn.Module):
    model: "_Continuation"
    n_outputs: int

    @nn.compact
    def __call__(self, features: Array) -> Array:
        model = self.model
        x, starts = jnp.split(features, [len(features) - model.n_channels * model.n_first])
        readers = nn.vmap(Reader, variable_axes={"params": 0}, split_rngs={"params": True})(model.units)
        states = readers(starts.reshape(model.n_channels, -1))
        joined = jnp.concatenate([states.ravel(), 3 * Perceptron(model.width, 2)(x)])
        return nn.Dense(self.n_outputs, name="head")(Perceptron(model.width, model.depth)(joined))


@dataclass(frozen=True)
class _Continuation(MLP):
    n_channels: int = 1
    n_first: int = 1
    units: int = 1

    def layers(self, n_outputs: int) -> nn.Module:
        return _Layers(self, n_outputs)


@dataclass(frozen=True)
class LSTM:
    """A regressor predicts the first steps, and an LSTM for each channel reads them.

    Dense layers then map the LSTMs' states and a perceptron of the parameters to the remaining steps, through their
    principal components. It is in the style of Carlier (2024), section 2.6.2, which does not give its sizes.

    Attributes:
        first: The regressor of the first steps.
        n_first: How many steps it predicts; at most half of the shortest channel.
        units: The size of each LSTM.
        steps: The most optimiser steps; by default set from the number of runs.
    """

    first: Surrogate = KernelRidge()  # noqa: RUF009 (frozen)
    n_first: int = 30
    units: int = 16
    steps: int | None = None

    def fit(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> Fit:
        check_runs(x, y, grid)
        n_first = max(1, min(self.n_first, min(map(len, grid.times)) // 2))
        index = np.array([part.start + np.arange(n_first) for part in grid.slices], np.int32)
        first = self.first.fit(key, x, y[:, index.ravel()], Grid.regular(*[n_first] * len(index)))
        starts = predict_many(self.first, first.params, x)
        starts[: len(first.held_out)] = first.held_out
        centre = starts.mean(axis=0)
        rest = self._rest(index).fit(key, np.hstack([x, starts - centre]), y, grid)
        m = min(len(first.held_out), len(rest.held_out))
        begun = np.zeros((m, y.shape[1]))
        begun[:, index.ravel()] = first.held_out[:m]
        held_out = rest.held_out[:m] * ~np.isin(np.arange(y.shape[1]), index) + begun
        return Fit({"first": first.params, "rest": rest.params, "index": index, "centre": centre}, held_out)

    def predict(self, params: Params, x: Array) -> Array:
        starts = self.first.predict(params["first"], x)
        rest = self._rest(params["index"]).predict(params["rest"], jnp.concatenate([x, starts - params["centre"]]))
        return rest.at[params["index"].ravel()].set(starts.astype(rest.dtype))

    def _rest(self, index: np.ndarray) -> Surrogate:
        n_channels, n_first = index.shape
        sizes = {"n_channels": n_channels, "n_first": n_first, "units": self.units, "depth": 3, "batch_size": 32}
        return Reduced(_Continuation(steps=self.steps, learning_rate=0.01, **sizes))
