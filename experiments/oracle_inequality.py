"""The oracle inequality of Mangeant and Rachdi (2012), for the log contrast.

With n observations and m runs, it bounds the excess risk, with high probability, by constants times 1/√n and 1/√m and a
bias term. The slides give no constants, so only the rates can be tested. The observations are standard normal and the
model is θ₁ + θ₂X with a standard normal X, so the excess risk is a Kullback–Leibler divergence with a closed form. The
figure of merit is its 90% quantile over repeats, as n and m grow together and as each grows alone.
"""

import jax
import numpy as np
from jax.tree_util import Partial

from experiments.shared.verdicts import Interval, bootstrap, every
from jaxcal.analysis import fit_contrast, log_contrast

SOURCE = "Mangeant and Rachdi (2012)"


def line(x, theta):
    return theta[0] + theta[1] * x


def excess_risks(rng: np.random.Generator, n: int, m: int, n_repeats: int) -> np.ndarray:
    def fit() -> np.ndarray:
        x, y = rng.standard_normal(m), rng.standard_normal(n)
        as_printed = Partial(log_contrast, bandwidth=1.06 * y.std(ddof=1) * m**-0.2)
        options = {"contrast": as_printed, "n_starts": 1, "n_bootstrap": 0}
        return fit_contrast(jax.random.key(0), line, x, y, [(-2, 2), (0.2, 3)], **options).theta

    centre, sd = np.transpose([fit() for _ in range(n_repeats)])
    return np.log(sd) + (1 + centre**2) / (2 * sd**2) - 0.5


def run(record) -> None:
    rng, sizes, n_repeats = (
        np.random.default_rng(record.seed(0)),
        record.size((16, 32), (16, 64, 256)),
        record.size(5, 200),
    )
    large = record.size(32, 1024)
    paths = {
        "n = m": [(size, size) for size in sizes],
        f"n, with m = {large:,}": [(size, large) for size in sizes],
        f"m, with n = {large:,}": [(large, size) for size in sizes],
    }
    axes = record.figure("excess", "The 90% quantile of the excess risk, as the observations n and the runs m grow.")
    slopes: dict[str, Interval] = {}
    for name, cells in paths.items():
        risks = np.array([excess_risks(rng, n, m, n_repeats) for n, m in cells])

        def slope(rows: np.ndarray, risks: np.ndarray = risks) -> float:
            return np.polyfit(np.log(sizes), np.log(np.quantile(risks[:, rows], 0.9, axis=1)), 1)[0]

        slopes[name] = bootstrap(slope, n_repeats)
        axes.loglog(sizes, np.quantile(risks, 0.9, axis=1), "o-", label=name)
    axes.loglog(
        sizes,
        axes.lines[0].get_ydata()[0] * (np.array(sizes) / sizes[0]) ** -0.5,
        "k--",
        lw=1,
        label="the bound's rate",
    )
    axes.minorticks_off()
    axes.set(xlabel="sample size", ylabel="excess risk", xticks=sizes, xticklabels=sizes, ylim=(0.01, 1))
    axes.figure.legend(loc="outside right center", frameon=False)
    rows = [{"growing": name, **found._asdict()} for name, found in slopes.items()]
    record.table("slopes", rows, "The log-log slope of that quantile, with a 95% interval.")
    record.claim(
        SOURCE,
        "With high probability, the excess risk falls at least as fast as 1/√n + 1/√m.",
        every(*(found.below(-0.5) for found in slopes.values())),
        "The bound's log-log slope is −0.5. The 90% quantile has "
        + "; ".join(f"{found:.2f} in {name}" for name, found in slopes.items())
        + ". The slides give no constants to test.",
    )
