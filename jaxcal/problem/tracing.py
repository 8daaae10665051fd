"""A user's simulator, called with traced inputs."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcal.data.arrays import NO_ARRAYS, Shapes, gathered
from jaxcal.data.axis import Axis, axis_of
from jaxcal.data.series import axis_column
from jaxcal.errors import JaxcalError
from jaxcal.numerics.precision import call_at_precision
from jaxcal.numerics.tracing import is_traced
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

    def call(values: Any, seed: Any) -> Any:
        return _rising(simulator.call(dict(values), conditions, seed), axis_of(conditions))

    try:
        return call_at_precision(x64, call, list(inputs.items()), seed)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise JaxcalError(
            f"JAX cannot trace the simulator ({str(error).splitlines()[0]}). Give a budget and no jax=True, or write "
            "it with jax.numpy and return a dict."
        ) from error


def _rising(output: Any, axis: Axis) -> Any:
    """An output as ``as_output`` would lay it out: with its axis under "time", in rising order."""
    if not isinstance(output, Mapping) or (name := axis_column(output, axis)) is None:
        return output
    output = {key: values for key, values in output.items() if key != name} | {"time": output[name]}
    time = output["time"] if isinstance(output["time"], Array) else np.asarray(output["time"])
    if not time.ndim or (not is_traced(time) and not np.asarray(time).flat[0] > np.asarray(time).flat[-1]):
        return output
    falls = time.ravel()[0] > time.ravel()[-1]
    arrays = {
        key: one.ravel() for key, one in output.items() if isinstance(one, Array | np.ndarray) and one.size == time.size
    }
    return output | {key: jnp.where(falls, one[::-1], one) for key, one in (arrays | {"time": time.ravel()}).items()}
