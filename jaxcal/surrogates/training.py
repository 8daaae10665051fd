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

from jaxcal.numerics.blas import one_blas_thread
from jaxcal.numerics.keys import seed_of
from jaxcal.numerics.precision import full_precision
from jaxcal.numerics.threads import side_by_side
from jaxcal.surrogates.base import (
    ENOUGH_HELD_OUT,
    Fit,
    Grid,
    Params,
    check_runs,
    n_held_out,
    predict_many,
)
from jaxcal.surrogates.soap import scale_by_soap

BLOCK, CHECKED_BATCHES = 100, 4  # steps between checks, and the least that a check reads
WARM_UP = 50
REFIT_BELOW = 1000
MAX_FOLDS = 4


@dataclass(frozen=True)
class Network(ABC):
    """A surrogate trained by SOAP on the mean of the runs' RMSEs, in float32.

    Its matrix products have JAX's "highest" precision on every device, in training and in use, so a GPU does not
    round them to TensorFloat-32.

    It stops early, and goes back to earlier weights, if the error on held-out runs has risen. With few runs it trains
    up to four times, holding out other runs each time. With under 1,000 runs it then trains further on all of them.

    Attributes:
        steps: The most optimiser steps before the held-out runs join in. By default it grows with the number of runs.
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
        with jax.enable_x64(False), one_blas_thread():
            start, targets = self.prepare(key, x, y, grid)
            start, data = jax.tree.map(_narrow, start), jax.device_put(jax.tree.map(_narrow, (x, targets)))
            train = partial(_train, shared, seed_of(key), data, decay)

            def fold(first: int) -> tuple[Params, int]:
                held = np.arange(first, first + m)
                return train(start, np.delete(np.arange(len(x)), held), held, steps, self.learning_rate)

            folds = side_by_side(fold, firsts)
            held_out = [predict_many(self, own, x[i : i + m]) for i, (own, _) in zip(firsts, folds, strict=True)]
            params, kept_step = folds[-1]
            if len(x) < REFIT_BELOW:
                length, rate = self.refit if kept_step >= steps else Network.refit
                runs = np.arange(len(x))
                params, _ = train(params, runs, runs, int(length * kept_step) + 1, rate * self.learning_rate)
        return Fit(params, np.vstack(held_out))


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


def _train(
    model: Network,
    seed: int,
    data: tuple[Array, Any],
    decay: float,
    params: Params,
    runs: np.ndarray,
    checked: np.ndarray,
    steps: int,
    peak_rate: float,
) -> tuple[Params, int]:
    """Train on ``runs``. Returns the last weights that suit the ``checked`` runs, and their step."""
    rng, size, shapes = np.random.default_rng(seed), model.batch_size, jax.eval_shape(lambda: params["weights"])
    kept = np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(params["weights"])])
    state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(_optimiser(shapes).init, kept))
    run_block = partial(_run_block, model, jax.device_put(params), data, decay)
    # Steps of length zero give the loss, so that no second program is compiled for it.
    n_checks = min(max(-(-len(checked) // size), CHECKED_BATCHES), BLOCK)
    places = np.arange(BLOCK * size).reshape(BLOCK, size)
    check = jax.tree.map(_narrow, (np.zeros(BLOCK), checked[places % len(checked)], places / (n_checks * size)))
    progress, best_loss, kept_step = _Progress(kept, kept, state), np.inf, 0
    for step in range(0, steps, BLOCK):
        at, (picks, draws) = step + np.arange(BLOCK), rng.random((2, BLOCK, size))
        rows = runs[((np.arange(size) + picks) * len(runs) / size).astype(int)]  # one from each stratum, so few repeat
        batches = peak_rate * np.minimum((at + 1) / WARM_UP, 1 - at / steps), rows, draws
        end = min(step + BLOCK, steps)
        progress, _ = run_block(progress, jax.tree.map(_narrow, batches), end - step)
        loss = float(run_block(progress._replace(weights=progress.average), check, n_checks)[1])
        if loss < 1.15 * best_loss:  # a small sample's slight preference for earlier weights is mostly chance
            kept, kept_step, best_loss = np.asarray(progress.average), end, min(loss, best_loss)
        elif end - kept_step > steps // 2:
            break
    return {**params, "weights": _unflatten(kept, shapes)}, kept_step


class _Progress(NamedTuple):
    weights: Any  # as one vector
    average: Any  # over the latest steps, which takes out the jitter of large ones
    optimiser: optax.OptState


def _optimiser(weights: Params) -> optax.GradientTransformation:
    shapes = [leaf.shape for leaf in jax.tree.leaves(weights)]
    return optax.chain(optax.clip_by_global_norm(1.0), scale_by_soap(shapes))


def _unflatten(vector: Any, like: Params) -> Params:
    leaves, structure = jax.tree.flatten(like)
    split: Any = np.split if isinstance(vector, np.ndarray) else jnp.split
    parts = split(vector, np.cumsum([leaf.size for leaf in leaves])[:-1])
    return jax.tree.unflatten(structure, [part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)])


@partial(jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 1})  # more gains nothing here
@full_precision()
def _run_block(
    model: Network, params: Params, data: tuple[Array, Any], decay: float, start: _Progress, batches: tuple, n: int
) -> tuple[_Progress, Array]:
    """A step on each of the first ``n`` batches, which are a rate, rows and draws. Also returns their summed loss."""
    leaves, optimiser = jax.tree.leaves(params["weights"]), _optimiser(params["weights"])
    decays = np.repeat([leaf.ndim > 1 for leaf in leaves], [leaf.size for leaf in leaves])

    def loss(weights: Array, rows: Array, draws: Array) -> Array:
        errors = model.residuals({**params, "weights": _unflatten(weights, params["weights"])}, *data, rows, draws)
        return jnp.mean(jnp.sqrt(jnp.mean(errors.reshape(len(rows), -1) ** 2, axis=1) + 1e-12))

    def descend(index: Array, carry: tuple[_Progress, Array]) -> tuple[_Progress, Array]:
        ((weights, average, state), total), (rate, rows, draws) = carry, (part[index] for part in batches)
        value, gradient = jax.value_and_grad(loss)(weights, rows, draws)
        direction, state = optimiser.update(gradient, state)
        weights -= rate * (direction + decay * decays * weights)
        return _Progress(weights, optax.incremental_update(weights, average, 2 / WARM_UP), state), total + value

    return jax.lax.fori_loop(0, n, descend, (start, jnp.zeros((), jnp.float32)))
