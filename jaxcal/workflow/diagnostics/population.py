"""Findings on a population: which parameters vary between units, and which units lie on a bound."""

from collections.abc import Iterator

import numpy as np

from jaxcal.problem.parameters import Space
from jaxcal.problem.units import Units
from jaxcal.workflow.conclusion import UnitValues
from jaxcal.workflow.findings import Finding, finding

_FEW = 3  # units
# A spread's 5% quantile over its median. It is 0.1 if the posterior is flat at zero, and 0.35 at 2.4 sds from zero.
_CLEAR_OF_ZERO = 0.35
_PRESSED = 1.3  # sds from a bound, where a half-normal has its mean


def unit_findings(space: Space, units: Units, values: UnitValues, converged: bool) -> Iterator[Finding]:
    """Which parameters really vary, and which units are held in by a bound."""
    names, columns = list(units.spreads), [space.names.index(name) for name in units.spreads]
    low, median, high = np.quantile(values.draws.spreads * space.widths[columns], [0.05, 0.5, 0.95], axis=0)
    for reason, chosen, sizes in (("clearly", True, median), ("unclear", False, high)) if converged else ():
        if (some := np.flatnonzero((low > _CLEAR_OF_ZERO * median) == chosen)).size:
            details = {"spreads": sizes[some], "log": space.log[columns][some]}
            yield finding("varies", reason=reason, parameters=[names[i] for i in some], **details)
    if len(units.labels) <= _FEW:
        yield finding("few_units", count=len(units.labels))
    own, owners = values.draws.own[..., : len(names)], np.array([*units.labels])
    for side, limits in (("lower", space.lower[columns]), ("upper", space.upper[columns])) if converged else ():
        pressed = np.abs(own.mean(0) - limits) < _PRESSED * own.std(0)
        for i in np.flatnonzero(pressed.any(0)).tolist():
            bound = space.decode_some(limits, columns)[i]
            yield finding("units_on_bound", name=names[i], units=owners[pressed[:, i]].tolist(), side=side, bound=bound)
