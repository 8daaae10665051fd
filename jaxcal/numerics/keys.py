"""Randomness for NumPy and scikit-learn, from a JAX key."""

import jax
import numpy as np
from jax import Array


def generator(key: Array) -> np.random.Generator:
    """A NumPy generator that the key fixes."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def seed_of(key: Array) -> int:
    """A seed for libraries that take an integer."""
    return int(np.asarray(jax.random.key_data(key))[-1])
