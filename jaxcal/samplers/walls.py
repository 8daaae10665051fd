"""Coordinates that open out where a cloud of particles is pressed against its prior's bounds.

Against many bounds at once, nearly every step leaves the support. A coordinate between two bounds is opened by the
probit, and one beside a single bound by the cube root, which makes a gamma distribution nearly normal (Wilson and
Hilferty, 1931). The others stay as they are, so a straight ridge stays straight.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import ndtr, ndtri

from jaxcal.samplers.geometry import Frame
from jaxcal.samplers.target import Particles, Prior, Target

_NEAR = 3.0  # standard deviations


class Opening(NamedTuple):
    """The map, for points ``(..., p)``. A position is ``wall + reach * g(opened)`` where ``pressed``."""

    pressed: Array
    two_sided: Array
    wall: Array  # the nearer one, where digits matter most
    reach: Array

    @classmethod
    def of(cls, bounds: tuple[Array, Array], frame: Frame) -> "Opening":
        """Open the coordinates that can reach a bound while all the others are held."""
        below, above = frame.mean - bounds[0], bounds[1] - frame.mean
        pressed = jnp.minimum(below, above) * jnp.linalg.norm(frame.inverse_root, axis=0) < _NEAR
        two_sided = jnp.isfinite(below + above)
        reach = jnp.where(below < above, 1, -1) * jnp.where(two_sided, bounds[1] - bounds[0], 1)
        return cls(pressed, two_sided, jnp.where(below < above, *bounds), reach)

    def open(self, particles: Particles) -> Particles:
        """Particles in the opened coordinates."""
        limits = jnp.finfo(particles.position.dtype)
        share = jnp.maximum((particles.position - self.wall) / self.reach, limits.tiny)
        mapped = jnp.where(self.two_sided, ndtri(jnp.minimum(share, 1 - limits.eps)), jnp.cbrt(share))
        opened = jnp.where(self.pressed, mapped, particles.position)
        return particles._replace(position=opened, log_prior=particles.log_prior + self._log_slope(opened))

    def close(self, particles: Particles) -> Particles:
        """The inverse of :meth:`open`."""
        opened = particles.position
        return particles._replace(
            position=self._position(opened), log_prior=particles.log_prior - self._log_slope(opened)
        )

    def target(self, target: Target) -> Target:
        """The same posterior, over the opened coordinates."""
        prior = _OpenedPrior(self, target.prior)
        return Target(prior, lambda key, opened: target.log_likelihood(key, self._position(opened)))  # type: ignore[arg-type]

    def carry(self, frame: Frame, positions: Array, opened: Array, weights: Array) -> Frame:
        """A frame of the positions, moved and stretched to suit their opened image."""
        (before, spread), (after, new_spread) = (
            _centre_and_spread(positions, weights),
            _centre_and_spread(opened, weights),
        )
        stretch = jnp.where(self.pressed & (spread > 0) & (new_spread > 0), new_spread / spread, 1)
        mean = jnp.where(self.pressed, after + stretch * (frame.mean - before), frame.mean)
        return Frame(mean, stretch[:, None] * frame.root, frame.inverse_root / stretch)

    def _position(self, opened: Array) -> Array:
        share = jnp.where(self.two_sided, ndtr(opened), opened**3)
        return jnp.where(self.pressed, self.wall + self.reach * share, opened)

    def _log_slope(self, opened: Array) -> Array:
        """Up to a constant."""
        slopes = jnp.where(self.two_sided, -(opened**2) / 2, 2 * jnp.log(jnp.abs(opened)))
        return jnp.where(self.pressed, slopes, 0).sum(-1)


class _OpenedPrior(NamedTuple):
    opening: Opening
    original: Prior

    def log_prob(self, value: Array) -> Array:
        return self.original.log_prob(self.opening._position(value)) + self.opening._log_slope(value)


def _centre_and_spread(points: Array, weights: Array) -> tuple[Array, Array]:
    centre = weights @ points
    return centre, weights @ jnp.abs(points - centre)
