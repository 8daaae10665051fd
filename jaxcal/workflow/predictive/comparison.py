"""Rank rival models that were calibrated on the same data."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
import pandas as pd
from scipy.special import softmax, stdtrit

from jaxcal.errors import JaxcalError
from jaxcal.problem.observation import spread_of
from jaxcal.workflow.arguments import Measured, RunOptions
from jaxcal.workflow.fitted import CalibratedModel
from jaxcal.workflow.fitted.cautions import cautions_of, labels
from jaxcal.workflow.predictive.runs import Runner
from jaxcal.workflow.predictive.validation import validate

_STRETCHES = 8  # a record is cut into stretches, whose mean scores are taken to be independent
_EVENT = 3  # times the best model's loss in its worst stretch
_KEYS = ["experiment", "channel"]


def compare_models(
    results: Mapping[str, CalibratedModel],
    held_out: Measured | None = None,
    *,
    n_runs: int = 30,
    **options: Unpack[RunOptions],
) -> pd.DataFrame:
    """Rank calibrations of rival models on the same data.

    They are ranked by their score on held-out tests if there are any, or else by their evidence. Where evidences
    cannot be compared, they are ranked by their error on the calibration's data.

    Args:
        results: The calibrations, by the names of their models.
        held_out: Tests that none of them has seen. Each model is :meth:`validated <CalibrationResult.validate>`.
        n_runs: This and the other options are those of a validation.

    Returns:
        One row per model, the best first, with ``log_evidence`` and its error, ``probability`` (given equal odds
        before, and NaN where evidences cannot be compared), ``fit_error``, its calibration's ``cautions``, and
        ``verdict``, which says whether the difference from the best means anything.
        Held-out tests add ``held_out_score``, ``in_band`` and ``passed``.
        The fit's error is the mean absolute one, and the score is the CRPS, both over each record's spread.
    """
    if not isinstance(results, Mapping) or len(results) < 2:
        raise JaxcalError('Give at least two calibrations by name, such as {"simple": one, "detailed": another}.')
    for name, one in results.items():
        if not isinstance(one, CalibratedModel):
            raise JaxcalError(f"{name!r} is not a calibration. Give what jaxcal.calibrate returns.")
        if held_out is None and any(one.channels["residual"] == "scatter"):
            raise JaxcalError(
                f"{name!r} has a random simulator, so it has no evidence, and the fit of one run would favour the "
                "calmest model. Give held_out tests to compare the models on."
            )
    series = {name: _in_order(one.series) for name, one in results.items()}
    first = next(iter(series.values()))
    if not (same_data := all(np.array_equal(one["measured"], first["measured"]) for one in series.values())):
        if held_out is None:
            raise JaxcalError("The models were calibrated on different data. Give held_out tests to compare them on.")
        obstacle = "the models were calibrated on different data"
    else:
        obstacle = _why_incomparable(results, series)

    columns = ("log_evidence", "log_evidence_error")
    table = pd.DataFrame({key: {name: getattr(one, key) for name, one in results.items()} for key in columns})
    table["probability"] = np.nan if obstacle else softmax(table["log_evidence"].to_numpy())
    losses = {name: one.assign(loss=(one["best"] - one["measured"]).abs()) for name, one in series.items()}
    stretches = _batch_means(losses) if same_data else {}
    table["fit_error"] = pd.Series({name: one.mean() for name, one in stretches.items()}, dtype=float)
    key = "fit_error" if obstacle else "log_evidence"
    if held_out is not None:
        checks = {name: validate(Runner(one, **options), held_out, None, n_runs) for name, one in results.items()}
        stretches = _batch_means({name: one.series.rename(columns={"crps": "loss"}) for name, one in checks.items()})
        key = "held_out_score"
        table[key] = [one.mean() for one in stretches.values()]
        table["in_band"] = [one.table["in_band"].mean() for one in checks.values()]
        table["passed"] = [one.passed for one in checks.values()]
    table = table.sort_values(key, ascending=key != "log_evidence", kind="stable").rename_axis("model")

    best, *others = table.index
    basis = {"log_evidence": "evidence", "fit_error": "fit", "held_out_score": "held-out score"}[key]
    verdicts = [f"It has the best {basis}." + (f" Evidences cannot be compared, since {obstacle}." if obstacle else "")]
    for name in others:
        words = [] if key == "log_evidence" else [_by_score(stretches[name], stretches[best], basis, best)]
        if held_out is not None and checks[best].passed and not checks[name].passed:
            words.append(f"It fails a held-out test that {best} passes.")
        if not obstacle:
            words.append(_by_evidence(table, name, best))
        verdicts.append(" ".join(words))
    return table.assign(verdict=verdicts, cautions=[labels(cautions_of(results[name])) for name in table.index])


def _in_order(series: pd.DataFrame) -> pd.DataFrame:
    """Sort the samples, because each calibration may list the channels in another order."""
    series = series.assign(experiment=pd.factorize(series["experiment"])[0])
    return series.sort_values(_KEYS, kind="stable", ignore_index=True)


def _why_incomparable(results: Mapping[str, CalibratedModel], series: Mapping[str, pd.DataFrame]) -> str:
    """Why the evidences are not densities of the same samples under the same measure, if they are not."""

    def scored(one: pd.DataFrame) -> bytes:
        return (one["outlier"] | (one["best"] == one["measured"])).to_numpy().tobytes()

    def statements(one: dict[str, Any]) -> Any:
        learnt = {name: "sd" not in noise and noise["model"] != "own" for name, noise in one["noise"].items()}
        return sorted(one["weights"].items()), sorted(learnt.items())

    for name, one in results.items():
        if not np.isfinite([one.log_evidence, one.log_evidence_error]).all():
            return f"the calibration of {name} {'gives none' if np.isnan(one.log_evidence) else 'has not settled'}"
    if len({*map(scored, series.values())}) > 1:
        return "the models set different samples aside, or match different ones exactly"
    if len({repr([*map(statements, one.settings["experiments"])]) for one in results.values()}) > 1:
        return "the weights differ, or the size of the noise is stated for only some of the models"
    if (max(results.values(), key=lambda one: one.log_evidence).channels["noise"] == "slow").any():
        return "even the likeliest model misses the data by more than noise"
    return ""


def _batch_means(series: Mapping[str, pd.DataFrame]) -> dict[str, np.ndarray]:
    """Each model's mean loss over some stretches of each record, in spreads of that record."""
    found = {}
    for name, one in series.items():
        parts = []
        for _, part in one.groupby(_KEYS, sort=False):
            losses = part["loss"].to_numpy() / spread_of(part["measured"].to_numpy())
            parts += [stretch.mean() for stretch in np.array_split(losses, min(len(losses), _STRETCHES))]
        found[name] = np.array(parts)
    return found


