"""Numbers that the user derives from each run, such as a peak, and their intervals."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import beta, binom

from jaxcal.data.axis import Axis, axis_of, on_axis
from jaxcal.data.expressions import Expression
from jaxcal.data.readers.axis import place_of
from jaxcal.data.series import Series, channel_in, logged_times, times_of
from jaxcal.errors import JaxcalError, check_level, suggest
from jaxcal.runs.records import Request

Quantity = Callable[[Series], Any] | str

INPUT_TIME = "input_time"  # what a formula calls the times of the logged inputs


def checked_quantities(quantities: Mapping[str, Quantity]) -> dict[str, Callable[[Any], Any]]:
    """The quantities as functions. Call it before any run, so that a fault in them costs none."""
    if not isinstance(quantities, Mapping) or not all(callable(q) or isinstance(q, str) for q in quantities.values()):
        raise JaxcalError('Give the quantities by name, as functions or formulas, such as {"peak": "max(flow)"}.')
    return {name: Expression(one) if isinstance(one, str) else one for name, one in quantities.items()}


def on_data_axis(output: Mapping[str, np.ndarray], axis: Axis) -> Series:
    """A run's numbers, with dated times moved to the time axis of the data."""
    return on_axis(
        {name: values for name, values in output.items() if values.size} | {"time": times_of(output, axis)}, axis
    )


def check_names(quantities: Mapping[str, str], output: Series, channels: Iterable[str], request: Request) -> None:
    """Refuse a formula that uses a name which a run like this one does not have."""
    axis = axis_of(output) if axis_of(output).date else axis_of(request.conditions)
    output, earlier = _with_measured_names(on_data_axis(output, axis), channels), dict[str, Any]()
    for name, formula in quantities.items():
        _values_for(_dated(Expression(formula), output), output, request, earlier)
        earlier[name] = 0.0


def evaluate(functions: Mapping[str, Any], output: Series, channels: Iterable[str], request: Request) -> dict[str, Any]:
    """The quantities of one run. ``channels`` are the measured names, which the simulator may spell otherwise."""
    output, row = _with_measured_names(output, channels), dict[str, Any]()
    for name, function in functions.items():
        seen = output
        if isinstance(function, Expression):
            function = _dated(function, output)
            seen = _values_for(function, output, request, row)
        try:
            value = np.asarray(function(seen))
        except KeyError as error:
            advice = suggest(str(error).strip("'"), output)
            raise JaxcalError(f"The quantity {name!r} reads {error}, which is no output. {advice}") from error
        if value.size != 1 or value.dtype.kind not in "biuf":
            raise JaxcalError(f"The quantity {name!r} is {value!r:.60}. Reduce it to one number, as max does.")
        row[name] = value.item()
    return row


def outputs_read(functions: Mapping[str, Any], output: Series, channels: Iterable[str], request: Request) -> list[str]:
    """The outputs on which the quantities depend, found by changing each one in turn."""

    def values(changed: Series) -> list[Any]:
        with np.errstate(all="ignore"):
            return [*evaluate(functions, on_axis(output | changed, axis_of(output)), channels, request).values()]

    def matters(name: str) -> bool:
        step = 1 + 10 * np.abs(output[name]).max()
        return any(
            not np.array_equal(values({}), values({name: (1 + way) * output[name] + way * step}), True)
            for way in (1, -0.5)
        )

    return [name for name in output if name != "time" and matters(name)]


def _with_measured_names(output: Series, channels: Iterable[str]) -> Series:
    named = on_axis(output, axis_of(output))
    for channel in channels:
        with suppress(JaxcalError):
            named[channel] = output[channel_in(output, channel)]
    return named


def _dated(formula: Expression, output: Series) -> Expression:
    """A formula of the axis, with each date that it holds as its number there."""
    axis = axis_of(output)
    if not {"time", "date", INPUT_TIME, axis.name}.intersection(formula.names):
        return formula
    if axis.date and re.search(r"(?<![\w.])\d{4}-\d\d-\d\d", re.sub(r"'.*?'|\".*?\"|`.*?`", "", formula.text)):
        raise JaxcalError(f"{formula.text!r} would subtract the parts of a date. Put the date between quotation marks.")
    dates = (text for text in formula.texts if re.match(r"\d{1,4}([-./])\d\d?\1\d|\d\d?:\d\d", text))
    return formula.with_numbers({text: place_of(text, axis, output["time"], repr(formula.text)) for text in dates})


