import jax
import pytest


@pytest.fixture(autouse=True)
def quick_compiling():
    """These tests spend their time in the compiler, and this halves it."""
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
