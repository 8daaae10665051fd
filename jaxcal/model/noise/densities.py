"""Noise that is independent from sample to sample, and is scored by its own density."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from scipy import special

from jaxcal.errors import JaxcalError


@runtime_checkable
class NoiseModel(Protocol):
    """A channel's noise, in its own units. Samples are independent, given the simulated values."""

    def log_prob(self, measured: Any, simulated: Any) -> Any:
        """The log-density of each sample. ``measured`` is ``(n,)``, and ``simulated`` and the result ``(..., n)``."""

    def sample(self, rng: np.random.Generator, simulated: np.ndarray) -> np.ndarray:
        """New measurements, in the shape of ``simulated``."""


class Student(NamedTuple):
    """Student's t. Takes NumPy or traced arrays."""

    scale: Any
    df: Any

    @classmethod
    def fitted(cls, errors: np.ndarray, df: float, resolution: float) -> "Student":
        """With the likeliest scale."""
        squares = errors**2 + resolution**2
        variance = np.median(squares)
        for _ in range(50):
            variance = np.mean((df + 1) / (df + squares / variance) * squares)
        return cls(np.sqrt(variance), df)

    def log_prob(self, measured: Any, simulated: Any) -> Any:
        xp, log_beta = simulated.__array_namespace__(), special_for(simulated).betaln(self.df / 2, 0.5)
        tails = (self.df + 1) / 2 * xp.log1p(((measured - simulated) / self.scale) ** 2 / self.df)
        return -tails - xp.log(self.scale * xp.sqrt(self.df)) - log_beta

    def sample(self, rng: np.random.Generator, simulated: np.ndarray) -> np.ndarray:
        return simulated + self.scale * rng.standard_t(self.df, simulated.shape)


class Digitised(NamedTuple):
    """Gaussian noise that is rounded to a ``step``, in a range from ``low`` to ``high``. Takes traced arrays too."""

    sd: Any
    step: Any
    low: Any = -np.inf
    high: Any = np.inf

    def log_prob(self, measured: Any, simulated: Any) -> Any:
        """The density is averaged over a step. A reading at an end of the range gets the chance of reaching it."""
        xp, log_cdf = simulated.__array_namespace__(), special_for(simulated).log_ndtr
        side = 1.0 * (measured >= self.high) - (measured <= self.low)
        z, half = (simulated - xp.clip(measured, self.low, self.high)) / self.sd, self.step / (2 * self.sd)
        near, far = log_cdf(half - abs(z)), log_cdf(-half - abs(z))
        return xp.where(side == 0, near + xp.log(-xp.expm1(far - near) / self.step), log_cdf(side * z))

    def sample(self, rng: np.random.Generator, simulated: np.ndarray) -> np.ndarray:
        """The grid's phase is random, since the readings that fix it are not kept."""
        rounding = self.step * rng.uniform(-0.5, 0.5, simulated.shape)
        return np.clip(rng.normal(simulated, self.sd) + rounding, self.low, self.high)


def log_probs(model: NoiseModel, measured: Any, simulated: Any) -> Any:
    """``model.log_prob``, with its shape checked."""
    with np.errstate(all="ignore"):
        each = simulated.__array_namespace__().asarray(model.log_prob(measured, simulated))
    if each.shape != simulated.shape:
        raise JaxcalError(
            f"The noise model's log_prob gave the shape {each.shape} for simulated values of shape "
            f"{simulated.shape}. Return one log-density for each sample."
        )
    return each


def drawn_errors(model: NoiseModel, simulated: np.ndarray) -> np.ndarray:
    """Simulated less measured, for a few new records around one run."""
    tiled = np.tile(simulated, (max(8, 4096 // len(simulated)), 1))
    return tiled - model.sample(np.random.default_rng(0), tiled)


def pulls(model: NoiseModel, measured: np.ndarray, simulated: np.ndarray, step: Any) -> np.ndarray:
    """The slope of each sample's negative log-density, over a short ``step`` to either side of the simulated value."""
    low, high = (log_probs(model, measured, simulated + side * step) for side in (-1, 1))
    with np.errstate(invalid="ignore"):
        return np.nan_to_num((low - high) / (2 * step), posinf=0, neginf=0)


def nearest_precisions(model: NoiseModel, measured: np.ndarray, simulated: np.ndarray) -> np.ndarray:
    """The weights of the least squares that has this density's slope at a run, and its Fisher information."""
    errors, error = drawn_errors(model, simulated), simulated - measured
    size = np.mean(np.abs(errors), axis=0)
    size = np.maximum(size, 0.01 * size.mean())
    information = np.mean([pulls(model, simulated - row, simulated, 0.01 * size) ** 2 for row in errors], axis=0)
    weights = pulls(model, measured, simulated, 0.01 * size) / np.where(error == 0, np.inf, error)
    usual = np.median(weights * size**2) / size**2
    weights = np.where((weights >= 0) & (np.abs(error) > 0.05 * size), weights, np.where(usual > 0, usual, size**-2))
    return weights * np.mean(information * size**2) / np.mean(weights * size**2)


def special_for(values: Any) -> Any:
    """SciPy's special functions, or JAX's for a traced array."""
    if values.__array_namespace__() is np:
        return special
    from jax.scipy import special as traceable

    return traceable


def log_sum_exp(terms: Any) -> Any:
    """The logarithm of the sum of exponentials, along the last axis of a NumPy or traced array."""
    xp, top = terms.__array_namespace__(), terms.max(-1, keepdims=True)
    return top[..., 0] + xp.log(xp.exp(terms - top).sum(-1))