def _values_for(formula: Expression, output: Series, request: Request, earlier: Mapping[str, Any]) -> dict[str, Any]:
    """What the names of a formula stand for. An earlier quantity hides neither a channel nor a logged input."""
    conditions, axis = request.conditions, axis_of(output)
    times = logged_times(conditions, axis) if "time" in conditions else None
    times = np.empty(0) if times is None else times
    logged = {k: v for k, v in conditions.items() if np.size(times) > 1 and np.shape(times) == getattr(v, "shape", ())}
    values = {INPUT_TIME: times} if logged else {}
    values |= {**conditions, **request.inputs, **request.values, **earlier, **logged, **output}
    aliases = [name for name in (axis.name, axis.column) if name and name not in values]
    values |= dict.fromkeys(aliases, output["time"])
    formula.check(values)
    used = {"time" if name in aliases else name for name in formula.among(values).values()}
    inputs = sorted(used.intersection(logged).difference(output))
    if not inputs or INPUT_TIME in used or np.array_equal(times, output["time"]):
        return values
    if not any(output[name].size > 1 for name in used.intersection(output) - {"time"}):
        return values | dict.fromkeys(["time", *aliases], times)
    if len(times) == len(output["time"]) and np.allclose(times, output["time"], rtol=0, atol=1e-6 * np.ptp(times)):
        return values
    if "time" in used or len(times) == len(output["time"]):
        raise JaxcalError(
            f"{formula.text!r} mixes a simulated series with the logged input {inputs[0]!r}, whose times differ. Give "
            f"each a quantity of its own, or write interp(time, {INPUT_TIME}, {inputs[0]}) in place of that input."
        )
    return values


def as_table(rows: list[dict[str, Any]], n_failed: int) -> pd.DataFrame:
    """One row per good run. A quantity that is true or false stays so, although a NaN left it open in some runs."""
    table = pd.DataFrame(rows)
    for name, column in table.select_dtypes(object).items():
        table[name] = column.astype("boolean" if pd.api.types.infer_dtype(column) == "boolean" else float)
    table.attrs["failed"] = n_failed
    return table


def summarise_quantities(table: pd.DataFrame, level: float = 0.9) -> pd.DataFrame:
    """Each quantity's interval, and how much of it is due to the few runs.

    Args:
        table: What :meth:`CalibrationResult.quantities` returns.
        level: The probability between ``low`` and ``high``.

    Returns:
        One row per quantity, with ``runs`` (in which it has a value), ``mean``, ``low``, ``median`` and ``high``, and
        the standard errors ``mean_error``, ``low_error`` and ``high_error``. If a quantity is true or false, its
        ``mean`` is a chance, and ``low`` to ``high`` is the interval that the runs leave for that chance (Jeffreys').
        That interval allows for either outcome of each run that failed or has no value.
    """
    check_level(level)
    ends, rows = np.array([1 - level, 1 + level]) / 2, {}
    for name, column in table.items():
        values = np.sort(column.dropna().to_numpy(float))
        n, row = len(values), {"mean": pd.Series(values).mean(), "mean_error": pd.Series(values).sem()}
        if n and pd.api.types.infer_dtype(column) == "boolean":
            total = len(column) + table.attrs.get("failed", 0)
            counts = values.sum() + np.array([0, total - n])
            low, high = beta.ppf(ends, counts + 0.5, total - counts + 0.5)
            row["mean_error"] = beta.std(values.sum() + 0.5, n - values.sum() + 0.5)
            row |= {"low": low * values.any(), "high": 1.0 if values.all() else high}
        elif n:
            for end, share in zip(("low", "high"), ends, strict=True):
                # The chance that each run is this quantile of a bootstrap sample (Maritz and Jarrett, 1978).
                weights = np.diff(binom.sf(np.ceil(share * n) - 1, n, np.arange(n + 1) / n))
                row[end] = np.quantile(values, share, method="hazen")
                row[f"{end}_error"] = np.sqrt(weights @ (values - weights @ values) ** 2)
            row["median"] = np.median(values)
        rows[name] = {"runs": n, **row}
    columns = ["runs", "mean", "low", "median", "high", "mean_error", "low_error", "high_error"]
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="quantity"), columns)
