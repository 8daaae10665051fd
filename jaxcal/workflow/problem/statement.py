"""The parameters as the user states them, and the checks on that statement."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from jaxcal.errors import JaxcalError
from jaxcal.model.prior import PriorModel
from jaxcal.workflow.problem.joint import Component, Joint
from jaxcal.workflow.problem.priors import Marginal, marginal_of, marginal_of_options, options_of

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
    """

    prior: Any = None
    start: Any = None
    log: bool = False
    integer: bool = False
    choices: Sequence[Any] | Mapping[Any, float] | None = None
    periodic: bool = False


def checked_parameters(parameters: Mapping[Any, Any]) -> dict[str, Parameter]:
    """A ``Parameter`` for each name. The names in a tuple share a joint prior."""
    keys = list(parameters) if isinstance(parameters, Mapping) else []
    groups = [key if isinstance(key, tuple) else (key,) for key in keys]
    names = [name for group in groups for name in group]
    if not names or not all(isinstance(name, str) for name in names):
        raise JaxcalError('Give the parameters as a dict from names to priors, such as {"mass": (1400, 1600)}.')
    if len(names) > MAX_PARAMETERS:
        raise JaxcalError(f"There are {len(names)} parameters, and the limit is {MAX_PARAMETERS}. Give fewer.")
    for name, count in Counter(names).items():
        if count > 1:
            raise JaxcalError(f"{name!r} has two priors. Remove one.")
    checked: dict[str, Parameter] = {}
    for group, given in zip(groups, parameters.values(), strict=True):
        one = given if isinstance(given, Parameter) else Parameter(given)
        is_joint = len(group) > 1 or isinstance(one.prior, PriorModel)
        special = [one.log or one.integer, one.periodic, one.choices is not None, is_joint]
        if sum(special) > 1 or (one.choices is not None and one.prior is not None):
            raise JaxcalError(
                f"The options of {group[0]!r} contradict each other. Only log and integer go together, choices take "
                "no other prior, and a joint prior or one of your own takes no options."
            )
        if is_joint:
            joint, starts = Joint(group, one.prior), np.broadcast_to(one.start, len(group)).tolist()
            checked |= {name: Parameter(Component(joint, i), starts[i]) for i, name in enumerate(group)}
        else:
            checked[group[0]] = one
    return checked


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
