"""Convergence rates of functional aggregation (Carlier 2024, Table 3.2).

Each run is made on an instance where its bound is tight, with 5 experts unless it says otherwise. The optimum lies in
the interior of the simplex, on a face or at a vertex. The excess risk is known in closed form, and is averaged over
seeds before logarithms are taken. Runs 1 to 3 give a slope per step, and the others a log-log slope. Runs 14 to 16
concern mirror descent under strong convexity. Where no theory gives a slope, the prediction is a reference value from
an independent NumPy implementation.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy.linalg import helmert

from experiments.shared.instances import COSINES, EXACT_FACE, FACE, INTERIOR, VERTEX, follow, slope
from jaxcal import aggregation

BOUNDS = {"vertex": (VERTEX, 6.25), "interior": (INTERIOR, 2.5), "face": (FACE, 2.5)}
STEPS, EXPERTS, EXCESS = "steps", "experts M", "excess risk"


class Slopes:
    """Draws each curve in its run's figure, and keeps its slope."""

    def __init__(self, record):
        self.record, self.rows = record, []

    def begin(self, run, title, x_label=STEPS, y_label=EXCESS, x_scale="log"):
        self.run, self.axes = run, self.record.figure(f"run{run:02}", f"Run {run}: {title}.")
        self.axes.set(xlabel=x_label, ylabel=y_label, xscale=x_scale, yscale="log")

    def add(self, setting, x, y, predicted, basis="theory"):
        measured = slope(np.log(x) if self.axes.get_xscale() == "log" else x, y)
        self.axes.plot(x, y, ".-", label=f"{setting}: slope {measured:.3g}")
        self.axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="small")
        self.rows.append(
            {"run": self.run, "setting": setting, "predicted": predicted, "measured": measured, "basis": basis}
        )

    def judge(self, runs, source, claim, correction=""):
        rows = [row for row in self.rows if row["run"] in runs and np.isfinite(row["predicted"])]
        room = [0.01 * abs(row["predicted"]) if row["run"] <= 3 else 0.1 for row in rows]
        holds = all(abs(row["measured"] - row["predicted"]) <= most for row, most in zip(rows, room, strict=True))
        worst = max(rows, key=lambda row: abs(row["measured"] - row["predicted"]))
        subject = f"Of {len(rows)} slopes, the farthest from its prediction" if len(rows) > 1 else "The slope"
        evidence = f"{subject} is {worst['measured']:.3g}, against {worst['predicted']:.3g}.".replace("-", "−")
        self.record.claim(f"Carlier 2024, {source}", claim, holds, evidence, correction=correction)


def spaced(first, last):
    return np.geomspace(first, last, 10).round().astype(int)


def projected_by_k(scale, power):
    return aggregation.projected_descent(lambda k: scale / (k + 2) ** power, average=aggregation.weighted_average)


def mirror_by_k(scale, power, floor=0.0):
    return aggregation.mirror_descent(
        lambda k: scale / (k + 2) ** power, average=aggregation.weighted_average, floor=floor
    )


def mirror_constant(step, tail_of):
    """With ``tail_of`` 0, the average is uniform."""
    return aggregation.mirror_descent(step, average=aggregation.tail_average(tail_of))


def projected_constant(step, tail_of):
    return aggregation.projected_descent(step, average=aggregation.tail_average(tail_of))


@jax.jit
def squared_distances(hessian, optimum, step):
    """Of 1,000 projected steps on a quadratic risk, by automatic differentiation."""
    quadrature, kernel = jnp.full(len(optimum), 1 / len(optimum)), aggregation.projected_descent(step)

    def risk(weights):
        return quadrature @ jnp.sum((weights - optimum) @ hessian * (weights - optimum), axis=1) / 2

    def advance(state, _):
        state, _ = kernel.step(state, aggregation.path_gradient(risk, state.weights, quadrature))
        return state, quadrature @ jnp.sum((state.weights - optimum) ** 2, axis=1)

    return jax.lax.scan(advance, kernel.init(jnp.full_like(optimum, 0.2)), length=1000)[1]


