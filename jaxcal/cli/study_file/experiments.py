"""A study file's experiments, with their logs read."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcal.cli.study_file.schema import ExperimentSection, JointSection, LogSection, ParameterSection
from jaxcal.data.axis import axis_of, on_axis
from jaxcal.data.experiment import Experiment
from jaxcal.errors import JaxcalError, suggest

if TYPE_CHECKING:
    from jaxcal.data.readers.table import Excerpt
    from jaxcal.problem.statement import Parameter

_READING = set(LogSection.model_fields) - {"file", "name", "specimen", "inputs", "hold", "conditions"}


def read_parameters(
    sections: dict[str, ParameterSection], joints: Sequence[JointSection] = ()
) -> dict[Any, "Parameter"]:
    from jaxcal.cli.study_file.priors import as_parameters

    return as_parameters(sections, joints)


def read_sections(
    sections: Sequence[ExperimentSection], folder: Path, is_fmu: bool
) -> tuple[list[ExperimentSection], list[Experiment]]:
    """The experiments, and the section of each. One that has ``by`` gives several."""
    pairs = [pair for one in sections for pair in _split(one, located(one.file or "", folder))]
    return [section for section, _ in pairs], [_experiment(section, file, is_fmu) for section, file in pairs]


def _split(section: ExperimentSection, path: Path) -> Iterator[tuple[ExperimentSection, "Path | Excerpt"]]:
    if section.by is None:
        yield section, path
        return
    from jaxcal.data.readers.long_table import groups_in

    options = section.model_dump(include=_READING) | {"channels": section.channels or None}
    for group in groups_in(path, section.by, section.by_conditions, options):
        own = {
            "name": f"{section.name} {group.name}" if section.name else group.name,
            "specimen": group.name if section.specimen is None else section.specimen,
            "conditions": section.conditions | group.conditions,
            "channels": group.channels,
        }
        yield section.model_copy(update=own), group.rows


def _experiment(section: ExperimentSection, file: "Path | Excerpt", is_fmu: bool) -> Experiment:
    if not section.targets and (section.channels == {} or (section.inputs and section.channels is None)):
        raise JaxcalError("the experiment lists no channels. Name the columns to match, such as channels = ['speed'].")
    log: dict[str, Any] = {}
    conditions = section.conditions
    if section.file:
        log, conditions = read_log(section, file, is_fmu, section.channels)
    for name in set(log) & set(section.targets):
        raise JaxcalError(f"{name!r} is both a channel and a target. Rename one.")
    return Experiment(
        on_axis(log | {name: np.array(value) for name, value in section.targets.items()}, axis_of(log)),
        conditions,
        parameters=read_parameters(section.parameters),
        name=section.name or (section.file and Path(section.file.replace("\\", "/")).stem),
        specimen=section.specimen,
        noise=section.noise,
        weights=section.weights,
        shift=section.shift and read_parameters({"shift": section.shift})["shift"],
        gain=read_parameters(section.gain),
        offset=read_parameters(section.offset),
        ignore=[(start, end) for start, end in section.ignore],
    )


def read_log(
    section: LogSection, path: "Path | Excerpt", is_fmu: bool, channels: dict[str, str] | None = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The measured channels, and the conditions with the logged inputs."""
    from jaxcal.data.readers import read_series

    for name, column in section.inputs.items():
        if name in section.conditions or (channels or {}).get(name, column) != column:
            raise JaxcalError(f"the input {name!r} is also a condition, or a channel from another column. Rename one.")
    columns = section.inputs | (channels or {})
    series = read_series(path, channels=columns or None, **section.model_dump(include=_READING))
    conditions = dict(section.conditions)
    for name in set(section.hold) - set(section.inputs):
        raise JaxcalError(f"hold names {name!r}, which is not an input. {suggest(name, section.inputs)}")
    for name in section.inputs:
        values = series[name]
        if not is_fmu:  # an FMU knows which of its inputs are discrete, and fills their blanks
            values = _filled(series["time"], values, name in section.hold or _is_discrete(values))
        conditions |= {"time": series["time"], name: values}
    names = channels or [name for name in series if name not in section.inputs]
    axis = axis_of(series)
    return on_axis({name: series[name] for name in ("time", *names)}, axis), on_axis(conditions, axis)


def _is_discrete(values: np.ndarray) -> bool:
    """Whether an input looks like a gear or a switch: whole numbers that mostly stay as they are."""
    known = values[~np.isnan(values)]
    return bool((known == known.round()).all() and 2 * np.count_nonzero(np.diff(known)) < len(known) - 1)


def _filled(time: np.ndarray, values: np.ndarray, held: bool) -> np.ndarray:
    """An input with a value at every time, as a simulator needs it."""
    known = ~np.isnan(values)
    if held:
        return values[known][np.maximum(np.cumsum(known) - 1, 0)]
    return np.where(known, values, np.interp(time, time[known], values[known]))


def located(name: str, folder: Path) -> Path:
    """A path that the study file in ``folder`` names, with slashes of either kind."""
    return folder / Path(name.replace("\\", "/")).expanduser()
