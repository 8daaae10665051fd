"""A result's tables, with the headings and words that the report's reader sees."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxcal.model.serial import ResidualAnalysis
from jaxcal.report.progress import phases
from jaxcal.report.series import Key, measured_of, split

MAX_LISTED = 12  # entries of a list in the settings; longer ones are signals


def fit_table(channels: pd.DataFrame, series: pd.DataFrame) -> pd.DataFrame:
    """Each channel's error and noise, and the share of its samples inside the band."""
    headings = {"rmse": "RMSE", "noise": "noise model", "noise_sd": "noise sd", "noise_rho": "lag-1 correlation"}
    table = channels.filter(["experiment", "channel", "samples", *headings]).rename(columns=headings)
    if "lag-1 correlation" in table:
        table["lag-1 correlation"] = [f"{value:.3f}" for value in table["lag-1 correlation"]]
    if "effective_samples" in channels:
        table["effective samples"] = channels["effective_samples"].round()
    if "low" in series:
        parts = map(split(series).__getitem__, zip(channels["experiment"], channels["channel"], strict=True))
        inside = (measured_of(one).between(one["low"], one["high"]).sum() / measured_of(one).count() for one in parts)
        table["in band (%)"] = [round(100 * share) for share in inside]
    return table


def residual_table(analyses: Mapping[Key, ResidualAnalysis]) -> pd.DataFrame:
    """Each residual's mean, spread and tests."""
    rows = [
        {
            "experiment": experiment,
            "channel": channel,
            "mean": np.nanmean(analysis.trend + analysis.remainder),
            "sd": analysis.raw.sd,
            "sd about trend": analysis.detrended.sd,
            "whiteness p": _p_value(analysis.raw.whiteness_p),
            "whiteness p, about trend": _p_value(analysis.detrended.whiteness_p),
            "unit-root p": _p_value(analysis.raw.unit_root_p),
        }
        for (experiment, channel), analysis in analyses.items()
    ]
    return pd.DataFrame(rows)


def emulator_table(channels: pd.DataFrame) -> pd.DataFrame:
    """The emulator's held-out error beside the noise."""
    headings = {"emulator_error": "emulator's RMSE", "noise_sd": "noise sd"}
    table = channels[["experiment", "channel", *headings]].rename(columns=headings)
    return table.assign(ratio=(channels["emulator_error"] / channels["noise_sd"]).map("{:.2g}".format))


def failure_table(failures: pd.DataFrame) -> pd.DataFrame:
    """One row per kind of failure, from the failed rows of a run log."""
    rows = [
        {
            "kind": kind,
            "runs": len(group),
            "first run": group.index[0],
            "its message": clipped(group["message"].iloc[0]),
        }
        for kind, group in failures.groupby("status", sort=False, observed=True)
    ]
    return pd.DataFrame(rows).sort_values("runs", ascending=False, kind="stable", ignore_index=True)


def phase_table(run_log: pd.DataFrame) -> pd.DataFrame:
    """The runs, the best loss and the simulator's time in each phase of a study."""
    groups = run_log.assign(failed=run_log["status"] != "ok").groupby(phases(run_log), sort=False)
    table = groups.agg(runs=("failed", "size"), failed=("failed", "sum"), loss=("loss", "min"), time=("seconds", "sum"))
    return table.rename(columns={"loss": "best loss", "time": "simulator time (s)"})


def setting_lines(settings: Mapping[str, Any]) -> dict[str, str]:
    """Settings as labelled lines, with an entry for each experiment."""
    lines = {}
    for name, value in settings.items():
        if name == "experiments":
            for number, experiment in enumerate(value, start=1):
                given = [f"{key}: {_in_words(part)}" for key, part in experiment.items() if part]
                lines[f"experiment {number}"] = "\n".join(given)
        elif name == "budget" and value is None:
            lines[name] = "unlimited"
        elif value not in (None, {}, []) and name not in ("identity", "population"):
            lines[name.replace("_", " ")] = _in_words(value)
    return lines


def clipped(text: Any, limit: int = 300) -> str:
    """Text cut in the middle: a traceback names its source at the start, and its cause at the end."""
    text = str(text)
    return text if len(text) <= limit else f"{text[: limit // 3]} … {text[-2 * limit // 3 :]}"


def _in_words(value: Any, nested: bool = False) -> str:
    if isinstance(value, Mapping):
        text = ", ".join(f"{key} = {_in_words(part, nested=True)}" for key, part in value.items())
        if len(value) > 2 and len(distinct := {_in_words(part) for part in value.values()}) == 1:
            text = f"{distinct.pop()} for {', '.join(value)}"
    elif isinstance(value, list | tuple):
        long = len(value) > MAX_LISTED and not isinstance(value[0], str)
        text = f"{len(value)} values" if long else ", ".join(_in_words(part, nested=True) for part in value)
    else:
        return json.dumps(value) if value is None or isinstance(value, bool) else str(value)
    return f"({text})" if nested else text


def _p_value(p: float) -> str:
    return "" if np.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"