def exact_gradients(slopes):
    def add(kappa, n_times, step=1.0):
        directions, curvatures, optimum = helmert(5), np.geomspace(1 / kappa, 1, 4), INTERIOR.optimum(n_times, 5)
        k = np.linspace(5 * kappa, 10 * kappa, 11).astype(int)
        distances = np.asarray(squared_distances(directions.T * curvatures @ directions, optimum, step))[k - 1]
        modes = (1 - step * curvatures) ** (2 * k[:, None]) @ np.mean((optimum @ directions.T) ** 2, axis=0)
        slopes.add(
            f"κ = {kappa}, N = {n_times}", k, distances, 2 * np.log(1 - 1 / kappa) if step == 1 else slope(k, modes)
        )

    axes = {"y_label": "squared distance", "x_scale": "linear"}
    slopes.begin(1, "projected descent with exact gradients, at condition number κ", **axes)
    for kappa in (10, 100):
        add(kappa, 16)
    slopes.begin(2, "the rate is the same on grids of N times", **axes)
    for kappa in (10, 100):
        for n_times in (16, 128, 1024):
            add(kappa, n_times)
    slopes.begin(3, "the rate degrades with N if the gradient keeps its quadrature weight", **axes)
    for n_times in (16, 128, 1024):
        add(10, n_times, step=1 / n_times)


def sampled_projected(slopes, record):
    last = record.size(1000, 10_000)
    k = spaced(last / 30, last)
    run = partial(follow, record.seed(0), INTERIOR, steps=k, n_seeds=record.size(32, 400), n_times=4)
    slopes.begin(4, "projected descent with sampled gradients and the step 2/(k+1), interior")
    curves = run(projected_by_k, (2.0, 1.0))
    slopes.add("last iterate", k, curves.last, -1)
    slopes.add("weighted average", k, curves.average, -1)
    slopes.begin(5, "a constant step stalls")
    stalled = run(projected_by_k, (0.01, 0.0)).last
    slopes.add("step 0.01", k, stalled, 0)
    slopes.axes.set_ylim(1e-4, 1e-1)
    slopes.begin(6, "the convexity is overestimated tenfold")
    slopes.add("step 0.2/(k+1)", k, run(projected_by_k, (0.2, 1.0)).last, -0.4)

    slopes.begin(7, "with cosine noise, the error does not depend on the grid", "times N", "k × squared distance")
    grids, late = record.size((8, 16), (8, 64, 512)), spaced(last / 10, last / 5)
    on_grid = partial(follow, 0, COSINES, projected_by_k, (2.0, 1.0), late, n_seeds=16)
    levels = [np.mean(2 * late * on_grid(n_times=n).last) for n in grids]
    slopes.add("against N", grids, levels, 0)
    slopes.axes.set_ylim(0.1, 10)
    record.numbers(run4_level=np.mean(2 * k * curves.last), run5_level=2 * stalled[-5:].mean(), run7_levels=levels)

    slopes.begin(15, "mirror descent with a floor δ = 0.1, interior")
    slopes.add("floor, step 2/(δ(k+1))", k, run(partial(mirror_by_k, floor=0.1), (20.0, 1.0)).average, -1)
    slopes.begin(16, "mirror descent with no floor, interior")
    slopes.add("no floor, step 2/(k+1)", k, run(mirror_by_k, (2.0, 1.0)).average, -0.62, "reference")


def sampled_mirror(slopes, record):
    totals = record.size((100, 300, 1000), (1000, 3000, 10_000, 30_000))
    run = partial(follow, record.seed(1), n_seeds=record.size(16, 100), n_times=5, n_draws=totals[-1])

    def add(name, tail, predicted, basis="reference"):
        instance, bound = BOUNDS[name]
        settings = [(aggregation.mirror_step(5, total, bound), tail * total) for total in totals]
        excess = [
            run(instance, mirror_constant, s, [total]).average[0] for s, total in zip(settings, totals, strict=True)
        ]
        slopes.add(name, totals, excess, predicted, basis)
        return np.array(excess) / (bound * np.sqrt(2 * np.log(5) / np.array(totals)))

    slopes.begin(8, "mirror descent with the theorem's step and a uniform average; a fresh run for each point")
    record.numbers(run8_share_of_bound=add("vertex", False, -0.5, "theory"))
    slopes.begin(9, "the same is faster than its bound away from a vertex")
    add("interior", False, -0.96)
    add("face", False, -0.70)
    slopes.begin(10, "averaging only the last half")
    add("interior", True, -0.93)
    add("face", True, -0.97)
    add("vertex", True, np.nan, "reference: steeper than -3")


