import itertools
import re
import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.patches import StepPatch
from scipy import stats
from statsmodels.tsa.stattools import acf

import jaxcal
from benchmarks.made_up_results import as_fit, made_up_calibration
from jaxcal import report
from jaxcal.report.emulator import plot_errors_over_time
from jaxcal.report.figures import thin, to_svg
from jaxcal.report.grid import WholeValues

NAMES = ["$a_{$", "a_long_name_of_a_parameter[an experiment with a long name.csv]", "_c", "offset", "front_efficiency"]
RESULT = made_up_calibration(NAMES, ["$x^$", "_y"], start=1.7e9)
QUANTILES = (np.arange(4000) + 0.5) / 4000


def labels_in_view(axis):
    low, high = sorted(axis.get_view_interval())
    ticks = zip(axis.get_majorticklocs(), axis.get_majorticklabels(), strict=False)
    return [label for place, label in ticks if low <= place <= high]


@pytest.mark.parametrize(
    "name", ["fit", "residuals", "posterior", "pairs", "correlation", "sensitivity", "emulator", "progress", "failures"]
)
def test_labels_stay_apart_and_inside_the_figure(name):
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):  # the user's own settings do not matter
        figure = RESULT.plot(name)
        FigureCanvasAgg(figure).draw()
    texts = []
    for axes in figure.axes:
        texts += [axes._left_title, axes.xaxis.label, axes.yaxis.label, *axes.texts]
        texts += labels_in_view(axes.xaxis) + labels_in_view(axes.yaxis)
    boxes = [(text.get_text(), text.get_window_extent()) for text in texts if text.get_text()]
    assert [text for text, box in boxes if not all(figure.bbox.contains(*corner) for corner in box.corners())] == []
    assert [(a, b) for (a, one), (b, other) in itertools.combinations(boxes, 2) if one.overlaps(other)] == []


def test_plotting_changes_no_setting_and_needs_neither_pyplot_nor_jax():
    code = """
import sys, matplotlib, pandas
from jaxcal.report import plot_fit
before = {key: matplotlib.rcParams[key] for key in matplotlib.rcParams if key != "backend"}
png = plot_fit(pandas.DataFrame({"channel": "v", "time": [0, 1], "measured": 1.0, "best": 1.0}))._repr_png_()
assert png.startswith(b"\\x89PNG") and not {"matplotlib.pyplot", "jax"} & set(sys.modules)
assert all(matplotlib.rcParams[key] == value for key, value in before.items())
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_log_axis_shows_no_tex():
    errors = {"gp": {"speed": np.array([1e-6, 1e-3, 0.5])}}
    svg = to_svg(plot_errors_over_time({"speed": np.arange(3.0)}, errors))
    assert re.search(r">1e−\d<", svg) and "mathdefault" not in svg


@pytest.mark.parametrize(
    ("prior", "log"), [(stats.uniform(0, 1e-12), False), (stats.norm(5, 2), False), (stats.loguniform(1e-3, 10), True)]
)
def test_the_densities_are_right_and_stay_inside_the_bounds(prior, log):
    draws, prior_draws = (pd.DataFrame({"a": prior.ppf(levels)}) for levels in (QUANTILES**2, QUANTILES))
    axes = report.plot_posterior(draws, prior_draws, bounds={"a": prior.support()}, log=["a"] * log).axes[0]
    shares, edges, _ = next(patch for patch in axes.patches if isinstance(patch, StepPatch)).get_data()
    assert prior.support()[0] <= edges[0] and edges[-1] <= prior.support()[1]
    np.testing.assert_allclose(shares, np.diff(np.sqrt(prior.cdf(edges))), atol=1e-3)
    np.testing.assert_allclose(axes.lines[-1].get_ydata(), np.diff(prior.cdf(edges)), atol=3e-3)


def test_draws_that_are_all_one_value_are_drawn():
    draws = pd.DataFrame({"a": np.ones(50), "b": 0.0})
    prior = pd.DataFrame({"a": 2 * QUANTILES, "b": QUANTILES})
    low, high = report.plot_posterior(draws, prior, bounds={"b": (0, 1)}).axes[1].get_xlim()
    assert low == 0 < high
    assert ">0.00<" in to_svg(report.plot_pairs(draws))


def test_pairs_keep_the_correlated_of_many_parameters():
    draws = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 30))).add_prefix("p")
    draws["p29"] = -draws["p17"]
    labelled = [(axes.get_xlabel(), axes.texts[0].get_text()) for axes in report.plot_pairs(draws).axes]
    assert len(labelled) == 28 and ("p17", "-1.00") in labelled


def test_the_residual_plot_shows_the_signed_residual_and_its_autocorrelation():
    series = RESULT.series[RESULT.series["channel"] == "_y"]
    residual, (over_time, autocorrelation, _) = series["measured"] - series["best"], report.plot_residuals(series).axes
    np.testing.assert_allclose(over_time.lines[1].get_xydata(), np.c_[series["time"] - 1.7e9, residual])
    assert over_time.get_xlabel() == "time since 1700000000"
    heights = [segment[1, 1] for segment in autocorrelation.collections[0].get_segments()]
    np.testing.assert_allclose(heights, acf(residual, nlags=40)[1:], atol=1e-10)


def test_progress_steps_down_past_failed_runs():
    log = pd.DataFrame({"loss": [np.nan, 3, np.inf, 1, 2], "phase": "search", "status": ["crash", "ok"] * 2 + ["ok"]})
    best, _, failed = report.plot_progress(log).axes[0].lines
    np.testing.assert_array_equal(best.get_ydata(), [np.nan, 3, 3, 1, 1])
    np.testing.assert_array_equal(failed.get_xdata(), [1, 3])


@given(st.integers(1, 20_000), st.integers(0, 100))
def test_thinning_keeps_the_ends_and_the_extremes(length, seed):
    values = np.random.default_rng(seed).standard_cauchy(length)
    kept = thin(values, bins=50)
    assert {0, length - 1, values.argmin(), values.argmax()} <= set(kept) and len(kept) <= 102
    assert (np.diff(kept) > 0).all()


@given(st.integers(-20, 20), st.integers(-(10**9), 10**9), st.sampled_from([1, 2, 5]))
def test_tick_labels_read_back_as_their_values(power, first, step):
    ticks = (first + np.arange(4)) * step * 10.0**power
    labels = [float(label.replace("−", "-")) for label in WholeValues().format_ticks(ticks)]
    np.testing.assert_allclose(labels, ticks, rtol=0, atol=1e-3 * 10.0**power)


def test_a_wrong_request_names_the_remedy():
    with pytest.raises(jaxcal.JaxcalError, match="Did you mean 'residuals'"):
        RESULT.plot("residual")
    with pytest.raises(jaxcal.JaxcalError, match="no plot 'pairs'"):
        as_fit(RESULT).plot("pairs")
    with pytest.raises(jaxcal.JaxcalError, match="channel, time, measured and best"):
        report.plot_fit(RESULT.draws)


def test_a_parameter_that_moves_nothing_gets_no_dark_cell():
    table = pd.DataFrame([[2.0, 1.0], [0.0, 0.001]], ["used", "unused"], ["x", "y"])
    shades = report.plot_influence(table).axes[0].images[0].get_array()
    assert shades[0].tolist() == [1, 0.5] and shades[1].max() < 0.05
