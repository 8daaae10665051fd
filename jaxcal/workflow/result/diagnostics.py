"""Findings on the runs and on the fit, whatever strategy made them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from jaxcal.model.noise_fit import ChannelNoise
from jaxcal.strategies.records import noise_at, unstated
from jaxcal.workflow.problem import Problem
from jaxcal.workflow.problem.parameters import Space
from jaxcal.workflow.result.findings import Finding, finding
from jaxcal.workflow.study.evaluations import Evaluations

_ON_BOUND = 1e-4  # of the prior's range


def best_on_bounds(space: Space, best: Mapping[str, float]) -> Iterator[Finding]:
    for side, limits in (("lower", space.lower), ("upper", space.upper)):
        for i in np.flatnonzero(np.abs(space.encode(best) - limits) < _ON_BOUND):
            yield finding("on_bound", parameters=[space.names[i]], side=side, bound=space.decode(limits)[i])


def out_of_reach(evaluations: Evaluations, simulated: Sequence[np.ndarray]) -> Iterator[Finding]:
    """Channels whose data lie outside the envelope of all runs by much more than their noise."""
    problem, blocks = evaluations.problem, evaluations.history().residuals
    residuals = problem.residuals(simulated)
    for channel in problem.channels:
        best = residuals[channel.case][channel.span]
        runs = blocks[channel.case][:, channel.span]
        low, high = (np.where(len(runs), end.reduce(runs, initial=np.nan), best) for end in (np.fmin, np.fmax))
        outside = np.linalg.norm(np.clip(0, low, high))
        if outside > 0.5 * np.sqrt(channel.weight) and outside > 3 * np.linalg.norm(np.diff(best)) / np.sqrt(2):
            spans = [[values.min(), values.max()] for values in (channel.values, simulated[channel.case][channel.span])]
            yield finding("out_of_reach", channels=[problem.label(channel)], measured=spans[0], best=spans[1])


def misfit(problem: Problem, simulated: Sequence[np.ndarray], noises: Sequence[ChannelNoise]) -> list[Finding]:
    """Whether the residuals of the best run are more than noise."""
    found, slow = [], {}
    seen = noise_at(unstated(problem.records), problem.residuals(simulated))
    for channel, record, noise, unprompted in zip(problem.channels, problem.records, noises, seen, strict=True):
        label = problem.label(channel)
        if noise.excess > 1.2 + 3 / np.sqrt(2 * noise.effective_samples):
            found.append(finding("model_error", reason="stated_size", channels=[label], excess=noise.excess))
        elif record.stated.model != "auto" and unprompted.model == "slow":
            found.append(finding("model_error", reason="stated_kind", channels=[label]))
        if noise.model == "slow":
            slow[label] = round(noise.effective_samples)
    if slow:
        found.append(finding("model_error", reason="slow", channels=[*slow], effective_samples=[*slow.values()]))
    return found or [finding("consistent_with_noise")]


def failed_runs(evaluations: Evaluations, store: str | None) -> Iterator[Finding]:
    if failures := evaluations.failures:
        counts, first = dict(Counter(failure.kind for failure in failures.values()).most_common()), min(failures)
        n_runs, message = len(evaluations.runs), failures[first].message
        yield finding("failed_runs", counts=counts, n_runs=n_runs, first=first, message=message, store=store)