def _by_score(losses: np.ndarray, least: np.ndarray, basis: str, best: str) -> str:
    """The verdict of a paired t test. That test is blind to a gap in one stretch, however wide."""
    gaps = losses - least
    if len(gaps) > 1 and gaps.mean() > stdtrit(len(gaps) - 1, 0.975) * gaps.std(ddof=1) / np.sqrt(len(gaps)):
        return f"Its {basis} is clearly worse than that of {best}."
    if len(gaps) >= _STRETCHES and gaps.max() > _EVENT * least.max():
        return f"Its {basis} is far worse than that of {best} in a part of the data."
    return f"Its {basis} does not differ clearly from that of {best}."


def _by_evidence(table: pd.DataFrame, name: str, best: str) -> str:
    """The verdict in the grades of Kass and Raftery (1995), after twice the estimate's error is taken off."""
    evidences, errors = table.loc[[best, name], ["log_evidence", "log_evidence_error"]].to_numpy().T
    gap = evidences[0] - evidences[1]
    grade = np.searchsorted([1, 3, 5], abs(gap) - 2 * np.hypot(*errors))
    if not grade:
        return f"The evidence does not tell it from {best}."
    strength = ("mildly", "strongly", "decisively")[grade - 1]
    return f"The evidence {strength} favours {best if gap > 0 else name}, by {abs(gap):.1f} nats."
