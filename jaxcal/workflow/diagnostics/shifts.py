"""Whether a logger's clock is off, in an experiment that was given no shift."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.linalg import orth
from scipy.optimize import minimize_scalar

from jaxcal.model.noise.records import FEWEST
from jaxcal.model.noise.screening import Screened
from jaxcal.strategies.records import slopes_at
from jaxcal.workflow.diagnostics.residuals import ResidualCheck
from jaxcal.workflow.findings import Finding, finding
from jaxcal.workflow.study.evaluations import Evaluations

_LEAST_GAIN = 0.6  # the share of the misfit that a shift must remove
_LONGEST = 0.1  # shift, as a share of a log's span


def missing_shifts(evaluations: Evaluations, best: int, check: ResidualCheck) -> Iterator[Finding]:
    """Experiments whose misfit a shift of the best run would mostly remove, once the parameters were fitted again."""
    problem, history = evaluations.problem, evaluations.history()
    slopes_of_case = lru_cache(1)(lambda case: slopes_at(history, case, best))  # a case's channels lie together
    members: dict[str, list[int]] = {}
    for i, channel in enumerate(problem.channels):
        if len(channel.time) >= FEWEST and channel.axis.is_time:
            members.setdefault(channel.experiment, []).append(i)
    for name, records in members.items():
        if problem.experiments[name].shift is None and any(map(check.is_missed, records)):
            screened, case = [check.model.screened[i] for i in records], problem.channels[records[0]].case
            slopes = np.hstack([slopes_of_case(case)[:, one.record.span][:, one.rows] for one in screened])
            if shift := _helpful_shift(screened, history.residuals[case][best], orth(slopes.T, 1e-6)):
                yield finding("shift_suggested", experiment=name, shift=shift)


def _helpful_shift(screened: list[Screened], residual: np.ndarray, slopes: np.ndarray) -> float:
    """The shift that leaves the least misfit outside the span of the parameters' ``slopes``, or 0 if none helps much.

    The run is really shifted, since its derivative would promise gains that rounding or the parameters cannot deliver.
    """
    parts, span = [], min(np.ptp(one.record.times) for one in screened)
    for one in screened:
        times, first = np.unique(one.record.times, return_index=True)
        curve = CubicSpline(times, (residual[one.record.span] + one.record.measured)[first])
        parts.append((curve, one.record.times[one.rows], one.record.measured[one.rows]))

    def misfit(shift: float) -> float:
        # Past its ends the run is unknown, so it goes on along its last slope.
        shifted = [(curve, (t - shift).clip(*curve.x[[0, -1]]), t - shift, measured) for curve, t, measured in parts]
        errors = np.concatenate([curve(at) + curve(at, 1) * (t - at) - measured for curve, at, t, measured in shifted])
        return float(np.sum((errors - slopes @ (slopes.T @ errors)) ** 2))

    errors = [curve(times) - measured for curve, times, measured in parts]
    total, white = sum(one @ one for one in errors), sum(np.sum(np.diff(one, 2) ** 2) / 6 for one in errors)
    tried = _LONGEST * span * np.outer([-1, 1], np.geomspace(1e-4, 1, 16)).ravel()
    near = tried[np.argmin([*map(misfit, tried)])]
    found = minimize_scalar(lambda share: misfit(share * near), bounds=(0.5, 1.9), options={"xatol": 0.01})
    helps = misfit(0) - found.fun > max(_LEAST_GAIN * (total - white), found.fun / 2, 1e-10)
    return float(found.x * near) if helps and abs(found.x * near) < _LONGEST * span else 0.0
