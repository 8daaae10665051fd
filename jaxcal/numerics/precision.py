"""Float64 for the algebra that cancels in float32, and never around the user's simulator."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import jax

from jaxcal.errors import JaxcalError


def on_cpu(purpose: str) -> AbstractContextManager:
    """A scope in which JAX works on the CPU. ``purpose`` begins the message if JAX was told not to start there."""
    try:
        return jax.default_device(jax.local_devices(backend="cpu")[0])
    except RuntimeError as error:
        raise JaxcalError(
            f"{purpose} needs JAX's CPU backend, which JAX_PLATFORMS leaves out. Add it, as in JAX_PLATFORMS=cuda,cpu."
        ) from error


@contextmanager
def float64() -> Iterator[None]:
    """Compute in float64, on the CPU where the device has none."""
    native = jax.default_backend() in ("cpu", "gpu")
    with jax.enable_x64(True), nullcontext() if native else on_cpu("Float64 on this device"):
        yield


@contextmanager
def full_precision() -> Iterator[None]:
    """Multiply matrices in all their bits. Accelerators use 8 to 11 by default, which makes a likelihood rough."""
    with jax.default_matmul_precision("highest"):
        yield


def call_at_precision(x64: bool, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a user's function with float64 on or off, in the backward pass of ``grad`` too.

    That pass runs after any scope has closed, and a solver such as Diffrax's traces its steps again there.
    """
    if x64 == jax.enable_x64.value:
        return function(*arguments)
    (traced, with_inputs), with_outputs = _split_arrays(arguments), []

    def on_arrays(*arrays: jax.Array) -> list[jax.Array]:
        with jax.enable_x64(x64):
            outputs, rebuild = _split_arrays(function(*with_inputs(arrays)))
        with_outputs.append(rebuild)
        return outputs

    def forward(*arrays: jax.Array) -> tuple[list[jax.Array], Any]:
        with jax.enable_x64(x64):
            return jax.vjp(on_arrays, *arrays)

    def backward(pullback: Any, cotangents: list[jax.Array]) -> tuple:
        with jax.enable_x64(x64):
            return pullback(cotangents)

    scoped = jax.custom_vjp(on_arrays)
    scoped.defvjp(forward, backward)
    outputs = scoped(*traced)
    return with_outputs[0](outputs)


def _split_arrays(tree: Any) -> tuple[list[jax.Array], Callable[[Any], Any]]:
    """The JAX arrays of a pytree, and a function that puts others in their places."""
    leaves, structure = jax.tree.flatten(tree)
    others = [None if isinstance(leaf, jax.Array) else leaf for leaf in leaves]

    def rebuild(arrays: Any) -> Any:
        remaining = iter(arrays)
        return jax.tree.unflatten(structure, [next(remaining) if leaf is None else leaf for leaf in others])

    return [leaf for leaf in leaves if isinstance(leaf, jax.Array)], rebuild
