"""One experiment's emulated likelihood, with its summaries and its density chosen on held-out runs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtri, stdtr

from jaxcal.model.regression import whitening
from jaxcal.strategies.stochastic import summaries
from jaxcal.strategies.stochastic.detection import replicates
from jaxcal.strategies.stochastic.statistics import feature_tables
from jaxcal.strategies.stochastic.traces import SHORT, Trace, is_short, standardised, winsorised
from jaxcal.surrogates.moments import fit_moments

_FOLDS = 4  # every fourth run is held out, as it is for the first member of a neural density
_MOST_SCORED = 256
_POWERS = 0.5 ** np.arange(0, 6, 0.5)
_FEWEST_FOR_NETWORK = 200


class Likelihood(NamedTuple):
    """A density of summaries, raised to the power that held-out runs bear out."""

    summaries: str  # "series", "learnt" or "given"
    density: Any  # a Moments or a NeuralDensity
    table: np.ndarray  # the log's summaries, then each run's
    power: float
    scores: np.ndarray  # how far each held-out run's summaries raise the log-density of its own point
    error: float = np.nan  # of the emulated mean, in standard deviations of the scatter

    def beats(self, other: "Likelihood") -> bool:
        """Whether its held-out scores are higher by more than two standard errors."""
        gains = self.scores - other.scores
        return bool(gains.mean() > 2 * gains.std() / np.sqrt(len(gains)))

    def rejects_log(self, points: np.ndarray, draws: np.ndarray) -> bool:
        """Whether the log is far less likely at every draw than any run is at its own point."""
        runs = self.density.log_prob(points, self.table[1:])
        return bool(self.density.log_prob(draws, self.table[0]).max() < runs.min() - 3)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self.power * np.asarray(self.density.log_prob(points, self.table[0]), float)


def emulate(
    points: np.ndarray, traces: Sequence[Trace], given: np.ndarray | None, *, thorough: bool, seed: int
) -> Likelihood | None:
    """The best likelihood that these runs allow, or None if they are all alike.

    Args:
        points: Of the runs, in random order.
        traces: The experiment's channels, stabilised.
        given: The user's summaries, which then are the only ones tried.
        thorough: Also try a network, and fit the winner again with the held-out runs.
        seed: For the network.
    """
    training, options, fitted = np.arange(len(points)) % _FOLDS > 0, _options(points, traces, given), []
    for name, summarise in options.items():
        if (table := summarise(training)).size and np.ptp(table[1:][training], axis=0).all():
            fitted.append(_scored(name, fit_moments(points[training], table[1:][training]), points, table))
    if not fitted:
        return None
    best = fitted[-1] if fitted[-1].beats(fitted[0]) else fitted[0]
    innovations = best.density.innovations(points, best.table[1:])[0]
    scores = ndtri(stdtr(best.density.freedoms, innovations)).clip(-4, 4)
    best = best._replace(error=_emulator_error(points, scores))
    if not thorough:
        return best
    if len(points) >= _FEWEST_FOR_NETWORK and scores.shape[1] <= SHORT and _far_from_gaussian(scores):
        network = _network(points, traces, best, seed)
        if network.beats(best):
            return network._replace(error=best.error)
    table = options[best.summaries](np.ones(len(points), bool))
    return best._replace(density=fit_moments(points, table[1:]), table=table) if table.size else best


def _options(
    points: np.ndarray, traces: Sequence[Trace], given: np.ndarray | None
) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """Each set of summaries, as a function of the runs that it may learn from."""
    if given is not None:
        return {"given": lambda _: standardised(given)}
    components, statistics = summaries.components(traces, points.shape[1]), feature_tables(traces)
    features = [components, *statistics]
    if is_short(traces) or not components.size:
        options = {"series": lambda _: components}
        if components.size and statistics:
            options["learnt"] = lambda rows: summaries.learnt(points, features, rows)
        return options
    series = partial(summaries.projections, points, traces)
    return {"series": series, "learnt": lambda rows: summaries.learnt(points, [series(rows), *features], rows)}


def _scored(name: str, density: Any, points: np.ndarray, table: np.ndarray) -> Likelihood:
    """Score by how well each held-out run's point is picked out from the others' (van den Oord et al., 2018).

    Unlike the density of the summaries, this score can be compared between different summaries.
    """
    held_points, held = points[::_FOLDS][:_MOST_SCORED], table[1::_FOLDS][:_MOST_SCORED]
    logs = np.asarray(density.log_prob(held_points, held[:, None]), float)
    logs = logs - logs.diagonal()[:, None]
    scores = np.array([np.log(len(logs)) - logsumexp(power * logs, axis=1) for power in _POWERS]).clip(-10)
    gains = scores - scores[0]
    best = int(np.argmax(gains.mean(1) - 1.5 * gains.std(1) / np.sqrt(len(logs))))
    return Likelihood(name, density, table, float(_POWERS[best]), scores[best])


def _emulator_error(points: np.ndarray, scores: np.ndarray) -> float:
    """The part of the standardised errors that replicates share, over their scatter. NaN without replicates."""
    first, second = replicates(points).T
    if not len(first):
        return np.nan
    scatter = np.mean((scores[first] - scores[second]) ** 2) / 2
    return float(np.sqrt(max(np.mean(scores[[first, second]] ** 2) / (scatter + 1e-12) - 1, 0)))


def _far_from_gaussian(scores: np.ndarray) -> bool:
    """Whether Mardia's (1970) skewness or kurtosis is both certain and large enough to matter."""
    scores = scores[:1000]
    white = (scores - scores.mean(0)) @ whitening(scores)
    (n, d), products = white.shape, white @ white.T
    n_cubes = d * (d + 1) * (d + 2) / 6
    skewness = np.mean(products * products * products) / 6 - n_cubes / n
    kurtosis = (np.mean(products.diagonal() ** 2) - d * (d + 2) * (n - 1) / (n + 1)) ** 2 / (8 * d * (d + 2))
    return bool(skewness > 0.03 + 5 * np.sqrt(2 * n_cubes) / n or kurtosis > 0.02 + 25 / n)


def _network(points: np.ndarray, traces: Sequence[Trace], plain: Likelihood, seed: int) -> Likelihood:
    """A neural density of the same summaries. Channels on common times keep their shape, so times share weights."""
    import jax

    from jaxcal.surrogates.density import fit_neural_density

    shaped = plain.table
    aligned = all(np.array_equal(trace.times, traces[0].times) for trace in traces)
    whole = is_short(traces) and len(traces) * len(traces[0].times) == shaped.shape[1]
    if plain.summaries == "series" and aligned and whole:
        shaped = np.stack([winsorised(trace.continuous) for trace in traces], axis=-1)
    density, table = fit_neural_density(jax.random.key(seed), points, shaped[1:]), shaped.reshape(len(shaped), -1)
    return _scored(plain.summaries, density.member(0), points, table)._replace(density=density)
