"""Findings that need the slopes at the best run: a missing clock shift, or a logger that mimics a parameter."""

from collections.abc import Iterator, Sequence

import numpy as np

from jaxcal.model.noise_checks import FEWEST
from jaxcal.model.noise_fit import ChannelNoise
from jaxcal.strategies.history import History
from jaxcal.workflow.result.findings import Finding, finding
from jaxcal.workflow.result.identifiability import groups_of, links
from jaxcal.workflow.study.evaluations import Evaluations

_TIED = 10.0  # how many times better an unknown would be fixed if all else were known
_MOST, _SMALL = 0.6, 0.1  # shares of a misfit, and of a log's span


def confounded_with_logger(evaluations: Evaluations, best: int) -> Iterator[Finding]:
    """Groups that act only together and hold a logger's unknown. This is for a fit, which has no draws."""
    history, names = evaluations.history(), evaluations.problem.space.names
    if history.free is not None:
        information = sum(one @ one.T for one in (_slopes(history, b, best) for b in range(len(history.uses))))
        sizes = np.sqrt(np.diag(information)) + 1e-300
        precision = information / np.outer(sizes, sizes) + 1e-4 * np.eye(len(sizes))
        tied = (np.diag(np.linalg.inv(precision)) > _TIED**2) & (sizes > 1e-9)
        for group in groups_of(links(precision) & np.outer(tied, tied)):
            if not history.costly[group].all():
                yield finding("confounded", parameters=[names[i] for i in group])


def missing_shifts(evaluations: Evaluations, best: int, noises: Sequence[ChannelNoise]) -> Iterator[Finding]:
    """Experiments whose misfit a shift would mostly remove, once the parameters had followed it."""
    problem, history = evaluations.problem, evaluations.history()
    for name, experiment in problem.experiments.items():
        pairs = [(c, noise) for c, noise in zip(problem.channels, noises, strict=True) if c.experiment == name]
        pairs = [(c, noise) for c, noise in pairs if len(c.time) >= FEWEST]
        if experiment.shift is not None or all(noise.model == "white" and noise.excess < 1.2 for _, noise in pairs):
            continue
        b, parts = pairs[0][0].case, []
        slopes = _slopes(history, b, best)[history.uses[b]]
        for c, noise in pairs:
            residual = history.residuals[b][best, c.span]
            by_shift = -np.gradient(residual + problem.record_of(c).measured, c.time)
            parts.append(np.vstack([residual, by_shift, slopes[:, c.span]])[:, ~noise.outliers])
        residual, columns = np.hstack(parts)[0], np.hstack(parts)[1:].T
        white = sum(np.sum(np.diff(part[0], 2) ** 2) / 6 for part in parts)
        (_, before), (step, after) = (_regress(residual, one) for one in (columns[:, 1:], columns))
        small = abs(step[0]) < _SMALL * np.ptp(experiment.measured["time"])
        if small and before - after > max(_MOST * (residual @ residual - white), after / 2, 1e-10):
            yield finding("shift_suggested", experiment=name, shift=step[0])


def _regress(residual: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, float]:
    step = np.linalg.lstsq(columns, -residual)[0]
    return step, float(np.sum((residual + columns @ step) ** 2))


def _slopes(history: History, block: int, best: int) -> np.ndarray:
    """A block's slopes ``(p, m)``. Those of the logger are exact, and the others are regressed on the nearest runs."""
    free, used = (np.flatnonzero(history.uses[block] & mask) for mask in (~history.costly, history.costly))
    slopes = np.zeros((len(history.start), history.residuals[block].shape[1]))
    steps = history.points - history.points[best]
    slopes[free] = history.free_slopes(block, best, free, 1e-3)
    squares = np.where(np.isfinite(history.losses), np.sum(steps[:, used] ** 2, axis=1), np.inf)
    rows = np.argsort(squares)[: min(6 * len(used) + 20, np.isfinite(squares).sum())]
    changes = history.residuals[block][rows] - history.residuals[block][best] - steps[rows] @ slopes
    weights = 1 / (squares[rows, None] + 1e-4)  # a plane's error grows with the square of the distance
    slopes[used] = np.linalg.lstsq(weights * steps[np.ix_(rows, used)], weights * changes)[0]
    return slopes
