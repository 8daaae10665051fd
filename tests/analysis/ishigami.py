"""The Ishigami function (7, 0.1) on the unit cube, and its published indices."""

import numpy as np

FIRST, TOTAL, SECOND_13 = [0.3139, 0.4424, 0.0], [0.5576, 0.4424, 0.2437], 0.2437


def ishigami(quantiles):
    x = np.pi * (2 * np.asarray(quantiles) - 1)
    return np.sin(x[..., 0]) * (1 + 0.1 * x[..., 2] ** 4) + 7 * np.sin(x[..., 1]) ** 2
