import jax
import pytest


@pytest.fixture(autouse=True)
def quick_compiling(request):
    """These tests spend their time in the compiler, and this halves it. Those that use ``long_run`` do not."""
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", "long_run" not in request.fixturenames)
    yield
    jax.config.update("jax_disable_most_optimizations", before)


@pytest.fixture
def long_run():
    """For a test that runs for longer than it compiles."""
