"""Simulated data sets, reduced to a few summaries, for ABC and synthetic likelihood."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxcal.errors import JaxcalError
from jaxcal.model.noise.summary import summaries
from jaxcal.problem import Channel, Problem
from jaxcal.problem.residuals import ResidualMap
from jaxcal.strategies.stochastic.summaries import fit_summaries
from jaxcal.workflow.methods.algorithms.forward import Forward, Keyed, Residuals, each
from jaxcal.workflow.methods.algorithms.likelihood import LeastSquaresFit
from jaxcal.workflow.methods.stochastic.simulated_logs import added_errors, experiment_series

N_PILOT = 2000
_BLOCKS = 16
_NOISE_VALUES = 2**23

MeasurementNoise = LeastSquaresFit | Mapping[Channel, float]
"""A deterministic model's fit, or for a random one the size of the noise in the channels that state none."""


class Summariser(NamedTuple):
    """``(key, x) ->`` the summaries of a simulated data set less those of the measured one."""

    residuals: Residuals
    noise: Any  # (n, size): drawn beforehand; each simulation adds one row
    features: Callable[[Array], Array]
    observed: Any
    coefficients: Any  # (n_features, n_summaries)

    def __call__(self, key: Array, x: Array) -> Array:
        run, pick = jax.random.split(key)
        residual = self.residuals(run, x) + self.noise[jax.random.randint(pick, (), 0, len(self.noise), jnp.int32)]
        return (self.features(residual) - self.observed) @ self.coefficients


def summariser(forward: Forward, measurement: MeasurementNoise, summary: Callable | None, seed: int) -> Summariser:
    """Learn the summaries on a pilot design.

    The user's are scaled by their spread. By default they are linear predictions of the parameters from block means,
    variances and autocorrelations (Fearnhead and Prangle, 2012).
    """
    rng, spans = np.random.default_rng(seed), forward.problem.channel_spans
    residuals, noise = forward.residuals, _noise_series(forward, measurement, rng)
    if summary is None:
        targets, factors, _ = forward.problem.residual_map
        centred = np.concatenate([targets[span] - targets[span].mean() for span in spans])
        features = Partial(Keyed(repr(spans), lambda *a: _features(spans, *a)), centred * factors)
    else:
        features = Partial(lambda *a: users_summaries(forward.problem, summary, *a), residuals.residual_map)
    points = forward.problem.space.design(N_PILOT, seed)
    rows = []
    for i, part in enumerate(np.array_split(points, 8)):
        simulated = forward.problem.residual_map(forward.run(part, jax.random.fold_in(jax.random.key(seed), i)))
        rows.append(each(features, simulated + noise[rng.integers(len(noise), size=len(part))]))
    pilot = np.concatenate(rows)
    good = np.isfinite(pilot).all(axis=1)
    if good.sum() < 5 * points.shape[1] + 20:
        raise JaxcalError(f"Only {good.sum()} of {N_PILOT} pilot runs gave finite summaries. Narrow the priors.")
    points, pilot = points[good], pilot[good] - pilot[good].mean(0)
    spread = pilot.std(0)
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-12 * np.abs(pilot).max(initial=0))
    if summary is None:
        groups = np.concatenate([_groups(span.stop - span.start) + 2 * i for i, span in enumerate(spans)])
        coefficients = fit_summaries(points - points.mean(0), pilot * scale, groups, robust=False)[0]
        coefficients = scale[:, None] * coefficients[:, : np.linalg.matrix_rank(coefficients)]
    else:
        coefficients = np.diag(scale)[:, scale > 0]
    observed = each(features, np.zeros((N_PILOT // 8, forward.problem.size)))[0]
    return Summariser(residuals, noise, features, observed, coefficients)


def _features(spans: Sequence[slice], measured: Array, residual: Array) -> Array:
    parts = []
    for series in ((measured + residual)[span] for span in spans):
        n, blocks = len(series), min(_BLOCKS, len(series))
        parts.append(jnp.pad(series, (0, -n % blocks), mode="edge").reshape(blocks, -1).mean(1))
        if n > 4:
            centred = series - series.mean()
            power, roughness = jnp.sum(centred**2) + 1e-300, jnp.sum(jnp.diff(series) ** 2) + 1e-300
            lagged = [jnp.sum(centred[lag:] * centred[:-lag]) / power for lag in (1, 2)]
            parts.append(jnp.array([jnp.log(power), jnp.log(roughness), *lagged]))
    return jnp.concatenate(parts)


def _groups(n: int) -> np.ndarray:
    """For a channel of ``n`` samples: 1 for each block mean, and 2 for each statistic of its scatter."""
    return np.repeat([1, 2], [min(_BLOCKS, n), 4 * (n > 4)])


def users_summaries(problem: Problem, summary: Callable, residual_map: ResidualMap, residual: Array) -> Array:
    """The user's summaries of each experiment's series, end to end."""
    values, spans = residual_map.inverse(residual), dict(zip(problem.channels, problem.channel_spans, strict=True))
    groups = map(problem.channels_of, problem.experiments)
    series = (experiment_series(channels, [values[spans[one]] for one in channels]) for channels in groups)
    return jnp.concatenate([jnp.ravel(jnp.asarray(summary(one))) for one in series])


def _noise_series(forward: Forward, measurement: MeasurementNoise, rng: np.random.Generator) -> np.ndarray:
    """Measurement noise, plus an emulator's error."""
    problem, parts = forward.problem, []
    fit, sds = (measurement, {}) if isinstance(measurement, LeastSquaresFit) else (None, measurement)
    n = int(np.clip(_NOISE_VALUES // problem.size, 128, 4096))
    each = added_errors(problem, sds) if fit is None else [one.errors for one in summaries(fit.model)]
    fitted = problem.residual_map.inverse(np.zeros(problem.size) if fit is None else fit.residual)
    for channel, span, one in zip(problem.channels, problem.channel_spans, each, strict=True):
        scaled = problem.residual_map.part(span)
        parts.append(scaled(one.sample(rng, channel.time, np.tile(fitted[span], (n, 1)))) - scaled(fitted[span]))
    errors = np.empty((0, problem.size)) if fit is None else fit.errors
    return np.hstack(parts) + rng.standard_normal((n, len(errors))) @ errors / np.sqrt(max(len(errors), 1))
