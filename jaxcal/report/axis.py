"""Labels and scales that suit a series: dates, a sweep's own name, and logarithms."""

import math

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes

from jaxcal.data.axis import Axis
from jaxcal.report.grid import log_axis

_LEAST_DATED = 600  # seconds; a shorter test reads better by its own times
_FEWEST = 5  # samples from which a spacing can be told


def draw_axis(panel: Axes, axis: Axis, time: np.ndarray) -> np.ndarray:
    """Set up a panel's x axis for these rising times, and return where to draw them."""
    if axis.is_dated and np.ptp(time) * axis.seconds >= _LEAST_DATED:
        zone = axis.dates(0).tz
        ticks = dates.AutoDateLocator(zone, minticks=3, maxticks=7)
        panel.xaxis.set_major_locator(ticks)
        labels = dates.ConciseDateFormatter(ticks, zone)
        labels.formats[2] = labels.zero_formats[2] = labels.zero_formats[3] = "%d %b"  # each day names its month
        labels.offset_formats[2] = "%Y"
        panel.xaxis.set_major_formatter(labels)
        panel.set_xlabel("date" if zone is None else f"date ({zone})")
        return dates.date2num(axis.instants(time))
    if axis.is_dated:
        panel.set_xlabel(f"time ({axis.unit or 's'}) since {axis.text(0)}")
        return time
    start = math.floor(time[0]) if axis.is_time and abs(time[0]) > max(1e4, 10 * np.ptp(time)) else 0
    panel.set_xlabel(f"{axis.label} since {start}" if start else axis.label)
    if is_logarithmic(time):
        panel.update_datalim([(time[time > 0][0], 1), (time[-1], 1)], updatey=False)
        log_axis(panel.xaxis, 7, zero=time[0] == 0)
    return time - start


def is_logarithmic(time: np.ndarray) -> bool:
    """Whether rising samples span a decade about evenly in the logarithm. A control at 0 may precede two decades."""
    positive = np.unique(time[time > 0])
    if time[0] < 0 or len(positive) < _FEWEST or positive[-1] < (10 if time[0] else 100) * positive[0]:
        return False
    linear, logarithmic = (
        np.abs((one - one[0]) / np.ptp(one) - np.linspace(0, 1, len(one))).max() for one in (positive, np.log(positive))
    )
    return bool(logarithmic < min(0.15, linear / 2))


def grows_in_proportion(values: np.ndarray, errors: np.ndarray) -> bool:
    """Whether positive values span decades, and their errors grow about as they do."""
    known = np.isfinite(values + errors)
    values, errors = values[known], np.abs(errors[known])
    if len(values) < _FEWEST or not 0 < 100 * values.min() <= values.max():
        return False
    lowest, *_, highest = np.array_split(np.argsort(values), 3 if len(values) < 60 else 5)
    (small, large), (fine, coarse) = ([np.median(one[rows]) for rows in (lowest, highest)] for one in (values, errors))
    return bool(large > 3 * small and coarse > fine * (large / small) ** 0.6)
