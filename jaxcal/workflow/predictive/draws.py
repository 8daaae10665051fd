"""Which posterior draws get a run, and what the simulator is given at each."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxcal.errors import JaxcalError, checked_count, suggest
from jaxcal.workflow.predictive.units import draws_of_unit, population_labels, unit_of

if TYPE_CHECKING:
    from jaxcal.workflow.result import CalibrationResult, FitResult

MAX_RUNS = 100_000
_MOST_AXES, _EXCHANGES = 12, 60
_LEVELS = np.linspace(0.05, 0.95, 19)


def standardised(draws: pd.DataFrame) -> np.ndarray:
    """The columns that vary, with one for each value of a choice."""
    numbers = pd.get_dummies(draws).astype(float)
    return ((numbers - numbers.mean()) / numbers.std()).loc[:, numbers.nunique() > 1].to_numpy()


def principal(scaled: np.ndarray) -> np.ndarray:
    """Principal components, each of unit variance."""
    axes, sizes, _ = np.linalg.svd(scaled, full_matrices=False)
    return axes[:, sizes > 1e-9 * sizes.max(initial=0)] * np.sqrt(len(scaled))


def centred_periods(result: "CalibrationResult") -> dict[str, tuple[float, float]]:
    """For each periodic parameter, the start and the length of the period that has its posterior in the middle."""
    rows = ((name, row) for name, row in result.parameters.to_dict("index").items() if row["kind"] == "periodic")
    return {
        name: ((row["low"] + row["high"] - (period := row["upper"] - row["lower"])) / 2, period) for name, row in rows
    }


def representatives(draws: pd.DataFrame, n: int, seed: int) -> pd.DataFrame:
    """A subset with the mean, the covariance and the marginal quantiles of all draws, so that few runs go far."""
    white = principal(scaled := standardised(draws))
    pairs = np.triu_indices(min(white.shape[1], _MOST_AXES))
    below = scaled[:, None, :_MOST_AXES] <= np.quantile(scaled[:, :_MOST_AXES], _LEVELS, axis=0)
    moments = np.hstack([3 * white, scaled**2, white[:, pairs[0]] * white[:, pairs[1]], below.reshape(len(draws), -1)])
    moments -= moments.mean(0)
    chosen, lengths = np.random.default_rng(seed).integers(len(draws), size=n), np.sum(moments**2, axis=1)
    for place in np.resize(np.arange(n), _EXCHANGES):
        others = moments[chosen].sum(0) - moments[chosen[place]]
        chosen[place] = np.argmin(lengths + 2 * moments @ others)
    return draws.iloc[chosen]


def chosen_experiments(
    result: "FitResult", choice: str | int | None, specimen: str | None = None
) -> list[dict[str, Any]]:
    """The settings of one experiment, by name or position, or else of all that tested a unit, or of all."""
    experiments = result.settings["experiments"]
    names = [one["name"] for one in experiments]
    if choice is None:
        return [one for one in experiments if specimen in (None, unit_of(result).get(one["name"]))]
    if choice in names or choice in range(len(names)):
        return [experiments[names.index(choice) if isinstance(choice, str) else choice]]
    raise JaxcalError(f"There is no experiment {choice!r}. {suggest(str(choice), names)}")


def conditions_of(result: "FitResult", experiments: Sequence[dict[str, Any]]) -> Mapping[str, Any]:
    """The conditions that these experiments share."""
    first = experiments[0]
    if any(one["conditions"] != first["conditions"] for one in experiments):
        raise JaxcalError("The experiments had different conditions. Choose one with experiment=, or give conditions=.")
    if first["conditions"] and first["name"] not in result.conditions:
        raise JaxcalError("A saved result does not hold the experiments' conditions. Give them as conditions=.")
    return result.conditions.get(first["name"], {})


def shared_names(result: "FitResult") -> list[str]:
    """The parameters that the simulator is given in every experiment."""
    experiments = result.settings["experiments"]
    tables = [table for one in experiments for table in (one["own"], *one.get("logger", {}).values())]
    return [
        name
        for name in result.parameters.index.drop(population_labels(result))
        if not any(name in table.values() for table in tables)
    ]


def inputs_of(
    result: "FitResult", experiments: Sequence[dict[str, Any]], points: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """What the simulator is given at each point. The points take their own parameters from each experiment in turn."""
    shared = {name: name for name in shared_names(result)}
    pairs = zip(points, cycle(experiments))
    return [{name: point[column] for name, column in (shared | one["own"]).items()} for point, one in pairs]


def checked_runs(n: int) -> int:
    """The number of runs for each test or scenario."""
    if (n := checked_count("n_runs", n, 2)) > MAX_RUNS:
        raise JaxcalError(f"The limit is {MAX_RUNS:,} runs for each test or scenario, not {n:,}. Ask for fewer.")
    return n


def points_at_draws(
    result: "CalibrationResult", n: int, seed: int, twins: bool = False, specimen: str | None = None
) -> list[dict[str, Any]]:
    """Representative draws by name. With ``twins`` the last repeats the first, to show a random simulator's scatter."""
    points = representatives(draws_of_unit(result, specimen), checked_runs(n), seed).to_dict("records")
    return [*points[:-1], points[0]] if twins and result.errors["is_learnt"].any() else points
