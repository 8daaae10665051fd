"""Noise that is independent from sample to sample and not Gaussian: Student's t, or the user's own."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from jaxcal.errors import JaxcalError

_SCALE_NODES = np.linspace(-3.5, 3.5, 9)


@runtime_checkable
class NoiseModel(Protocol):
    """A channel's noise, in its own units. Samples are independent, given the simulated values."""

    def log_prob(self, measured: Any, simulated: Any) -> Any:
        """The log-density of each sample. ``measured`` is ``(n,)``, and ``simulated`` and the result ``(..., n)``."""

    def sample(self, rng: np.random.Generator, simulated: np.ndarray) -> np.ndarray:
        """New measurements, in the shape of ``simulated``."""


class StudentDensity(NamedTuple):
    """The log-likelihood of residuals ``(..., n)``, averaged over a few scales. Takes NumPy or traced arrays."""

    df: Any
    scales: Any

    @classmethod
    def fitted(cls, residual: np.ndarray, df: float, sd: float | None, resolution: float) -> "StudentDensity":
        """With the stated scale, or with quadrature nodes around the likeliest for Jeffreys' prior."""
        if sd is not None:
            return cls(df, np.array([sd]))
        squares = residual**2 + resolution**2
        variance = np.median(squares)
        for _ in range(50):
            variance = np.mean((df + 1) / (df + squares / variance) * squares)
        return cls(df, np.sqrt(variance) * np.exp(_SCALE_NODES * np.sqrt((df + 3) / (2 * df * len(residual)))))

    @property
    def scale(self) -> float:
        return float(self.scales[len(self.scales) // 2])

    def __call__(self, residuals: Any) -> Any:
        xp, n = residuals.__array_namespace__(), residuals.shape[-1]
        sums = [xp.log1p((residuals / scale) ** 2 / self.df).sum(-1) for scale in self.scales]
        return log_sum_exp(-(self.df + 1) / 2 * xp.stack(sums, axis=-1) - n * xp.log(self.scales))

    def slopes(self, residual: np.ndarray) -> tuple[np.ndarray, float]:
        """The weights whose least squares has this density's slope, and the Fisher information over their mean."""
        return (self.df + 1) / (self.df * self.scale**2 + residual**2), (self.df + 1) / (self.df + 3)


class OwnDensity:
    """The log-likelihood of scaled residuals ``(..., n)`` under a user's model."""

    def __init__(self, model: NoiseModel, measured: np.ndarray, factor: float) -> None:
        self.model, self.measured, self.factor = model, measured, factor

    def __call__(self, residuals: Any) -> Any:
        xp = residuals.__array_namespace__()
        with np.errstate(all="ignore"):
            each = xp.asarray(self.model.log_prob(self.measured, self.measured + residuals / self.factor))
        if each.shape != residuals.shape:
            raise JaxcalError(
                f"The noise model's log_prob gave the shape {each.shape} for simulated values of shape "
                f"{residuals.shape}. Return one log-density for each sample."
            )
        return each.sum(-1)

    def errors(self, residual: np.ndarray) -> np.ndarray:
        """Simulated less measured, for a few new records around this fit."""
        simulated = np.tile(self.measured + residual / self.factor, (max(8, 4096 // len(residual)), 1))
        return (simulated - self.model.sample(np.random.default_rng(0), simulated)) * self.factor

    def slopes(self, residual: np.ndarray) -> tuple[np.ndarray, float]:
        """As for :class:`StudentDensity`, by finite differences and from records that the model draws."""
        errors = self.errors(residual)
        size = np.sqrt(np.mean(errors**2, axis=0))
        size = np.maximum(size, 0.01 * size.mean())
        simulated = self.measured + residual / self.factor

        def pull(errors: np.ndarray) -> np.ndarray:
            measured, step = simulated - errors / self.factor, 0.01 * size
            with np.errstate(all="ignore"):
                low, high = (self.model.log_prob(measured, simulated + side * step / self.factor) for side in (-1, 1))
                return np.nan_to_num(np.asarray(low - high, float) / (2 * step), posinf=0, neginf=0)

        information = np.mean([pull(row) ** 2 for row in errors], axis=0)
        weights = pull(residual) / np.where(residual == 0, np.inf, residual)
        weights = np.where((weights > 0) & (np.abs(residual) > 0.05 * size), weights, size**-2)
        return weights, float(np.mean(information * size**2) / np.mean(weights * size**2))


def log_sum_exp(terms: Any) -> Any:
    """The logarithm of the sum of exponentials, along the last axis of a NumPy or traced array."""
    xp, top = terms.__array_namespace__(), terms.max(-1, keepdims=True)
    return top[..., 0] + xp.log(xp.exp(terms - top).sum(-1))
