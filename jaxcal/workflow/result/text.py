"""A result as text."""

import math
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeGuard

import pandas as pd

from jaxcal.data.arrays import elements
from jaxcal.workflow.result.arrays import one_row_each
from jaxcal.workflow.sentences import bullets

if TYPE_CHECKING:
    from jaxcal.workflow.result import CalibrationResult, FitResult


class Summary(str):
    """Text that a console or notebook shows without quotes."""

    def __repr__(self) -> str:
        return str(self)


def format_value(value: Any, spread: float = math.nan) -> str:
    """A number with the digits that its spread makes meaningful, at any magnitude. A choice stays as it is."""
    if isinstance(value, str | Integral):
        return str(value)
    if math.isnan(value):
        return "-"
    if not (spread > 0 and value and math.isfinite(value)):
        return f"{value:.6g}"
    digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(spread)) + 2
    return f"{value:#.{min(max(digits, 3), 15)}g}".removesuffix(".")


def has_posterior(result: "FitResult") -> TypeGuard["CalibrationResult"]:
    return result.kind == "calibration"


def is_confirmed(result: "FitResult") -> bool:
    """Whether the best point was run, and not only emulated."""
    return result.settings.get("confirmed", True)


def best_label(result: "FitResult") -> str:
    return "best run" if is_confirmed(result) else "emulated best"


def estimates(result: "FitResult", rows: Any = slice(None), by_element: bool = False) -> pd.DataFrame:
    """The parameter table as people read it, every cell a string. A large array has one row, of ranges."""
    parameters = result.parameters.assign(best=pd.Series(elements(result.best), dtype=object))
    headings = {"best": best_label(result), "mean": "mean", "sd": "sd", "low": "5%", "high": "95%"}
    spreads = parameters["sd"] if "sd" in parameters else [math.nan] * len(parameters)
    columns = {
        heading: list(map(format_value, parameters[column], spreads))
        for column, heading in headings.items()
        if column in parameters
    }
    table = pd.DataFrame({**columns, "note": parameters["note"]}, index=parameters.index)
    if "low" in parameters:
        whole = parameters.loc[parameters["kind"] == "integer", ["low", "high"]]
        table.loc[whole.index, ["5%", "95%"]] = whole.map("{:.10g}".format).to_numpy()

    def over_elements(heading: str, labels: list[str]) -> str:
        if heading == "note":
            counts = parameters.loc[labels, "note"].value_counts().drop("", errors="ignore").iloc[:3]
            return ", ".join(f"{count} {note}" if count < len(labels) else str(note) for note, count in counts.items())
        values = parameters.loc[labels, next(key for key in headings if headings[key] == heading)].dropna()
        ends = sorted(set(values), key=str if values.map(type).eq(str).any() else None)
        return (
            " to ".join(f"{one:.3g}" if isinstance(one, float) else str(one) for one in ends[:1] + ends[1:][-1:]) or "-"
        )

    return table[rows] if by_element else one_row_each(table[rows], result.settings, over_elements)


def headline(result: "FitResult") -> str:
    return f"{result.n_runs} runs, {result.n_failed} failed. Best s-RMSE: {result.loss:.4g}"


def summarise(result: "FitResult") -> Summary:
    table = estimates(result).to_string(max_rows=60, min_rows=30)
    return Summary("\n".join([headline(result), "", table, "", *bullets(result.verdict)]))
