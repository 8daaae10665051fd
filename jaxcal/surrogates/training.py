"""What the networks share: their start, and one training loop."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxcal.numerics.keys import seed_of
from jaxcal.numerics.precision import full_precision
from jaxcal.numerics.threads import side_by_side
from jaxcal.surrogates.base import (
    ENOUGH_HELD_OUT,
    QUICK_COMPILE,
    Fit,
    Grid,
    Params,
    check_runs,
    n_held_out,
    predict_many,
)
from jaxcal.surrogates.soap import scale_by_soap

BLOCK = 50
REFIT_BELOW = 1000
MAX_FOLDS = 4


@dataclass(frozen=True)
class Network(ABC):
    """A surrogate trained by SOAP on the mean of the runs' RMSEs, in float32.

    Its matrix products have JAX's "highest" precision on every device, in training and in use, so a GPU does not
    round them to TensorFloat-32.

    It stops early, and goes back to earlier weights, if the error on held-out runs has risen. With few runs it
    trains up to four times, to learn its error on enough of them, and then goes on with all.

    Attributes:
        steps: The most optimiser steps before the runs that were held out join in; by default set by the runs.
        batch_size: Runs in each step.
        learning_rate: The peak, which falls linearly to zero.
        weight_decay: Decoupled decay of the weight matrices, times the number of runs.
    """

    steps: int | None = None
    batch_size: int = 64
    learning_rate: float = 0.025
    weight_decay: float = 2.0
    refit: ClassVar[tuple[float, float]] = (0.5, 0.5)  # the steps and the rate on all runs, over those of a fold

    @abstractmethod
    def default_steps(self, n_runs: int) -> int:
        """The steps for this many runs."""

    @abstractmethod
    def prepare(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> tuple[Params, Any]:
        """Parameters, of which those under "weights" are trained, and the targets that ``residuals`` reads."""

    @abstractmethod
    def forward(self, params: Params, x: Array) -> Array:
        """Map one input ``(p,)`` in float32 to its output."""

    @full_precision()
    def predict(self, params: Params, x: Array) -> Array:
        chex.assert_rank(x, 1)
        return self.forward(params, x.astype(jnp.float32))

    def residuals(self, params: Params, x: Array, targets: Any, rows: Array, draws: Array) -> Array:
        """The errors on the runs ``rows``. ``draws`` has a uniform number for each, with which to sample times."""
        return jax.vmap(self.predict, (None, 0))(params, x[rows]) - targets[rows]

    def fit(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> Fit:
        check_runs(x, y, grid)
        m, steps = n_held_out(len(x)), self.steps or self.default_steps(len(x))
        decay, firsts = self.weight_decay / len(x), range(0, min(ENOUGH_HELD_OUT, MAX_FOLDS * m), m)
        # Settings that are passed as numbers are blanked, so that one compiled loop serves them all.
        shared = replace(self, steps=None, learning_rate=0, weight_decay=0, batch_size=min(self.batch_size, len(x)))
        with jax.enable_x64(False):
            start, targets = self.prepare(key, x, y, grid)
            start, inputs, targets = jax.device_put(jax.tree.map(_narrow, (start, x, targets)))
            train = partial(_train, shared, key, inputs, targets, m)
            folds = side_by_side(lambda first: train(start, first, m, steps, self.learning_rate, decay), firsts)
            held_out = [predict_many(self, own, x[i : i + m]) for i, (own, _) in zip(firsts, folds, strict=True)]
            params, kept_step = folds[-1]
            if len(x) < REFIT_BELOW:
                length, rate = self.refit if kept_step >= steps else Network.refit
                more = int(length * int(kept_step)) + 1
                params, _ = train(params, firsts[-1], 0, more, rate * self.learning_rate, decay)
        return Fit(jax.device_get(params), np.vstack(held_out))


def initial_weights(key: Array, layers: nn.Module, *inputs: np.ndarray) -> Params:
    """LeCun-normal kernels, and zeros for the rest and for layers named "head...".

    NumPy draws them, because compiling Flax's own initialisers takes as long as a short training.
    """
    rng = np.random.default_rng(seed_of(key))

    def draw(path: tuple, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        if leaf.ndim < 2 or path[0].key.startswith("head"):
            return np.zeros(leaf.shape)
        return rng.normal(0, np.prod(leaf.shape[:-1]) ** -0.5, leaf.shape)

    return jax.tree.map_with_path(draw, jax.eval_shape(layers.init, key, *inputs)["params"])


@jax.custom_jvp
def squareplus(z: Array) -> Array:
    """A smooth rectifier through zero that needs no exponential (Barron 2021)."""
    return 0.5 * (z + jnp.sqrt(z * z + 1) - 1)


@squareplus.defjvp
def _squareplus_tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # The slope follows from the value, which spares a second square root.
    value = squareplus(*primals)
    return value, tangents[0] * (1 - 1 / (1 + (2 * value + 1) ** 2))


def _narrow(array: Array | np.ndarray) -> np.ndarray:
    return np.asarray(array, np.float32 if np.issubdtype(array.dtype, np.floating) else np.int32)


class _Progress(NamedTuple):
    step: Array
    weights: Array
    average: Array  # over about a block, which takes out the jitter of large steps
    optimiser: optax.OptState
    best_loss: Array
    kept: Array
    kept_step: Array


@partial(jax.jit, static_argnames=("model", "n_check"), compiler_options=QUICK_COMPILE)
@full_precision()
def _train(
    model: Network,
    key: Array,
    x: Array,
    targets: Any,
    n_check: int,
    params: Params,
    first: int,
    n_skipped: int,
    steps: int,
    peak_rate: float,
    decay: float,
) -> tuple[Params, Array]:
    """Train without the ``n_skipped`` runs from ``first`` on; keep the last weights that suit ``n_check`` there."""
    start, unravel = ravel_pytree(params["weights"])
    leaves = jax.tree.leaves(params["weights"])
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), scale_by_soap([leaf.shape for leaf in leaves]))
    decays = np.repeat([leaf.ndim > 1 for leaf in leaves], [leaf.size for leaf in leaves])
    n_scored = max(n_check, 8 * model.batch_size)
    scored = first + jnp.arange(n_scored) % n_check, jnp.arange(n_scored) / n_scored

    def loss(weights: Array, rows: Array, draws: Array) -> Array:
        errors = model.residuals({**params, "weights": unravel(weights)}, x, targets, rows, draws)
        return jnp.mean(jnp.sqrt(jnp.mean(errors.reshape(len(rows), -1) ** 2, axis=1) + 1e-12))

    def descend(carry: tuple[Array, Array, Any], batch: tuple[Array, Array, Array]) -> tuple[tuple, None]:
        (weights, average, state), (rate, rows, draws) = carry, batch
        direction, state = optimiser.update(jax.grad(loss)(weights, rows, draws), state)
        weights -= rate * (direction + decay * decays * weights)
        return (weights, optax.incremental_update(weights, average, 2 / BLOCK), state), None

    def block(now: _Progress) -> _Progress:
        picks, draws = jax.random.uniform(jax.random.fold_in(key, now.step), (2, BLOCK, model.batch_size))
        picks = (jnp.arange(model.batch_size) + picks) / model.batch_size  # one from each stratum, so few repeat
        rows = jnp.minimum(picks * (len(x) - n_skipped), len(x) - n_skipped - 1).astype(jnp.int32)
        rows += n_skipped * (rows >= first)
        at = now.step + jnp.arange(BLOCK)
        rates = peak_rate * jnp.clip(jnp.minimum((at + 1) / BLOCK, 1 - at / steps), 0)
        (weights, average, state), _ = jax.lax.scan(descend, now[1:4], (rates, rows, draws))
        checked, step = loss(average, *scored), now.step + BLOCK
        # A small sample's slight preference for earlier weights is mostly chance.
        kept = optax.tree.where(checked < 1.15 * now.best_loss, (average, step), (now.kept, now.kept_step))
        return _Progress(step, weights, average, state, jnp.fmin(checked, now.best_loss), *kept)

    def improving(now: _Progress) -> Array:
        return (now.step < steps) & (now.step - now.kept_step <= steps // 2)

    zero = jnp.zeros((), jnp.int32)
    begin = _Progress(zero, start, start, optimiser.init(start), jnp.float32(jnp.inf), start, zero)
    end = jax.lax.while_loop(improving, block, begin)
    return {**params, "weights": unravel(end.kept)}, end.kept_step
