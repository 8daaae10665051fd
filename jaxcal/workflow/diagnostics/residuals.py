"""Findings on the best run's residuals: whether they are noise, what else they hold, and what the logger did."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from jaxcal.model.noise.errors import Errors
from jaxcal.model.noise.likelihood import ErrorModel
from jaxcal.model.noise.records import FEWEST
from jaxcal.model.noise.screening import CLIPPED, HELD, ROUNDED, Screened
from jaxcal.model.noise.summary import SURE, Summary, summaries
from jaxcal.problem import Problem
from jaxcal.problem.observation import spread_of
from jaxcal.workflow.findings import Finding, finding

_MOST_NAMED = 4  # findings of one kind
_FROZEN = 0.3  # a share of a record: with fewer repeats, the logger froze now and then


class ResidualCheck:
    """Each record's residual under an error model. Noise that the user stated is checked against the noise learnt.

    Attributes:
        at_best: Each record with the errors of the best run, whose ``residuals`` are given.
        assumed: What the likelihood took each record's errors to be.
        learnt: What they are found to be with no noise stated.
        faults: For each record whose residual contradicts its stated noise, the details of that finding.
    """

    def __init__(self, problem: Problem, model: ErrorModel, residuals: Sequence[np.ndarray]) -> None:
        errors = (record.errors(residuals) for record in problem.records)
        self.at_best = [replace(one, errors=own) for one, own in zip(model.screened, errors, strict=True)]
        self.problem, self.model, self.labels = problem, model, [*map(problem.label, problem.channels)]
        self.unstated = model.unstated() if problem.has_stated_noise else model
        self.assumed = summaries(model)
        self.learnt = summaries(self.unstated) if problem.has_stated_noise else self.assumed
        each = map(_contradiction, self.at_best, self.assumed, self.unstated.screened, self.learnt)
        self.faults = {i: fault for i, fault in enumerate(each) if fault}

    def expected_errors(self) -> list[Errors]:
        """The errors of a new record like each one. Learnt errors replace a stated Gaussian that is contradicted."""
        found = [one.errors for one in self.assumed]
        for i, fault in self.faults.items():
            if self.model.screened[i].is_gaussian and (fault["reason"] == "stated_size" or self.learnt[i].is_missed):
                found[i] = self.learnt[i].errors.having(is_missed=True)
        return found

    def is_missed(self, i: int) -> bool:
        """Whether the model misses this record by more than noise."""
        return i in self.faults or self.assumed[i].is_missed

    def descriptions(self) -> list[str]:
        """What each record's residual is, in a few words."""

        def word(i: int, one: Screened) -> str:
            if self.is_missed(i):
                return "more than noise"
            if len(one.kinds) < FEWEST:
                return "too short to test"
            is_correlated = np.median(self.assumed[i].errors.rho) > 2 / np.sqrt(len(one.kinds))
            return "correlated noise" if is_correlated else "independent noise"

        return [word(i, one) for i, one in enumerate(self.model.screened)]

    def findings(self, converged: bool, is_fit: bool) -> list[Finding]:
        """Whether the residuals look like noise, and what they hold. Only a converged study can blame the model."""
        labels, screened = self.labels, self.model.screened
        growing = [labels[i] for i, one in enumerate(self.assumed) if one.growth == "reading"]
        found = [finding("model_error", channels=[labels[i]], **fault) for i, fault in self.faults.items()]
        # A fit ignores growing noise, and what it then leaves among the small readings is no fault of the model.
        slow = [i for i, one in enumerate(self.assumed) if one.is_missed and not (is_fit and labels[i] in growing)]
        if slow:
            counts = [max(round(len(screened[i].rows) * np.median(self.assumed[i].errors.efficiency)), 1) for i in slow]
            found.append(
                finding("model_error", reason="slow", channels=[labels[i] for i in slow], effective_samples=counts)
            )
        if found and not converged:
            found = [finding("unexplained", channels=[label for one in found for label in one.details["channels"]])]
        elif found:
            found += self._causes()
        elif not any(map(self.is_missed, range(len(labels)))):
            for kind, is_tested in (("consistent_with_noise", True), ("untested_noise", False)):
                if some := [labels[i] for i, one in enumerate(screened) if (len(one.kinds) >= FEWEST) == is_tested]:
                    found.append(finding(kind, channels=some))
        if growing and (converged or not found or found[0].kind != "unexplained"):
            found.append(finding("growing_noise", reason="ignored" if is_fit else "learnt", channels=growing))
        return [*found, *self._logger(), *self._kinds_of_noise()]

    def outliers(self, set_aside: bool) -> Iterator[Finding]:
        if counts := {
            label: n for label, one in zip(self.labels, self.model.screened, strict=True) if (n := one.wild.sum())
        }:
            reason = "set_aside" if set_aside else "counted"
            yield finding("outliers", reason=reason, count=sum(counts.values()), channels=[*counts])

    def _causes(self) -> Iterator[Finding]:
        """Likely causes of model error: parameters that differ between experiments, or else gauges that are off."""
        chances = self.unstated.draws.spreads.present
        if chances.any(1).mean() > SURE:
            varying = self.unstated.linear.varying[chances.mean(0) >= min(0.5, chances.mean(0).max())]
            yield finding("units_differ", parameters=[self.problem.space.names[j] for j in varying])
            return
        off = {i: part for i, one in enumerate(self.at_best) if self.is_missed(i) and any(part := _offset_or_gain(one))}
        sizes = {i: abs(self.at_best[i].ordinary()[2].mean()) / spread_of(self.problem.records[i].values) for i in off}
        for i in sorted((i for i in off if 3 * sizes[i] > max(sizes.values())), key=lambda i: -sizes[i])[:_MOST_NAMED]:
            offset, gain = off[i]
            is_gain = bool(gain or self.problem.records[i].stated.in_logs)
            size = gain or (np.expm1(offset) if is_gain else offset)
            details = {"channels": [self.labels[i]], "size": abs(size), "side": "high" if size > 0 else "low"}
            yield finding("gauge_error", reason="gain" if is_gain else "offset", **details)

    def _logger(self) -> Iterator[Finding]:
        """Readings that the logger held, clipped or rounded. Records that show the same are named together."""
        groups: dict[tuple, list[str]] = {}
        for label, one in zip(self.labels, self.model.screened, strict=True):
            for kind, details in _logger_effects(one):
                groups.setdefault((kind, *details.items()), []).append(label)
        for kind in dict.fromkeys(key[0] for key in groups):
            for (_, *items), channels in [pair for pair in groups.items() if pair[0][0] == kind][:_MOST_NAMED]:
                yield finding(kind, channels=channels, **dict(items))

    def _kinds_of_noise(self) -> Iterator[Finding]:
        pairs = list(zip(self.labels, self.assumed, strict=True))
        if totals := [label for label, one in pairs if one.growth == "total"]:
            yield finding("running_total", channels=totals)
        if hums := {label: one.hum for label, one in pairs if one.hum}:
            yield finding("hum", channels=[*hums], period=np.median([*hums.values()]))
        if sharers := [label for label, one in pairs if one.sharers]:
            yield finding("shared_errors", channels=sharers)


