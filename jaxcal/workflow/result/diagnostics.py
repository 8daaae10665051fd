"""Findings on the runs and on the fit, whatever strategy made them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from jaxcal.model.noise_checks import FEWEST
from jaxcal.model.noise_fit import ChannelNoise
from jaxcal.strategies.records import noise_at, unstated
from jaxcal.workflow.problem import Channel, Problem
from jaxcal.workflow.problem.parameters import Space
from jaxcal.workflow.result.findings import Finding, finding
from jaxcal.workflow.result.identifiability import on_bound
from jaxcal.workflow.study.evaluations import Evaluations

_ON_BOUND = 1e-4  # of the prior's range


def best_on_bounds(space: Space, best: Mapping[str, float], idle: Sequence[str]) -> Iterator[Finding]:
    """Parameters on a bound. An ``idle`` one may only have drifted there, which is no reason to widen its range."""
    for side, limits in zip(("lower", "upper"), space.ends(), strict=True):
        pressed = (np.abs(space.encode(best) - limits) < _ON_BOUND) & ~np.isin(space.names, idle)
        yield from on_bound(space, pressed, side, limits)


def out_of_reach(
    evaluations: Evaluations, simulated: Sequence[np.ndarray], kept: Sequence[np.ndarray]
) -> Iterator[Finding]:
    """Channels whose data lie outside the envelope of all runs by much more than their noise."""
    problem, blocks = evaluations.problem, evaluations.history().residuals
    residuals = problem.residuals(simulated)
    for channel, rows in zip(problem.channels, kept, strict=True):
        best = residuals[channel.case][channel.span][rows]
        runs = blocks[channel.case][:, channel.span]
        low, high = (np.where(len(runs), end.reduce(runs, initial=np.nan)[rows], best) for end in (np.fmin, np.fmax))
        outside = np.linalg.norm(np.clip(0, low, high))
        if outside > 0.5 * np.sqrt(channel.weight) and outside > 3 * np.linalg.norm(np.diff(best)) / np.sqrt(2):
            spans = [[values.min(), values.max()] for values in (channel.values, simulated[channel.case][channel.span])]
            yield finding("out_of_reach", channels=[problem.label(channel)], measured=spans[0], best=spans[1])


def misfit(
    problem: Problem, simulated: Sequence[np.ndarray], noises: Sequence[ChannelNoise], converged: bool, is_fit: bool
) -> list[Finding]:
    """Whether the best run's residuals look like draws from the noise. Only a converged study can blame the model."""
    found, slow, growing = [], {}, []
    seen = noise_at(unstated(problem.records), problem.residuals(simulated))
    for channel, record, noise, unprompted in zip(problem.channels, problem.records, noises, seen, strict=True):
        label, model = problem.label(channel), record.stated.model
        rho = noise.rho  # as stated or learnt, and 0 for a model of independent samples
        correlated = unprompted.rho > rho + 4 * np.sqrt((1 - rho**2) / len(channel.time)) + 0.1 * (1 - rho)
        unlike = unprompted.model == "slow" or correlated
        if noise.excess > 1.2 + 3 / np.sqrt(2 * noise.effective_samples):
            found.append(finding("model_error", reason="stated_size", channels=[label], excess=noise.excess))
        elif model != "auto" and (unlike or (noise.density is None and unprompted.outliers.any())):
            found.append(finding("model_error", reason="stated_kind", channels=[label]))
        if noise.gain:
            growing.append(label)
        if noise.model == "slow" and not (is_fit and noise.gain):
            slow[label] = round(noise.effective_samples)
    if slow:
        found.append(finding("model_error", reason="slow", channels=[*slow], effective_samples=[*slow.values()]))
    if found and not converged:
        found = [finding("unexplained", channels=[label for one in found for label in one.details["channels"]])]
    if not found and all(noise.model != "slow" for noise in noises):
        for kind, is_tested in (("consistent_with_noise", True), ("untested_noise", False)):
            if labels := [problem.label(c) for c in problem.channels if (len(c.time) >= FEWEST) == is_tested]:
                found.append(finding(kind, channels=labels))
    if growing:
        found.append(finding("growing_noise", reason="ignored" if is_fit else "learnt", channels=growing))
    return found


def outliers(problem: Problem, noises: Sequence[ChannelNoise], set_aside: bool) -> Iterator[Finding]:
    if count := sum(noise.outliers.sum() for noise in noises):
        labels = [problem.label(c) for c, noise in zip(problem.channels, noises, strict=True) if noise.outliers.any()]
        yield finding("outliers", reason="set_aside" if set_aside else "counted", count=count, channels=labels)


def readings(problem: Problem, findings: Sequence[Finding], noises: Sequence[ChannelNoise]) -> list[str]:
    """What each channel's residual is, in the words of the verdict."""
    missed = {
        name for one in findings if one.kind in ("model_error", "unexplained") for name in one.details["channels"]
    }

    def reading(channel: Channel, noise: ChannelNoise) -> str:
        if problem.label(channel) in missed or noise.model == "slow":
            return "more than noise"
        if len(channel.time) < FEWEST:
            return "too short to test"
        return "correlated noise" if noise.model == "ar1" else "independent noise"

    return list(map(reading, problem.channels, noises))


def early_ends(evaluations: Evaluations, point: int) -> Iterator[Finding]:
    """Experiments in which a point's run ends too early for more than two samples, and for over 1% of them."""
    for case, run in zip(evaluations.problem.cases, evaluations.members[point], strict=True):
        end = evaluations.short[run.job.id].end if run.job.id in evaluations.short else np.inf
        lasts = {c.experiment: c.time[-1] for c in case.channels if np.sum(c.time > end) > max(2, len(c.time) / 100)}
        yield from (finding("ended_early", experiment=name, end=end, log_end=last) for name, last in lasts.items())


def failed_runs(evaluations: Evaluations, store: str | None) -> Iterator[Finding]:
    if failures := evaluations.failures:
        counts, first = dict(Counter(failure.kind for failure in failures.values()).most_common()), min(failures)
        n_runs, message = len(evaluations.runs), failures[first].message
        yield finding("failed_runs", counts=counts, n_runs=n_runs, first=first, message=message, store=store)