def many_experts(slopes, record):
    total, counts = record.size(400, 4000), np.array(record.size((8, 32), (8, 32, 128, 512)))

    def excesses(kernel, step, m):
        run = partial(follow, record.seed(2), VERTEX, kernel, steps=[total], n_seeds=6, n_times=1, n_experts=m)
        return [run((factor * step, 0)).average[0] for factor in (1, 4, 16, 64)]

    mirror = np.array([excesses(mirror_constant, aggregation.mirror_step(m, total, 6.25), m) for m in counts])
    projected = np.array(
        [excesses(projected_constant, aggregation.projected_step(m, total, 6.25 * m**0.5), m) for m in counts]
    )
    slopes.begin(11, "mirror descent with M experts, vertex", "log M")
    slopes.add("against log M", np.log(counts), mirror[:, 0], 0.5)
    slopes.begin(12, "projected descent with M experts, vertex", EXPERTS)
    slopes.add("all M (saturates)", counts, projected[:, 0], 0.4, "reference")
    slopes.add("M up to 128", counts[:3], projected[:3, 0], 0.5)
    slopes.begin(13, "the best of 1, 4, 16 and 64 times the step", EXPERTS)
    slopes.add("mirror", counts, mirror.min(axis=1), 0.23, "reference")
    slopes.add("projected", counts, projected.min(axis=1), 0.6, "reference")
    record.numbers(experts=counts, run11_excess=mirror[:, 0], run12_excess=projected[:, 0])
    record.numbers(run13_mirror=mirror.min(axis=1), run13_projected=projected.min(axis=1))


def exact_mirror(slopes, record):
    k = spaced(*record.size((1e3, 1e4), (1e4, 1e5)))
    run = partial(follow, 0, EXACT_FACE, mirror_by_k, steps=k, n_seeds=1, n_times=5)
    slopes.begin(14, "mirror descent with exact gradients has no linear rate, face")
    slopes.add("step 2/(k+1)", k, run((2.0, 1.0)).last, -0.18, "reference")
    slopes.add("step 1", k, run((1.0, 0.0)).last, -2)


def run(record):
    slopes = Slopes(record)
    with jax.enable_x64(True):
        exact_gradients(slopes)
        for runs in (sampled_projected, sampled_mirror, many_experts, exact_mirror):
            runs(slopes, record)
    table = pd.DataFrame(slopes.rows).sort_values("run", kind="stable")
    record.table("rates", table.drop(columns="basis"), "Predicted and measured slopes.", csv="rates.csv")
    record.table("basis", table[["run", "setting", "basis"]], "Where each predicted slope comes from.")
    slopes.judge(
        (1, 2),
        "Theorem 3.3",
        "Projected descent with exact gradients converges linearly.",
        "The exp(−K) of Table 3.2 is exp(−K/κ).",
    )
    slopes.judge(
        (4, 5, 7),
        "Proposition 3.5",
        "With sampled gradients it converges as 1/K.",
        "The step must be 2/(μ(k+1)); a constant one stalls.",
    )
    slopes.judge(
        (8,),
        "Theorem 3.2",
        "Mirror descent converges as 1/√K.",
        "Its ν is a bound on the sampled gradient, not the smoothness.",
    )
    slopes.judge(
        (11, 12, 13),
        "section 3.4.2",
        "Mirror descent suits the simplex: its error grows more slowly with the number of experts.",
    )
    slopes.judge(
        (14, 15, 16),
        "section 3.5 (left open; our argument is not refereed)",
        "Under strong convexity, mirror descent can reach 1/K.",
        "The weights need a floor; projected descent's schedule alone fails.",
    )
