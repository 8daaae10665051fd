"""The prior of an array, as one prior for each element."""

import copy
from numbers import Integral
from typing import Any

import numpy as np

from jaxcal.errors import JaxcalError
from jaxcal.model.prior import PriorModel


def shape_of(name: str, prior: Any, stated: Any) -> tuple[int, ...]:
    """The shape that was stated, or else the prior's own."""
    own: tuple[int, ...] = ()
    if hasattr(prior, "is_discrete"):
        own = tuple(prior.shape())
    elif hasattr(prior, "dist") and hasattr(prior, "kwds"):
        own = np.broadcast_shapes(*map(np.shape, (*prior.args, *prior.kwds.values())))
    elif isinstance(getattr(prior, "dim", None), Integral):
        own = (prior.dim,)
    shape = own if stated is None else tuple(stated) if isinstance(stated, tuple | list) else (stated,)
    if not all(isinstance(size, Integral) and not isinstance(size, bool) and int(size) > 0 for size in shape):
        raise JaxcalError(f"{name!r} has the shape {shape}. Give positive whole numbers, such as (20, 20).")
    if own and (np.prod(own) != np.prod(shape) if ties_elements(prior) else not _fits(own, shape)):
        raise JaxcalError(f"{name!r} has the shape {shape}, but its prior has {own}. Make them agree.")
    return tuple(map(int, shape))


def ties_elements(prior: Any) -> bool:
    """Whether a prior is one of several numbers that are not independent."""
    if hasattr(prior, "is_discrete"):
        return bool(_unwrapped(prior).event_shape)
    return isinstance(prior, PriorModel) or hasattr(prior, "dim")


def spread(name: str, what: str, values: Any, shape: tuple[int, ...]) -> list[Any]:
    """One value for each element, row by row."""
    if not _fits(np.shape(values), shape):
        raise JaxcalError(f"{name!r} has the shape {shape}, but its {what} has {np.shape(values)}. Make them agree.")
    return np.broadcast_to(values, shape).ravel().tolist()


def priors_of_elements(name: str, prior: Any, shape: tuple[int, ...]) -> list[Any]:
    """Elements with the same arguments get the same object, which is then tabulated once."""
    if hasattr(prior, "is_discrete") and (prior := _unwrapped(prior)).batch_shape:
        import jax

        arguments, structure = jax.tree.flatten(prior)
        if any(one.event_dim for one in prior.arg_constraints.values()) or hasattr(prior, "mixing_distribution"):
            raise JaxcalError(f"The prior of {name!r} cannot be split. Give that of one element, and a shape.")

        def build(row: tuple) -> Any:
            return _unbatched(jax.tree.unflatten(structure, row))

    elif hasattr(prior, "dist") and hasattr(prior, "kwds"):
        arguments, n = [*prior.args, *prior.kwds.values()], len(prior.args)

        def build(row: tuple) -> Any:
            return prior.dist(*row[:n], **dict(zip(prior.kwds, row[n:], strict=True))) if row else prior

    elif isinstance(prior, tuple | list | np.ndarray) and len(prior) == 2:
        arguments, build = list(prior), tuple  # type: ignore[assignment]
    else:
        arguments = []
    if not arguments:
        return [prior] * int(np.prod(shape))
    rows = list(zip(*(spread(name, "prior", one, shape) for one in arguments), strict=True))
    built = {row: build(row) for row in dict.fromkeys(rows)}
    return [built[row] for row in rows]


def _fits(own: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    return len(own) <= len(shape) and all(a in (1, b) for a, b in zip(own[::-1], shape[::-1], strict=False))


def _unwrapped(prior: Any) -> Any:
    from numpyro.distributions import ExpandedDistribution, Independent

    while isinstance(prior, Independent | ExpandedDistribution):
        prior = prior.base_dist
    return prior


def _unbatched(prior: Any) -> Any:
    """NumPyro keeps a distribution's shape beside its arguments, and so does each one that it is made of."""
    prior = copy.copy(prior)
    prior._batch_shape = ()
    if hasattr(prior, "base_dist"):
        prior.base_dist = _unbatched(_unwrapped(prior.base_dist))
    return prior
