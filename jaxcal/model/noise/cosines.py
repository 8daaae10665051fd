"""The transform in which stationary errors are nearly independent."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import fft

_ALWAYS_WHOLE = 4096  # samples


def cosines(values: Any) -> Any:
    """Orthonormal cosine coefficients of the last axis, by rising frequency. Takes NumPy or traced arrays.

    A transform is ten times slower if its length has a large prime factor, as it may once one sample is set aside.
    A long series is therefore transformed in a quick head and a short tail, which keeps the whole orthonormal.
    """
    xp, n = values.__array_namespace__(), values.shape[-1]
    if n > _ALWAYS_WHOLE and (head := fft.prev_fast_len(n, real=True)) < n:
        both = xp.concat([cosines(values[..., :head]), cosines(values[..., head:])], axis=-1)
        return xp.take(both, _by_frequency(head, n - head), axis=-1)
    if xp is np:
        return fft.dct(values, norm="ortho")
    from jax.scipy.fft import dct

    return dct(values, norm="ortho")


@lru_cache(8)
def _by_frequency(head: int, tail: int) -> np.ndarray:
    """The tail's mean holds every frequency below its first cosine, so it goes to the middle of those, in octaves."""
    frequencies = np.r_[np.arange(head) / head, (head * tail) ** -0.5, np.arange(1, tail) / tail]
    return np.argsort(frequencies, kind="stable")
