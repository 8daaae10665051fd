"""Whether the data determine each parameter: from posterior draws or, in a fit, from the best run."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import betaincinv, ndtri

from jaxcal.model.clusters import BY_CHANCE, FEW_VALUES, clusters, worth_of
from jaxcal.problem.parameters import Space
from jaxcal.strategies.history import History
from jaxcal.strategies.records import slopes_at
from jaxcal.workflow.findings import Finding, finding

# Posterior width over prior width.
_DETERMINED, _UNDETERMINED = 0.35, 0.8
# How many times narrower a parameter would be if the others were known.
_TIED, _LOCKED = 4.0, 30.0
_TIED_IN_FIT = 10.0
_ON_BOUND = 1e-4  # of the prior's range
_MOST_LISTED = 5  # findings of one kind
_MOST_EXAMINED = 100  # parameters; with more, the draws are too few to show valleys and partial correlations


def read_posterior(space: Space, draws: np.ndarray, prior_draws: np.ndarray, n_inputs: int) -> list[Finding]:
    """Sort the parameters into multimodal, confounded, on a bound, and determined or not. Draws are coordinates."""
    names, domain, draws = space.names, space.domain, space.domain.gathered(space.domain.snap(draws))
    narrowing, spread = _width(draws) / np.maximum(_width(prior_draws), 1e-300), domain.spread(draws)
    shares = {i: space.table(draws)[names[i]].value_counts(normalize=True) for i in domain.cells}
    split = {
        i: finding("probabilities", parameters=[names[i]], values=list(one.index), probabilities=list(one))
        for i, one in shares.items()
        if i in domain.choices or len(one) <= FEW_VALUES
    }
    examined = len(names) <= _MOST_EXAMINED
    for i, values in enumerate(space.decode(draws).T if examined else ()):
        if i not in split and len(places := clusters(spread[:, i])) > 1:
            modes = [{"median": np.median(values[at]), "sd": values[at].std(), "share": at.mean()} for at in places]
            split[i] = finding("multimodal", parameters=[names[i]], count=len(modes), modes=modes)
    groups = _tied_groups(spread, narrowing, [i for i in range(len(names)) if examined and i not in split], n_inputs)
    groups = groups if len(groups) <= _MOST_LISTED else [[i for group in groups for i in group]]
    limited = [finding("confounded", parameters=[names[i] for i in group]) for group in groups]
    for side, limits in zip(("lower", "upper"), space.ends(), strict=True):
        distance = np.abs(draws - limits) / np.maximum(draws.std(0), 1e-300)
        # A half-normal has its mean 1.3 sd from the bound, and a uniform 1.7.
        limited += _on_bound(
            space, (distance.mean(0) < 1.5) & (distance.min(0) < 0.1) & (narrowing < 0.6), side, limits
        )
    named = {name for one in (*split.values(), *limited) for name in one.details["parameters"]}
    grades, graded = np.digitize(narrowing, [_DETERMINED, _UNDETERMINED]), []
    for grade, kind in enumerate(("determined", "weakly_determined", "not_determined")):
        if chosen := [name for name, own in zip(names, grades, strict=True) if own == grade and name not in named]:
            graded.append(finding(kind, parameters=chosen))
    return [*split.values(), *graded, *limited]


def confounded_with_logger(space: Space, history: History, best: int) -> Iterator[Finding]:
    """Groups that act only together and hold a logger's shift, gain or offset, by the slopes at the ``best`` run."""
    if history.free is None:
        return
    information = np.zeros((len(space.names),) * 2)
    for block, used in enumerate(history.uses):
        slopes = slopes_at(history, block, best)
        information[np.ix_(used, used)] += slopes @ slopes.T
    sizes = np.sqrt(np.diag(information)) + 1e-300
    precision = information / np.outer(sizes, sizes) + 1e-4 * np.eye(len(sizes))
    tied = (np.diag(np.linalg.inv(precision)) > _TIED_IN_FIT**2) & (sizes > 1e-9)
    for group in _groups_of(_links(precision), tied):
        if not history.costly[group].all():
            yield finding("confounded", parameters=[space.names[i] for i in group])


def best_on_bounds(space: Space, best: Mapping[str, float], unidentified: Sequence[str]) -> Iterator[Finding]:
    """Best values on a bound. An ``unidentified`` one may have drifted there, which is no reason to widen its range."""
    for side, limits in zip(("lower", "upper"), space.ends(), strict=True):
        pressed = (np.abs(space.encode(best) - limits) < _ON_BOUND) & ~np.isin(space.names, unidentified)
        yield from _on_bound(space, pressed, side, limits)


def _on_bound(space: Space, pressed: np.ndarray, side: str, limits: np.ndarray) -> list[Finding]:
    """A finding for each parameter that is ``pressed`` against this side, or one for all if they are many."""
    names, bounds = np.array(space.names)[pressed].tolist(), space.decode(limits)[pressed]
    if len(names) > _MOST_LISTED:
        return [finding("on_bound", parameters=names, side=side, bound=None)]
    return [finding("on_bound", parameters=[name], side=side, bound=b) for name, b in zip(names, bounds, strict=True)]


def _width(draws: np.ndarray) -> np.ndarray:
    return np.ptp(np.quantile(draws, [0.05, 0.95], axis=0), axis=0)


def _tied_groups(draws: np.ndarray, narrowing: np.ndarray, among: list[int], n_inputs: int) -> list[list[int]]:
    """Groups of parameters that act only together: each has a large variance inflation factor, due to the others."""
    if len(among) < 2:
        return []
    # Normal scores straighten a monotone ridge, such as that of a product.
    ranks = draws[:, among].argsort(0).argsort(0)
    correlations = (np.corrcoef(sample.T) for sample in (ndtri((ranks + 0.5) / len(draws)), draws[:, among]))
    (tied, steep), linked = np.zeros((2, len(among)), bool), np.zeros((len(among),) * 2, bool)
    # The others explain some of a parameter by chance, and all of it if the draws are no more than the parameters.
    n_effective = worth_of(draws).sum()
    by_chance = betaincinv(max(n_effective - len(among), 1e-9) / 2, (len(among) - 1) / 2, BY_CHANCE)
    for correlation in correlations:
        precision = np.linalg.inv(np.nan_to_num(correlation) + 1e-9 * np.eye(len(among)))
        gain = np.sqrt(np.where(np.diag(precision) * by_chance > 1, np.diag(precision), 1))
        tied |= (gain > _LOCKED) | ((gain > _TIED) & (narrowing[among] > _DETERMINED / 2))
        steep |= gain > _TIED
        linked |= _links(precision)
    # A logger's unknown has a narrow prior, so the parameter that it mimics can look well determined.
    tied |= steep & linked[tied & (np.array(among) >= n_inputs)].any(0)
    return [[among[i] for i in group] for group in _groups_of(linked, tied)]


def _links(precision: np.ndarray) -> np.ndarray:
    """The pairs whose partial correlation is strong."""
    return np.abs(precision) > 0.7 * np.sqrt(np.outer(np.diag(precision), np.diag(precision)))


def _groups_of(linked: np.ndarray, among: np.ndarray) -> list[np.ndarray]:
    """The connected groups of two or more, ``among`` the parameters in this mask."""
    labels = connected_components(linked & np.outer(among, among), directed=False)[1]
    return [np.flatnonzero(labels == label) for label in np.flatnonzero(np.bincount(labels) > 1)]
