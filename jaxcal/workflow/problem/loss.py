"""A loss of the measured and simulated series, as a function of a study's residual vector."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxcal.errors import JaxcalError
from jaxcal.losses import by_name
from jaxcal.numerics.precision import float64
from jaxcal.workflow.problem import Channel, Problem


class SeriesLoss:
    """The weighted mean of ``loss(measured, simulated)`` over groups of channels.

    A group holds the channels of one experiment that have the same times and weight. The loss gets them in their
    own units, with shape ``(T,)`` for one channel and ``(T, R)`` for several.
    """

    def __init__(self, problem: Problem, loss: Any) -> None:
        if not (isinstance(loss, str) or callable(loss)):
            raise JaxcalError(f'The loss is {loss!r}. Give a name such as "mae", or a function (measured, simulated).')
        self.name = loss if isinstance(loss, str) else getattr(getattr(loss, "func", loss), "__name__", "given")
        groups: dict[Any, list[Channel]] = {}
        for channel in problem.channels:
            groups.setdefault((channel.experiment, channel.time.tobytes(), channel.weight), []).append(channel)
        self._problem, self._groups = problem, list(groups.values())
        self._measured = [_columns([channel.values for channel in group]) for group in self._groups]
        self._function = _compiled_if_possible(by_name(loss) if isinstance(loss, str) else loss, self._measured[0])
        self.signature = self._signature()

    def __call__(self, residual: np.ndarray) -> float:
        blocks, total = [residual[span] for span in self._problem.spans], 0.0
        for group, measured in zip(self._groups, self._measured, strict=True):
            # The emulator's predictions can leave the loss's domain, and the search steps back from a NaN.
            with float64(), np.errstate(all="ignore"):
                simulated = _columns([self._simulated(channel, blocks[channel.case]) for channel in group])
                value = self._function(measured.copy(), simulated)
            if np.size(value) != 1 or np.asarray(value).dtype.kind not in "fiu":
                raise JaxcalError(f"The loss returned {value!r:.60}. It must return one real number.")
            total += len(group) * group[0].weight * np.asarray(value).item()
        return total

    def _simulated(self, channel: Channel, block: np.ndarray) -> np.ndarray:
        error = block[channel.span] / self._problem.factors[channel]
        return channel.values * np.exp(error) if channel.noise.model == "lognormal" else channel.values + error

    def _signature(self) -> str:
        """Tells this loss from another of the same name, and shows a faulty one before any run is spent."""
        n = self._problem.spans[-1].stop
        probe = np.random.default_rng(0).standard_normal(n) / np.sqrt(n)
        return " ".join(f"{self(size * probe):.8g}" for size in (1e-3, 1.0))


def _columns(series: list[np.ndarray]) -> np.ndarray:
    return series[0] if len(series) == 1 else np.column_stack(series)


def _compiled_if_possible(function: Callable[..., Any], example: np.ndarray) -> Callable[..., Any]:
    compiled = jax.jit(function)
    try:
        with float64():
            compiled.trace(example, example)
    except Exception:  # plain NumPy fails to trace in many ways; a real fault shows when it is called
        return function
    return compiled
