"""The figures of the calibration study."""

import jax
import numpy as np

from jaxcal import analysis
from jaxcal.examples import braking

_MARKED = ("rejection ABC", "Alg 4, mean", "Alg 4, early stop", "RD-SMC as printed, mean", "RD-SMC as printed, mode")
_series = jax.jit(braking.series)


def draw_runs(record, measured, thetas: dict, two_best) -> None:
    """Runs over the track record, or their residuals. ``thetas`` holds each method's median seed."""

    def draw(name: str, caption: str, methods, residual: bool = False) -> None:
        panels = record.figure(name, caption, 2, 2, sharex=True)
        for k, (axes, channel) in enumerate(zip(panels.flat, braking.CHANNELS, strict=True)):
            origin = measured[:, k] if residual else 0
            axes.plot(
                braking.TIME, measured[:, k] - origin, color="0.55", lw=0.8 if residual else 2, label="track record"
            )
            for method in methods:
                axes.plot(braking.TIME, _series(np.asarray(thetas[method]))[:, k] - origin, lw=0.9, label=method)
            axes.set_ylabel(f"{channel.replace('_', ' ')}{' error' * residual} ({braking.UNITS[channel]})")
        for axes in panels[1]:
            axes.set_xlabel("time (s)")
        axes.figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)

    draw("runs", "The record, the nominal run and a calibrated one (Figures 1.2, 1.3).", ["nominal", "jaxcal fit"])
    caption = "Simulator less record, after calibrating on a forest and on a network (Figure 2.1)."
    draw("surrogates", caption, ["weak surrogate", "strong surrogate"], True)
    caption = "Simulator less record, before and after minimising each loss (Figures 4.1, 4.2)."
    thetas = thetas | {"least s-RMSE": thetas["Powell"]}
    draw("residuals", caption, ["nominal", "least RMSE", "least s-RMSE"], True)
    draw("best", "The two best calibrations on the surrogate, run on the simulator (Figure 4.6).", two_best)


def draw_errors(record, held_out, errors) -> None:
    caption = (
        "The surrogate's gap and model error on held-out runs, and at the first seed's estimates (Figures 4.4, 4.5)."
    )
    panels = record.figure("errors", caption, 1, 2)
    for axes, values, name in zip(panels, held_out, ("gap", "model error"), strict=True):
        marks = errors.loc[["least s-RMSE", *_MARKED], name]
        edges = np.geomspace(min(np.quantile(values, 0.02), marks.min()) / 2, 2 * max(values.max(), marks.max()), 40)
        axes.hist(values.clip(edges[0]), edges, color="0.8")
        for k, (method, value) in enumerate(marks.items()):
            axes.axvline(value, color=f"C{k}", lw=1.2, label=method)
        axes.set(xscale="log", xlabel=f"{name} (s-RMSE)", ylabel="held-out runs")
    axes.figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)


def draw_random_search(record, pool, median) -> None:
    caption = "What random search reaches with 95% probability, and each method's median score and runs (Figure 4.7)."
    axes = record.figure("random_search", caption)
    axes.figure.set_figheight(3.6)
    sizes = np.geomspace(20, len(pool), 200)
    axes.plot(sizes, analysis.random_search_curve(pool, sizes), color="0.3", label="random search")
    for method, marker in zip(("Powell", *_MARKED, "jaxcal fit"), "ov^<>sD", strict=True):
        axes.plot(*median.loc[method, ["runs", "on simulator"]], marker, mfc="none", ms=8, label=method)
    axes.set(xscale="log", xlabel="simulator runs", ylabel="s-RMSE on the simulator")
    axes.figure.legend(loc="outside right center", frameon=False)