def _contradiction(stated: Screened, assumed: Summary, unstated: Screened, learnt: Summary) -> dict[str, object]:
    """How a residual contradicts its stated noise, in size or in kind. It is empty if it does not."""
    statement, n = stated.record.stated, len(stated.errors)
    if statement.model == "auto":
        return {}
    rho = float(np.median(assumed.errors.rho))  # as stated or learnt, and 0 for a model of independent samples
    if stated.is_gaussian and statement.sd:
        excess = np.sqrt(np.mean(stated.errors**2)) / statement.sd
        if excess > 1.2 + 3 / np.sqrt(2 * max(n * (1 - rho) / (1 + rho), 1)):
            return {"reason": "stated_size", "excess": excess}
    is_correlated = unstated.memory.rho > rho + 4 * np.sqrt((1 - rho**2) / n) + 0.1 * (1 - rho)
    is_unlike = (learnt.is_missed and unstated.memory.has_structure) or is_correlated
    return {"reason": "stated_kind"} if is_unlike or (stated.is_gaussian and unstated.wild.any()) else {}


def _logger_effects(one: Screened) -> Iterator[tuple[str, dict[str, object]]]:
    values, is_held = one.record.values, one.kinds == HELD
    if is_held.mean() >= _FROZEN:
        yield "held_readings", {"reason": "throughout", "times": round(1 / (1 - is_held.mean()))}
    elif is_held.any():
        yield "held_readings", {"reason": "frozen"}
    for side, limit, extreme in zip(("lower", "upper"), one.limits, (np.min, np.max), strict=True):
        if np.isfinite(limit):
            yield "clipped_readings", {"reason": side, "value": extreme(values[one.kinds == CLIPPED])}
    if (one.kinds == ROUNDED).any():
        yield "rounded_readings", {"step": float(f"{one.record.step:.3g}")}


def _offset_or_gain(one: Screened) -> tuple[float, float]:
    """The offset or else the gain by which a record is off, if that is most of its misfit and is no chance."""
    _, simulated, errors = one.ordinary()
    if len(errors) < 3:
        return 0.0, 0.0
    offset, gain = -errors.mean(), -(errors @ simulated) / (simulated @ simulated + 1e-300)
    left = [np.mean((errors + part) ** 2) for part in (offset, gain * simulated)]
    whole, white = np.mean(errors**2), np.mean(np.diff(errors) ** 2) / 2
    if min(left) - white > 0.3 * (whole - white) or min(left) > whole * len(errors) / (len(errors) + 9):
        return 0.0, 0.0
    return (float(offset), 0.0) if left[0] <= 1.1 * left[1] else (0.0, float(gain))
