"""A loss of the measured and simulated series, as a function of a study's residual vector."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxcal.errors import JaxcalError, check_choice
from jaxcal.losses import LOSSES, by_name
from jaxcal.numerics.precision import float64
from jaxcal.problem import Channel, Problem
from jaxcal.problem.scores import HEADINGS, LOWER_LIMITED, OF_THE_BAND, SCORES


class SeriesLoss:
    """The weighted mean of ``loss(measured, simulated)`` over groups of channels.

    A group holds the channels of one experiment that have the same times and weight. The loss gets them in their
    own units, with shape ``(T,)`` for one channel and ``(T, R)`` for several. A score of ``accept``, such as ``"nse"``,
    is taken of each channel alone, and its loss is how far it lies from its best value.
    """

    def __init__(self, problem: Problem, loss: Any) -> None:
        if not (isinstance(loss, str) or callable(loss)):
            raise JaxcalError(f'The loss is {loss!r}. Give a name such as "mae", or a function (measured, simulated).')
        self.name = loss if isinstance(loss, str) else getattr(getattr(loss, "func", loss), "__name__", "given")
        self.score = _score_named(loss) if isinstance(loss, str) else None
        groups: dict[Any, list[slice]] = {}
        for channel, span in zip(problem.channels, problem.channel_spans, strict=True):
            alone = self.score and channel.name
            groups.setdefault((channel.weight, channel.experiment, channel.time.tobytes(), alone), []).append(span)
        self._problem, self._groups = problem, [(key[0] * len(spans), spans) for key, spans in groups.items()]
        measured = np.concatenate([channel.values for channel in problem.channels])
        self._measured = [_columns(measured, spans) for _, spans in self._groups]
        if self.score:
            self._functions = [_shortfall(self.score, channel) for channel in problem.channels]
        else:
            function = _compiled_if_possible(by_name(loss) if isinstance(loss, str) else loss, self._measured[0])
            self._functions = [function] * len(groups)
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
        for (weight, spans), measured, function in zip(self._groups, self._measured, self._functions, strict=True):
            value = function(measured.copy(), _columns(simulated, spans))
            if xp.size(value) != 1 or xp.asarray(value).dtype.kind not in "fiu":
                raise JaxcalError(f"The loss returned {value!r:.60}. It must return one real number.")
            total += weight * xp.asarray(value).reshape(())
        return total

    def details(self, loss: float) -> dict[str, Any]:
        """What the verdict says of the least loss."""
        if self.score in LOWER_LIMITED:
            return {"reason": "score", "name": self.name, "score": HEADINGS[self.score], "value": 1 - loss}
        return {"reason": "loss", "name": self.name, "value": loss}

    def _signature(self) -> str:
        """Tells this loss from another of the same name, and shows a faulty one before any run is spent."""
        n = self._problem.size
        probe = np.random.default_rng(0).standard_normal(n) / np.sqrt(n)
        return " ".join(f"{self(size * probe):.8g}" for size in (1e-3, 1.0))


def _score_named(loss: str) -> str | None:
    name = loss.lower().replace("-", "_")
    if name in OF_THE_BAND:
        raise JaxcalError(f'{name} judges a band, and a fit has none. Calibrate, or choose a loss such as "nse".')
    check_choice("loss", name, [*LOSSES, *SCORES])
    return None if name in LOSSES else name


def _shortfall(name: str, channel: Channel) -> Callable[[Any, Any], Any]:
    """How far a channel's score lies from its best value."""

    def shortfall(measured: Any, simulated: Any) -> Any:
        if name == "iso_18571" and not isinstance(simulated, np.ndarray):
            raise JaxcalError('Only fit can optimise iso_18571. For this method, choose a loss such as "dtw".')
        return abs(SCORES[name](channel.time, measured, simulated) - (name in LOWER_LIMITED))

    with np.errstate(all="ignore"):
        is_centred = name in ("kge", "nmbe", "cv_rmse") and abs(channel.values.mean()) < 1e-12 * channel.values.std()
        if is_centred or not np.isfinite(shortfall(channel.values, channel.values)):
            raise JaxcalError(
                f"{name} is not defined for {channel.name!r}, which has too few samples, is constant or has a mean "
                "of 0. Choose another loss, or give that channel a weight of 0."
            )
    return shortfall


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
