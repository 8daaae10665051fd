"""What every kind of simulator offers, and how one call of it becomes a finished run."""

import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxcal.data.arrays import Shapes, gathered, whole_names
from jaxcal.data.axis import Axis, axis_of
from jaxcal.data.series import Series, as_output
from jaxcal.errors import JaxcalError
from jaxcal.runs.records import Failure, Job, Request, Run


class RunFailed(Exception):
    """Raised by an adapter that knows why its run gave no output."""

    def __init__(self, kind: str, message: str, detail: str = "") -> None:
        super().__init__(kind, message, detail)
        self.failure = Failure(kind, message, detail)

    def __str__(self) -> str:
        return str(self.failure)


class Adapter(ABC):
    """A simulator as the study loop sees it."""

    version: str | None = None
    """The user's name for this simulator. When given, a store compares it, and checks nothing else."""

    takes_seed = False
    """Whether it is given each run's seed, and so may be random."""

    reads_files = False
    """Whether it takes its values from files, which :meth:`input_files` gives."""

    needs_own_process = False
    """Whether it must be kept out of the calling process, even with one worker."""

    @property
    @abstractmethod
    def identity(self) -> dict[str, str]:
        """What tells this simulator from another without a run: a short value or a digest for each named part."""

    @abstractmethod
    def run(self, job: Job) -> Series:
        """Simulate once."""

    @abstractmethod
    def check(self, names: Sequence[str], conditions: Sequence[Mapping[str, Any]]) -> None:
        """Refuse, before any run, parameter names or conditions that the simulator cannot take."""

    def input_names(self, labels: Sequence[str], shapes: Shapes) -> list[str]:
        """The names under which the simulator receives these scalars and elements of arrays."""
        return whole_names(labels, shapes)

    def check_values(self, name: str, values: Iterable[Any]) -> None:  # noqa: B027
        """Refuse, before any run, values of a parameter that the simulator cannot take."""

    def check_examples(self, examples: Mapping[str, Sequence[Any]], shapes: Shapes) -> None:
        """:meth:`check_values` of every parameter, from some values of each scalar and each element."""
        for name, values in gathered(examples, shapes).items():
            self.check_values(name, np.moveaxis(values, -1, 0) if name in shapes else values)

    def __call__(self, values: Mapping[str, Any], conditions: Mapping[str, Any] | None = None, seed: int = 0) -> Series:
        """Simulate once, from this process, and return ``{"time": t, channel: values}``. A failed run raises."""
        request = Request(dict(values), {} if conditions is None else conditions)
        shapes = {name: np.shape(value) for name, value in values.items()}
        self.check(self.input_names(list(values), shapes), [request.conditions])
        if (run := execute(self, Job(0, seed, request))).output is None:
            raise JaxcalError(f"The run failed. {run.failure}")
        return dict(run.output)

    def named_files(self) -> dict[str, list[Path]]:
        """The files that runs read from the disk, by their part of the identity. A study watches them for edits."""
        return {}

    def rounded(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Those inputs that lose digits on their way to the simulator, as it receives them."""
        return {}

    def input_files(self, inputs: Mapping[str, Any], conditions: Mapping[str, Any]) -> dict[str, bytes]:
        """The contents of the simulator's own input files for these values, by file name, for an export."""
        return {}

    def warm_up(self) -> None:  # noqa: B027
        """Do the slow start-up work, so that it does not count towards the timeout of a process's first run."""

    def look_ahead(self, jobs: Sequence[Job]) -> None:  # noqa: B027
        """Be told the jobs that this process will run next, in case it is quicker to run them as a batch."""

    def covering(self, measured: Sequence[Series]) -> "Adapter":
        """A copy that records the measured channels over the measured span. Only an FMU needs to be told those."""
        return self


def execute(simulator: Adapter, job: Job) -> Run:
    """Run a job here. An ``Exception`` makes a failed run; Ctrl-C and its kind propagate."""
    start = time.perf_counter()
    output, failure = None, None
    try:
        output = simulator.run(job)
    except RunFailed as error:
        failure = error.failure
    except Exception as error:
        failure = _describe(error)
    return finished_run(job, output, failure, time.perf_counter() - start)


def finished_run(job: Job, output: Series | None, failure: Failure | None = None, seconds: float = 0.0) -> Run:
    """A run from its output, which fails if no channel is finite. Only the study knows which channels are measured."""
    if output is None:
        return Run(job, None, failure, seconds)
    channels = {name: values for name, values in output.items() if name != "time" and values.size}
    if channels and not any(np.isfinite(values).all() for values in channels.values()):
        return Run(job, None, Failure("non-finite output", f"NaN or infinity in {', '.join(channels)}."), seconds)
    return Run(job, output, None, seconds)


def told(job: Job, output: Any, failure: str | None = None, axis: Axis | None = None) -> Run:
    """A run that was made elsewhere, from its output or the reason why it has none."""
    if output is None or failure is not None:
        return finished_run(job, None, Failure("told", failure or "No output was given."))
    return finished_run(job, as_output(output, axis or axis_of(job.request.conditions)))


def _describe(error: Exception) -> Failure:
    """An exception as a failure, with a traceback that starts in the user's code."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    first_line = str(error).strip().partition("\n")[0]
    message = f"{type(error).__name__}: {first_line}".removesuffix(": ")
    return Failure("exception", message, "".join(traceback.format_exception(type(error), error, frames)))
