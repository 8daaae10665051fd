"""The types of the arguments that the workflow's functions share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeAlias, TypedDict

import pandas as pd
from numpy.typing import ArrayLike

from jaxcal.data.experiment import Experiment
from jaxcal.data.files import PathName as PathName
from jaxcal.model.prior import PriorModel
from jaxcal.problem.noise import Noise
from jaxcal.problem.statement import Parameter
from jaxcal.runs.records import Run
from jaxcal.runs.simulators.base import Adapter
from jaxcal.runs.store import RunStore, StoredStudy
from jaxcal.runs.workers.pools import Workers
from jaxcal.workflow.run_sources import RunTable


class Distribution(Protocol):
    """A distribution of SciPy or NumPyro."""

    def cdf(self, value: Any, /) -> Any: ...


Columns: TypeAlias = Mapping[str, ArrayLike] | pd.DataFrame
SimulatorLike = Callable[..., Columns] | Adapter
Parameters = Mapping[Any, Sequence[float] | float | Distribution | PriorModel | Parameter]
"""Priors by name, or by a tuple of names for a joint prior."""
Measured: TypeAlias = Columns | PathName | Experiment | Sequence[Columns | PathName | Experiment]
NoiseLike = Noise | str | float | Mapping[str, Noise | str | float | Mapping[str, str | float]]
LossLike = str | Callable[[Any, Any], ArrayLike]
RunSource: TypeAlias = (
    PathName | RunStore | StoredStudy | Sequence[Run] | pd.DataFrame | RunTable | tuple[Columns, Mapping[str, Any]]
)


class RunOptions(TypedDict, total=False):
    """How the runs that follow a calibration are made.

    Attributes:
        simulator: Any simulator with the same parameters. By default the calibrated one, whose store keeps the runs.
        seed: Chooses the draws, and seeds a random simulator.
        workers: This and ``timeout`` are as in :func:`jaxcal.calibrate`.
        progress: Show a progress bar, which is off by default.
    """

    simulator: SimulatorLike | None
    seed: int
    workers: Workers
    timeout: float | None
    progress: bool
