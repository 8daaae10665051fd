"""The three solvers of Table 3.2, with the theorems' steps, on the errors of real experts."""

import jax
import numpy as np

from experiments.shared.instances import Instance, follow, slope
from jaxcal import aggregation


def _sampled_projected(convexity):
    return aggregation.projected_descent(aggregation.decaying_step(convexity), average=aggregation.weighted_average)


def _sampled_mirror(step):
    return aggregation.mirror_descent(step, average=aggregation.uniform_average)


@jax.enable_x64(True)
def real_rates(record, name, errors, axes):
    """Rows of a table for errors ``(n, T, M)``. The excess is a share of the least risk, and steps vary with time."""
    n_scenarios, n_times, n_experts = errors.shape
    totals = np.array(record.size((30, 100, 300), (1000, 3000, 10_000, 30_000)))
    moments = aggregation.error_moments(errors)
    best = np.asarray(aggregation.solve(moments).weights)
    convexity, smoothness, _, bound = (np.asarray(x)[:, None] for x in aggregation.risk_constants(errors))
    convexity = np.maximum(convexity, 1e-15 * smoothness)
    errors = jax.numpy.asarray(errors)

    def risk(weights):
        return (weights * aggregation.exact_gradient(moments, weights)).sum() / 2

    def sampled_gradient(_, weights, draws):
        return aggregation.sampled_gradient(errors[(draws[0] * n_scenarios).astype(int)][None], weights)

    sampled = Instance(lambda *_: best, sampled_gradient, lambda best, weights: risk(weights) / risk(best) - 1)
    exact = sampled._replace(gradient=lambda _, weights, draws: aggregation.exact_gradient(moments, weights))
    sizes = {"n_times": n_times, "n_experts": n_experts, "n_draws": totals[-1], "n_seeds": record.size(2, 8)}
    seed, mirror_steps = record.seed(0), [aggregation.mirror_step(n_experts, k, bound) for k in totals]
    curves = {
        "projected, exact": follow(
            seed, exact, aggregation.projected_descent, (1 / smoothness,), totals, **sizes | {"n_seeds": 1}
        ).last,
        "projected, sampled": follow(seed, sampled, _sampled_projected, (convexity,), totals, **sizes).average,
        "mirror, sampled": [
            follow(seed, sampled, _sampled_mirror, (step,), [k], **sizes).average[0]
            for k, step in zip(totals, mirror_steps, strict=True)
        ],
    }
    rows = []
    for solver, excess in curves.items():
        excess = np.maximum(excess, 1e-12)  # rounding
        axes.loglog(totals, excess, ".-", label=solver)
        converged = excess[-1] == 1e-12
        rows.append(
            {
                "experts": name,
                "median κ": np.median(smoothness / convexity),
                "solver, gradients": solver,
                "log-log slope": np.nan if converged else slope(np.log(totals), excess),
                "final excess": excess[-1],
            }
        )
    axes.set(title=name, xlabel="steps", ylabel="excess / least risk")
    if not axes.figure.legends:
        axes.figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return rows
