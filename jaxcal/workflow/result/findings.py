"""Plain sentences on the runs and on the fit."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxcal.model.noise_fit import ChannelNoise
from jaxcal.strategies.records import noise_at, unstated
from jaxcal.workflow.problem import Channel, Problem
from jaxcal.workflow.problem.parameters import Space
from jaxcal.workflow.study.evaluations import Evaluations

_ON_BOUND = 1e-4  # of the prior's range
_MOST_LISTED = 12


def listed(names: Iterable[str]) -> str:
    """Names as a phrase: "a, b and c"."""
    *first, last = names
    if len(first) >= _MOST_LISTED:
        first, last = first[: _MOST_LISTED - 1], f"{len(first) - _MOST_LISTED + 2} more"
    return f"{', '.join(first)} and {last}" if first else last


def channel_label(problem: Problem, channel: Channel) -> str:
    return channel.name if len(problem.case_of) == 1 else f"{channel.name} [{channel.experiment}]"


def surround(
    sentences: Sequence[str],
    evaluations: Evaluations,
    simulated: Sequence[np.ndarray],
    noises: Sequence[ChannelNoise],
    settings: Mapping[str, Any],
) -> list[str]:
    """A whole verdict: data out of reach, then ``sentences``, then the misfit and the failed runs."""
    return [
        *_out_of_reach(evaluations, simulated),
        *sentences,
        *_misfit(evaluations.problem, simulated, noises),
        *failed_runs(evaluations, settings),
    ]


def fit_progress(converged: bool) -> str:
    if converged:
        return "The fit has converged: more runs would not improve it."
    return "The budget ended before the fit converged. More runs may improve it: raise the budget on the same store."


def pressed(name: str, side: str, bound: float) -> str:
    return f"{name} is pressed against its {side} bound, {bound:.6g}. Widen its range if that is physically possible."


def best_on_bounds(space: Space, best: Mapping[str, float]) -> tuple[dict[str, str], list[str]]:
    """A note and a sentence for each parameter whose best value lies on a bound."""
    notes, sentences = {}, []
    for side, limits in (("lower", space.lower), ("upper", space.upper)):
        for i in np.flatnonzero(np.abs(space.encode(best) - limits) < _ON_BOUND):
            notes[space.names[i]] = f"on its {side} bound"
            sentences.append(pressed(space.names[i], side, space.decode(limits)[i]))
    return notes, sentences


def _out_of_reach(evaluations: Evaluations, simulated: Sequence[np.ndarray]) -> list[str]:
    """Channels whose data lie outside the envelope of all runs by much more than their noise."""
    problem, blocks, sentences = evaluations.problem, evaluations.history().residuals, []
    for channel in problem.channels:
        best = problem.residual(problem.cases[channel.case], simulated[channel.case])[channel.span]
        runs = blocks[channel.case][:, channel.span]
        low, high = (np.where(len(runs), end.reduce(runs, initial=np.nan), best) for end in (np.fmin, np.fmax))
        outside = np.linalg.norm(np.clip(0, low, high))
        if outside > 0.5 * np.sqrt(channel.weight) and outside > 3 * np.linalg.norm(np.diff(best)) / np.sqrt(2):
            values = simulated[channel.case][channel.span]
            sentences.append(
                f"The data of {channel_label(problem, channel)} lie far outside every simulated run: they span "
                f"{channel.values.min():.4g} to {channel.values.max():.4g}, and the best run {values.min():.4g} to "
                f"{values.max():.4g}. Check the units, and the parameters' ranges."
            )
    return sentences


def _allowed_excess(noise: ChannelNoise) -> float:
    return 1.2 + 3 / np.sqrt(2 * noise.effective_samples)


def _misfit(problem: Problem, simulated: Sequence[np.ndarray], noises: Sequence[ChannelNoise]) -> list[str]:
    labelled = {channel_label(problem, channel): noise for channel, noise in zip(problem.channels, noises, strict=True)}
    sentences = [
        f"The model misses {label} by more than noise: the residual is {noise.excess:.3g} times the stated size. "
        "Intervals that rest on that statement are too narrow; leave the noise unstated to have it learnt."
        for label, noise in labelled.items()
        if noise.excess > _allowed_excess(noise)
    ]
    seen = noise_at(unstated(problem.records), problem.residuals(simulated))
    for (label, noise), record, found in zip(labelled.items(), problem.records, seen, strict=True):
        if record.stated.model != "auto" and found.model == "slow" and noise.excess <= _allowed_excess(noise):
            sentences.append(
                f"The model misses {label} by more than the stated kind of noise: the residual has slow structure. "
                "Intervals that rest on that statement are too narrow; leave the noise unstated to have it learnt."
            )
    if slow := [label for label, noise in labelled.items() if noise.model == "slow"]:
        counts = [round(labelled[label].effective_samples) for label in slow]
        span = f"{min(counts)}" if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"
        sentences.append(
            f"The model misses {listed(slow)} by more than noise: the residual has slow structure, from model error "
            f"or a drifting sensor. Such a record counts as only about {span} independent samples."
        )
    return sentences or ["The residuals are consistent with noise."]


def failed_runs(evaluations: Evaluations, settings: Mapping[str, Any]) -> list[str]:
    if not evaluations.failures:
        return []
    kinds = Counter(failure.kind for failure in evaluations.failures.values())
    first = min(evaluations.failures)
    kept = f", and in the store {settings['store']}" if settings.get("store") else ""
    return [
        f"{len(evaluations.failures)} of {len(evaluations.runs)} runs failed: "
        f"{listed(f'{count} by {kind}' for kind, count in kinds.most_common())}. "
        f"The first was run {first}: {evaluations.failures[first].message.rstrip('.')}. "
        f"Each traceback or stderr is in run_log{kept}."
    ]
