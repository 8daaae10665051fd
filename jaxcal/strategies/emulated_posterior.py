"""The posterior that the finished runs support: a local model of each experiment, sampled by SMC. Needs float64."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxcal.model.noise_fit import ChannelNoise
from jaxcal.model.prior import TabulatedPrior
from jaxcal.samplers import smc
from jaxcal.samplers.moves import RandomWalk
from jaxcal.samplers.straightening import Straightened
from jaxcal.strategies.history import History
from jaxcal.strategies.local_model import LocalFit, LocalModel, Sizes, fit_local_model
from jaxcal.strategies.records import Record, likeliest
from jaxcal.surrogates.local_gp import LocalGP, Training, fit_local_gp

N_CHAINS, CHAIN_LENGTH = 100, 50
_MOVE = Straightened(RandomWalk(n_components=4))
_WILD = 1e3  # a run this many times worse than the usual one counts as failed


class Emulation(NamedTuple):
    """Everything that the likelihood needs, as one pytree."""

    models: LocalModel  # stacked over the experiments
    failing: LocalGP | None  # the chance that a run fails, less its mean
    failure_rate: Any
    doubt: Any = 1.0

    def log_likelihood(self, x: Array) -> Array:
        total = jnp.sum(jax.lax.map(lambda model: model.log_likelihood(x, self.doubt), self.models))
        if self.failing is None:
            return total
        # Scattered failures give a flat chance, which changes nothing. A failing region is walled off.
        chance = jnp.clip(self.failing.predict(x)[0][0] + self.failure_rate, 0, 0.7)
        return total - jax.nn.softplus(60 * (chance - 0.45))


class Emulated(NamedTuple):
    emulation: Emulation
    fits: list[LocalFit]
    noises: list[ChannelNoise]

    @property
    def kernels(self) -> list[list[Any]]:
        """What the next round starts its tuning from, as JSON."""
        return [[fit.model.gp.maps.tolist(), fit.model.gp.logs.tolist()] for fit in self.fits]


def emulate(records: Sequence[Record], history: History, kernels: Sequence[Any] = ()) -> Emulated:
    """Settle the noise at the likeliest run, and emulate each experiment around it."""
    best, noises = likeliest(records, history)
    losses = history.losses
    good = losses < _WILD * max(np.quantile(losses[np.isfinite(losses)], 0.25), 1.0, losses[best])
    width = int(history.uses.sum(1).max())
    expected = max(good.sum(), min(20 * width, 192))  # skips a size that the study is sure to outgrow
    sizes = Sizes(_padded_size(expected), width, max(24, 2 * width), np.bincount([r.block for r in records]).max())
    fits = []
    for b, (block, used) in enumerate(zip(history.residuals, history.uses, strict=True)):
        channels = [(record.span, noise) for record, noise in zip(records, noises, strict=True) if record.block == b]
        warm = tuple(map(np.array, kernels[b])) if kernels else None
        fits.append(fit_local_model(history.points, block, np.flatnonzero(good), best, channels, used, sizes, warm))
    models = jax.tree.map(lambda *leaves: np.stack(leaves), *(fit.model for fit in fits))
    failing, rate = (None, 0.0) if good.all() else _failing(history.points, good, sizes.runs)
    return Emulated(jax.device_put(Emulation(models, failing, rate)), fits, noises)


def sample(
    key: Array, emulation: Emulation, prior: TabulatedPrior, temperature: float = 1.0, doubt: float = 1.0
) -> tuple[np.ndarray, ...]:
    """Particles, their weights and their log-likelihoods."""
    likelihood = Partial(Emulation.log_likelihood, emulation._replace(doubt=float(doubt)))
    found = smc(key, likelihood, prior, N_CHAINS, CHAIN_LENGTH, move=_MOVE, max_temperature=float(temperature))
    return jax.device_get((found.draws, found.weights, found.log_likelihoods))


@jax.jit
def components(models: LocalModel, points: Array) -> tuple[Array, Array]:
    """Weights and error variances, ``(n_experiments, n_points, n_shapes)``."""
    return jax.lax.map(lambda model: jax.vmap(model.components)(points), models)


@jax.jit
def error_covariances(models: LocalModel, points: Array) -> Array:
    """Of the emulator's error among points, in squared noise units, ``(n_experiments, n_points, n_points)``."""
    return jax.lax.map(lambda model: model.gp.covariance(points) * jnp.sum(model.error_scales), models)


def _padded_size(n_runs: int) -> int:
    """A few of the remotest runs are left out before the next size is compiled."""
    return 64 if n_runs <= 72 else 192 if n_runs <= 256 else 512


def _failing(points: np.ndarray, good: np.ndarray, size: int) -> tuple[LocalGP, float]:
    points, failed = points[-size:], 1.0 - good[-size:]
    training = Training(
        points, (failed - failed.mean())[:, None], np.zeros(len(points)), np.ones(points.shape[1], bool)
    )
    return fit_local_gp(training, size, points.shape[1])[0], float(failed.mean())
