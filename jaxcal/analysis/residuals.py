"""Synthetic noise like an analysed residual."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcal.model.serial import ResidualAnalysis


def synthetic_noise(key: Array, analysis: ResidualAnalysis, n: int, *, white: bool = False) -> Array:
    """New residuals like the analysed one, shape ``(n, n_times)``: its trend plus Gaussian noise.

    The noise has the remainder's circular autocovariance. With ``white`` it has the remainder's variance
    alone, as in Carlier (2024).
    """
    present = np.flatnonzero(np.isfinite(analysis.remainder))
    remainder = analysis.remainder[present] - analysis.remainder[present].mean()
    gain = remainder.std() if white else np.abs(np.fft.rfft(remainder)) / np.sqrt(present.size)
    noise = jnp.fft.irfft(gain * jnp.fft.rfft(jax.random.normal(key, (n, present.size))), present.size)
    return jnp.tile(analysis.trend, (n, 1)).at[:, present].add(noise)
