"""Emulators of the same runs, side by side."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxcal.data.files import PathName
from jaxcal.report.emulator import plot_errors_over_time, plot_held_out_runs
from jaxcal.report.page import Block, Facts, Notice, Plot, Section, Table, write_page
from jaxcal.workflow.emulator import Emulator, rmse_by_time
from jaxcal.workflow.run_sources import RunTable

POOR = 0.1


def compare(emulators: Sequence[Emulator]) -> pd.DataFrame:
    """Held-out RMSE over each channel's spread, one row per model, best first, with auto's experts among them."""
    spread = emulators[0].spread
    rows = {
        model: [np.sqrt(np.mean(errors[name] ** 2)) / (spread[name] or 1.0) for name in spread]
        for model, errors in _errors_by_model(emulators).items()
    }
    table = pd.DataFrame.from_dict(rows, orient="index", columns=list(spread)).rename_axis("model")
    table.insert(0, "all channels", np.sqrt((table**2).mean(axis=1)), allow_duplicates=True)
    return table.iloc[np.argsort(table.iloc[:, 0].to_numpy(), kind="stable")]


def cautions(emulator: Emulator) -> list[str]:
    """What a user should know before relying on an emulator."""
    notes = []
    if poor := [name for name, error in emulator.summary()["relative_rmse"].items() if error > POOR]:
        notes.append(f"The error is over {POOR:.0%} of the spread in {', '.join(poor)}. Add runs or narrow the ranges.")
    if emulator.n_failed:
        notes.append(
            f"{emulator.n_failed} runs failed or diverged and were left out. The emulator still answers where the "
            "simulator fails."
        )
    return notes


def write_comparison(path: PathName, emulators: Sequence[Emulator], runs: RunTable) -> None:
    """Write a page on the first emulator, which compares it with the others."""
    chosen = emulators[0]
    facts = {
        "Model": chosen.name,
        "Runs used": chosen.n_runs,
        "Runs left out": chosen.n_failed,
        "Runs held out": len(chosen.held_out_inputs[chosen.names[0]]),
    }
    errors = chosen.summary().loc[:, :"worst_time"]
    errors["worst_time"] = errors["worst_time"].map(chosen.axis.place)
    overview: list[Block] = [
        Facts(facts, tiles=True),
        *map(Notice, cautions(chosen)),
        Table(
            errors.set_axis(["RMSE", "RMSE / spread", "largest RMSE", "at"], axis=1),
            "The error on runs that the model had not seen. The spread is the sd over all runs and times.",
        ),
        Plot(
            plot_held_out_runs(chosen.times, _held_out_runs(chosen, runs), chosen.held_out_errors, chosen.axis),
            "Two held-out runs of each channel, ranked by their error.",
        ),
    ]
    models: list[Block] = [
        Table(
            compare(emulators),
            "Held-out RMSE over the channel's spread. The models you named are scored on the same runs.",
        ),
        Plot(plot_errors_over_time(chosen.times, _errors_by_model(emulators), chosen.axis), "Where each model errs."),
    ]
    ranges = pd.DataFrame(chosen.bounds, index=["lowest", "highest"]).T.rename_axis("parameter")
    limits = [Table(ranges, "Outside these ranges the emulator extrapolates, and its error is unknown.")]
    sections = [Section("The saved emulator", overview), Section("Models", models), Section("Range", limits)]
    write_page(path, "Emulator", sections)


def _errors_by_model(emulators: Sequence[Emulator]) -> dict[str, dict[str, np.ndarray]]:
    # With one seed, every model holds out the runs in the same order.
    m = min(len(emulator.held_out_inputs[emulator.names[0]]) for emulator in emulators)
    errors = {emulator.name: rmse_by_time(emulator.held_out_errors, m) for emulator in emulators}
    return errors | {name: e for one in emulators for name, e in one.expert_errors.items() if name not in errors}


def _held_out_runs(emulator: Emulator, runs: RunTable) -> dict[str, np.ndarray]:
    rows = {point: row for row, point in enumerate(zip(*runs.inputs.values(), strict=True))}
    held = [rows[point] for point in zip(*emulator.held_out_inputs.values(), strict=True)]
    return {name: values[held] for name, values in runs.outputs.items()}
