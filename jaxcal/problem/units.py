"""The units of a study whose parameters vary, and what results call their values."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from jaxcal.data.experiment import Experiment
from jaxcal.errors import JaxcalError
from jaxcal.problem.parameters import Space
from jaxcal.problem.statement import Element, Parameter, qualified, shapes_of

MAX_VARYING, MAX_VALUES = 32, 20_000


class Units(NamedTuple):
    """A population. Its dictionaries of labels have the varying parameters as keys."""

    of: dict[str, str]  # each experiment's unit
    scales: dict[str, float | None]  # of each spread's prior, if it is stated
    spreads: dict[str, str]
    labels: dict[str, dict[str, str]]  # for each unit
    shapes: dict[str, tuple[int, ...]]  # the arrays that those labels make up


def units_of(parameters: Mapping[str, Parameter], experiments: Mapping[str, Experiment], space: Space) -> Units | None:
    """None if nothing varies. ``parameters`` are all of a problem's."""
    varying = {name: one for name, one in parameters.items() if getattr(one, "varies", 0) and name not in space.fixed}
    if not varying:
        return None
    _check(next(iter(varying)), varying, experiments, space)
    of = {name: name if one.specimen is None else one.specimen for name, one in experiments.items()}
    if len(varying) > MAX_VARYING or len(varying) * len(set(of.values())) > MAX_VALUES:
        raise JaxcalError(
            f"{len(varying)} parameters vary in {len(set(of.values()))} units. The limits are {MAX_VARYING} parameters "
            f"and {MAX_VALUES:,} values in all. Let fewer vary."
        )
    own = {unit: {name: qualified(name, one, unit) for name, one in varying.items()} for unit in of.values()}
    spreads, shapes = {}, shapes_of(dict(pair for some in own.values() for pair in some.values()))
    for name, one in varying.items():
        whole, shape = one.of if isinstance(one, Element) else (name, ())
        spreads[name] = f"{whole}.spread{name[len(whole) :]}"
        shapes |= {f"{whole}.spread": shape} if shape else {}
    labels = {unit: {name: label for name, (label, _) in some.items()} for unit, some in own.items()}
    new = [*spreads.values(), *(label for some in labels.values() for label in some.values()), *shapes]
    for label, count in Counter([*space.all_names, *space.shapes, *new]).items():
        if count > 1:
            raise JaxcalError(f"{label!r} would name two things in the result. Rename that parameter or that unit.")
    scales = {name: None if one.varies is True else float(one.varies) for name, one in varying.items()}
    return Units(of, scales, spreads, labels, shapes)


def _check(first: str, varying: Mapping[str, Parameter], experiments: Mapping[str, Experiment], space: Space) -> None:
    for name, one in experiments.items():
        if any(getattr(prior, "varies", False) for prior in one.parameters.values()):
            raise JaxcalError(
                f"A parameter of experiment {name!r} alone has varies. Move it to the shared ones, or remove that."
            )
        if one.shift is not None or one.gain or one.offset:
            raise JaxcalError(
                f"Experiment {name!r} has a shift, gain or offset, and {first!r} varies. These do not go together. "
                "Apply the logger's error in the simulator, as one more parameter that varies."
            )
        if one.parameters and space.domain.rule:
            raise JaxcalError(
                f"Experiment {name!r} has parameters of its own, and {first!r} varies. Such a study takes no "
                "constraints and no joint prior. Remove those, or let its parameters vary too."
            )
    for name, kind in space.kinds.items():
        if kind != "real" and (kind != "joint" or name in varying):
            raise JaxcalError(
                f"{first!r} varies, and {name!r} is of the kind {kind!r}. In such a study, give it a plain range or a "
                "continuous prior of its own, or fix it."
            )
