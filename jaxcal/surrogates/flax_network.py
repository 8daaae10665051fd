"""A user's own network as a surrogate: a module of Flax Linen, Flax NNX or Equinox."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.errors import FlaxError
from jax import Array

from jaxcal.errors import JaxcalError
from jaxcal.surrogates.base import Grid, Params
from jaxcal.surrogates.training import Network


@dataclass(frozen=True)
class FlaxNetwork(Network):
    """A module of Flax Linen, Flax NNX or Equinox, trained by the loop of the bundled networks.

    Attributes:
        module: Maps one input ``(p,)`` to an array. If that has one value for each output, channel after channel, it is
            the prediction. Otherwise a linear layer is added, which reads it as features. A module of NNX or Equinox
            starts from its own weights, runs in inference mode, and is left unchanged.
    """

    learning_rate: float = 0.01
    module: Any = field(kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.module, nn.Module):
            _split(self.module)

    def __hash__(self) -> int:
        return id(self.module)  # a module with a list among its settings has no hash of its own

    def default_steps(self, n_runs: int) -> int:
        return int(min(180 * n_runs**0.5, 30_000))

    def prepare(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> tuple[Params, np.ndarray]:
        example, is_linen = jnp.asarray(x[0], jnp.float32), isinstance(self.module, nn.Module)
        try:
            own = jax.jit(self.module.init)(key, example).get("params", {}) if is_linen else _split(self.module)[0]
            n_values = jax.eval_shape(self._apply, own, example).size
        except FlaxError as error:
            raise JaxcalError(
                f"The module must be a pure function of its weights and one input, but Flax says: {error} Remove any "
                "dropout or batch normalisation. Training stops early instead."
            ) from error
        except (TypeError, ValueError) as error:
            raise JaxcalError(
                f"The module must map one vector of the {len(example)} inputs that vary to an array, but: {error}"
            ) from error
        weights = {"module": own}
        if n_values != y.shape[1]:
            weights["head"] = {"kernel": np.zeros((n_values, y.shape[1])), "bias": y.mean(axis=0)}
        return {"weights": weights}, y

    def forward(self, params: Params, x: Array) -> Array:
        weights = params["weights"]
        values = self._apply(weights["module"], x)
        return values @ weights["head"]["kernel"] + weights["head"]["bias"] if "head" in weights else values

    def _apply(self, weights: Params, x: Array) -> Array:
        if isinstance(self.module, nn.Module):
            return jnp.ravel(self.module.apply({"params": weights}, x))  # type: ignore[arg-type]
        return jnp.ravel(_split(self.module)[1](weights)(x))


def _split(module: Any) -> tuple[Params, Callable[[Params], Any]]:
    """The weights of a module that holds its own, and a function that makes a copy with other weights."""
    nnx, equinox = sys.modules.get("flax.nnx"), sys.modules.get("equinox")  # whoever has a module has imported these
    if nnx and isinstance(module, nnx.Module):
        (copy := nnx.clone(module)).eval()
        graph, weights, rest = nnx.split(copy, nnx.Param, ...)
        merge = partial(nnx.merge, graph, rest)
    elif equinox and isinstance(module, equinox.Module):
        weights, rest = equinox.partition(equinox.nn.inference_mode(module), equinox.is_inexact_array)
        merge = partial(equinox.combine, rest)
    else:
        raise JaxcalError(f"{module!r} is not a model. Give an instance of a module of Flax Linen, NNX or Equinox.")
    leaves, structure = jax.tree.flatten(weights)

    def with_weights(others: Params) -> Any:
        return merge(jax.tree.unflatten(structure, [others[str(i)] for i in range(len(others))]))

    return {str(i): leaf for i, leaf in enumerate(leaves)}, with_weights
