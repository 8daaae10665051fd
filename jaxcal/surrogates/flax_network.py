"""A user's own Flax module as a surrogate."""

from dataclasses import dataclass, field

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
    """A Flax Linen module, trained by the loop of the bundled networks.

    Attributes:
        module: Maps one input ``(p,)`` to an array. If that has one value for each output, channel after channel, it is
            the prediction. Otherwise a linear layer is added, which reads it as features.
    """

    learning_rate: float = 0.01
    module: nn.Module = field(kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.module, nn.Module):
            raise JaxcalError(f"{self.module!r} is not a model. Give an instance of a flax.linen.Module.")

    def __hash__(self) -> int:
        return id(self.module)  # a module with a list among its settings has no hash of its own

    def default_steps(self, n_runs: int) -> int:
        return int(min(180 * n_runs**0.5, 30_000))

    def prepare(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> tuple[Params, np.ndarray]:
        example = jnp.asarray(x[0], jnp.float32)
        try:
            variables = jax.jit(self.module.init)(key, example)
            n_values = jax.eval_shape(self.module.apply, {"params": variables.get("params", {})}, example).size
        except FlaxError as error:
            raise JaxcalError(
                f"The module must be a pure function of its weights and one input, but Flax says: {error} Remove any "
                "dropout or batch normalisation. Training stops early instead."
            ) from error
        weights = {"module": variables.get("params", {})}
        if n_values != y.shape[1]:
            weights["head"] = {"kernel": np.zeros((n_values, y.shape[1])), "bias": y.mean(axis=0)}
        return {"weights": weights}, y

    def forward(self, params: Params, x: Array) -> Array:
        weights = params["weights"]
        values = jnp.ravel(self.module.apply({"params": weights["module"]}, x))  # type: ignore[arg-type]
        return values @ weights["head"]["kernel"] + weights["head"]["bias"] if "head" in weights else values
