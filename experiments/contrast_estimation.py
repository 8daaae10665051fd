"""Contrast estimation: the toy's densities, mean prediction, and the fuel masses.

The examples of Mangeant and Rachdi (2012). The toy is fitted to samples of 50 by regression and by the log contrast,
and each fit's density, smoothed by the contrast's bandwidth, is compared with the true one. Mean prediction uses
Y = X + noise with features (1, X). The fuel model's constants and input ranges are assumed, not published.
"""

import jax
import numpy as np
import pandas as pd
from jax.tree_util import Partial
from scipy import stats

import jaxcal
from experiments.harness import Record
from experiments.shared.verdicts import every, mean
from jaxcal.analysis import fit_contrast, log_contrast, output_density
from jaxcal.examples import fuel, toy

SOURCE = "Mangeant and Rachdi (2012)"
N = 50
GRID = np.linspace(-1.6, 1.6, 321)
NORMAL = stats.norm.ppf((np.arange(10_000) + 0.5) / 10_000)


def run(record: Record) -> None:
    toy_densities(record)
    mean_prediction(record)
    fuel_fit(record)


@jax.jit
def log_density(outputs, bandwidth):
    return output_density(outputs, bandwidth).log_prob(GRID[:, None])


def toy_densities(record):
    log_true = np.asarray(log_density(np.sin(NORMAL), toy.NOISE), float)
    sizes, rows = record.size({1000: 3}, {1000: 30, 10_000: 10}), []
    caption = "The toy's true density, and both fits to the first sample of 50."
    panels = record.figure("toy", caption, 1, len(sizes), sharey=True, squeeze=False)[0]
    for axes, (m, n_samples) in zip(panels, sizes.items(), strict=True):
        axes.plot(GRID, np.exp(log_true), color="0.4", label="true")
        for seed in range(n_samples):
            data_key, input_key, fit_key = jax.random.split(jax.random.key(record.seed(seed)), 3)
            x, y = toy.observe(data_key, N)
            bandwidth = 1.06 * np.std(y, ddof=1) * m**-0.2
            for contrast, inputs in (("regression", x), ("log", jax.random.normal(input_key, (m,)))):
                as_printed = Partial(log_contrast, bandwidth=bandwidth) if contrast == "log" else contrast
                options = {"contrast": as_printed, "n_starts": 2, "n_bootstrap": 0}
                fit = fit_contrast(fit_key, toy.model, inputs, y, toy.BOUNDS, **options)
                log_fit = log_density(toy.model(NORMAL, fit.theta), bandwidth)
                divergence = np.trapezoid(np.exp(log_true) * (log_true - log_fit), GRID)
                thetas = dict(zip(("θ1", "θ2", "θ3"), fit.theta, strict=True))
                rows.append({"m": m, "seed": seed, "contrast": contrast, "KL": divergence, **thetas})
                if not seed:
                    axes.plot(GRID, np.exp(log_fit), label=contrast)
        axes.set(title=f"m = {m:,}", xlabel="output y")
    panels[0].set_ylabel("density")
    panels[0].legend(fontsize=8, loc="upper center")
    fits = pd.DataFrame(rows)
    groups = fits.drop(columns="seed").groupby(["m", "contrast"])
    medians = groups.median().assign(**{"sd of θ2": groups["θ2"].std(), "samples": groups.size()})
    record.table("toy", medians.reset_index(), "Medians over samples: the divergence from the true density, and θ.")
    divergences = fits.pivot(index=["m", "seed"], columns="contrast", values="KL")
    gains = {m: mean(rows["log"] - rows["regression"]) for m, rows in divergences.groupby("m")}
    record.claim(
        SOURCE,
        "Fitting by the log contrast predicts the toy's density better than least squares.",
        every(*(gain.below(0) for gain in gains.values())),
        "Its divergence from the true density, less that of regression, is "
        + " and ".join(f"{gain:.3f} at m = {m:,}" for m, gain in gains.items())
        + ". The slides show one sample.",
    )


