"""Whether a calibrated simulator predicts tests that it has not seen."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from jaxcal.errors import JaxcalError
from jaxcal.workflow.arguments import PathName
from jaxcal.workflow.predictive.held_out import ENOUGH_IN_BAND, JudgedRecord, predict_records
from jaxcal.workflow.predictive.reach import extrapolation
from jaxcal.workflow.predictive.runs import Runner
from jaxcal.workflow.predictive.scores import LOWER_LIMITED, Limits, check_limits
from jaxcal.workflow.problem import named_experiments
from jaxcal.workflow.sentences import bullets

_DIRECT_BUDGET = 200  # a calibration that sampled the simulator directly has stored few runs
_FIRST = ["experiment", "channel", "passed", "rmse", "bias", "in_band", "rmse_before"]


@dataclass(frozen=True, repr=False, eq=False)
class Validation:
    """How a calibration did on held-out tests.

    Attributes:
        table: One row per test and channel, with ``passed`` and the scores.
        series: One row per measured sample, with the prediction's ``mean``, its 90% band ``low`` to ``high``, the
            run ``before`` calibration, the sample's ``crps``, and whether it is an ``outlier``.
        verdict: The outcome in plain sentences.
        units: Each channel's unit, where it is known.
    """

    table: pd.DataFrame
    series: pd.DataFrame
    verdict: list[str]
    units: Mapping[str, str] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        """Whether every channel of every test passed."""
        return bool(self.table["passed"].all())

    def report(self, path: PathName = "validation.html") -> Path:
        """Write one HTML file, which shows each test before and after calibration."""
        from jaxcal.workflow.predictive.pages import write_validation

        write_validation(self, Path(path))
        return Path(path)

    def __repr__(self) -> str:
        table = self.table[_FIRST].to_string(index=False, float_format="{:.4g}".format)
        return "\n".join([table, "", *bullets(self.verdict)])


def validate(runner: Runner, held_out: Any, accept: Limits | None, n_runs: int) -> Validation:
    """See :meth:`CalibrationResult.validate`."""
    result, accept = runner.result, accept or {}
    tests = result.experiments if held_out is None else named_experiments(held_out)
    if held_out is None and (len(tests) < 2 or result.recalibrate is None or runner.simulator is None):
        raise JaxcalError(
            "Give the held-out experiments. To leave out each experiment in turn, a calibration needs at least two, "
            "and its simulator."
        )
    check_limits(accept, tests)
    folds = [(runner, held_out)] if held_out is not None else [_fold(runner, name) for name in tests]
    records = [one for fold, test in folds for one in predict_records(fold, test, n_runs, len(folds))]

    failures, remarks = [], []
    for one in records:
        experiment, channel, share = (one.scores[key] for key in ("experiment", "channel", "in_band"))
        label = f"{channel} in {experiment!r}"
        limits = {**accept.get(channel, {}), **accept.get((experiment, channel), {})}
        fault = "; ".join(_broken(one, limits)) if limits else one.fault
        one.scores.update(passed=not fault, judged_by="limits" if limits else "band")
        if fault:
            failures.append(f"It fails on {label}: {fault}.")
        elif share < ENOUGH_IN_BAND and one.scores["samples"] > 1:
            excuse = "although it is within your limits" if limits else "but chance can explain that"
            remarks.append(f"Only {share:.0%} of {label} lies in the 90% band, {excuse}.")
        if one.has_model_error and not (fault or limits):
            remarks.append(
                f"The band of {label} holds the model's known error. So its errors are no larger than expected, "
                "but they may still be too large. Give limits to test that."
            )
        remarks += one.remarks
    for name in tests:
        if reasons := [reason for one in records if one.scores["experiment"] == name for reason in one.beyond]:
            failures.append(extrapolation([*dict.fromkeys(reasons)], f"The prediction of {name!r}"))
    if not all(fold.result.converged for fold, _ in folds):
        remarks.append("The calibration had not settled, so a larger budget may change the bands.")

    table = pd.DataFrame([one.scores for one in records])
    headline = _headline(len(tests), table.loc[~table["passed"], "experiment"].nunique(), in_turn=held_out is None)
    return Validation(
        table[[*_FIRST, *table.columns.drop(_FIRST)]],
        pd.concat([one.series for one in records], ignore_index=True),
        [headline, *failures, *dict.fromkeys(remarks)],
        result.settings.get("units", {}),
    )


def _headline(n_tests: int, n_failed: int, in_turn: bool) -> str:
    what = "the held-out test"
    if n_tests > 1:
        what = f"{n_failed} of {n_tests} held-out tests" if n_failed else f"{n_tests} held-out tests"
    how = ", each left out of the calibration in turn" if in_turn else ""
    return f"The model {'failed' if n_failed else 'passed'} {what}{how}."


def _broken(record: JudgedRecord, limits: Mapping[str, float]) -> Iterator[str]:
    for score, limit in limits.items():
        value = record.scores[score]
        if not (value >= limit if score in LOWER_LIMITED else abs(value) <= limit):
            yield f"its {score} is {'undefined' if pd.isna(value) else f'{value:.4g}'}, and the limit is {limit:g}"


def _fold(runner: Runner, name: str) -> tuple[Runner, Any]:
    """A calibration without one experiment. It starts from the stored runs, and may add a third as many."""
    result, tests = runner.result, {key: copy(one) for key, one in runner.result.experiments.items()}
    for key, one in tests.items():
        vars(one)["name"] = key  # or its number would change
    assert result.recalibrate is not None
    others, budget = [one for key, one in tests.items() if key != name], max(result.n_runs // 3, 10 * len(tests))
    budget = budget if result.settings["budget"] else _DIRECT_BUDGET
    store = runner.subfolder("left-out", name, result.settings["fingerprint"], result.n_runs)
    running: dict[str, Any] = {"workers": runner.workers, "timeout": runner.timeout, "progress": runner.progress}
    without = result.recalibrate(others, budget=budget, store=store, **running)
    return Runner(without, None if runner.is_calibrated else runner.simulator, runner.seed, **running), tests[name]
