"""Plots of emulators' held-out errors."""

from collections.abc import Mapping
from itertools import islice

import numpy as np
from matplotlib.figure import Figure

from jaxcal.data.axis import TIME, Axis
from jaxcal.report.axis import draw_axis
from jaxcal.report.figures import BLUE, COLOURS, INK, RED, styled, thin
from jaxcal.report.grid import PanelGrid, log_axis, spans_a_decade

Channels = Mapping[str, np.ndarray]
MOST_PANELS = 12


@styled
def plot_errors_over_time(times: Channels, errors: Mapping[str, Channels], axis: Axis = TIME) -> Figure:
    """Each model's RMSE against time, one panel per channel. The first model stands out.

    Args:
        times: Each channel's times, shape ``(T,)``.
        errors: By model and channel, the RMSE at each time.
        axis: What the times stand for.
    """
    grid = PanelGrid(min(len(times), 2), height=1.7)
    colours = [colour for colour in COLOURS if colour != INK]
    for channel, time in islice(times.items(), MOST_PANELS):
        panel = grid.panel(channel)
        lines, time = [], draw_axis(panel, axis, time)
        for rank, (model, by_channel) in enumerate(errors.items()):
            error, dashes = by_channel[channel], ("-", "--", ":")[max(rank - 1, 0) // len(colours) % 3]
            colour, width, layer = (colours[(rank - 1) % len(colours)], 1.0, 2) if rank else (INK, 1.5, 3)
            at = thin(error)
            shown = np.where(error > 0, error, np.nan)[at]
            lines += panel.plot(time[at], shown, dashes, color=colour, lw=width, zorder=layer, label=model)
        every = np.concatenate([by_channel[channel] for by_channel in errors.values()])
        if spans_a_decade(every):
            log_axis(panel.yaxis, 6)
            panel.set_ylim(bottom=max(panel.get_ylim()[0], 1e-7 * every.max()), top=2 * every.max())
        panel.update_datalim([(time[0], 1), (time[-1], 1)], updatey=False)  # also where the error is exactly zero
        panel.autoscale(axis="x")
        panel.set_ylabel("held-out RMSE")
    return grid.finish(lines)


@styled
def plot_held_out_runs(times: Channels, simulated: Channels, errors: Channels, axis: Axis = TIME) -> Figure:
    """The median and the worst held-out run of each channel, as simulated and as emulated.

    Args:
        times: Each channel's times, shape ``(T,)``.
        simulated: The held-out runs, shape ``(m, T)``.
        errors: The emulator's errors on them, shape ``(m, T)``.
        axis: What the times stand for.
    """
    grid = PanelGrid(min(len(times), 2), height=1.7)
    for channel, time in islice(times.items(), MOST_PANELS):
        panel = grid.panel(channel)
        order, time = np.argsort(np.mean(errors[channel] ** 2, axis=1)), draw_axis(panel, axis, time)
        for run, label, colour in ((order[len(order) // 2], "median run", BLUE), (order[-1], "worst run", RED)):
            exact, emulated = simulated[channel][run], simulated[channel][run] + errors[channel][run]
            at = thin(exact, emulated)
            panel.plot(time[at], exact[at], color=colour, lw=3, alpha=0.3, label=f"{label}, simulated")
            panel.plot(time[at], emulated[at], color=colour, lw=1, label=f"{label}, emulated")
        panel.set_ylabel("value")
    return grid.finish(panel.get_lines())
