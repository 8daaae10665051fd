"""What a fitted model's simulator is given: the parameters and conditions of each experiment and each unit."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import pandas as pd

from jaxcal.data.arrays import elements
from jaxcal.errors import JaxcalError, suggest
from jaxcal.workflow.fitted import CalibratedModel, FittedModel


def unit_of(result: FittedModel) -> dict[str, str]:
    """Each experiment's unit. It is empty if nothing varies."""
    return result.settings.get("population", {}).get("of", {})


def population_labels(result: FittedModel) -> pd.Index:
    """The labels of the spreads and of each unit's values, which are no inputs of the simulator."""
    return result.parameters.index[result.parameters["kind"].isin(["spread", "unit"])]


def labels_of_unit(result: FittedModel, specimen: str | None) -> dict[str, str]:
    """The label of a tested unit's value of each varying parameter. A new unit has none."""
    if specimen is None:
        return {}
    if not (units := result.settings.get("population", {}).get("units")):
        raise JaxcalError(f"No parameter varies, so {specimen!r} is like any unit. Remove specimen, or set varies.")
    if specimen not in units:
        raise JaxcalError(
            f"No specimen {specimen!r} was tested. Leave it out for a new unit. {suggest(specimen, units)}"
        )
    return units[specimen]


def best_of_unit(result: FittedModel, specimen: str | None) -> dict[str, Any]:
    """The best values, element by element, with that unit's in place of the centres."""
    best = elements(result.best)
    return best | {name: best[label] for name, label in labels_of_unit(result, specimen).items()}


def draws_of_unit(result: CalibratedModel, specimen: str | None) -> pd.DataFrame:
    """The draws, with that unit's or a new one's in place of the centres, and with no other unit."""
    own = {name: result.draws[label] for name, label in labels_of_unit(result, specimen).items()}
    return result.draws.drop(columns=population_labels(result)).assign(**own or dict(result.new_unit.items()))


def chosen_experiments(
    result: FittedModel, choice: str | int | None, specimen: str | None = None
) -> list[dict[str, Any]]:
    """The settings of one experiment, by name or position, or else of all that tested a unit, or of all."""
    experiments = result.settings["experiments"]
    names = [one["name"] for one in experiments]
    if choice is None:
        return [one for one in experiments if specimen in (None, unit_of(result).get(one["name"]))]
    if choice in names or choice in range(len(names)):
        return [experiments[names.index(choice) if isinstance(choice, str) else choice]]
    raise JaxcalError(f"There is no experiment {choice!r}. {suggest(str(choice), names)}")


def conditions_of(result: FittedModel, experiments: Sequence[dict[str, Any]]) -> Mapping[str, Any]:
    """The conditions that these experiments share."""
    first = experiments[0]
    if any(one["conditions"] != first["conditions"] for one in experiments):
        raise JaxcalError("The experiments had different conditions. Choose one with experiment=, or give conditions=.")
    if first["conditions"] and first["name"] not in result.conditions:
        raise JaxcalError("A saved result does not hold the experiments' conditions. Give them as conditions=.")
    return result.conditions.get(first["name"], {})


def shared_names(result: FittedModel) -> list[str]:
    """The parameters that the simulator is given in every experiment."""
    experiments = result.settings["experiments"]
    tables = [table for one in experiments for table in (one["own"], *one.get("logger", {}).values())]
    return [
        name
        for name in result.parameters.index.drop(population_labels(result))
        if not any(name in table.values() for table in tables)
    ]


def inputs_of(
    result: FittedModel, experiments: Sequence[dict[str, Any]], points: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """What the simulator is given at each point. The points take their own parameters from each experiment in turn."""
    shared = {name: name for name in shared_names(result)}
    pairs = zip(points, cycle(experiments))
    return [{name: point[column] for name, column in (shared | one["own"]).items()} for point, one in pairs]


def centred_periods(result: CalibratedModel) -> dict[str, tuple[float, float]]:
    """For each periodic parameter, the start and the length of the period that has its posterior in the middle."""
    rows = ((name, row) for name, row in result.parameters.to_dict("index").items() if row["kind"] == "periodic")
    return {
        name: ((row["low"] + row["high"] - (period := row["upper"] - row["lower"])) / 2, period) for name, row in rows
    }
