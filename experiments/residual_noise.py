"""The residual of the nominal run: trend, autocorrelation and unit-root tests.

Figures A.1 to A.7 and Table A.1 of Carlier (2024), on the bundled braking example with its synthetic track record. The
trend is a cubic Savitzky-Golay filter of 31 samples. The table also gives the thesis's absolute residual, and the
same tests on random walks, which are not stationary. The claims are judged on twenty draws of the record's noise.
"""

import warnings

import jax
import numpy as np
from statsmodels.tsa.stattools import kpss

from experiments.harness import Record
from experiments.shared.verdicts import share
from jaxcal.analysis import analyse_residual, synthetic_noise
from jaxcal.examples import braking

SOURCE = "Carlier (2024), appendix A"
TIME = braking.TIME


def run(record: Record) -> None:
    measured, nominal = braking.track_record(record.seed(0)), braking.simulate(braking.NOMINAL)
    residuals = {name: measured[name] - np.asarray(nominal[name]) for name in braking.CHANNELS}
    signed = {name: analyse_residual(residual) for name, residual in residuals.items()}
    absolute = {name: analyse_residual(np.abs(residual)) for name, residual in residuals.items()}
    rows = [
        {
            "residual": kind,
            "channel": name,
            "unit root p, before": found.raw.unit_root_p,
            "unit root p, after": found.detrended.unit_root_p,
            "whiteness p, after": found.detrended.whiteness_p,
            "lag-1 ACF, after": found.detrended.acf[1],
        }
        for kind, analyses in (("absolute", absolute), ("signed", signed))
        for name, found in analyses.items()
    ]
    record.table("tests", rows, "Dickey-Fuller and whiteness tests, before and after detrending (Table A.1).")
    draw_decomposition(record, residuals, signed)
    draw_trends(record, residuals["ego_accel"])
    draw_correlations(record, signed)

    steps = np.random.default_rng(0).standard_normal((record.size(20, 200), 600))
    walks = [analyse_residual(walk) for walk in steps.cumsum(axis=1)]
    before, after = np.mean([(w.raw.unit_root_p < 0.05, w.detrended.unit_root_p < 0.05) for w in walks], axis=0)
    record.numbers(random_walks=len(walks), walks_rejected_before=before, walks_rejected_after=after)

    judge(record, nominal)


def judge(record, nominal):
    records = [braking.track_record(record.seed(seed)) for seed in range(record.size(2, 20))]
    found = [
        [analyse_residual(np.abs(one[name] - np.asarray(nominal[name]))) for name in braking.CHANNELS]
        for one in records
    ]
    kept = share([any(channel.raw.unit_root_p > 0.05 for channel in one) for one in found])
    record.claim(
        SOURCE,
        "Before detrending, some channels are not stationary.",
        kept.above(0.5),
        f"The Dickey–Fuller test leaves a unit root in some channel for {kept:.0%} of {len(records)} records.",
        private=True,
    )

    def is_stationary(channel) -> bool:
        with warnings.catch_warnings(action="ignore"):  # that its table of p-values ends at 0.1
            return channel.detrended.unit_root_p < 0.05 < kpss(channel.remainder)[1]

    stationary = share([all(map(is_stationary, one)) for one in found])
    record.claim(
        SOURCE,
        "The detrended residual is stationary.",
        stationary.above(0.5),
        f"In all channels of {stationary:.0%} of the records, Dickey–Fuller rejects a unit root and the KPSS test "
        "accepts stationarity. The filter also makes a random walk pass, so this says nothing of the raw residual.",
        private=True,
    )


def draw_decomposition(record, residuals, analyses):
    caption = "The residual and its trend; the remainder; and synthetic noise like it (Figures A.1, A.5 and A.6)."
    grid = record.figure("decomposition", caption, 3, 4, sharex=True)
    for (top, middle, bottom), (name, found) in zip(grid.T, analyses.items(), strict=True):
        top.plot(TIME, residuals[name], color="0.6", linewidth=0.7, label="residual")
        top.plot(TIME, found.trend, label="trend")
        top.set_title(f"{name} ({braking.UNITS[name]})", fontsize=10)
        middle.plot(TIME, found.remainder, linewidth=0.7)
        bottom.plot(TIME, synthetic_noise(jax.random.key(0), found, 1)[0], linewidth=0.7)
        bottom.set_xlabel("time (s)")
    for axes, label in zip(grid[:, 0], ("residual and trend", "remainder", "synthetic residual"), strict=True):
        axes.set_ylabel(label)


def draw_trends(record, residual):
    caption = "Other trends of the ego acceleration's residual: by degree, and by window (Figures A.3 and A.4)."
    by_degree, by_window = record.figure("trends", caption, 1, 2, sharey=True)
    for axes in (by_degree, by_window):
        axes.plot(TIME, residual, color="0.75", linewidth=0.7, label="residual")
        axes.set_xlabel("time (s)")
    for label, window, degree in (("line", 325, 1), ("degree 6", 325, 6), ("moving average", 31, 0)):
        by_degree.plot(TIME, analyse_residual(residual, window=window, degree=degree).trend, label=label)
    for window in (11, 31, 101):
        by_window.plot(TIME, analyse_residual(residual, window=window).trend, label=f"cubic, window {window}")
    by_degree.set_ylabel("residual (m/s²)")
    by_degree.legend(fontsize=8)
    by_window.legend(fontsize=8)


def draw_correlations(record, analyses):
    caption = "Correlations before and after detrending, with white noise's 95% band (Figures A.2 and A.7)."
    grid = record.figure("correlations", caption, 2, 4, sharex=True, sharey=True)
    for column, (name, found) in zip(grid.T, analyses.items(), strict=True):
        for axes, kind in zip(column, ("acf", "pacf"), strict=True):
            axes.axhspan(-found.raw.band, found.raw.band, color="0.88")
            axes.plot(getattr(found.raw, kind), ".-", markersize=3, linewidth=0.8, label="residual")
            axes.plot(getattr(found.detrended, kind), ".-", markersize=3, linewidth=0.8, label="remainder")
        column[0].set_title(name, fontsize=10)
        column[1].set_xlabel("lag (samples)")
    grid[0, 0].set_ylabel("autocorrelation")
    grid[1, 0].set_ylabel("partial autocorrelation")
    grid[1, 0].legend(fontsize=8)
