"""The calibration study (Carlier 2024, Tables 1.1 and 4.1 to 4.3, Figures 1.2, 1.3, 2.1, 4.1, 4.2 and 4.4 to 4.7).

Every method calibrates the bundled braking simulator to one synthetic track record, over ten seeds. The thesis's
methods work on one surrogate of 4,500 runs. That is the time-shift network here, which is more accurate than the
thesis's CNN; the weak surrogate is a forest. The score is the thesis's s-RMSE, with each series standardised by its own
moments and the norm taken over the channels. jaxcal's fit and calibrate do not aim at that score, so their own s-RMSE
is listed too. The thesis leaves these open: Algorithm 4 takes independent noise at the best fit's variances and stops
early at temperature 0.01, rejection ABC keeps 1% of 20,000 draws, and RD-SMC has at most 100 rounds. The priors are cut
to the design box, except where stated.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpyro.distributions import Normal

import jaxcal
from experiments.shared import calibration_plots as plots
from experiments.shared import experts
from experiments.shared.calibration import METHODS, QUICK, Effort, Task, own_score
from jaxcal import analysis, losses, samplers
from jaxcal.examples import braking

SOURCE = "Carlier 2024"
OURS = ("jaxcal fit", "jaxcal calibrate")
THESIS = ("least RMSE", "Powell", "rejection ABC", "Alg 4, mean", "Alg 4, mode", "Alg 4, early stop", *plots.RD_SMC)
BY_CHANNEL = [f"s-RMSE of {name}" for name in braking.CHANNELS]  # "gap" alone is also a diagnostic
TRACK = braking.track_record()
MEASURED = jnp.asarray(experts.stacked(TRACK))


def pick(channels):
    return jnp.stack([channels[name] for name in braking.CHANNELS], axis=-1)


def task(model: str, quick: bool) -> Task:
    noise = list(braking.TRACK_NOISE.values()), braking.TRACK_CORRELATION
    effort = QUICK if quick else Effort()
    return Task(experts.emulator(model, quick), pick, MEASURED, braking.BOUNDS, own_score, noise, effort)


def estimates(record, strong: Task, n_design: int) -> pd.DataFrame:
    rows = []
    for seed in map(record.seed, range(record.size(1, 10))):
        rows.append(("nominal", 1, strong.nominal))
        for method in METHODS:
            rows += [(name, n_design + 1, theta) for name, theta in method(strong, jax.random.key(seed)).items()]
        for name, function, budget in zip(OURS, (jaxcal.fit, jaxcal.calibrate), (60, 200), strict=True):
            budget = record.size(20, budget)
            found = function(braking.simulate, braking.PRIORS, TRACK, budget=budget, seed=seed, progress=False)
            rows.append((name, found.n_runs, list(found.best.values())))
    return pd.DataFrame([(*row[:2], np.asarray(row[2], "f")) for row in rows], columns=["method", "runs", "theta"])


@jax.jit
def judge(predict, thetas, held_out):
    others = jax.vmap(braking.series)(held_out), jax.vmap(predict)(held_out)

    def one(theta):
        real, emulated = braking.series(theta), predict(theta)
        check = analysis.check_emulator(own_score, MEASURED, real, emulated, *others)
        by_channel = jax.vmap(own_score, 1)(MEASURED, real)
        scores = {"on surrogate": own_score(MEASURED, emulated), "on simulator": own_score(MEASURED, real)}
        scores |= {
            "jaxcal's s-RMSE": losses.s_rmse(MEASURED, real),
            **dict(zip(BY_CHANNEL, by_channel, strict=True)),
        }
        return scores | dict(zip(("gap", "model error", "gap rank", "model error rank"), check, strict=False)), check[
            4:
        ]

    return jax.lax.map(one, thetas)


@jax.jit
def scores_of(thetas):
    return jax.lax.map(lambda theta: own_score(MEASURED, braking.series(theta)), thetas, batch_size=200)


def run(record) -> None:
    inputs = [
        {"input": name, "nominal": braking.NOMINAL[name], "low": low, "high": high, "prior sd": braking.PRIOR_SD[name]}
        for name, (low, high) in braking.BOUNDS.items()
    ]
    record.table("inputs", inputs, "Inputs, design intervals and Gaussian priors (Tables 1.1 and 4.1).")

    strong, n_design = task("time-shift", record.quick), experts.emulator("time-shift", record.quick).n_runs
    found = estimates(record, strong, n_design)
    held_out = np.column_stack(list(experts.design("test", record.quick)[0].values()))
    scores, spreads = jax.device_get(judge(strong.predict, np.stack(found["theta"]), held_out))
    found = found.assign(**scores)
    pool = np.asarray(scores_of(np.random.default_rng(0).uniform(*strong.box, (record.size(1000, 100_000), 8))))
    found["random runs to match"] = np.asarray(analysis.random_runs_to_match(pool, found["on simulator"].to_numpy()))
    groups = found.drop(columns="theta").groupby("method", sort=False)
    median, sd = groups.median(), groups.std()
    typical = {
        name: rows.sort_values("on simulator")["theta"].iloc[len(rows) // 2] for name, rows in found.groupby("method")
    }

    table = median[["runs", "on surrogate", "on simulator", "jaxcal's s-RMSE", "random runs to match"]].copy()
    table.loc[list(OURS), "on surrogate"] = np.nan
    table.insert(2, "sd on surrogate", sd["on surrogate"].where(table["on surrogate"].notna()))
    table.insert(4, "sd on simulator", sd["on simulator"])
    caption = "Median and sd over seeds (Table 4.2). No number of random runs is given where the pool has no match."
    record.table("scores", table.reset_index(), caption)
    channels = median[BY_CHANNEL].join(sd[BY_CHANNEL].add_prefix("sd, "))
    record.table("channels", channels.reset_index(), "Median and sd over seeds, by channel (Table 4.3).")
    errors = median.drop(index=["nominal", *OURS])[["gap", "gap rank", "model error", "model error rank"]]
    record.table("surrogate_error", errors.reset_index(), "Median gap and model error, and ranks among held-out runs.")
    record.numbers(best_of_pool=pool.min(), pool=len(pool), design_runs=n_design)

    weak = task("forest", record.quick)
    on_weak = samplers.hill_climb(jax.random.key(0), weak.loss, *weak.box, n_steps=weak.effort.steps).position
    typical |= {"weak surrogate": on_weak, "strong surrogate": typical["hill climbing"]}
    plots.draw_runs(record, MEASURED, typical, errors.join(median["on simulator"])["on simulator"].nsmallest(2).index)
    plots.draw_errors(record, [spread[0] for spread in spreads], median)
    plots.draw_random_search(record, pool, median)
    claims(record, median, float(scores_of(on_weak[None])[0]))


def claims(record, median: pd.DataFrame, on_weak: float) -> None:
    real, emulated = median.loc[list(THESIS), "on simulator"], median.loc[list(THESIS), "on surrogate"]
    full, early, uncut = (median.loc[f"Alg 4, {name}"] for name in ("mean", "early stop", "uncut prior"))
    nominal, climbed = median.loc[["nominal", "hill climbing"], "on simulator"]
    matched = median.loc["RD-SMC, mode", "random runs to match"]

    def claim(where: str, text: str, holds: bool, evidence: str) -> None:
        record.claim(f"{SOURCE}, {where}", text, holds, evidence)

    evidence = f"The nominal run scores {nominal:.4f}, and the thesis's methods {real.min():.4f} to {real.max():.4f}."
    claim("Figure 1.3", "Calibration improves on the nominal run.", real.max() < nominal, evidence)
    evidence = (
        f"Hill climbing scores {climbed:.4f} on the simulator after the network, and {on_weak:.4f} after the forest."
    )
    claim("Figure 2.1", "A stronger surrogate gives a better calibration.", climbed < on_weak, evidence)
    evidence = f"{real['Powell']:.4f} against {real['least RMSE']:.4f} on the simulator."
    claim(
        "Table 4.2",
        "Minimising s-RMSE scores better than minimising RMSE.",
        real["Powell"] < real["least RMSE"],
        evidence,
    )
    evidence = (
        f"{emulated.idxmin()} leads with {emulated.min():.4f}; Algorithm 4's mean has {full['on surrogate']:.4f}."
    )
    claim("Table 4.2", "Algorithm 4 scores best on the surrogate.", emulated.idxmin().startswith("Alg 4"), evidence)
    evidence = f"{real.idxmin()} leads with {real.min():.4f}; RD-SMC's mode has {real['RD-SMC, mode']:.4f}."
    claim(
        "Table 4.2", "RD-SMC's marginal mode scores best on the simulator.", real.idxmin() == "RD-SMC, mode", evidence
    )
    evidence = (
        f"With the thesis's uncut prior, its gap exceeds that of {uncut['gap rank']:.0%} of held-out runs, and its "
        f"model error {uncut['model error rank']:.0%}. Within the design box: {full['gap rank']:.0%} and "
        f"{full['model error rank']:.0%}."
    )
    worst = min(uncut["gap rank"], uncut["model error rank"]) > 0.95
    claim("Figures 4.4 and 4.5", "Algorithm 4 ends where the surrogate is among its worst 5%.", worst, evidence)
    evidence = f"The model error goes from {full['model error']:.2g} to {early['model error']:.2g}."
    claim(
        "section 4.6.4", "Stopping early lowers the model error.", early["model error"] < full["model error"], evidence
    )
    evidence = f"{matched:,.0f} random runs match it." if np.isfinite(matched) else "No run of the pool matches it."
    claim("Figure 4.7", "Random search needs 27,000 runs or more to match RD-SMC's mode.", matched >= 27_000, evidence)
    posterior_claim(record)


def bowl(theta):
    return jnp.sqrt(0.25 + (theta[0] - 1) ** 2)


def posterior_claim(record) -> None:
    def spread(corrected: bool, seed: int) -> float:
        options = {"tolerance": 1.25**0.5, "corrected": corrected, "max_rounds": 60}
        found = samplers.rd_smc(jax.random.key(seed), bowl, Normal(jnp.zeros(2)).to_event(1), **options)
        return np.sqrt(np.cov(found.draws[:, 1], aweights=found.weights))

    printed, corrected = (np.median([spread(flag, seed) for seed in range(8)]) for flag in (False, True))
    evidence = (
        "A parameter that the loss ignores should keep its prior sd of 1. "
        f"It has {printed:.3g} as printed, and {corrected:.2f} corrected."
    )
    correction = "" if abs(printed - 1) < 0.1 else "Multiply the weights by the prior over the proposal."
    holds = abs(corrected - 1) < 0.1
    record.claim(f"{SOURCE}, section 4.5.2", "RD-SMC samples a posterior.", holds, evidence, correction=correction)
