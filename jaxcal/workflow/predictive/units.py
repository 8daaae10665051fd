"""One unit of a calibrated population: a new one, or one that was tested."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from jaxcal.data.arrays import elements
from jaxcal.errors import JaxcalError, suggest

if TYPE_CHECKING:
    from jaxcal.workflow.result import CalibrationResult, FitResult


def unit_of(result: "FitResult") -> dict[str, str]:
    """Each experiment's unit. It is empty if nothing varies."""
    return result.settings.get("population", {}).get("of", {})


def population_labels(result: "FitResult") -> pd.Index:
    """Those of the spreads and of the units' values, none of which the simulator knows."""
    return result.parameters.index[result.parameters["kind"].isin(["spread", "unit"])]


def labels_of_unit(result: "FitResult", specimen: str | None) -> dict[str, str]:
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


def best_of_unit(result: "FitResult", specimen: str | None) -> dict[str, Any]:
    """The best values, element by element, with that unit's in place of the centres."""
    best = elements(result.best)
    return best | {name: best[label] for name, label in labels_of_unit(result, specimen).items()}


def draws_of_unit(result: "CalibrationResult", specimen: str | None) -> pd.DataFrame:
    """The draws, with that unit's or a new one's in place of the centres, and with no other unit."""
    own = {name: result.draws[label] for name, label in labels_of_unit(result, specimen).items()}
    return result.draws.drop(columns=population_labels(result)).assign(**own or dict(result.new_unit.items()))
