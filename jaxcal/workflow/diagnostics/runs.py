"""Findings on the runs: data that none comes near, a best run that ends early, and failures."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from jaxcal.workflow.findings import Finding, finding
from jaxcal.workflow.study.evaluations import Evaluations


def out_of_reach(
    evaluations: Evaluations, simulated: Sequence[np.ndarray], kept: Sequence[np.ndarray]
) -> Iterator[Finding]:
    """Channels whose data lie outside the envelope of all runs by much more than their noise."""
    problem, blocks = evaluations.problem, evaluations.history().residuals
    residuals = problem.residuals(simulated)
    for channel, rows in zip(problem.channels, kept, strict=True):
        best = residuals[channel.case][channel.span][rows]
        runs = blocks[channel.case][:, channel.span]
        low, high = (end(end.reduce(runs, initial=np.nan)[rows], best) for end in (np.fmin, np.fmax))
        outside = np.linalg.norm(np.clip(0, low, high))
        if outside > 0.5 * np.sqrt(channel.weight) and outside > 3 * np.linalg.norm(np.diff(best)) / np.sqrt(2):
            spans = [[values.min(), values.max()] for values in (channel.values, simulated[channel.case][channel.span])]
            yield finding("out_of_reach", channels=[problem.label(channel)], measured=spans[0], best=spans[1])


def early_ends(evaluations: Evaluations, point: int) -> Iterator[Finding]:
    """Experiments in which a point's run ends too early for more than two samples, and for over 1% of them."""
    for case, run in zip(evaluations.problem.cases, evaluations.members[point], strict=True):
        end = evaluations.short[run.job.id].end if run.job.id in evaluations.short else np.inf
        cut = {c.experiment: c for c in case.channels if np.sum(c.time > end) > max(2, len(c.time) / 100)}
        for name, c in cut.items():
            places = {"place": c.axis.place(end), "log_place": c.axis.text(c.time[-1])}
            yield finding("ended_early", experiment=name, end=end, log_end=c.time[-1], **places)


def failed_runs(evaluations: Evaluations, store: str | None) -> Iterator[Finding]:
    if failures := evaluations.failures:
        counts, first = dict(Counter(failure.kind for failure in failures.values()).most_common()), min(failures)
        n_runs, message = len(evaluations.runs), failures[first].message
        yield finding("failed_runs", counts=counts, n_runs=n_runs, first=first, message=message, store=store)
