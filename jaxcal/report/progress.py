"""Plots of how a study went: its losses, its refinement rounds and its failures."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxcal.report.figures import BLUE, GREEN, GREY, INK, ORANGE, PURPLE, RED, SKY, styled
from jaxcal.report.grid import PanelGrid, hide_y_axis, log_axis, spans_a_decade, wrap

MAX_VECTOR_POINTS = 400  # more are drawn as an image, which keeps a page small


@styled
def plot_progress(run_log: pd.DataFrame) -> Figure:
    """Each run's loss, and the best so far.

    Args:
        run_log: One row per run, in order, with ``loss``, ``phase`` and ``status`` ("ok" or the kind of failure).
    """
    grid = PanelGrid(1, height=2.2)
    axes = grid.panel()
    number, loss = np.arange(1, len(run_log) + 1), run_log["loss"].to_numpy(float)
    loss = np.where(np.isfinite(loss), loss, np.nan)
    marks: dict[str, Any] = {"linestyle": "", "markersize": 4, "rasterized": len(loss) > MAX_VECTOR_POINTS}
    axes.set_prop_cycle(color=[BLUE, GREEN, ORANGE, PURPLE, SKY, GREY])
    legend = axes.step(number, np.fmin.accumulate(loss), where="post", color=INK, linewidth=1, label="best so far")
    for phase, rows in run_log.groupby(phases(run_log), sort=False).indices.items():
        legend += axes.plot(number[rows], loss[rows], marker="o", mew=0, alpha=0.8, label=str(phase), **marks)
    if (failed := number[run_log["status"] != "ok"]).size:
        on_top: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        legend += axes.plot(failed, np.ones(failed.size), marker="x", color=RED, label="failed", **marks, **on_top)
    if spans_a_decade(loss):
        log_axis(axes.yaxis, 6)
    axes.set(xlabel="simulator runs", ylabel="loss")
    axes.locator_params("x", integer=True)
    axes.grid(axis="y")
    return grid.finish(legend)


def phases(run_log: pd.DataFrame) -> pd.Series:
    """Each run's phase, with numbered ones such as "round 3" taken together."""
    return run_log["phase"].astype(str).str.replace(r" \d+$", "s", regex=True)


@styled
def plot_rounds(rounds: pd.DataFrame) -> Figure:
    """How the emulator's error and the posterior's movement fell as runs were added.

    Args:
        rounds: One row per refinement round, with ``runs``, ``emulator_error``, ``shift`` and perhaps ``mismatch``.
    """
    titles = {
        "emulator_error": "Emulator's error (noise sd)",
        "mismatch": "Mismatch of new runs (nats)",
        "shift": "Posterior's shift (its sd)",
    }
    shown = rounds.filter(titles).dropna(axis=1, how="all").columns
    titles = {name: titles[name] for name in shown} or {"shift": titles["shift"]}
    grid = PanelGrid(len(titles), height=1.6)
    for name, title in titles.items():
        axes, values = grid.panel(title), rounds[name].to_numpy(float)
        axes.plot(rounds["runs"], values, "o-", color=BLUE, markersize=4, clip_on=False)
        if spans_a_decade(values):
            log_axis(axes.yaxis, 5)
        else:
            axes.set_ylim(bottom=0)
        axes.set_xlabel("simulator runs")
        axes.locator_params("x", integer=True)
        axes.grid(axis="y")
    return grid.finish()


@styled
def plot_failures(runs: pd.DataFrame, failed: np.ndarray) -> Figure:
    """Where the failed runs lie among the others, for the eight parameters that best tell them apart.

    Args:
        runs: One row per run, and one column per parameter.
        failed: Whether each run failed, shape ``(n_runs,)``.
    """
    options = {name: pd.factorize(column) for name, column in runs.select_dtypes(exclude="number").items()}
    runs = runs.assign(**{name: codes for name, (codes, _) in options.items()})
    failed, ranks = np.asarray(failed, bool), runs.rank(pct=True)
    names = (ranks[failed].mean() - ranks[~failed].mean()).abs().sort_values(ascending=False, kind="stable").index[:8]
    grid = PanelGrid(min(len(names), 2), height=0.36)
    for name in names:
        axes, legend = grid.panel(name), []
        for height, (rows, colour, label) in enumerate([(~failed, GREY, "finished"), (failed, RED, "failed")]):
            values = runs[name].to_numpy(float)[rows]
            many = len(runs) > MAX_VECTOR_POINTS
            legend += axes.plot(values, np.full(len(values), height), "|", color=colour, label=label, rasterized=many)
        if name in options:
            labels = [wrap(str(option), 4 / len(options[name][1]), lines=1) for option in options[name][1]]
            axes.set(xticks=range(len(labels)), xticklabels=labels, xlim=(-0.5, len(labels) - 0.5))
        elif 0 < 100 * runs[name].min() < runs[name].max() and runs[name].median() < 0.1 * runs[name].max():
            log_axis(axes.xaxis, 6)
        axes.set_ylim(-0.7, 1.6)
        hide_y_axis(axes)
    return grid.finish(legend, gap=0.3)
