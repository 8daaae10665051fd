"""The parameters as the user states them, and the checks on that statement."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from jaxcal.data.arrays import labels_of
from jaxcal.errors import JaxcalError
from jaxcal.problem.elementwise import priors_of_elements, shape_of, spread, ties_elements
from jaxcal.problem.joint import Component, Joint
from jaxcal.problem.priors import Marginal, marginal_of, marginal_of_options, options_of

MAX_PARAMETERS = 2000


@dataclass(frozen=True)
class Parameter:
    """A parameter with options. Without any, give the prior alone.

    Args:
        prior: ``(low, high)``, a SciPy or NumPyro distribution, a :class:`PriorModel`, or a number that fixes the
            parameter. A discrete distribution gives the simulator whole numbers.
        start: The nominal value, which is run first. The prior's median by default.
        log: Search on a log scale. Bounds then mean a log-uniform prior. Results stay on your scale.
        integer: Allow only whole numbers, each in proportion to the prior's density. Bounds include both ends.
        choices: In place of a prior, the texts or numbers to choose from, or a dict of their prior probabilities.
        periodic: The two bounds are the same point, as for an angle.
        shape: Makes the parameter an array, as a prior with a shape of its own does. The other options hold for each
            element. The bounds and ``start`` may then be arrays too.
        varies: Each unit has a value of its own, which is normal about a centre with this prior. The spread between
            units is learnt. A number sets the scale of its half-normal prior, in logarithms if ``log`` is set.
    """

    prior: Any = None
    start: Any = None
    log: bool = False
    integer: bool = False
    choices: Sequence[Any] | Mapping[Any, float] | None = None
    periodic: bool = False
    shape: int | Sequence[int] | None = None
    varies: bool | float = False

    def __post_init__(self) -> None:
        if not (isinstance(self.varies, Real) and 0 <= float(self.varies) < np.inf):
            raise JaxcalError(f"varies is {self.varies!r}. Give True, or the scale of the spread as a positive number.")


@dataclass(frozen=True)
class Element(Parameter):
    """One number of an array, with that array's name and shape."""

    of: tuple[str, tuple[int, ...]] = field(kw_only=True)


def shapes_of(parameters: Mapping[str, Parameter]) -> dict[str, tuple[int, ...]]:
    """The arrays among checked parameters."""
    return dict(one.of for one in parameters.values() if isinstance(one, Element))


def qualified(label: str, one: Parameter, owner: str) -> tuple[str, Parameter]:
    """A checked parameter as one that an experiment or a unit owns: ``k[owner]``, or ``k[owner][3]`` in an array."""
    if not isinstance(one, Element):
        return f"{label}[{owner}]", one
    name, shape = one.of
    return f"{name}[{owner}]{label[len(name) :]}", replace(one, of=(f"{name}[{owner}]", shape))


