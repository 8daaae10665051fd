"""Aggregation accuracy.

Every method runs with its defaults. The collinear experts share an error that is 100 or 10,000 times their own, either
alike or with both signs, so that a blend can cancel it.
Smoothing is fitted on 10 scenarios of 7 experts whose accuracy drifts over 200 times,
and scored on 1,000 fresh ones; the figure is the mean of 10 repeats.
For the 65 daily load forecasts, a whole calendar week is a scenario and its days are the times. One split fits on the
first 70% of the weeks and scores the rest. The other holds out every third week.
"""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

from benchmarks.harness import Row
from benchmarks.load_experts import daily, weekly
from benchmarks.public_data import public_data
from jaxcal import aggregation

KEY = jax.random.key(0)
fit = partial(aggregation.fit_weights, KEY)
SMOOTH = {
    "kernel smoothing, cross-validated": partial(fit, smoothing="cv"),
    "splines, cross-validated": partial(aggregation.fit_spline_weights, KEY),
}
METHODS = {
    "uniform": lambda predictions, _: np.full(predictions.shape[1:], 1 / predictions.shape[2]),
    **{method: partial(fit, method=method) for method in ("exact", "projected", "mirror")},
    "constant weights": partial(fit, smoothing=np.inf),
    **SMOOTH,
    "hybrid 1": aggregation.hybrid_weights,
    "hybrid 2": partial(aggregation.hybrid_weights, keep=3),
    "EWA, cross-validated": partial(aggregation.ewa_weights, KEY),
}


def rmse(weights, predictions, targets=0.0):
    return float(np.sqrt(np.mean((np.sum(np.asarray(weights) * predictions, axis=-1) - targets) ** 2)))


def solver_rows() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    for n_experts in (7, 64):
        own, common = rng.standard_normal((100, 4, n_experts)), rng.standard_normal((100, 4, 1))
        signed = common * np.linspace(-1, 2, n_experts)
        families = {
            "independent or collinear": [own, common + 1e-2 * own, common + 1e-4 * own, signed + 1e-2 * own],
            "cancelling at 10,000 to 1": [signed + 1e-4 * own],
        }
        for family, problems in families.items():
            case, (gaps, *descents) = f"{n_experts} experts, {family}", zip(*map(solver_scores, problems), strict=True)
            yield Row(f"exact, {case}", "worst gap / tr C", max(gaps), target="under 1e-8")
            for method, scores in zip(("projected", "mirror"), descents, strict=True):
                excess, handed_over = 100 * np.max(scores, axis=0)
                yield Row(f"{method}, {case}", "worst excess risk, %", excess, target="under 2")
                yield Row(f"{method}, {case}", "times left to the exact solver, %", handed_over)


def solver_scores(errors):
    moments = np.asarray(aggregation.error_moments(errors))
    best, gap = map(np.asarray, aggregation.solve(moments))
    yield np.max(gap / np.trace(moments, axis1=1, axis2=2))
    for method in ("projected", "mirror"):
        weights = np.asarray(fit(errors, 0 * errors[..., 0], method))
        is_exact = np.isclose(weights, best, rtol=0, atol=1e-9).all(axis=1) & (best.max(axis=1) < 1)
        yield (rmse(weights, errors) / rmse(best, errors)) ** 2 - 1, is_exact.mean()


def smoothing_rows() -> Iterator[Row]:
    rng, zeros = np.random.default_rng(0), np.zeros((10, 200))
    deviations = 1 + 0.7 * np.cos(2 * np.pi * (np.linspace(0, 1, 200)[:, None] + np.arange(7) / 7))
    samples, fresh = (deviations * rng.standard_normal((*shape, 200, 7)) for shape in ((10, 10), (1000,)))
    raw = np.mean([rmse(fit(errors, zeros), fresh) for errors in samples])
    for name, method in SMOOTH.items():
        smooth = np.mean([rmse(method(errors, zeros), fresh) for errors in samples])
        yield Row(f"10 scenarios, {name}", "fresh RMSE", smooth, "raw weights", raw, "over 1x")
    yield Row(
        "10 scenarios, the true best weights",
        "fresh RMSE",
        rmse(deviations**-2 / np.sum(deviations**-2, 1, keepdims=True), fresh),
    )


def load_rows(folder) -> Iterator[Row]:
    forecasts, load = weekly(folder)
    weights = fit(forecasts[None], load[None], smoothing=np.inf)
    yield Row("weekly load, constant weights", "RMSE, MW", rmse(weights, forecasts, load), "published", 1442, "1x")
    forecasts, load = daily(folder, by_week=True)
    weeks = np.arange(len(load))
    for split, fitted in (("later weeks", weeks < 0.7 * len(weeks)), ("every third week", weeks % 3 < 2)):
        past, held_out = (forecasts[fitted], load[fitted]), (forecasts[~fitted], load[~fitted])
        single = min(np.eye(65), key=lambda expert: rmse(expert, *past))
        for name, method in METHODS.items():
            error = rmse(method(*past), *held_out)
            yield Row(
                f"daily load, {split}: {name}",
                "held-out RMSE, MW",
                error,
                "best expert in fitting",
                rmse(single, *held_out),
            )


def run() -> Iterator[Row]:
    with jax.enable_x64(True):
        yield from solver_rows()
        yield from smoothing_rows()
        yield from load_rows(public_data("opera-load"))
