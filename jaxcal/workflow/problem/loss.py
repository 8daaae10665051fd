"""A loss of the measured and simulated series, as a function of a study's residual vector."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxcal.errors import JaxcalError
from jaxcal.losses import by_name
from jaxcal.numerics.precision import float64
from jaxcal.workflow.problem import Problem


class SeriesLoss:
    """The weighted mean of ``loss(measured, simulated)`` over groups of channels.

    A group holds the channels of one experiment that have the same times and weight. The loss gets them in their
    own units, with shape ``(T,)`` for one channel and ``(T, R)`` for several.
    """

    def __init__(self, problem: Problem, loss: Any) -> None:
        if not (isinstance(loss, str) or callable(loss)):
            raise JaxcalError(f'The loss is {loss!r}. Give a name such as "mae", or a function (measured, simulated).')
        self.name = loss if isinstance(loss, str) else getattr(getattr(loss, "func", loss), "__name__", "given")
        groups: dict[Any, list[slice]] = {}
        for channel, span in zip(problem.channels, problem.channel_spans, strict=True):
            groups.setdefault((channel.weight, channel.experiment, channel.time.tobytes()), []).append(span)
        self._problem, self._groups = problem, [(key[0] * len(spans), spans) for key, spans in groups.items()]
        measured = np.concatenate([channel.values for channel in problem.channels])
        self._measured = [_columns(measured, spans) for _, spans in self._groups]
        self._function = _compiled_if_possible(by_name(loss) if isinstance(loss, str) else loss, self._measured[0])
        self.signature = self._signature()

    def __call__(self, residual: np.ndarray) -> float:
        # The emulator's predictions can leave the loss's domain, and the search steps back from a NaN.
        with float64(), np.errstate(all="ignore"):
            return float(self.of_simulated(self._problem.residual_map.inverse(residual)))

    def of_runs(self, blocks: Sequence[np.ndarray], rows: np.ndarray) -> np.ndarray:
        """The loss of some rows of a history's residuals, and infinity where it is undefined."""
        losses = np.array([self(np.concatenate([block[row] for block in blocks])) for row in rows])
        if not np.isfinite(losses).any():
            raise JaxcalError("The loss is not finite for any run. Correct it; the store keeps the runs.")
        return np.where(np.isfinite(losses), losses, np.inf)

    def of_simulated(self, simulated: Any) -> Any:
        """The loss of the vector of all channels, NumPy or traced."""
        xp, total = simulated.__array_namespace__(), 0.0
        for (weight, spans), measured in zip(self._groups, self._measured, strict=True):
            value = self._function(measured.copy(), _columns(simulated, spans))
            if xp.size(value) != 1 or xp.asarray(value).dtype.kind not in "fiu":
                raise JaxcalError(f"The loss returned {value!r:.60}. It must return one real number.")
            total += weight * xp.asarray(value).reshape(())
        return total

    def _signature(self) -> str:
        """Tells this loss from another of the same name, and shows a faulty one before any run is spent."""
        n = self._problem.size
        probe = np.random.default_rng(0).standard_normal(n) / np.sqrt(n)
        return " ".join(f"{self(size * probe):.8g}" for size in (1e-3, 1.0))


def _columns(vector: Any, spans: list[slice]) -> Any:
    return vector[spans[0]] if len(spans) == 1 else vector.__array_namespace__().stack([vector[s] for s in spans], 1)


def _compiled_if_possible(function: Callable[..., Any], example: np.ndarray) -> Callable[..., Any]:
    compiled = jax.jit(function)
    try:
        with float64():
            compiled.trace(example, example)
    except Exception:  # plain NumPy fails to trace in many ways; a real fault shows when it is called
        return function
    return compiled
