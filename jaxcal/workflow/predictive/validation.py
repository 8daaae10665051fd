"""Whether a calibrated simulator predicts tests that it has not seen."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from jaxcal.data.axis import Axis
from jaxcal.errors import JaxcalError
from jaxcal.problem import named_experiments
from jaxcal.problem.scores import LOWER_LIMITED, OF_THE_BAND, Limits, check_limits
from jaxcal.workflow.arguments import PathName
from jaxcal.workflow.axes import Against, drawable, logged_inputs, with_axes
from jaxcal.workflow.findings import Finding
from jaxcal.workflow.fitted.cautions import cautions_of, labels
from jaxcal.workflow.fitted.inputs import unit_of
from jaxcal.workflow.predictive.band_verdict import ENOUGH_IN_BAND
from jaxcal.workflow.predictive.draws import checked_runs
from jaxcal.workflow.predictive.extrapolation import extrapolates
from jaxcal.workflow.predictive.held_out import JudgedRecord, predict_records, with_their_names
from jaxcal.workflow.predictive.runs import Runner
from jaxcal.workflow.sentences import bullets, listed

_DIRECT_BUDGET = 200  # a calibration that sampled the simulator directly has stored few runs
_FIRST = ["experiment", "channel", "passed", "rmse", "bias", "in_band", "rmse_best", "rmse_before"]
_LIMITS = ["experiment", "channel", "score", "limit", "mean", "best", "met"]


@dataclass(frozen=True, repr=False, eq=False)
class Validation:
    """How a calibration did on held-out tests.

    Attributes:
        table: One row per test and channel, with ``passed`` and the scores of the mean prediction. Those of the run
            at the best values, which ``export`` writes, end in ``_best``. ``cautions`` says what weakens the row.
        series: One row per measured sample, with the prediction's ``mean``, its 90% band ``low`` to ``high``, the
            runs ``before`` calibration and at the ``best`` values, and the sample's ``crps``. ``outlier`` marks a lone
            sample far outside the band, which is scored like any other.
        verdict: The outcome in plain sentences.
        units: Each channel's unit, where it is known.
        limits: One row per limit and test, with the ``score``, its ``limit``, its values for the ``mean`` prediction
            and the ``best`` run, and whether it is ``met``.
        axes: What ``time`` stands for in each test. ``series`` has ``date``, or a sweep's own name, beside it.
        logged_inputs: As in :class:`FitResult`.
    """

    table: pd.DataFrame
    series: pd.DataFrame
    verdict: list[str]
    units: Mapping[str, str] = field(default_factory=dict)
    limits: pd.DataFrame = field(default_factory=pd.DataFrame)
    axes: Mapping[str, Axis] = field(default_factory=dict)
    logged_inputs: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def passed(self) -> bool:
        """Whether every channel of every test passed."""
        return bool(self.table["passed"].all())

    def report(self, path: PathName = "validation.html", *, x: Against = None) -> Path:
        """Write one HTML file, which shows each test before and after calibration, and its loops against ``x``."""
        from jaxcal.workflow.predictive.pages import write_validation

        series = self.series.drop(columns="best").rename(columns={"mean": "best"})
        series = drawable(series, self.axes, self.logged_inputs, x)
        write_validation(self.table, self.limits, series, self.verdict, self.units, Path(path))
        return Path(path)

    def __repr__(self) -> str:
        table = self.table[_FIRST].to_string(index=False, float_format="{:.4g}".format)
        return "\n".join([table, "", *bullets(self.verdict)])


def validate(runner: Runner, held_out: Any, accept: Limits | None, n_runs: int) -> Validation:
    """See :meth:`CalibrationResult.validate`."""
    result, accept, n_runs = runner.result, accept or {}, checked_runs(n_runs)
    tests = result.experiments if held_out is None else named_experiments(held_out)
    units = unit_of(result) or {name: name for name in tests}
    if held_out is None and (len({*units.values()}) < 2 or result.recalibrate is None or runner.simulator is None):
        raise JaxcalError(
            "Give the held-out experiments. To leave out each experiment or unit in turn, a calibration needs at "
            "least two, and its simulator."
        )
    check_limits(accept, tests)
    if held_out is None:
        runner.check()
    records, is_settled, left_out = [], True, [*dict.fromkeys(units.values())] if held_out is None else [None]
    for unit in left_out:
        fold, some = (runner, held_out) if unit is None else _fold(runner, unit, units)
        records += predict_records(fold, some, n_runs, len(left_out))
        is_settled &= fold.result.converged

    judges_best, cautions = not runner.scatters, cautions_of(result, "The bands include that error.")
    if held_out is None and not is_settled:
        cautions.append(Finding("unsettled", "A calibration without one of the tests had not settled."))
    failures, checked, remarks = [], [], list[str]()
    beyond: dict[str, dict[str, None]] = {name: {} for name in tests}
    for one in records:
        experiment, channel = one.scores["experiment"], one.scores["channel"]
        limits = {**accept.get(channel, {}), **accept.get((experiment, channel), {})}
        checked += (rows := [_limit(one, score, limit, judges_best) for score, limit in limits.items()])
        fault = _fault(one, rows, judges_best)
        one.scores.update(
            passed=not fault, judged_by="limits" if limits else "band", cautions=labels(cautions + one.cautions)
        )
        if fault:
            failures.append(f"It fails on {channel} in {experiment!r}: {fault}.")
        else:
            remarks += _remarks_on_pass(one, f"{channel} in {experiment!r}", has_limits=bool(limits))
        remarks += [*(caution.text for caution in one.cautions), *one.remarks]
        beyond[experiment] |= dict.fromkeys(one.beyond)
    failures += [extrapolates([*why], f"the prediction of {name!r}").text for name, why in beyond.items() if why]
    known = [name for name, one in tests.items() if one.specimen in unit_of(result).values()]
    if known and held_out is not None:
        remarks.append(f"The calibration had seen the unit of {listed(known)}, and predicted it by its own values.")
    if checked and not judges_best:
        remarks.append("The simulator is random, so the limits apply to the mean of its runs, and not to any one run.")
    remarks += [one.text for one in cautions]

    table = pd.DataFrame([one.scores for one in records])
    headline = _headline(len(tests), table.loc[~table["passed"], "experiment"].nunique(), in_turn=held_out is None)
    axes = {name: one.axis for name, one in tests.items()}
    return Validation(
        table[[*_FIRST, *table.columns.drop(_FIRST)]],
        with_axes(pd.concat([one.series for one in records], ignore_index=True), axes),
        [headline, *failures, *dict.fromkeys(remarks)],
        result.settings.get("units", {}),
        pd.DataFrame(checked, columns=_LIMITS),
        axes,
        logged_inputs(tests),
    )


def _fault(record: JudgedRecord, limits: list[dict[str, Any]], judges_best: bool) -> str:
    """Why a record fails, if it does. Where it has limits, they judge it in place of its band."""
    if record.best_failure and judges_best:
        return f"the run at the best values, which export writes, fails ({record.best_failure})"
    return "; ".join(_in_words(row) for row in limits if not row["met"]) if limits else record.band.fault


def _remarks_on_pass(record: JudgedRecord, label: str, has_limits: bool) -> Iterator[str]:
    if (share := record.scores["in_band"]) < ENOUGH_IN_BAND and record.scores["samples"] > 1:
        excuse = "although it is within your limits" if has_limits else "but chance can explain that"
        yield f"Only {share:.0%} of {label} lies in the 90% band, {excuse}."
    if record.band.has_model_error and not has_limits:
        yield (
            f"The band of {label} holds the model's known error. So its errors are no larger than expected, "
            "but they may still be too large. Give limits to test that."
        )


def _headline(n_tests: int, n_failed: int, in_turn: bool) -> str:
    what = "the held-out test"
    if n_tests > 1:
        what = f"{n_failed} of {n_tests} held-out tests" if n_failed else f"{n_tests} held-out tests"
    how = ", each left out of the calibration in turn" if in_turn else ""
    return f"The model {'failed' if n_failed else 'passed'} {what}{how}."


def _limit(record: JudgedRecord, score: str, limit: float, judges_best: bool) -> dict[str, Any]:
    """A row of :attr:`Validation.limits`."""
    row = {key: record.scores[key] for key in ("experiment", "channel")} | {"score": score, "limit": limit}
    row |= {"mean": record.scores[score], "best": record.scores.get(f"{score}_best", math.nan)}
    held: list[Any] = [row["mean"], row["best"]] if judges_best and score not in OF_THE_BAND else [row["mean"]]
    return row | {"met": all(one >= limit if score in LOWER_LIMITED else abs(one) <= limit for one in held)}


def _in_words(row: Mapping[str, Any]) -> str:
    mean, best = ("undefined" if pd.isna(row[key]) else f"{row[key]:.4g}" for key in ("mean", "best"))
    both = f" for the mean prediction and {best} for the best values" * (row["score"] not in OF_THE_BAND)
    return f"its {row['score']} is {mean}{both}, and the limit is {row['limit']:.10g}"


def _fold(runner: Runner, name: str, units: Mapping[str, str]) -> tuple[Runner, Any]:
    """A calibration without the tests of one unit. It starts from the stored runs, and may add a third as many."""
    result, tests = runner.result, with_their_names(runner.result.experiments)
    assert result.recalibrate is not None
    others, budget = [one for key, one in tests.items() if units[key] != name], max(result.n_runs // 3, 10 * len(tests))
    budget = budget if result.settings["budget"] else _DIRECT_BUDGET
    store = runner.subfolder("left-out", name, result.settings["fingerprint"], result.n_runs)
    running: dict[str, Any] = {"workers": runner.workers, "timeout": runner.timeout, "progress": runner.progress}
    without = result.recalibrate(others, budget=budget, store=store, **running)
    fold = Runner(without, None if runner.is_calibrated else runner.simulator, runner.seed, **running)
    fold.trusts_store = True
    return fold, [one for key, one in tests.items() if units[key] == name]
