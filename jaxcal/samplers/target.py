"""What every sampler does with a prior and a user's function: draw, mask, batch and shard."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from chex import ArrayTree
from jax import Array, Device
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcal.errors import JaxcalError
from jaxcal.model.prior import masked
from jaxcal.numerics.chunks import map_chunks
from jaxcal.numerics.tracing import scalar
from jaxcal.samplers.checks import check_counts


class Prior(Protocol):
    """A NumPyro distribution, or any pytree with these two methods. A point may be an array or a pytree."""

    def sample(self, key: Array, sample_shape: tuple[int, ...]) -> Any:
        """Draws, with ``sample_shape`` as the leading axes of each array."""

    def log_prob(self, value: Any) -> Array:
        """Log-density of one point; minus infinity outside the support. If it has several terms, they are summed."""


Priors = Prior | Mapping[Any, "Priors"] | Sequence["Priors"]
"""One prior, or a pytree of independent ones. A point then has that structure."""


class Layout(NamedTuple):
    """How a batch of particles is spread over memory and devices. Static under ``jit``."""

    batch_size: int | None
    mesh: Mesh | None

    def shard(self, array: Array) -> Array:
        """Split the leading axis over the devices."""
        if self.mesh is None:
            return array
        return jax.lax.with_sharding_constraint(array, NamedSharding(self.mesh, PartitionSpec("particles")))

    def map(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """``vmap``, in chunks that fit each device."""
        if self.mesh is None:
            return map_chunks(jax.vmap(function), *arguments, most=self.batch_size)
        n, n_devices = len(jax.tree.leaves(arguments)[0]), self.mesh.size

        def deal(leaf: Array) -> Array:
            """A column for each device, so that it keeps its own rows in every chunk. The last row is the padding."""
            padded = jnp.concatenate([leaf, leaf[-1:].repeat(-len(leaf) % n_devices, 0)])
            return padded.reshape(n_devices, -1, *leaf.shape[1:]).swapaxes(0, 1)

        def collect(leaf: Array) -> Array:
            return self.shard(leaf.swapaxes(0, 1).reshape(-1, *leaf.shape[2:]))

        def apply(*chunk: Any) -> Any:
            return jax.tree.map(deal, jax.vmap(function)(*jax.tree.map(collect, chunk)))

        results = map_chunks(apply, *jax.tree.map(deal, arguments), most=self.batch_size)
        return jax.tree.map(lambda leaf: collect(leaf)[:n], results)


def layout(batch_size: int | None, devices: Sequence[Device] | None) -> Layout:
    """Use ``devices``; by default all local ones, unless ``jax.default_device`` names one."""
    if batch_size is not None:
        check_counts(batch_size=batch_size)
    if devices is None:
        devices = jax.local_devices() if jax.default_device.value is None else ()
    return Layout(batch_size, Mesh(np.array(devices), ("particles",)) if len(devices) > 1 else None)


def without_key(function: Callable[[Any], Array], key: Array, position: ArrayTree) -> Array:
    """Call a deterministic function where a random one is expected."""
    return function(position)


def log_prior(prior: Prior, position: ArrayTree) -> Array:
    """Log-density at one point, and minus infinity outside the support."""
    value = jnp.sum(masked(prior).log_prob(position))
    inside = jnp.isfinite(value)
    if hasattr(prior, "support"):
        inside &= jnp.all(prior.support(position))
    return jnp.where(inside, value, -jnp.inf)


def summarise(simulate: Callable[[Array, Any], Array], observed: Array, key: Array, position: ArrayTree) -> Array:
    """One simulation's summaries, in the shape of the observed ones and at least as precise as the position."""
    simulated = jnp.asarray(simulate(key, position))
    if simulated.size != observed.size or simulated.squeeze().shape != observed.squeeze().shape:
        raise JaxcalError(
            f"The simulator returns shape {simulated.shape}, but the observed summaries have shape {observed.shape}. "
            "Summarise both in the same way."
        )
    return simulated.reshape(observed.shape).astype(jnp.result_type(simulated, *jax.tree.leaves(position)))


class Particles(NamedTuple):
    """Points with the densities already computed at them. One point or a batch."""

    position: Array  #: Shape ``(p,)`` or ``(n, p)``, in the sampler's coordinates.
    log_prior: Array  #: Minus infinity outside the support.
    log_likelihood: Array  #: Minus infinity where it failed.

    def log_density(self, temperature: Array) -> Array:
        """Unnormalised log-density of the tempered posterior, for a positive temperature."""
        return self.log_prior + temperature * self.log_likelihood


class Target(NamedTuple):
    """A prior over vectors and a log-likelihood ``(key, position) -> scalar``, which may be a random estimate."""

    prior: Prior
    log_likelihood: Callable[[Array, Array], Array]

    def evaluate(self, key: Array, position: Array, fallback: Array) -> tuple[Particles, Array]:
        """One particle, and whether its likelihood failed.

        Outside the prior's support the likelihood is called at ``fallback``, so a simulator never leaves it.
        """
        prior = log_prior(self.prior, position).astype(position.dtype)
        inside = prior > -jnp.inf
        value = scalar(self.log_likelihood(key, jnp.where(inside, position, fallback)), "The log-likelihood")
        value = value.astype(position.dtype)
        failed = inside & ~(value < jnp.inf)
        return Particles(position, prior, jnp.where(inside & ~failed, value, -jnp.inf)), failed


def select(condition: Array, chosen: Any, other: Any) -> Any:
    """Row by row, ``chosen`` where ``condition`` holds and ``other`` elsewhere, over two pytrees."""

    def pick(a: Array, b: Array) -> Array:
        return jnp.where(jnp.expand_dims(condition, range(condition.ndim, a.ndim)), a, b)

    return jax.tree.map(pick, chosen, other)
