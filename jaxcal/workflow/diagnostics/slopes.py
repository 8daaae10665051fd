"""Findings that need the slopes at the best run: a missing clock shift, or a logger that mimics a parameter."""

from collections.abc import Iterator

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.linalg import orth
from scipy.optimize import minimize_scalar

from jaxcal.model.noise.records import FEWEST
from jaxcal.model.noise.screening import Screened
from jaxcal.strategies.history import History
from jaxcal.strategies.records import slopes_at
from jaxcal.workflow.diagnostics.identifiability import groups_of, links
from jaxcal.workflow.diagnostics.residuals import Reading
from jaxcal.workflow.findings import Finding, finding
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


def missing_shifts(evaluations: Evaluations, best: int, reading: Reading) -> Iterator[Finding]:
    """Experiments whose misfit a shift of the best run would mostly remove, once the parameters had followed it."""
    problem, history = evaluations.problem, evaluations.history()
    members: dict[str, list[int]] = {}
    for i, channel in enumerate(problem.channels):
        members.setdefault(channel.experiment, []).extend([i] * (len(channel.time) >= FEWEST and channel.axis.is_time))
    for name, some in members.items():
        if problem.experiments[name].shift is not None or not any(map(reading.is_missed, some)):
            continue
        screened, b = [reading.model.screened[i] for i in some], problem.channels[some[0]].case
        slopes = slopes_at(history, b, best)
        axes = orth(np.hstack([slopes[:, one.record.span][:, one.rows] for one in screened]).T, 1e-6)
        shift = _helpful_shift(screened, history.residuals[b][best], axes)
        if shift:
            yield finding("shift_suggested", experiment=name, shift=shift)


def _helpful_shift(screened: list[Screened], residual: np.ndarray, axes: np.ndarray) -> float:
    """By really shifting the run: a slope alone would promise gains that rounding or the parameters cannot deliver."""
    parts, span = [], min(np.ptp(one.record.times) for one in screened)
    for one in screened:
        times, first = np.unique(one.record.times, return_index=True)
        curve = CubicSpline(times, (residual[one.record.span] + one.record.measured)[first])
        parts.append((curve, one.record.times[one.rows], one.record.measured[one.rows]))

    def left(shift: float) -> float:
        # Past its ends the run is unknown, so it goes on along its last slope.
        shifted = [(curve, (t - shift).clip(*curve.x[[0, -1]]), t - shift, measured) for curve, t, measured in parts]
        errors = np.concatenate([curve(at) + curve(at, 1) * (t - at) - measured for curve, at, t, measured in shifted])
        return float(np.sum((errors - axes @ (axes.T @ errors)) ** 2))

    errors = [curve(times) - measured for curve, times, measured in parts]
    total, white = sum(one @ one for one in errors), sum(np.sum(np.diff(one, 2) ** 2) / 6 for one in errors)
    tried = _SMALL * span * np.outer([-1, 1], np.geomspace(1e-4, 1, 16)).ravel()
    near = tried[np.argmin([*map(left, tried)])]
    found = minimize_scalar(lambda share: left(share * near), bounds=(0.5, 1.9), options={"xatol": 0.01})
    helps = left(0) - found.fun > max(_MOST * (total - white), found.fun / 2, 1e-10)
    return float(found.x * near) if helps and abs(found.x * near) < _SMALL * span else 0.0


def _slopes(history: History, block: int, best: int) -> np.ndarray:
    """A block's slopes ``(p, m)`` in all coordinates."""
    slopes = np.zeros((len(history.start), history.residuals[block].shape[1]))
    slopes[history.uses[block]] = slopes_at(history, block, best)
    return slopes
