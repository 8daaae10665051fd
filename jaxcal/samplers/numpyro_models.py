"""A NumPyro model as a log-likelihood and a prior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcal.errors import JaxcalError
from jaxcal.samplers.target import Prior, log_prior

Values = dict[str, Array]


def from_numpyro(model: Callable[..., object], *args: Any, **kwargs: Any) -> tuple[Callable[[Values], Array], Prior]:
    """Split a NumPyro model, called with these arguments, into what :func:`smc` takes.

    The latent sites are the prior, and may depend on each other. The observed sites and any ``numpyro.factor`` are the
    likelihood. A point is a dict of the latent sites' values. As in NumPyro's own samplers, moves are made in unbounded
    coordinates.

    Returns:
        The log-likelihood and the prior. Keep them for further calls, which then compile nothing.
    """
    split = _Model(partial(model, *args, **kwargs))
    split.check()
    return split.log_likelihood, split


@jax.tree_util.register_static
@dataclass(frozen=True, eq=False)
class _Model:
    """The prior, and the map to it from unbounded values. XLA drops whatever part of the model a method ignores."""

    run: Callable[[], object]

    def check(self) -> None:
        def look() -> None:
            sites = self._trace()
            if not _latent(sites):
                raise JaxcalError("The model has no latent site. Draw its parameters with numpyro.sample.")
            for name, site in sites.items():
                if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
                    raise JaxcalError(f"The plate {name!r} takes a subsample, but SMC needs all the data. Remove it.")
            for name, site in _latent(sites).items():
                if site["fn"].support.is_discrete:
                    raise JaxcalError(f"The site {name!r} is discrete, but SMC moves continuously. Sum it out.")
                if site["scale"] is not None or _is_masked(site["fn"]):
                    raise JaxcalError(
                        f"The latent site {name!r} is scaled or masked, so its draws do not follow its density. Give "
                        "it a plain prior, and put the rest in a numpyro.factor."
                    )

        try:
            jax.eval_shape(look)
        except NotImplementedError as error:
            raise JaxcalError(
                "A latent site of the model cannot be sampled, and SMC starts from prior draws. Give every site a "
                "proper prior, in place of ImproperUniform for instance."
            ) from error

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Values:
        one: Callable[[Array], Values] = self._draw
        for _ in sample_shape:
            one = jax.vmap(one)
        return one(jax.random.split(key, sample_shape))

    def log_prob(self, value: Values) -> Array:
        return jnp.asarray(sum(log_prior(site["fn"], site["value"]) for site in self._latent_at(value).values()))

    def log_likelihood(self, value: Values) -> Array:
        total = jnp.zeros(())
        for site in self._trace(values=value).values():
            if site["type"] == "sample" and site["is_observed"]:
                total += jnp.sum(site["fn"].log_prob(site["value"]) * (1 if site["scale"] is None else site["scale"]))
        return total

    @property
    def bijection(self) -> "_Model":
        return self

    def __call__(self, free: Values) -> Values:
        """Site by site, since a support may depend on the sites before it."""
        return self._draw(0, lambda site: _bijection(site)(free[site["name"]]) if site["name"] in free else None)

    def inv(self, value: Values) -> Values:
        return {name: _bijection(site).inv(value[name]) for name, site in self._latent_at(value).items()}

    def log_abs_det_jacobian(self, free: Values, value: Values) -> Array:
        sites = self._latent_at(value).items()
        return jnp.stack([_bijection(site).log_abs_det_jacobian(free[name], value[name]).sum() for name, site in sites])

    def _draw(self, key: Array | int, value_of: Callable | None = None) -> Values:
        return {name: site["value"] for name, site in _latent(self._trace(key, value_of=value_of)).items()}

    def _latent_at(self, value: Values) -> dict[str, dict]:
        return _latent(self._trace(values=value))

    def _trace(
        self, key: Array | int = 0, values: Values | None = None, value_of: Callable | None = None
    ) -> dict[str, dict]:
        from numpyro import handlers  # already loaded by whoever wrote the model

        model = handlers.seed(self.run, key)
        if values is not None or value_of is not None:
            model = handlers.substitute(model, values, value_of)
        return handlers.trace(model).get_trace()


def _latent(sites: dict[str, dict]) -> dict[str, dict]:
    return {name: site for name, site in sites.items() if site["type"] == "sample" and not site["is_observed"]}


def _bijection(site: dict) -> Any:
    from numpyro.distributions import biject_to

    return biject_to(site["fn"].support)


def _is_masked(distribution: Any) -> bool:
    from numpyro.distributions import MaskedDistribution

    base = getattr(distribution, "base_dist", None)
    return isinstance(distribution, MaskedDistribution) or (base is not None and _is_masked(base))
