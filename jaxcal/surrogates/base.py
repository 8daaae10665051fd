"""The interface that every surrogate meets."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import chex
import jax
import numpy as np
from jax import Array

from jaxcal.data.spans import spans_of
from jaxcal.errors import JaxcalError
from jaxcal.numerics.precision import float64, full_precision
from jaxcal.numerics.tracing import is_traced

Params = dict[str, Any]
"""What a surrogate has learnt: nested dicts of arrays, with text keys."""

ENOUGH_HELD_OUT, MAX_HELD_OUT = 64, 500
CHUNKS = (1, 32, 128)


@dataclass(frozen=True)
class Grid:
    """The times of each channel. A run's output is its channels laid end to end."""

    times: tuple[np.ndarray, ...]

    @classmethod
    def regular(cls, *lengths: int) -> "Grid":
        """Channels of these lengths that start together and share one step."""
        return cls(tuple(np.arange(length, dtype=float) for length in lengths))

    @property
    def slices(self) -> list[slice]:
        """Where each channel lies in an output."""
        return spans_of(map(len, self.times))

    def union(self) -> tuple[np.ndarray, np.ndarray]:
        """All times, scaled to [-1, 1], and each output's place in the flattened table (channel, time)."""
        times = np.unique(np.concatenate(self.times))
        slots = np.concatenate([row * len(times) + np.searchsorted(times, own) for row, own in enumerate(self.times)])
        return 2 * (times - times[0]) / (np.ptp(times) or 1.0) - 1, slots.astype(np.int32)

    def table(self, y: np.ndarray) -> np.ndarray:
        """Outputs ``(n, n_outputs)`` as ``(n, n_channels, n_times)``, interpolated where a channel has no value."""
        times = np.unique(np.concatenate(self.times))
        if y.shape[1] == len(self.times) * len(times):
            return y.reshape(len(y), len(self.times), -1)
        pairs = list(zip(self.times, self.slices, strict=True))
        return np.array([[np.interp(times, own, run[part]) for own, part in pairs] for run in y])

    @staticmethod
    def flatten(table: Array, slots: Array) -> Array:
        """One run's table ``(n_times, n_channels)`` as an output, given the places from :meth:`union`."""
        return table.T.ravel() if table.size == len(slots) else table.T.ravel()[slots]


class Fit(NamedTuple):
    """A trained surrogate."""

    params: Params
    held_out: np.ndarray
    """Predictions of the first runs, each made without that run, shape ``(m, n_outputs)``."""
    experts: Mapping[str, "Fit"] = {}
    """For a blend, the fit of every expert that was tried."""


class Predictor(Protocol):
    """The half of a surrogate that is needed after training. It must be hashable."""

    def predict(self, params: Params, x: Array) -> Array:
        """Map one input ``(p,)`` to its output ``(n_outputs,)``. Pure and traceable."""


class Surrogate(Predictor, Protocol):
    """A frozen dataclass of settings, with ``fit`` and a pure, traceable ``predict(params, x)`` of one point.

    Inputs are expected in about [-1, 1] and outputs of about unit size, from distinct runs in random order.
    :func:`jaxcal.emulate` sees to all of that.
    """

    def fit(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> Fit:
        """Learn from inputs ``(n, p)`` and outputs ``(n, n_outputs)``."""


def check_runs(x: np.ndarray, y: np.ndarray, grid: Grid) -> None:
    """Assert that inputs ``(n, p)`` and outputs ``(n, n_outputs)`` match each other and the grid."""
    chex.assert_rank(x, 2)
    chex.assert_shape(y, (len(x), sum(map(len, grid.times))))


@jax.custom_jvp
def stepwise(x: Array) -> Array:
    """The identity, which refuses to be differentiated. A piecewise constant model's zero gradient would mislead."""
    return x


@stepwise.defjvp
def _refuse_gradient(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    raise JaxcalError(
        'This needs gradients, but forests and nearest neighbours are flat in steps. Use a smooth model such as "gp" '
        'or "auto", or a method without gradients such as "smc".'
    )


def n_held_out(n_runs: int) -> int:
    """How many runs a model sets aside when it has no cheaper way to learn its error."""
    return int(min(max(2, round(0.16 * n_runs)), 50 + n_runs // 25, MAX_HELD_OUT))


def mean_run_error(predicted: np.ndarray, y: np.ndarray) -> float:
    """The mean of the runs' RMSEs, for predictions of the first rows of ``y``."""
    return float(np.sqrt(np.mean((predicted - y[: len(predicted)]) ** 2, axis=1)).mean())


def predict_many(model: Predictor, params: Params, x: np.ndarray) -> np.ndarray:
    """Outputs ``(n, n_outputs)`` in float64. Chunks of a few sizes bound the memory and the compiling."""
    chex.assert_rank(x, 2)
    if any(map(is_traced, jax.tree.leaves((params, x)))):
        return _predict_chunk(model, params, x)
    size = CHUNKS[(len(x) > 1) + (len(x) > 2 * CHUNKS[-1])]
    padded = np.pad(x, ((0, -len(x) % size), (0, 0)), mode="edge")
    with float64():
        params = jax.device_put(params)
        chunks = (_predict_chunk(model, params, padded[start : start + size]) for start in range(0, len(x), size))
        first = np.asarray(next(chunks))
        outputs = np.empty((len(padded) // size, *first.shape))
        outputs[0] = first
        for index, chunk in enumerate(chunks, start=1):
            outputs[index] = chunk
    return outputs.reshape(len(padded), -1)[: len(x)]


@partial(jax.jit, static_argnums=0)
@full_precision()
def _predict_chunk(model: Predictor, params: Params, x: Array) -> Array:
    return jax.vmap(model.predict, (None, 0))(params, x)
