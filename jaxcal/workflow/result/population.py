"""What a result holds of a population: the spreads, and each unit's values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from jaxcal.data.arrays import elements, gathered
from jaxcal.problem.parameters import Space
from jaxcal.problem.units import Units
from jaxcal.workflow.conclusion import UnitValues
from jaxcal.workflow.fitted import summary_of


def add_units(tables: dict[str, Any], space: Space, units: Units, values: UnitValues) -> None:
    """Add the spreads and the units to a result's tables, after the parameters."""
    names, columns = list(units.spreads), [space.names.index(name) for name in units.spreads]
    labels = [own[name] for name in names for own in units.labels.values()]

    def decoded(x: np.ndarray) -> np.ndarray:
        return space.decode_some(x, columns)

    def table(spreads: np.ndarray, own: np.ndarray) -> pd.DataFrame:
        numbers = np.hstack(
            [spreads * space.widths[columns], decoded(own[..., : len(names)]).swapaxes(1, 2).reshape(len(own), -1)]
        )
        return pd.DataFrame(numbers, columns=[*units.spreads.values(), *labels])

    best, old = table(*values.best[1:]).iloc[0], tables["parameters"]
    rows = old.loc[[*names, *np.repeat(names, len(units.labels))], ["prior", "lower", "upper", "log", "fixed", "kind"]]
    rows = rows.set_axis(best.index).assign(prior="normal about the centre", kind="unit", best=best)
    rows.iloc[: len(names), :6] = [
        [f"half-normal, scale {scale:.4g}", 0.0, np.inf, False, False, "spread"]
        for scale in values.scales * space.widths[columns]
    ]
    tables["best"] = gathered(elements(tables["best"]) | best.to_dict(), space.shapes | units.shapes)
    if "draws" in tables:
        draws, rng = table(*values.draws[1:]), np.random.default_rng(0)
        rows = rows.assign(**summary_of(draws))
        spreads = np.outer(ndtri(0.5 + (rng.permutation(len(draws)) + 0.5) / len(draws) / 2), values.scales)
        centres = space.encode(tables["prior_draws"])[:, columns]
        # Reflected at the bounds, which is near enough to the prior to plot beside a posterior.
        lower, width = space.lower[columns], (space.upper - space.lower)[columns]
        own = lower + width - np.abs((rng.normal(centres, spreads) - lower) % (2 * width) - width)
        prior = table(spreads, np.repeat(own[:, None], len(units.labels), axis=1))
        for name, more in (("draws", draws), ("prior_draws", prior)):
            tables[name] = pd.concat([tables[name], more], axis=1)
        tables["new_unit"] = pd.DataFrame(decoded(values.new), columns=names)
    tables["parameters"] = pd.concat([old, rows])


def population_settings(units: Units, shapes: Mapping[str, Any]) -> dict[str, Any]:
    """What a result's settings hold of a population: the labels of its spreads and units, so that none is parsed."""
    arrays = {"arrays": {**shapes, **units.shapes}} if units.shapes else {}
    return {"population": {"spreads": units.spreads, "units": units.labels, "of": units.of}, **arrays}
