"""Tables on the user's own axes: with dates or a sweep's name beside ``time``, and against an input or a channel."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from jaxcal.data.axis import TIME, Axis
from jaxcal.data.experiment import Experiment
from jaxcal.data.series import logged_times
from jaxcal.errors import JaxcalError, check_choice, suggest

Against: TypeAlias = str | Mapping[str, str] | None
"""The logged input or the channel to draw against, for all channels or by channel."""

_TAKEN = {"experiment", "scenario", "channel", "time", "measured", "best", "mean", "low", "high", "value", "before"}


def axis_columns(axes: Iterable[Axis]) -> list[str]:
    """The names of the columns that these axes add to a table."""
    return [name for name in dict.fromkeys(axis.column for axis in axes) if name and name not in _TAKEN]


def with_axes(table: pd.DataFrame, axes: Mapping[str, Axis] | Axis, by: str = "experiment") -> pd.DataFrame:
    """A table with dates, or a sweep under its own name, beside ``time``. ``axes`` may differ by the column ``by``."""
    every = [axes] if isinstance(axes, Axis) else list(axes.values())
    if not (names := axis_columns(every)):
        return table
    table, time = table.drop(columns=names, errors="ignore"), table["time"].to_numpy(float)
    groups = [np.arange(len(table))] if isinstance(axes, Axis) else _rows(table, by, axes)
    for name in reversed(names):
        pairs = [(axis, rows) for axis, rows in zip(every, groups, strict=True) if axis.column == name]
        parts = [pd.Series(axis.values(time[rows]), rows) for axis, rows in pairs]
        if len(zones := {str(getattr(part.dtype, "tz", "")) for part in parts}) > 1:  # a column has one zone
            parts = [part.dt.tz_localize(None) if "" in zones else part.dt.tz_convert("UTC") for part in parts]
        table.insert(list(table).index("time") + 1, name, pd.concat(parts).reindex(range(len(table))).array)
    return table


def _rows(table: pd.DataFrame, by: str, names: Iterable[str]) -> list[np.ndarray]:
    found = table.groupby(by, sort=False).indices
    return [found.get(name, np.empty(0, int)) for name in names]


def inputs_at(conditions: Mapping[str, Any], axis: Axis, time: np.ndarray) -> pd.DataFrame:
    """The logged inputs among some conditions, at these times. Without times of their own, they need one for each."""
    own = logged_times(conditions, axis)
    own, columns = time if own is None else own, {"time": time}
    order = np.argsort(own, kind="stable")
    for name, values in conditions.items():
        is_long = (isinstance(values, list | tuple) or getattr(values, "ndim", 0) == 1) and len(values) == len(own) > 1
        if is_long and name not in ("time", "experiment") and (column := pd.Series(values)).dtype.kind in "biuf":
            values = column.to_numpy(float, na_value=np.nan)[order]
            if (known := np.isfinite(values)).any():
                columns[str(name)] = np.interp(time, own[order][known], values[known], np.nan, np.nan)
    return pd.DataFrame(columns)


def logged_inputs(experiments: Mapping[str, Experiment]) -> pd.DataFrame:
    """The experiments' logged inputs at their measured times, beside the columns ``experiment`` and ``time``."""
    timed = {name: one for name, one in experiments.items() if one.conditions and "time" in one.measured}
    return stacked_inputs(
        {name: inputs_at(one.conditions, one.axis, one.measured["time"]) for name, one in timed.items()}
    )


def stacked_inputs(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Each experiment's table of :func:`inputs_at`, joined into one."""
    tables = {name: table for name, table in tables.items() if table.shape[1] > 1}
    return pd.concat(tables, names=["experiment"]).reset_index(0).reset_index(drop=True) if tables else pd.DataFrame()


def check_against(x: Against, channels: Iterable[str], others: Iterable[str]) -> None:
    """Refuse names that are neither among the ``channels`` nor, for what to draw against, among the ``others``."""
    if not isinstance(x, str | Mapping | None):
        raise JaxcalError(f"x is {x!r:.60}. Give the name of a logged input or a channel, or one for each channel.")
    known = [*dict.fromkeys([*(channels := list(channels)), *others, "time"])]
    for channel in x if isinstance(x, Mapping) else ():
        check_choice("channel", channel, channels)
    for name in (name for name in (x.values() if isinstance(x, Mapping) else [x]) if name and name not in known):
        raise JaxcalError(f"There is no logged input or channel {name!r} to draw against. {suggest(name, known)}")


def among(x: Against, series: pd.DataFrame, inputs: pd.DataFrame) -> Against:
    """The part of a study's ``x`` that these tables can serve. A held-out test or a scenario may lack some names."""
    channels = series["channel"].unique()
    wanted = x if isinstance(x, Mapping) else dict.fromkeys(channels, x or "")
    return {channel: name for channel, name in wanted.items() if channel in channels and name in (*channels, *inputs)}


def drawable(series: pd.DataFrame, axes: Mapping[str, Axis], inputs: pd.DataFrame, x: Against = None) -> pd.DataFrame:
    """A table of samples, with the columns that tell :func:`jaxcal.report.plot_fit` what to draw them against."""
    codes, names = pd.factorize(series["experiment"], use_na_sentinel=False)
    series = series.assign(axis=pd.Categorical([axes.get(name, TIME) for name in names]).take(codes))
    if not x:
        return series.assign(x="")
    check_against(x, series["channel"].unique(), [*inputs.columns[1:], *axis_columns(axes.values())])
    records = series.groupby(["experiment", "channel"], sort=False).indices
    logged = dict(iter(inputs.groupby("experiment"))) if len(inputs) else {}
    curves = [name for name in ("measured", "best", "before") if name in series]
    places, labels = np.full((len(series), len(curves)), np.nan), np.full(len(series), "", object)
    for (experiment, channel), rows in records.items():
        name = x.get(channel, "") if isinstance(x, Mapping) else x
        if (experiment, name) in records:  # each curve is drawn against its own values of that channel
            source, columns = series.iloc[records[experiment, name]], curves
        else:
            source, columns = logged.get(experiment, inputs[:0]), [name] * len(curves)
        time = series["time"].to_numpy()[rows]
        if name not in (channel, "time") and columns[-1] in source and source[columns[-1]].count() > 1 < len(rows):
            places[rows] = np.transpose([np.interp(time, source["time"], source[c], np.nan, np.nan) for c in columns])
            labels[rows] = name
    return series.assign(x=labels, **{f"x_{name}": places[:, k] for k, name in enumerate(curves)})
