"""What a sensitivity analysis found."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jaxcal.analysis.sobol import Estimate, Sobol
from jaxcal.data.axis import TIME, Axis
from jaxcal.data.files import PathName
from jaxcal.errors import check_choice
from jaxcal.workflow.emulator import Emulator
from jaxcal.workflow.sentences import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NOTABLE_INTERACTION = 0.01
ORDERS = ("first", "total")
MEASURES = {
    "shapley": "The mean absolute Shapley value over runs and times, in the channel's units.",
    "shapley_effects": "Shapley effects: shares of the variance that sum to 1, each interaction split evenly.",
    "permutation": "The rise in a random forest's held-out mean squared error when a parameter is shuffled.",
    "impurity": "The share of the variance that a random forest removes by splitting on a parameter.",
}


@dataclass(frozen=True, repr=False)
class Sensitivity:
    """Shares of each channel's variance. An index is NaN where there is no variance to share out.

    Attributes:
        distribution: The distribution of each parameter. The indices refer to these, taken as independent.
        sobol: Each channel's indices and intervals as arrays, overall and over time.
        times: Each channel's times. A long series is thinned evenly.
        importance: A table of parameters by channels for each further measure that was asked for.
        level: The probability that each interval holds, allowing for the sampling error and the emulator's.
        n_runs: The simulator runs behind the indices, failed ones included.
        n_failed: How many of them failed.
        emulator: The emulator that was analysed, or None for a direct estimate.
        notes: What to know when reading the indices.
        axis: The name, unit and dates of the times.
    """

    distribution: pd.DataFrame
    sobol: dict[str, Sobol]
    times: dict[str, np.ndarray]
    importance: dict[str, pd.DataFrame]
    level: float
    n_runs: int
    n_failed: int
    emulator: Emulator | None
    notes: list[str]
    axis: Axis = TIME

    @property
    def names(self) -> pd.Index:
        """The parameters that vary."""
        return pd.Index(self.distribution.index[~self.distribution["fixed"]], name="parameter")

    @property
    def first(self) -> pd.DataFrame:
        """Parameters by channels: the overall share that each explains alone."""
        return pd.DataFrame({channel: one.overall.value.first for channel, one in self.sobol.items()}, self.names)

    @property
    def total(self) -> pd.DataFrame:
        """Parameters by channels: the overall share that each explains with all its interactions."""
        return pd.DataFrame({channel: one.overall.value.total for channel, one in self.sobol.items()}, self.names)

    @property
    def second(self) -> dict[str, pd.DataFrame]:
        """For each channel, parameters by parameters: the overall share of each pair's interaction."""
        return {c: pd.DataFrame(one.overall.value.second, self.names, self.names) for c, one in self.sobol.items()}

    @property
    def intervals(self) -> pd.DataFrame:
        """The overall ``value``, ``low`` and ``high``, by channel, order and parameter."""
        rows = {
            (channel, order): pd.DataFrame({end: getattr(getattr(one.overall, end), order) for end in Estimate._fields})
            for channel, one in self.sobol.items()
            for order in ORDERS
        }
        return pd.concat({key: table.set_axis(self.names) for key, table in rows.items()}, names=["channel", "order"])

    def over_time(self, channel: str, order: str = "first", end: str = "value") -> pd.DataFrame:
        """Times by parameters, or by pairs for the order "second". ``end`` may also be "low" or "high"."""
        check_choice("channel", channel, self.sobol)
        check_choice("order", order, (*ORDERS, "second"))
        check_choice("end", end, Estimate._fields)
        values = getattr(getattr(self.sobol[channel].over_time, end), order)
        columns = pd.MultiIndex.from_product([self.names] * 2) if order == "second" else self.names
        return pd.DataFrame(values.reshape(len(columns), -1).T, pd.Index(self.times[channel], name="time"), columns)

    def summary(self) -> Summary:
        """The total and first-order indices, the input distribution and the notes, as text."""
        tables = (table.to_string(float_format="{:.3f}".format, na_rep="–") for table in (self.total, self.first))
        laws = "; ".join(f"{name}: {law}" for name, law in self.distribution["prior"].items())
        head = "Total indices\n{}\n\nFirst-order indices\n{}\n".format(*tables)
        return Summary("\n".join([head, f"Independent inputs. {laws}.", *self.notes]))

    def __repr__(self) -> str:
        return self.summary()

    def plot(self) -> "Figure":
        """Bars of the overall indices, with their intervals."""
        from jaxcal.report.sensitivity import plot_indices

        return plot_indices(self.intervals)

    def plot_over_time(self, order: str = "first") -> "Figure":
        """The first-order or total indices over time."""
        from jaxcal.report.sensitivity import plot_indices_over_time

        spread = {c: pd.Series(np.sqrt(one.variance), self.times[c]) for c, one in self.sobol.items()}
        return plot_indices_over_time(
            {channel: self.over_time(channel, order) for channel in self.sobol}, spread, self.axis
        )

    def report(self, path: PathName) -> Path:
        """Write an offline HTML page, and return its path."""
        from jaxcal.report.page import Block, Facts, Plot, Section, Table, notices, write_page
        from jaxcal.report.sensitivity import MAX_CHANNELS, plot_interactions

        method = "direct" if self.emulator is None else f"emulator ({self.emulator.name})"
        overall: list[Block] = [
            Facts({"Simulator runs": self.n_runs, "Failed": self.n_failed, "Method": method}, tiles=True),
            *notices(self.notes),
            Plot(self.plot(), f"Shares of the variance over all samples. Lines are {self.level:.0%} intervals."),
            Table(self.total.round(3), "Total indices. A parameter near 0 in every channel can be fixed."),
            Table(self.first.round(3), "First-order indices."),
        ]
        caption = "First-order indices. They are blank where the output does not vary, or the emulator misses it."
        in_time = [Plot(self.plot_over_time(), caption)] if max(map(len, self.times.values())) > 1 else []
        pairs = {channel: table for channel, table in self.second.items() if table.max().max() >= NOTABLE_INTERACTION}
        interactions = [Plot(plot_interactions(pairs[channel]), channel) for channel in list(pairs)[:MAX_CHANNELS]]
        inputs = self.distribution[["prior", "lower", "upper"]].rename(columns={"prior": "distribution"})
        sections = [
            Section("Overall", overall),
            Section("Over time" if self.axis.is_time else f"Over {self.axis.name}", in_time),
            Section("Interactions", interactions or [f"No pair explains {NOTABLE_INTERACTION:.0%} of a channel."]),
            Section("Other measures", [Table(table, MEASURES[name]) for name, table in self.importance.items()]),
            Section("Input distribution", [Table(inputs, "The indices hold for these independent inputs only.")]),
        ]
        return write_page(path, "Sensitivity analysis", sections)
