"""A Functional Mock-up Unit (FMI 2 or 3) as the simulator, through FMPy."""

import copy
import math
import os
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from jaxcal.data.series import Series, as_output
from jaxcal.errors import JaxcalError, import_extra, suggest
from jaxcal.runs.records import Job
from jaxcal.runs.simulators.base import Adapter, RunFailed
from jaxcal.runs.simulators.scratch import run_folder
from jaxcal.runs.store.identity import digest

MAX_STEPS = 10_000_000
_LEAST_STEPS = 1000
_REAL_TYPES = ("Real", "Float32", "Float64")
_MAX_LISTED = 30


class FMU(Adapter):
    """An FMU for co-simulation or model exchange. It always runs in a worker process, so a crash costs one run.

    Parameters and scalar conditions set the FMU's variables of the same names. Conditions that are arrays drive its
    inputs, at the times in the condition ``"time"``.

    Args:
        path: The ``.fmu`` file.
        outputs: Variables to record, besides the FMU's outputs and the measured channels.
        start_time: By default the first time of the inputs, or else the FMU's own start time.
        stop_time: By default the last time of the inputs, or else of the measured data.
        step: The communication step. By default the FMU's own; if it has none, a thousandth of the span at most.
            Dense data make it smaller where the FMU allows that. Sparse data never make it larger.
        version: Your name for this simulator. A store then compares only this name, and not the file.
    """

    needs_own_process = True

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        outputs: Iterable[str] | None = None,
        start_time: float | None = None,
        stop_time: float | None = None,
        step: float | None = None,
        version: str | None = None,
    ) -> None:
        fmpy = import_extra("fmpy", "fmu")
        self.path, self.version = Path(path).absolute(), version
        self.start_time, self.stop_time, self.step = start_time, stop_time, step
        if step is not None and not step > 0:
            raise JaxcalError(f"The FMU's step must be positive, not {step}.")
        try:
            self._description = fmpy.read_model_description(str(self.path), validate=False)
            platforms = fmpy.supported_platforms(str(self.path))
            with zipfile.ZipFile(self.path) as archive:
                self._content = digest(repr(sorted((item.filename, item.CRC) for item in archive.infolist())))
        except Exception as error:
            raise JaxcalError(
                f"{path} cannot be read as an FMU: {error}. Check the path, or export it again."
            ) from None
        if fmpy.platform not in platforms:
            raise JaxcalError(
                f"{self.path.name} was built for {', '.join(platforms) or 'no platform'}, and this computer is "
                f"{fmpy.platform}. Export it for {fmpy.platform}."
            )
        self._variables = {variable.name: variable for variable in self._description.modelVariables}
        self._recorded = [name for name, variable in self._variables.items() if variable.causality == "output"]
        self._record(outputs or ())
        self._data_span: tuple[float, float] | None = None
        self._data_step = math.inf

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_unpacked"}

    def covering(self, measured: Sequence[Series]) -> "FMU":
        fmu = copy.copy(self)
        fmu._record(name for series in measured for name in series if name != "time")
        times = [series["time"] for series in measured]
        fmu._data_span = float(min(time[0] for time in times)), float(max(time[-1] for time in times))
        fmu._data_step = min((float(np.median(np.diff(time))) for time in times if len(time) > 1), default=math.inf)
        return fmu

    @property
    def identity(self) -> dict[str, str]:
        start, stop, step = self._clock({})
        times = {"start_time": start, "stop_time": stop, "step": step}
        return {"the FMU's content": self._content} | {name: f"{value:.12g}" for name, value in times.items()}

    def check(self, names: Sequence[str], conditions: Sequence[Mapping[str, Any]]) -> None:
        for name in names:
            if self._settable(name, "parameter").type not in _REAL_TYPES:
                raise JaxcalError(f"{name!r} is not a real number in the FMU. Set it as a condition instead.")
        for each in conditions or [{}]:
            for name in each.keys() - {"time"}:
                self._settable(name, "condition")
            self._signals(each)
            start, stop, step = self._clock(each)
            if not 0 < (stop - start) / step <= MAX_STEPS:
                raise JaxcalError(
                    f"The FMU would run from {start:.12g} to {stop:.12g} in steps of {step:g}, and 1 to "
                    f"{MAX_STEPS:,} steps are allowed. Set its start_time, stop_time or step."
                )

    def warm_up(self) -> None:
        _ = self._unpacked

    def run(self, job: Job) -> Series:
        fmpy = import_extra("fmpy", "fmu")
        conditions = job.request.conditions
        signals = self._signals(conditions)
        driven = {"time", *(() if signals is None else signals.dtype.names or ())}
        start, stop, step = self._clock(conditions)
        log: list[str] = []
        instance = None
        try:
            instance = fmpy.instantiate_fmu(
                self._unpacked.name,
                self._description,
                logger=lambda *call: log.append(call[-1].decode(errors="replace")),
            )
            table = fmpy.simulate_fmu(
                self._unpacked.name,
                model_description=self._description,
                fmu_instance=instance,
                start_time=start,
                stop_time=start + step * math.ceil((stop - start) / step - 1e-9),
                output_interval=step,
                start_values={name: conditions[name] for name in conditions.keys() - driven} | {**job.request.inputs},
                input=signals,
                output=self._recorded,
            )
        except Exception as error:
            raise RunFailed("exception", f"The FMU failed: {error}", "\n".join(log[-100:])) from None
        finally:
            if instance is not None:
                instance.freeInstance()
        return as_output(table)

    @cached_property
    def _unpacked(self) -> TemporaryDirectory[str]:
        folder = run_folder()
        import_extra("fmpy", "fmu").extract(str(self.path), folder.name)
        return folder

    def _record(self, names: Iterable[str]) -> None:
        self._recorded = list(dict.fromkeys([*self._recorded, *names]))
        for name in self._recorded:
            if name not in self._variables:
                raise JaxcalError(f"{self.path.name} has no variable {name!r}. {suggest(name, self._variables)}")

    def _settable(self, name: str, role: str) -> Any:
        settable = [
            other
            for other, variable in self._variables.items()
            if variable.causality == "input" or (variable.variability != "constant" and variable.initial == "exact")
        ]
        if name in settable:
            return self._variables[name]
        cause = "is calculated by the FMU, or constant" if name in self._variables else "is not in the FMU"
        advice = suggest(name, settable) + " " if len(settable) > _MAX_LISTED else ""
        raise JaxcalError(
            f"The {role} {name!r} {cause}. {advice}{self.path.name} lets you set: "
            f"{', '.join(settable[:_MAX_LISTED])}{', ...' * (len(settable) > _MAX_LISTED)}."
        )

    def _signals(self, conditions: Mapping[str, Any]) -> np.ndarray | None:
        """The conditions that drive inputs, as FMPy's table. Blank samples are bridged."""
        names = [
            name
            for name, value in conditions.items()
            if name != "time" and np.ndim(value) and not self._variables[name].shape
        ]
        if not names:
            return None
        time = np.asarray(conditions.get("time", ()), float)
        columns = [time]
        for name in names:
            variable, values = self._variables[name], np.asarray(conditions[name], float)
            if variable.causality != "input" and variable.variability != "tunable":
                raise JaxcalError(f"{name!r} is not an input of the FMU, so it cannot vary. Give it one number.")
            if values.shape != time.shape or not (known := np.isfinite(values)).any():
                raise JaxcalError(f'The input {name!r} needs a condition "time" with one time for each of its values.')
            if variable.variability == "continuous":
                columns.append(np.where(known, values, np.interp(time, time[known], values[known])))
            else:
                columns.append(values[known][np.maximum(np.cumsum(known) - 1, 0)])
        return np.rec.fromarrays(columns, dtype=[(name, float) for name in ("time", *names)]).view(np.ndarray)

    def _clock(self, conditions: Mapping[str, Any]) -> tuple[float, float, float]:
        """The start, the stop and the step of a run."""
        default, co_simulation = self._description.defaultExperiment, self._description.coSimulation
        start = float(getattr(default, "startTime", None) or 0)
        stop = float(getattr(default, "stopTime", None) or start + 1)
        if np.ndim(time := conditions.get("time", 0.0)):
            start, stop = float(np.min(time)), float(np.max(time))
        elif self._data_span:
            start, stop = min(start, self._data_span[0]), self._data_span[1]
        start = start if self.start_time is None else self.start_time
        stop = stop if self.stop_time is None else self.stop_time
        fixed = getattr(co_simulation, "fixedInternalStepSize", None)
        own = fixed or getattr(default, "stepSize", None)
        rigid = fixed or (co_simulation and not co_simulation.canHandleVariableCommunicationStepSize)
        if self.step or (own and rigid):
            return start, stop, float(self.step or own or 0)
        step = float(own) if own else 10.0 ** math.floor(math.log10(abs(stop - start) / _LEAST_STEPS or 1))
        return start, stop, step / math.ceil(step / self._data_step - 1e-6 if step > self._data_step else 1)
