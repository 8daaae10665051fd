"""Samplers move vectors. This maps between those and the user's parameters, which may be any pytree."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from chex import ArrayTree
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxcal.errors import JaxcalError
from jaxcal.model.prior import untransformed
from jaxcal.samplers.target import Prior, Priors, Target, log_prior

_FAR = 17.0  # stands in for a draw exactly on a bound, whose image is infinite


class Coordinates:
    """A pytree of priors as one prior over vectors ``(p,)``. It is made while tracing, and is no pytree itself.

    With ``unbounded``, each prior that has a NumPyro ``support`` is seen through the map from real space to it. A
    transformed prior is always sampled as its base, whose bounds are known.
    """

    def __init__(self, priors: Priors, unbounded: bool = False) -> None:
        self._priors, self._structure = jax.tree.flatten(priors, is_leaf=_is_prior)
        if not self._priors or not all(map(_is_prior, self._priors)):
            raise JaxcalError(
                "The prior must be a distribution, or a dict or other pytree that holds only distributions. Use "
                "NumPyro's, and keep any fixed value in your function."
            )
        self._priors, self._transforms = map(list, zip(*map(untransformed, self._priors), strict=True))
        self._bijections = [_bijection(prior, unbounded) for prior in self._priors]
        shapes = jax.eval_shape(lambda key: self._draw(key, 1), jax.random.key(0))
        self._example = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape[1:], leaf.dtype), shapes)
        self._unravel = ravel_pytree(self._example)[1]

    def target(self, log_likelihood: Callable[[Array, ArrayTree], Array]) -> Target:
        """The target over vectors, for a function of a key and the parameters."""
        return Target(self, lambda key, position: log_likelihood(key, self.parameters(position)))

    def sample(self, key: Array, sample_shape: tuple[int, ...]) -> Array:
        """Prior draws ``(n, p)``."""
        return jax.vmap(_ravel)(self._draw(key, *sample_shape))

    def log_prob(self, value: Array) -> Array:
        """The prior's log-density at one vector."""
        total = jnp.zeros((), value.dtype)
        for prior, bijection, part in zip(self._priors, self._bijections, self._unravel(value), strict=True):
            point = bijection(part) if bijection else part
            log_jacobian = jnp.sum(bijection.log_abs_det_jacobian(part, point)) if bijection else 0
            total += log_prior(prior, point) + log_jacobian
        return total

    def parameters(self, position: Array) -> ArrayTree:
        """One vector as the user's parameters."""
        parts = _apply(self._transforms, _apply(self._bijections, self._unravel(position)))
        return jax.tree.unflatten(self._structure, parts)

    def position(self, parameters: ArrayTree) -> Array:
        """The inverse of :meth:`parameters`."""
        parts = self._structure.flatten_up_to(parameters)  # type: ignore[attr-defined]
        return _ravel(self._freed(_apply([transform and transform.inv for transform in self._transforms], parts)))

    def bounds(self) -> tuple[Array, Array] | None:
        """Each coordinate's lower and upper bound, which may be infinite. None if no prior states one."""
        supports = [None if free else _support(p) for p, free in zip(self._priors, self._bijections, strict=True)]
        if not any(hasattr(support, "lower_bound") or hasattr(support, "upper_bound") for support in supports):
            return None

        def ends(name: str, default: float) -> Array:
            def fill(support: Any, part: ArrayTree) -> Array:
                return _ravel(jax.tree.map(lambda leaf: leaf + getattr(support, name, default), part))

            return jnp.concatenate(list(map(fill, supports, self._example)))

        return ends("lower_bound", -jnp.inf), ends("upper_bound", jnp.inf)

    def _draw(self, key: Array, n: int) -> list[ArrayTree]:
        keys = jax.random.split(key, len(self._priors)) if len(self._priors) > 1 else [key]
        draws = [prior.sample(key, (n,)) for prior, key in zip(self._priors, keys, strict=True)]
        return jax.vmap(self._freed)(draws)

    def _freed(self, parts: list[ArrayTree]) -> list[ArrayTree]:
        if not all(jnp.issubdtype(leaf.dtype, jnp.floating) for leaf in jax.tree.leaves(parts)):
            raise JaxcalError(_DISCRETE)

        def free(bijection: Any, part: ArrayTree) -> ArrayTree:
            return jax.tree.map(lambda leaf: jnp.nan_to_num(leaf, posinf=_FAR, neginf=-_FAR), bijection.inv(part))

        return [
            free(bijection, part) if bijection else part
            for bijection, part in zip(self._bijections, parts, strict=True)
        ]


_DISCRETE = "The prior is discrete, and these samplers move continuously. Use a continuous prior."


def _apply(maps: list[Any], parts: list[ArrayTree]) -> list[ArrayTree]:
    return [one(part) if one else part for one, part in zip(maps, parts, strict=True)]


def _ravel(tree: ArrayTree) -> Array:
    return ravel_pytree(tree)[0]


def _is_prior(node: object) -> bool:
    return hasattr(node, "sample") and hasattr(node, "log_prob")


def _support(prior: Prior) -> Any:
    """The NumPyro constraint on one element or event, if the prior has one."""
    support: Any = getattr(prior, "support", None)
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    return support


def _bijection(prior: Prior, unbounded: bool) -> Any:
    """The NumPyro transform from the sampler's coordinates to the support, or None where they are the same."""
    support = _support(prior)
    if support is None:
        return getattr(prior, "bijection", None)
    if getattr(support, "is_discrete", False):
        raise JaxcalError(_DISCRETE)
    # A joint constraint, such as a simplex, may leave no volume for a free step to land in.
    if not unbounded and not getattr(support, "event_dim", 0):
        return None
    from numpyro.distributions import biject_to  # already loaded by whoever made the prior

    return biject_to(prior.support)  # type: ignore[attr-defined]
