"""A result as text."""

import math
from typing import Any

import pandas as pd

from jaxcal.data.arrays import elements
from jaxcal.workflow.fitted import FittedModel
from jaxcal.workflow.large_arrays import one_row_each
from jaxcal.workflow.sentences import Summary, bullets, format_value


def is_confirmed(result: FittedModel) -> bool:
    """Whether the best point was run, and not only emulated."""
    return result.settings.get("confirmed", True)


def best_label(result: FittedModel) -> str:
    return "best run" if is_confirmed(result) else "emulated best"


def estimates(result: FittedModel, rows: Any = slice(None), by_element: bool = False) -> pd.DataFrame:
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


def headline(result: FittedModel) -> str:
    return f"{result.n_runs} runs, {result.n_failed} failed. Best s-RMSE: {result.loss:.4g}"


def summarise(result: FittedModel) -> Summary:
    table = estimates(result).to_string(max_rows=60, min_rows=30)
    return Summary("\n".join([headline(result), "", table, "", *bullets(result.verdict)]))
