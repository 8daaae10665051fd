"""Rounds of runs where the posterior is, until it settles. Needs float64."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxcal.model.prior import TabulatedPrior
from jaxcal.strategies.emulated_posterior import Emulated, components, emulate, error_covariances, sample
from jaxcal.strategies.history import History
from jaxcal.strategies.records import Record

N_PROBES = 512
_LEVELS = np.linspace(0.025, 0.975, 20)
# A shift is in posterior standard deviations, and an error in those of the noise.
_STILL, _NEARLY_STILL = 0.15, 0.3
_EXACT, _TOLERABLE = 0.1, 0.6
_FINAL_REPEATS = 4
_DOUBT = 9.0


class Round(NamedTuple):
    points: int
    shift: float
    error: float


class RefineState(NamedTuple):
    """JSON values only."""

    rounds: Sequence[Sequence[float]] = ()
    outline: Sequence[Any] = ()  # of the last posterior: axes, and quantiles along them
    kernels: Sequence[Any] = ()
    settled: bool = False


class Conclusion(NamedTuple):
    draws: np.ndarray
    emulated: Emulated
    rounds: list[Round]
    settled: bool


def propose(
    seed: int,
    state: RefineState,
    history: History,
    records: Sequence[Record],
    prior: TabulatedPrior,
    n_points: int,
) -> tuple[RefineState, np.ndarray]:
    """Refit, sample, and choose ``n_points`` runs; none once the posterior has settled."""
    rng, key = _randomness(seed, history)
    emulated = emulate(records, history, state.kernels)
    particles, weights, log_likelihoods = sample(key, emulated.emulation, prior)
    draws = _resample(rng, particles, weights, len(particles))
    rounds = [*map(Round._make, state.rounds), _round(state, history, emulated, draws)]
    state = RefineState(rounds, _outline(draws), emulated.kernels, settled=_needs_no_more(rounds))
    if state.settled:
        return state, history.points[:0]
    # Runs come from a wider distribution, which takes in the tails and whatever the emulator may have misjudged.
    temperature = 1 / (1 + 1.2 / np.sqrt(history.points.shape[1]))
    wider = sample(key, emulated.emulation, prior, temperature, _DOUBT)
    candidates = np.vstack([particles[np.argmax(log_likelihoods)], _resample(rng, *wider[:2], N_PROBES - 1)])
    return state, candidates[_most_informative(emulated, candidates, n_points)]


def conclude(
    seed: int, state: RefineState, history: History, records: Sequence[Record], prior: TabulatedPrior, n_draws: int
) -> Conclusion:
    """The posterior from all finished runs, widened if it has not settled."""
    rng, key = _randomness(seed, history)
    emulated = emulate(records, history, state.kernels)

    def draw(temperature: float, doubt: float) -> np.ndarray:
        keys = jax.random.split(key, _FINAL_REPEATS)
        particles, weights, _ = zip(
            *(sample(k, emulated.emulation, prior, temperature, doubt) for k in keys), strict=True
        )
        return _resample(rng, np.vstack(particles), np.concatenate(weights), n_draws)

    draws, rounds = draw(1.0, 1.0), [*map(Round._make, state.rounds)]
    if not rounds or len(history.points) > 1.05 * rounds[-1].points:  # without new runs, standing still proves nothing
        rounds.append(_round(state, history, emulated, draws))
    last = rounds[-1]
    if state.settled or _needs_no_more(rounds) or (last.shift < _NEARLY_STILL and last.error < _TOLERABLE):
        return Conclusion(draws, emulated, rounds, True)
    unrest = min(last.shift, 1.0) ** 2
    return Conclusion(draw(1 / (1 + 2 * unrest), 1 + unrest * (_DOUBT - 1)), emulated, rounds, False)


def _randomness(seed: int, history: History) -> tuple[np.random.Generator, jax.Array]:
    rng = np.random.default_rng([seed, len(history.points)])
    return rng, jax.random.key(rng.integers(2**31))


def _resample(rng: np.random.Generator, particles: np.ndarray, weights: np.ndarray, n: int) -> np.ndarray:
    """Systematic, and shuffled so that any part is a fair sample."""
    cumulative = np.cumsum(weights)
    return particles[rng.permutation(np.searchsorted(cumulative, (np.arange(n) + rng.random()) / n * cumulative[-1]))]


def _outline(draws: np.ndarray) -> list[Any]:
    """Quantiles along each parameter and each principal axis, so that the width of a ridge counts too."""
    sd = draws.std(0) + 1e-300
    standard = (draws - draws.mean(0)) / sd
    axes = np.hstack([np.eye(len(sd)), np.linalg.eigh(standard.T @ standard)[1]]) / sd[:, None]
    return [axes.tolist(), np.quantile(draws @ axes, _LEVELS, axis=0).tolist()]


def _round(state: RefineState, history: History, emulated: Emulated, draws: np.ndarray) -> Round:
    variances = np.asarray(components(emulated.emulation.models, np.resize(draws, (N_PROBES, draws.shape[1])))[1])
    error = float(np.sqrt(variances.sum(axis=(0, 2)).mean()))
    if not state.outline:
        return Round(len(history.points), 1e3, error)
    axes, before = map(np.array, state.outline)
    along = draws @ axes
    moved = np.abs(np.quantile(along, _LEVELS, axis=0) - before).mean(0) / (along.std(0) + 1e-300)
    return Round(len(history.points), float(min(moved.max(), 1e3)), error)


def _needs_no_more(rounds: Sequence[Round]) -> bool:
    """The emulator is all but exact, or it is rough and three rounds have hardly moved the posterior."""
    if len(rounds) < 2:
        return False
    exact = rounds[-1].error < _EXACT and rounds[-2].error < 3 * _EXACT and rounds[-1].shift < _NEARLY_STILL
    return exact or (len(rounds) > 3 and all(one.shift < _STILL for one in rounds[-3:]))


def _most_informative(emulated: Emulated, candidates: np.ndarray, n: int) -> list[int]:
    """The first candidate, then one by one those that most reduce the emulator's error over all of them."""
    covariances = np.array(error_covariances(emulated.emulation.models, candidates))
    chosen = [0]
    repeats = np.zeros(len(candidates), bool)
    while len(chosen) < min(n, len(candidates)):
        column = covariances[:, chosen[-1]].copy()
        column /= np.sqrt(np.maximum(column[:, chosen[-1], None], 1e-300))
        covariances -= column[:, :, None] * column[:, None, :]
        repeats |= (candidates == candidates[chosen[-1]]).all(1)
        variances = np.maximum(np.einsum("eii->ei", covariances), 1e-300)
        gains = np.sum(np.einsum("eij,eij->ei", covariances, covariances) / variances, axis=0)
        chosen.append(int(np.argmax(np.where(repeats, -1, np.nan_to_num(gains)))))
    return chosen
