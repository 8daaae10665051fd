"""A user's simulator, called with traced inputs."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxcal.data.arrays import NO_ARRAYS, Shapes, gathered
from jaxcal.errors import JaxcalError
from jaxcal.numerics.precision import call_at_precision
from jaxcal.runs.simulators.function import Simulator


def call_traced(
    simulator: Simulator,
    inputs: Mapping[str, Any],
    conditions: Mapping[str, Any],
    seed: Array | int = 0,
    x64: bool | None = None,
    shapes: Shapes = NO_ARRAYS,
) -> Any:
    """Call the simulator at the user's own precision ``x64``, which is the present one by default."""
    x64 = jax.enable_x64.value if x64 is None else x64
    dtype = jnp.float64 if x64 else jnp.float32
    inputs = gathered(inputs, shapes, jnp.array)
    inputs = {name: value.astype(dtype) if isinstance(value, Array) else value for name, value in inputs.items()}
    try:
        return call_at_precision(
            x64, lambda values, seed: simulator.call(dict(values), conditions, seed), list(inputs.items()), seed
        )
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise JaxcalError(
            f"JAX cannot trace the simulator ({str(error).splitlines()[0]}). Give a budget and no jax=True, or write "
            "it with jax.numpy and return a dict."
        ) from error
