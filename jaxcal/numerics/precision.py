"""Float64 for the algebra that cancels in float32, and never around the user's simulator."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import jax


@contextmanager
def float64() -> Iterator[None]:
    """Compute in float64, on the CPU where the device has none."""
    native = jax.default_backend() in ("cpu", "gpu")
    with jax.enable_x64(True), nullcontext() if native else jax.default_device(jax.devices("cpu")[0]):
        yield