def line(x, theta):
    return theta[0] + theta[1] * x


def mean_prediction(record):
    """With a centred X, each fit predicts the mean by its intercept."""
    rng, errors = np.random.default_rng(record.seed(0)), {"mean": [], "regression": []}
    for x, noise in rng.standard_normal((record.size(40, 1000), 2, N)):
        for contrast, inputs in (("mean", NORMAL[100::200] - NORMAL[100::200].mean()), ("regression", x)):
            options = {"contrast": contrast, "n_starts": 1, "n_bootstrap": 0}
            fit = fit_contrast(jax.random.key(0), line, inputs, x + noise, [(-3, 3)] * 2, **options)
            errors[contrast].append(N * fit.theta[0] ** 2)
    exact = {"mean": 2.0, "regression": 1 + 1 / (N - 3)}
    rows = [{"contrast": c, "n × MSE": np.mean(e), "se": stats.sem(e), "exact": exact[c]} for c, e in errors.items()]
    record.table("mean_prediction", rows, "The error of the predicted mean, from 50 observations.")
    record.claim(
        SOURCE,
        "In a well-specified linear model, the mean contrast predicts the mean no worse than regression.",
        mean(np.subtract(*errors.values())).below(0),
        "n × MSE is "
        + " and ".join(f"{r['n × MSE']:.2f} ± {r['se']:.2f} ({r['contrast']})" for r in rows)
        + ", as the exact values predict.",
    )


def fuel_fit(record):
    settings = {
        "fixed SFC, mean contrast": ({**fuel.PARAMETERS, "sfc_sd": 0.0}, "mean", None),
        "random SFC, log contrast": (fuel.PARAMETERS, "log", None),
        "the same, from 100 black-box runs": (fuel.PARAMETERS, "log", 100),
    }
    axes = record.figure("fuel", "The 32 fuel masses and the fitted models, under assumed inputs.")
    axes.hist(fuel.MASSES, 8, density=True, color="0.85", label="observed")
    rows, fits, grid = [], {}, np.linspace(7400, 8250, 200)
    for (name, (parameters, contrast, budget)), style in zip(settings.items(), ("-", "-", "--"), strict=True):
        options = {"contrast": contrast, "budget": budget, "n_bootstrap": record.size(10, 200), "progress": False}
        fits[name] = fit = jaxcal.fit_distribution(
            fuel.fuel_mass, parameters, fuel.ASSUMED_INPUTS, fuel.MASSES, **options
        )
        rows += [{"fit": name, **row} for row in fit.parameters.reset_index().to_dict("records")]
        axes.plot(grid, stats.gaussian_kde(fit.simulated)(grid), style, label=name)
    axes.set(xlabel="fuel mass (kg)", ylabel="density (1/kg)")
    axes.legend(fontsize=8)
    record.table(
        "fuel", rows, "The SFC and its standard deviation in mg/(N·s), with 95% intervals. Inputs are assumed."
    )
    fixed, random, _ = fits.values()
    worst = {name: fuel.ASSUMED_INPUTS[name][0] for name in ("speed", "lift_to_drag")}
    unreached = int(np.sum(fuel.fuel_mass({**fixed.best, **worst, "scatter": 0}) < fuel.MASSES))
    low, high = random.parameters.loc["sfc", ["low", "high"]]
    record.claim(
        SOURCE,
        "The 32 fuel masses identify the specific fuel consumption.",
        high - low < 0.05 * random.best["sfc"],
        f"It is {random.best['sfc']:.2f} mg/(N·s), from {low:.2f} to {high:.2f}; the slides give no value. A fixed "
        f"one ({fixed.best['sfc']:.2f}) cannot produce the {unreached} largest masses.",
        correction="The formula and its inputs are assumed, and the consumption varies between flights.",
    )
