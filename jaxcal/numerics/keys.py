"""Randomness from a JAX key: for NumPy and scikit-learn, and without the hashes that are slow to compile."""

import jax
import numpy as np
from jax import Array


def generator(key: Array) -> np.random.Generator:
    """A NumPy generator that the key fixes."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def seed_of(key: Array) -> int:
    """A seed for libraries that take an integer."""
    return int(np.asarray(jax.random.key_data(key))[-1])


def numbered(key: Array, numbers: Array) -> Array:
    """A key for each of ``numbers (n,)``, as from consecutive seeds. Do not number such a key again."""
    data = jax.random.key_data(key) + numbers[:, None].astype("uint32")
    return jax.random.wrap_key_data(data, impl=jax.random.key_impl(key))


def share_of(key: Array) -> Array:
    """A uniform number in [0, 1), from a key that was split off and so is random itself."""
    return (jax.random.key_data(key)[-1] >> 8) / 2**24
