"""Whether a prediction lies beyond the conditions and the outputs of the calibration."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcal.workflow.findings import Finding
from jaxcal.workflow.fitted import CalibratedModel
from jaxcal.workflow.fitted.conditions import Coverage
from jaxcal.workflow.fitted.records import CalibratedRecord

_MARGIN = 0.1  # of the calibrated range
_SAME = 0.02  # of a value that was never varied


def conditions_beyond(result: CalibratedModel, conditions: Mapping[str, Any]) -> list[str]:
    """A phrase for each condition that the calibration's experiments do not span."""
    found = []
    for name in (name for name in conditions if name != "time"):
        if name not in result.coverage:
            found.append(f"no calibrated experiment sets {name}")
        elif seen := result.coverage[name]:
            new = Coverage.of(name, [conditions[name]])
            if seen.span is None or new.span is None:
                found += [] if new.described <= seen.described else [f"no calibrated experiment has this {name}"]
            elif seen.rise is not None and new.rise is not None:  # an odometer's zero means nothing
                found += _outside(f"the rise of {name}", [new.rise], [0, seen.rise])
            else:
                found += _outside(name, new.span, seen.span)
    return found


def outputs_beyond(records: Sequence[CalibratedRecord], predicted: np.ndarray) -> list[str]:
    """A phrase if a prediction leaves the range of the calibrated records of its channel."""
    return [*_outside(records[0].channel, predicted, [one.covered for one in records])] if records else []


def extrapolates(reasons: Sequence[str], subject: str) -> Finding:
    """The caution, from those phrases."""
    text = f"{subject} extrapolates, so the model may be further off than its band says: {'; '.join(reasons)}."
    return Finding("extrapolates", text[0].upper() + text[1:])


def _outside(name: str, values: Any, spanned: Any) -> Iterator[str]:
    low, high, least, most = (end.reduce(one, axis=None) for one in (spanned, values) for end in (np.fmin, np.fmax))
    if max(low - least, most - high) > (_MARGIN * (high - low) or _SAME * abs(high)):
        covered = f"covers {low:.4g} to {high:.4g}" if low < high else f"has only {low:.4g}"
        farthest = least if low - least > most - high else most
        yield f"{name} {'is' if least == most else 'reaches'} {farthest:.4g}, and the calibration {covered}"
