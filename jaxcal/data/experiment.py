"""One physical test: what was measured, and under which conditions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import ArrayLike

from jaxcal.data.series import Series, as_series, dated, origin_of
from jaxcal.errors import JaxcalError

if TYPE_CHECKING:
    import pandas as pd

    from jaxcal.workflow.problem.noise import Noise

Measured: TypeAlias = "Mapping[str, ArrayLike] | pd.DataFrame | str | PathLike[str]"
"""A table with a ``"time"`` column, or the path of a log."""

NoiseStatement: TypeAlias = "Noise | str | float | Mapping[str, NoiseStatement]"
"""A noise model, its name, its settings or a standard deviation; or one of these by channel."""


@dataclass(frozen=True, init=False, eq=False)
class Experiment:
    """A measured record, with what the simulator needs to repeat it.

    Args:
        measured: A mapping or DataFrame with a ``"time"`` column, or the path of a log.
        conditions: Known settings of this test. The simulator gets them as ``conditions=``.
        parameters: Unknowns of this test alone, such as an offset, in the same form as the shared parameters.
        name: Its label in results. By default the name of its file.
        noise: The noise model of this record, for all channels or by channel.
        weights: The weight of each channel in the loss.
    """

    measured: Series
    conditions: Mapping[str, Any]
    parameters: Mapping[str, Any]
    name: str | None
    noise: NoiseStatement | None
    weights: Mapping[str, float] | None

    def __init__(
        self,
        measured: Measured,
        conditions: Mapping[str, Any] | None = None,
        *,
        parameters: Mapping[str, Any] | None = None,
        name: str | None = None,
        noise: NoiseStatement | None = None,
        weights: Mapping[str, float] | None = None,
    ) -> None:
        for label, value in (("conditions", conditions), ("parameters", parameters), ("weights", weights)):
            if value is not None and not isinstance(value, Mapping):
                raise JaxcalError(f"An experiment's {label} must be a dict by name, not a {type(value).__name__}.")
        if isinstance(measured, str | PathLike):
            from jaxcal.data.readers import read_series  # pandas stays out of workers

            name = Path(measured).stem if name is None else name
            measured = read_series(measured)
        series = as_series(measured, source="The measured data" if name is None else f"Experiment {name!r}")
        series = dated({channel: values.copy() for channel, values in series.items()}, origin_of(series))
        vars(self).update(
            measured=series,
            conditions=dict(conditions or {}),
            parameters=dict(parameters or {}),
            name=name,
            noise=noise,
            weights=weights,
        )

    @property
    def channels(self) -> list[str]:
        """The names of the measured channels."""
        return [name for name in self.measured if name != "time"]
