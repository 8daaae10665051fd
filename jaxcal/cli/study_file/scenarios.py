"""The conditions of a study file's scenarios."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcal.cli.study_file.schema import ScenarioSection
from jaxcal.data.axis import axis_of, on_axis
from jaxcal.data.experiment import Experiment
from jaxcal.errors import JaxcalError, check_choice
from jaxcal.runs.store.conditions import describe_conditions


def shared_conditions(experiments: Sequence[Experiment]) -> dict[str, Any]:
    """The conditions that are the same in every experiment."""
    described = [describe_conditions(one.conditions) for one in experiments]
    first = experiments[0].conditions if experiments else {}
    return {k: v for k, v in first.items() if all(k in each and each[k] == described[0][k] for each in described)}


def read_scenarios(
    sections: Sequence[ScenarioSection],
    calibrated: Sequence[Experiment],
    held_out: Sequence[Experiment],
    read: Callable[[ScenarioSection], Mapping[str, Any]],
) -> dict[str, dict[str, Any]]:
    """Each scenario's conditions, by its name. ``read`` gives the conditions of a section that has a file."""
    known = {str(one.name): one.conditions for one in (*calibrated, *held_out)}
    found: dict[str, dict[str, Any]] = {}
    for number, section in enumerate(sections, start=1):
        if (name := section.name or str(number)) in found:
            raise JaxcalError(f"two scenarios are named {name!r}. Rename one.")
        if section.experiment is not None:
            check_choice("experiment", section.experiment, known)
        base = shared_conditions(calibrated) if section.experiment is None else dict(known[section.experiment])
        if section.file:  # logged inputs belong to other times
            base = {key: value for key, value in base.items() if not isinstance(value, np.ndarray)}
        own = read(section) if section.file else section.conditions
        axis = axis_of(own if section.file else known.get(section.experiment or ""))
        found[name] = on_axis(base | dict(own), axis)
    return found
