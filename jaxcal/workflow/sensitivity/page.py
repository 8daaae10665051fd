"""The page of a sensitivity analysis."""

from os import PathLike

from jaxcal.report.page import Block, Facts, Notice, Plot, Section, Table, write_page
from jaxcal.report.sensitivity import MAX_CHANNELS, plot_interactions
from jaxcal.workflow.sensitivity.result import MEASURES, Sensitivity

NOTABLE_INTERACTION = 0.01


def write_report(result: Sensitivity, path: str | PathLike[str]) -> None:
    method = "direct" if result.emulator is None else f"emulator ({result.emulator.name})"
    overall: list[Block] = [
        Facts({"Simulator runs": result.n_runs, "Failed": result.n_failed, "Method": method}, tiles=True),
        *([Notice(result.notes[0], result.notes[1:])] if result.notes else []),
        Plot(result.plot(), f"Shares of the variance summed over time. Lines are {result.level:.0%} intervals."),
        Table(result.total.round(3), "Total indices. A parameter near 0 in every channel can be fixed."),
        Table(result.first.round(3), "First-order indices."),
    ]
    caption = "First-order indices. They are blank where the output does not vary, or the emulator misses it."
    in_time = [Plot(result.plot_over_time(), caption)] if max(map(len, result.times.values())) > 1 else []
    pairs = {channel: table for channel, table in result.second.items() if table.max().max() >= NOTABLE_INTERACTION}
    interactions = [Plot(plot_interactions(pairs[channel]), channel) for channel in list(pairs)[:MAX_CHANNELS]]
    inputs = result.distribution[["prior", "lower", "upper"]].rename(columns={"prior": "distribution"})
    sections = [
        Section("Overall", overall),
        Section("Over time", in_time),
        Section("Interactions", interactions or [f"No pair explains {NOTABLE_INTERACTION:.0%} of a channel."]),
        Section("Other measures", [Table(table, MEASURES[name]) for name, table in result.importance.items()]),
        Section("Input distribution", [Table(inputs, "The indices hold for these independent inputs only.")]),
    ]
    write_page(path, "Sensitivity analysis", sections)
