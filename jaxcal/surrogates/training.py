"""What the networks share: their start, and one training loop."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any, ClassVar, NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from jaxcal.numerics.blas import one_blas_thread
from jaxcal.numerics.precision import full_precision
from jaxcal.numerics.threads import side_by_side
from jaxcal.numerics.tracing import is_traced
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
    ``fit`` passes through ``jit`` and ``vmap``, so an ensemble trains at once.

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
        # A network of few runs is far off for a few inputs, so its intervals need twice the usual sample.
        n_folds = 1 if m >= ENOUGH_HELD_OUT else min(MAX_FOLDS, 2 * ENOUGH_HELD_OUT // m)
        decay, firsts = self.weight_decay / len(x), range(0, n_folds * m, m)
        # Settings that are passed as numbers are blanked, so that one compiled loop serves them all.
        shared = replace(self, steps=None, learning_rate=0, weight_decay=0, batch_size=min(self.batch_size, len(x)))
        with jax.enable_x64(False), one_blas_thread():
            start, targets = self.prepare(key, x, y, grid)
            start, data = jax.tree.map(_narrow, start), jax.device_put(jax.tree.map(_narrow, (x, targets)))
            traced = any(map(is_traced, jax.tree.leaves((key, start, data))))
            train = partial(_train, shared, key, data, decay)

            def fold(first: Any) -> tuple[Params, Any]:
                return train(steps * traced, start, (first, m), steps, self.learning_rate)

            if traced:  # one program serves all the folds
                stack = jax.lax.map(fold, jnp.array(firsts))
                folds = [jax.tree.map(itemgetter(i), stack) for i in range(len(firsts))]
            else:
                folds = side_by_side(fold, firsts)
            held_out = [predict_many(self, own, x[i : i + m]) for i, (own, _) in zip(firsts, folds, strict=True)]
            (params, kept_step), xp = folds[-1], jnp if traced else np
            if len(x) < REFIT_BELOW:
                length, rate = xp.where(kept_step >= steps, np.array(self.refit), np.array(Network.refit))
                most = int(max(self.refit[0], Network.refit[0]) * steps) + 1
                own = (length * kept_step).astype(int) + 1
                params, _ = train(most * traced, params, (0, 0), own, rate * self.learning_rate)
        return Fit(params, xp.vstack(held_out))


def initial_weights(key: Array, layers: nn.Module, *inputs: np.ndarray) -> Params:
    """LeCun-normal kernels, and zeros for the rest and for layers named "head...".

    They come from one draw, because compiling Flax's own initialisers takes as long as a short training.
    """

    def scale(path: tuple, leaf: jax.ShapeDtypeStruct) -> np.ndarray:
        is_zero = leaf.ndim < 2 or path[0].key.startswith("head")
        return np.full(leaf.shape, 0 if is_zero else np.prod(leaf.shape[:-1]) ** -0.5, np.float32)

    scales = jax.tree.map_with_path(scale, jax.eval_shape(layers.init, key, *inputs)["params"])
    flat = _flatten(scales)
    normal = jax.random.normal(key, (2 ** max(16, len(flat).bit_length()),))  # few sizes, so few compilations
    return _unflatten(flat * _narrow(normal)[: len(flat)], scales)


@jax.custom_jvp
def squareplus(z: Array) -> Array:
    """A smooth rectifier through zero that needs no exponential (Barron 2021)."""
    return 0.5 * (z + jnp.sqrt(z * z + 1) - 1)


@squareplus.defjvp
def _squareplus_tangent(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # The slope follows from the value, which spares a second square root.
    value = squareplus(*primals)
    return value, tangents[0] * (1 - 1 / (1 + (2 * value + 1) ** 2))


def _narrow(array: Any) -> Any:
    array = array if is_traced(array) else np.asarray(array)
    return array.astype(np.float32 if np.issubdtype(array.dtype, np.floating) else np.int32, copy=False)


def _train(
    model: Network,
    key: Array,
    data: tuple[Array, Any],
    decay: float,
    traced_steps: int,
    params: Params,
    held: tuple[Any, int],
    steps: Any,
    peak_rate: Any,
) -> tuple[Params, Any]:
    """Train with early stopping, and return the weights that were kept and the step at which they were.

    ``held`` gives the first validation run and their number. With none, the training runs serve for validation.

    Python runs the blocks, so that Ctrl-C is heard. Under a JAX transformation, a loop of ``traced_steps`` does.
    """
    xp: Any = jnp if traced_steps else np
    size, n, (first, m), shapes = model.batch_size, len(data[0]), held, jax.eval_shape(lambda: params["weights"])
    start = _flatten(params["weights"])
    state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(_optimiser(shapes).init, start))
    run_block = partial(_block if traced_steps else _run_block, model, jax.device_put(params), data, decay)
    # Steps of length zero give the loss, so that no second program is compiled for it.
    n_checks = min(max(-(-(m or n) // size), CHECKED_BATCHES), BLOCK)
    places = np.arange(BLOCK * size).reshape(BLOCK, size)
    check = jax.tree.map(_narrow, (np.zeros(BLOCK), first + places % (m or n), places / (n_checks * size)))

    def advance(step: Any, progress: _Progress, best: _Best) -> tuple[_Progress, _Best]:
        at, (picks, draws) = step + np.arange(BLOCK), _narrow(_uniform(key, step, size))
        rows = xp.minimum((np.arange(size) + picks) * (n - m) // size, n - m - 1).astype(int)  # one from each stratum
        rates = peak_rate * xp.clip(1 - at / steps, 0, (at + 1) / WARM_UP)
        batches, end = (rates, rows + m * (rows >= first), draws), xp.minimum(step + BLOCK, steps)
        progress, _ = run_block(progress, jax.tree.map(_narrow, batches), BLOCK if traced_steps else int(end - step))
        loss = _narrow(run_block(progress._replace(weights=progress.average), check, n_checks)[1])
        # A small sample's slight preference for earlier weights is mostly chance.
        keeps = (loss < 1.15 * best.loss) & ~has_ended(step, best)
        now = _Best(_narrow(progress.average), end, xp.minimum(loss, best.loss))
        return progress, jax.tree.map(partial(xp.where, keeps), now, best)

    def has_ended(step: Any, best: _Best) -> Any:
        return (step >= steps) | (step - best.step > steps // 2)

    now = _Progress(start, start, state), _Best(start, np.int32(0), np.float32(np.inf))
    if traced_steps:  # all of an ensemble take the same steps, or each step would pay for SOAP's rare refresh
        now = jax.lax.scan(lambda now, step: (advance(step, *now), None), now, jnp.arange(0, traced_steps, BLOCK))[0]
    else:
        for step in range(0, steps, BLOCK):
            if has_ended(step, now[1]):
                break
            now = advance(step, *now)
    return {**params, "weights": _unflatten(now[1].weights, shapes)}, now[1].step


class _Progress(NamedTuple):
    weights: Any  # as one vector
    average: Any  # over the latest steps, which takes out the jitter of large ones
    optimiser: optax.OptState


class _Best(NamedTuple):
    weights: Any
    step: Any
    loss: Any


@partial(jax.jit, static_argnums=2)
def _uniform(key: Array, step: int, batch_size: int) -> Array:
    return jax.random.uniform(jax.random.fold_in(key, step), (2, BLOCK, batch_size))


def _flatten(weights: Params) -> Any:
    leaves = jax.tree.leaves(weights)
    return (jnp if any(map(is_traced, leaves)) else np).concatenate([leaf.ravel() for leaf in leaves])


def _optimiser(weights: Params) -> optax.GradientTransformation:
    shapes = [leaf.shape for leaf in jax.tree.leaves(weights)]
    return optax.chain(optax.clip_by_global_norm(1.0), scale_by_soap(shapes))


def _unflatten(vector: Any, like: Params) -> Params:
    leaves, structure = jax.tree.flatten(like)
    split: Any = np.split if isinstance(vector, np.ndarray) else jnp.split
    parts = split(vector, np.cumsum([leaf.size for leaf in leaves])[:-1])
    return jax.tree.unflatten(structure, [part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)])


@full_precision()
def _block(
    model: Network, params: Params, data: tuple[Array, Any], decay: float, start: _Progress, batches: tuple, n: int
) -> tuple[_Progress, Array]:
    """A step on each of the first ``n`` batches, which are a rate, rows and draws. Also returns their summed loss."""
    leaves, optimiser = jax.tree.leaves(params["weights"]), _optimiser(params["weights"])
    decays = np.repeat([leaf.ndim > 1 for leaf in leaves], [leaf.size for leaf in leaves])

    def loss(weights: Array, rows: Array, draws: Array) -> Array:
        errors = model.residuals({**params, "weights": _unflatten(weights, params["weights"])}, *data, rows, draws)
        return jnp.mean(jnp.sqrt(jnp.mean(errors.reshape(len(rows), -1) ** 2, axis=1) + 1e-12))

    def descend(index: Array, carry: tuple[_Progress, Array]) -> tuple[_Progress, Array]:
        ((weights, average, state), total), (rate, rows, draws) = carry, (jnp.asarray(part)[index] for part in batches)
        value, gradient = jax.value_and_grad(loss)(weights, rows, draws)
        direction, state = optimiser.update(gradient, state)
        weights -= rate * (direction + decay * decays * weights)
        return _Progress(weights, optax.incremental_update(weights, average, 2 / WARM_UP), state), total + value

    return jax.lax.fori_loop(0, n, descend, (start, jnp.zeros((), jnp.float32)))


# More optimisation gains nothing here.
_run_block = jax.jit(_block, static_argnums=0, compiler_options={"xla_backend_optimization_level": 1})
