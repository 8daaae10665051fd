"""The calibration methods of Carlier (2024), chapter 4, on any surrogate of a braking test."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from numpyro.distributions import TruncatedNormal
from scipy.linalg import block_diag, toeplitz

from experiments.shared.printed import algorithm_7
from jaxcal import losses, samplers

EARLY_TEMPERATURE = 0.01
GAMMA = 3.0  # RD-SMC stops after (first tolerance / least loss) ** GAMMA rounds
BOX, UNCUT = 1.25, 4.5  # the prior's reach, in standard deviations
_BLOCKS = 5


class Effort(NamedTuple):
    steps: int = 2000  # of a hill climb
    draws: int = 20_000  # of rejection ABC
    chain_length: int = 100
    rounds: int = 10_000  # of RD-SMC, which its stopping rule ends long before


QUICK = Effort(100, 1000, 10, 10)


def own_score(measured: Array, simulated: Array) -> Array:
    """The thesis's s-RMSE: each series in its own moments, and the norm over channels."""
    return losses.s_rmse(measured, simulated, scale="own", reduction="norm")


def _series(function: Callable, pick: Callable, theta: Array) -> Array:
    return pick(function(theta))


def _score(loss: Callable, predict: Callable, measured: Array, theta: Array) -> Array:
    return loss(measured, predict(theta))


def _gaussian(predict: Callable, measured: Array, sd: Array, theta: Array) -> Array:
    return -jnp.sum(((predict(theta) - measured) / sd) ** 2) / 2


def _summaries(predict: Callable, means: Array, root: Array, key: Array, theta: Array) -> Array:
    return (means @ predict(theta)).T.ravel() + root @ jax.random.normal(key, (len(root),))


class Task:
    """A record ``(T, R)``, a surrogate of it, and the thesis's priors on the design box.

    ``pick`` stacks the emulator's channels. ``noise`` is each sensor's sd and their correlation, for the one method
    that simulates noise.
    """

    def __init__(self, emulator, pick, measured, bounds, loss, noise, effort: Effort) -> None:
        self.predict = Partial(_series, emulator.function, Partial(pick))
        self.measured, self.noise, self.effort = jnp.asarray(measured), noise, effort
        self.box = tuple(jnp.array(list(bounds.values())).T)
        self.nominal = (self.box[0] + self.box[1]) / 2
        self.loss = self.objective(loss)

    def objective(self, loss: Callable) -> Partial:
        return Partial(_score, Partial(loss), self.predict, self.measured)

    def prior(self, reach: float = BOX):
        """Gaussian, cut at ``reach`` standard deviations. The default is the design box."""
        sd = 0.4 * (self.box[1] - self.box[0])
        return TruncatedNormal(
            self.nominal, sd, low=self.nominal - reach * sd, high=self.nominal + reach * sd
        ).to_event(1)

    @cached_property
    def likelihood(self) -> Partial:
        """Independent noise, with each channel's variance taken from the best fit."""
        best = samplers.gradient_descent(jax.random.key(0), self.loss, *self.box, n_starts=8).position
        sd = jnp.sqrt(jnp.mean((self.predict(best) - self.measured) ** 2, axis=0))
        return Partial(_gaussian, self.predict, self.measured, sd)


def _both(name: str, result) -> dict[str, Array]:
    draws = result.draws, result.weights
    return {f"{name}, mean": samplers.weighted_mean(*draws), f"{name}, mode": samplers.marginal_mode(*draws)}


def _tempered(task: Task, key: Array, reach: float = BOX, temperature: float = 1.0):
    options = {"move": "random_walk", "max_temperature": temperature}
    return samplers.smc(key, task.likelihood, task.prior(reach), 50, task.effort.chain_length, **options)


def _mean(result) -> Array:
    return samplers.weighted_mean(result.draws, result.weights)


def _descent(task: Task, key: Array, loss: Partial) -> Array:
    return samplers.gradient_descent(key, loss, *task.box, n_starts=8).position


