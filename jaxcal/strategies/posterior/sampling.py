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
from jaxcal.strategies.failures import FailingRegion, failing_region
from jaxcal.strategies.history import History
from jaxcal.strategies.posterior.emulator import Leniency, LocalFit, LocalModel, Sizes, fit_local_model
from jaxcal.strategies.posterior.initial import Springboard, springboard
from jaxcal.strategies.records import Record
from jaxcal.surrogates.local_gp import nearness

N_CHAINS, CHAIN_LENGTH = 100, 50
N_PROBES = 512  # the one batch size that the emulator is evaluated at
_STUCK = 0.88  # the correlation of chains' ends with their starts
_GAP = 0.6
_BLURS = (1.0, 10.0, 1e2, 1e3, 1e4, 1e5)
_WILD = 1e3  # a run this many times worse than the usual one counts as failed


class Emulation(NamedTuple):
    """Everything that the likelihood needs, as one pytree."""

    models: LocalModel  # stacked over the experiments
    failing: FailingRegion | None
    start: Springboard

    def log_likelihood(self, leniency: Leniency, x: Array) -> Array:
        total = jnp.sum(jax.lax.map(lambda model: model.log_likelihood(x, leniency), self.models))
        return total if self.failing is None else total + self.failing.log_likelihood(x)

    def log_weight(self, leniency: Leniency, x: Array) -> Array:
        """The posterior over the sampler's starting distribution."""
        return self.log_likelihood(leniency, x) + self.start.log_ratio(x)


class Emulated(NamedTuple):
    emulation: Emulation
    fits: list[LocalFit]
    noises: list[ChannelNoise]
    best: np.ndarray  # the likeliest finished point
    near_failed: np.ndarray  # for each run near the posterior, whether it failed

    @property
    def kernels(self) -> list[list[Any]]:
        """What the next round starts its tuning from, as JSON."""
        return [[fit.model.gp.maps.tolist(), fit.model.gp.logs.tolist()] for fit in self.fits]


class Sample(NamedTuple):
    particles: np.ndarray
    weights: np.ndarray
    peak: np.ndarray  # the particle of highest posterior density
    log_evidence: float
    blur: float


def emulate(
    records: Sequence[Record],
    history: History,
    prior: TabulatedPrior,
    noises: list[ChannelNoise],
    scores: np.ndarray,
    kernels: Sequence[Any],
) -> Emulated:
    """Emulate each experiment around the point of highest score, from the points whose score is finite."""
    best, losses = int(np.argmax(scores)), history.losses
    failed = ~(losses < _WILD * max(np.quantile(losses[np.isfinite(losses)], 0.25), 1.0, losses[best]))
    good = np.isfinite(scores) & ~failed
    width = history.most_used
    expected = max(good.sum(), min(20 * width, 192))  # skips a size that the study is sure to outgrow
    sizes = Sizes(_padded_size(expected), width, max(24, 2 * width), np.bincount([r.block for r in records]).max())
    fits = []
    for b, (block, used) in enumerate(zip(history.residuals, history.uses, strict=True)):
        channels = [(record.span, noise) for record, noise in zip(records, noises, strict=True) if record.block == b]
        warm = tuple(map(np.array, kernels[b])) if kernels else None
        fits.append(fit_local_model(history.points, block, np.flatnonzero(good), best, channels, used, sizes, warm))
    models = jax.tree.map(lambda *leaves: np.stack(leaves), *(fit.model for fit in fits))
    whitened = (history.points - models.gp.centre[:, None]) @ models.gp.maps[:, 0]
    remoteness = np.minimum(np.linalg.norm(whitened, axis=-1).max(0) / 2, 1e8)
    failing = failing_region(history.points, failed, remoteness, sizes.runs)
    start = springboard(prior, history.points[good], nearness(np.max([fit.remoteness for fit in fits], axis=0)))
    return Emulated(
        jax.device_put(Emulation(models, failing, start)), fits, noises, history.points[best], failed[remoteness < 1.5]
    )


def sample(key: Array, emulation: Emulation, leniency: Leniency) -> Sample:
    """Chains stick on a curved ridge that is all but infinitely thin, so that is blurred until they can follow it."""
    n_chains = N_CHAINS * -(-len(emulation.start.centre) // 12)  # too few for the dimension make the cloud too narrow
    for blur in _BLURS:
        likelihood = Partial(Emulation.log_weight, emulation, Leniency(*map(float, leniency._replace(blur=blur))))
        sampled = smc(key, likelihood, emulation.start, n_chains, CHAIN_LENGTH, move="ridge", max_sweeps=6)
        found = jax.device_get(sampled)
        # A cloud that stuck once has shrunk, and then seems to mix well.
        late = found.stages.correlation[max(found.n_stages // 2, found.n_stages - 4) :]
        if not (late > _STUCK).any() or len(clusters(found.draws)) > 1:
            break
    peak = found.draws[np.argmax(found.log_likelihoods + np.asarray(_log_start(emulation.start, found.draws)))]
    return Sample(found.draws, found.weights, peak, float(found.log_evidence), blur)


def linearised_covariance(emulated: Emulated) -> np.ndarray:
    """Of the posterior, if the emulator's slopes at the best run were exact and the prior were a unit box."""
    steps = 0.3 * np.linalg.norm(emulated.emulation.start.root, axis=1)
    p = len(steps)
    points = np.resize(emulated.best + np.vstack([np.diag(steps), -np.diag(steps)]), (N_PROBES, p))
    weights = np.asarray(components(emulated.emulation.models, points)[0])[..., :-1]
    slopes = np.hstack(weights[:, :p] - weights[:, p : 2 * p]) / (2 * steps[:, None])
    values, vectors = np.linalg.eigh(slopes @ slopes.T)
    return vectors / (np.abs(values) + 12) @ vectors.T


def clusters(particles: np.ndarray) -> list[np.ndarray]:
    """The particles on each side of a gap that takes up most of their longest axis, or all of them as one."""
    centred = particles - particles.mean(0)
    along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
    quantiles = np.quantile(along, np.linspace(0.01, 0.99, 99), method="lower")
    widest = np.argmax(np.diff(quantiles))
    if not np.diff(quantiles)[widest] > _GAP * np.ptp(quantiles):
        return [particles]
    below = along < quantiles[widest : widest + 2].mean()
    return [particles[below], particles[~below]]


@jax.jit
def _log_start(start: Springboard, particles: Array) -> Array:
    return jax.vmap(start.log_prob)(particles)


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