def checked_parameters(parameters: Mapping[Any, Any]) -> dict[str, Parameter]:
    """A ``Parameter`` for each name or element of an array. The names in a tuple share a joint prior."""
    keys = list(parameters) if isinstance(parameters, Mapping) else []
    groups = [key if isinstance(key, tuple) else (key,) for key in keys]
    names = [name for group in groups for name in group]
    if not names or not all(isinstance(name, str) for name in names):
        raise JaxcalError('Give the parameters as a dict from names to priors, such as {"mass": (1400, 1600)}.')
    stated = [given if isinstance(given, Parameter) else Parameter(given) for given in parameters.values()]
    shapes = {}
    for group, one in zip(groups, stated, strict=True):
        if len(group) > 1 and one.shape is not None:
            raise JaxcalError(f"The joint prior of {', '.join(group)} has a shape. Give an array a single name.")
        if len(group) == 1 and (shape := shape_of(group[0], one.prior, one.shape)):
            shapes[group[0]] = shape
    if (count := sum(math.prod(shapes.get(name, ())) for name in names)) > MAX_PARAMETERS:
        raise JaxcalError(f"There are {count} parameters, and the limit is {MAX_PARAMETERS}. Give fewer.")
    for name, count in Counter([*names, *(one for pair in shapes.items() for one in labels_of(*pair))]).items():
        if count > 1:
            raise JaxcalError(f"{name!r} has two priors. Remove one.")
    checked: dict[str, Parameter] = {}
    for group, one in zip(groups, stated, strict=True):
        is_joint = len(group) > 1 or ties_elements(one.prior)
        special = [one.log or one.integer, one.periodic, one.choices is not None, is_joint]
        if sum(special) > 1 or (one.choices is not None and one.prior is not None):
            raise JaxcalError(
                f"The options of {group[0]!r} contradict each other. Only log and integer go together, choices take "
                "no other prior, and a joint prior or one of your own takes no options."
            )
        if group[0] in shapes:
            checked |= _elements(group[0], one, shapes[group[0]])
        elif is_joint:
            joint, starts = Joint(group, one.prior), np.broadcast_to(one.start, len(group)).tolist()
            checked |= {name: replace(one, prior=Component(joint, i), start=starts[i]) for i, name in enumerate(group)}
        else:
            checked[group[0]] = one
    return checked


def _elements(name: str, one: Parameter, shape: tuple[int, ...]) -> dict[str, Element]:
    labels, starts = labels_of(name, shape), spread(name, "start", one.start, shape)
    if ties_elements(one.prior):
        joint = Joint([name], one.prior, shape)
        priors = [Component(joint, i) for i in range(len(labels))]
    else:
        priors = priors_of_elements(name, one.prior, shape)
    return {
        label: replace(Element(**vars(one), of=(name, shape)), prior=prior, start=start, shape=None)
        for label, prior, start in zip(labels, priors, starts, strict=True)
    }


def stated_marginals(given: Mapping[str, Parameter]) -> list[Marginal]:
    """Each parameter's marginal. One prior that serves many is tabulated once."""
    keys = [(id(one.prior), id(one.choices), one.log, one.integer, one.periodic) for one in given.values()]
    found: dict[tuple, Marginal] = {}
    for key, (name, one) in zip(keys, given.items(), strict=True):
        if key not in found:
            found[key] = stated_marginal(name, one)
    return [found[key] for key in keys]


def stated_marginal(name: str, one: Parameter) -> Marginal:
    if isinstance(one.prior, Component):
        return one.prior.joint.marginals[one.prior.position]
    if one.choices is not None:
        return marginal_of_options(options_of(name, one.choices))
    marginal = marginal_of(name, one.prior, one.log, one.integer)
    if one.periodic and (marginal.levels is not None or not np.isfinite(marginal.support).all()):
        raise JaxcalError(f"{name!r} is periodic, so it needs a real range of one period. Give one, such as (0, 360).")
    return marginal


def kind_of(one: Parameter, marginal: Marginal) -> str:
    if marginal.levels is not None:
        return "integer" if one.choices is None else "choice"
    return "joint" if isinstance(one.prior, Component) else "periodic" if one.periodic else "real"


def fixed_value(name: str, parameter: Parameter) -> Any:
    """The value of a fixed parameter, or None for a free one."""
    prior = parameter.prior
    if parameter.choices is not None:
        first, *others = options_of(name, parameter.choices)
        return None if others else first
    if isinstance(prior, Component):
        return None
    if isinstance(prior, tuple | list | np.ndarray) and np.shape(prior)[:1] == (2,) and np.all(prior[0] == prior[1]):
        prior = prior[0]
    if not isinstance(prior, Real):
        return None
    if not np.isfinite(value := float(prior)) or (parameter.integer and value % 1):
        raise JaxcalError(f"{name!r} is fixed at {prior}. Give a {'whole' if parameter.integer else 'finite'} number.")
    return int(value) if parameter.integer else value