def _powell(task: Task, loss: Partial) -> Array:
    return samplers.powell(loss, *task.box, max_iterations=30).position


def _climb(task: Task, key: Array, n_restarts: int) -> Array:
    return samplers.hill_climb(key, task.loss, *task.box, n_restarts=n_restarts, n_steps=task.effort.steps).position


def _distance(simulated: Array, observed: Array) -> Array:
    return simulated.sum()


def _keyless(loss: Callable, key: Array, theta: Array) -> Array:
    return loss(theta)


def _rejection(task: Task, key: Array, reach: float = BOX) -> Array:
    simulate = Partial(_keyless, task.loss)
    return _mean(samplers.rejection_abc(key, simulate, 0.0, task.prior(reach), task.effort.draws, distance=_distance))


def annealed(task: Task, key: Array, corrected: bool):
    options = {"tolerance": task.loss(task.nominal), "corrected": corrected, "max_rounds": task.effort.rounds}
    return samplers.rd_smc(key, task.loss, task.prior(), gamma=GAMMA, **options)


def _as_printed(task: Task, key: Array, reach: float = BOX) -> dict[str, Array]:
    first, rest = jax.random.split(key)
    draws, tolerance = task.prior(reach).sample(first, (500,)), float(task.loss(task.nominal))
    return _both("RD-SMC as printed", algorithm_7(rest, task.loss, draws, tolerance, GAMMA, task.effort.rounds))


def _synthetic(task: Task, key: Array) -> Array:
    """The summaries are block means, in which the sensors' noise is Gaussian and can be drawn directly."""
    (sds, rho), n = task.noise, len(task.measured)
    means = np.eye(_BLOCKS)[:, np.arange(n) * _BLOCKS // n] * _BLOCKS / n
    root = np.linalg.cholesky(means @ toeplitz(rho ** np.arange(n)) @ means.T)
    simulate = Partial(_summaries, task.predict, means, block_diag(*(sd * root for sd in sds)))
    observed, length = (means @ task.measured).T.ravel(), task.effort.chain_length // 5
    return _mean(samplers.bsl(key, simulate, observed, task.prior(), 100, sampler="smc", chain_length=length))


METHODS: list[Callable[[Task, Array], dict[str, Array]]] = [
    lambda task, key: {"least RMSE": _descent(task, key, task.objective(losses.rmse))},
    lambda task, key: {"hill climbing": _climb(task, key, 0)},
    lambda task, key: {"hill climbing, restarts": _climb(task, key, 4)},
    lambda task, key: {"Powell": _powell(task, task.loss)},
    lambda task, key: {"gradient descent": _descent(task, key, task.loss)},
    lambda task, key: {"rejection ABC": _rejection(task, key)},
    lambda task, key: _both("Alg 4", _tempered(task, key)),
    lambda task, key: {"Alg 4, early stop": _mean(_tempered(task, key, temperature=EARLY_TEMPERATURE))},
    _as_printed,
    lambda task, key: _both("RD-SMC", annealed(task, key, False)),
    lambda task, key: _both("corrected RD-SMC", annealed(task, key, True)),
    lambda task, key: {"synthetic likelihood": _synthetic(task, key)},
]
"""Each gives one or two named estimates."""

AS_IN_THESIS: list[Callable[[Task, Array], dict[str, Array]]] = [
    lambda task, key: {"least RMSE": _powell(task, task.objective(losses.rmse))},
    lambda task, key: {"least s-RMSE": _powell(task, task.loss)},
    lambda task, key: {"rejection ABC": _rejection(task, key, UNCUT)},
    lambda task, key: _as_printed(task, key, UNCUT),
    lambda task, key: _both("Alg 4", _tempered(task, key, UNCUT)),
    lambda task, key: {"Alg 4, early stop": _mean(_tempered(task, key, UNCUT, EARLY_TEMPERATURE))},
]
"""The columns of the thesis's Table 4.2, with its own prior."""
