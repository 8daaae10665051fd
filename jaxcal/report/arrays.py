"""Plots of parameters that are arrays."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxcal.report.figures import BLUE, INK, RED, new_figure, styled
from jaxcal.report.grid import wrap
from jaxcal.report.posterior import POSTERIOR


@styled
def plot_arrays(arrays: Mapping[str, Mapping[str, np.ndarray]], *, label: str = "best run") -> Figure:
    """A profile of each vector with its band, and maps of each matrix. Further axes are laid side by side.

    Args:
        arrays: For each name its ``best`` values and, after a calibration, ``mean``, ``sd``, the 90% interval ``low``
            to ``high``, and ``prior_low`` to ``prior_high``.
        label: What the best values are called.
    """
    figure = new_figure(2.9 * len(arrays))
    rows = figure.add_gridspec(len(arrays), 2)
    for row, (name, values) in enumerate(arrays.items()):
        values, name = {key: np.squeeze(one) for key, one in values.items()}, wrap(name, 3, lines=1)
        if values["best"].ndim == 1:
            _profile(figure.add_subplot(rows[row, :]), name, values, label)
            continue
        shown = [("mean", "mean", "viridis"), ("sd", "sd", "magma")] if "sd" in values else [("best", label, "viridis")]
        for column, (key, title, colours) in enumerate(shown):
            axes = figure.add_subplot(rows[row, column], title=f"{name}: {title}", ylabel="first index")
            axes.set_xlabel("second index" if values[key].ndim == 2 else "further indices")
            figure.colorbar(axes.imshow(values[key].reshape(len(values[key]), -1), colours, aspect="auto"))
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator(6, integer=True))
    return figure


def _profile(axes: Axes, name: str, values: Mapping[str, np.ndarray], label: str) -> None:
    index = np.arange(len(values["best"]))
    if "mean" in values:
        axes.fill_between(index, values["low"], values["high"], color=POSTERIOR, alpha=0.6, lw=0, label="90% interval")
        axes.plot(index, values["mean"], color=BLUE, label="mean")
        axes.plot(index, values["prior_low"], color=INK, ls="--", lw=0.8, label="the prior's 90%")
        axes.plot(index, values["prior_high"], color=INK, ls="--", lw=0.8)
    axes.plot(index, values["best"], color=RED, lw=1.1, label=label)
    axes.set(title=name, xlabel="index")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, borderaxespad=0)
