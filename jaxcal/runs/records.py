"""What goes into a simulator run, and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from jaxcal.data.arrays import gathered

IMPORTED = "imported"  # the phase of the runs that were made before a study


@dataclass(frozen=True)
class Request:
    """A run that a strategy wants. An input is a float, an int or a text, and ``labels`` is JSON.

    A store sets ``conditions_index``, the place of these conditions among all that it has seen.
    """

    inputs: Mapping[str, Any]
    conditions: Mapping[str, Any] = field(default_factory=dict)
    labels: Mapping[str, Any] = field(default_factory=dict)
    conditions_index: int = field(default=0, compare=False)

    @property
    def values(self) -> dict[str, Any]:
        """The inputs as a simulator takes them. A store holds the elements of an array, and its shape as a label."""
        return gathered(self.inputs, self.labels.get("arrays", {}))


@dataclass(frozen=True)
class Job:
    """A request once it is stored. Ids count from 0, and the seed follows from the study's seed and the id.

    ``rounded`` holds those inputs that reach the simulator with fewer digits, as it receives them.
    """

    id: int
    seed: int
    request: Request
    rounded: Mapping[str, float] = field(default_factory=dict, compare=False)

    @property
    def phase(self) -> str:
        """The part of the study that asked for the run."""
        return str(self.request.labels.get("phase", ""))

    @property
    def imported(self) -> bool:
        return self.phase == IMPORTED

    def handed_out(self) -> "Job":
        """The job for someone who runs it elsewhere: its inputs hold arrays whole, and not element by element."""
        return replace(self, request=replace(self.request, inputs=self.request.values))


@dataclass(frozen=True)
class Failure:
    """Why a run gave no output: a ``kind`` to count by, one line, and the traceback or stderr."""

    kind: str
    message: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.message}\n{self.detail}".strip()


@dataclass(frozen=True)
class Run:
    """A finished job, with either its raw output ("time", and one array per channel) or its failure."""

    job: Job
    output: Mapping[str, np.ndarray] | None
    failure: Failure | None
    seconds: float

    @property
    def made_here(self) -> bool:
        """Whether jaxcal started the run itself. One that was told or imported has no duration."""
        return self.seconds > 0 and not self.job.imported
