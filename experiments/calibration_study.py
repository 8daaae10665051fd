"""The calibration study (Carlier 2024, Tables 1.1 and 4.1 to 4.3, Figures 1.2, 1.3, 2.1, 4.1, 4.2, 4.6 and 4.7).

Every method calibrates the bundled braking simulator to one synthetic track record, over ten seeds. The thesis's
methods work on one surrogate of 4,500 runs. That is the time-shift network here, which is far more accurate than the
thesis's CNN; `poor_surrogate` tests the claims that depend on the surrogate's errors. The weak surrogate is a forest.
The score is the thesis's s-RMSE, with each series standardised by its own moments and the norm taken over the channels.
jaxcal's fit does not aim at that score, so its own s-RMSE is listed too.

The thesis leaves these open: Algorithm 4 takes independent noise at the best fit's variances and stops early at
temperature 0.01, and rejection ABC keeps 1% of 20,000 draws. RD-SMC runs until its stopping rule ends it. Its γ is 3 in
place of the thesis's 6, which would need about 5,000 rounds on this record. The priors are cut to the design box.
"""

import jax
import numpy as np
import pandas as pd

import jaxcal
from experiments.shared import calibration_plots as plots
from experiments.shared import experts, stand_in
from experiments.shared.calibration import METHODS, Task, annealed
from experiments.shared.verdicts import every, ratio
from jaxcal import samplers
from jaxcal.examples import braking

SOURCE = "Carlier 2024"
OURS = "jaxcal fit"


def estimates(record, strong: Task, n_design: int) -> pd.DataFrame:
    rows = []
    for seed in map(record.seed, range(record.size(1, 10))):
        rows.append(("nominal", seed, 1, strong.nominal))
        for method in METHODS:
            rows += [(name, seed, n_design + 1, theta) for name, theta in method(strong, jax.random.key(seed)).items()]
        options = {"budget": record.size(20, 60), "seed": seed, "progress": False}
        found = jaxcal.fit(braking.simulate, braking.PRIORS, stand_in.TRACK, **options)
        rows.append((OURS, seed, found.n_runs, np.array(list(found.best.values()))))
    return pd.DataFrame(rows, columns=["method", "seed", "runs", "theta"])


def run(record) -> None:
    inputs = [
        {"input": name, "nominal": braking.NOMINAL[name], "low": low, "high": high, "prior sd": braking.PRIOR_SD[name]}
        for name, (low, high) in braking.BOUNDS.items()
    ]
    record.table("inputs", inputs, "Inputs, design intervals and Gaussian priors (Tables 1.1 and 4.1).")

    emulator = experts.emulator("time-shift", record.quick)
    strong, pool = stand_in.task_on(emulator, record.quick), stand_in.random_pool(record.quick)
    found = estimates(record, strong, emulator.n_runs)
    scores, held_out = stand_in.scored(strong, found["theta"], record.quick)
    found = found.join(scores)
    groups = found.drop(columns="theta").groupby("method", sort=False)
    median, sd = groups.median(), groups.std()
    typical = {
        name: rows.sort_values("on simulator")["theta"].iloc[len(rows) // 2] for name, rows in found.groupby("method")
    }

    table = median[["runs", "on simulator", "jaxcal's s-RMSE", "random runs to match"]].copy()
    table.insert(2, "sd on simulator", sd["on simulator"])
    caption = "Median and sd over seeds (Table 4.2). No number of random runs is given where the pool has no match."
    record.table("scores", table.reset_index(), caption)
    channels = median[stand_in.BY_CHANNEL].join(sd[stand_in.BY_CHANNEL].add_prefix("sd, "))
    record.table("channels", channels.reset_index(), "Median and sd over seeds, by channel (Table 4.3).")
    record.numbers(best_of_pool=pool.min(), pool=len(pool), design_runs=emulator.n_runs)
    record.numbers(held_out_model_error=np.median(held_out[1]))
    record.numbers(rd_smc_rounds=annealed(strong, jax.random.key(0), corrected=False).n_rounds)

    weak = stand_in.task_on(experts.emulator("forest", record.quick), record.quick)
    keys = map(jax.random.key, found["seed"].unique())
    on_weak = np.stack(
        [samplers.hill_climb(key, weak.loss, *weak.box, n_steps=weak.effort.steps).position for key in keys]
    )
    typical |= {"weak surrogate": on_weak[0], "strong surrogate": typical["hill climbing"]}
    plots.draw_runs(record, stand_in.MEASURED, typical, median["on simulator"].drop(OURS).nsmallest(2).index)
    plots.draw_random_search(record, pool, median)
    judge(record, found.pivot(index="seed", columns="method", values="on simulator"), stand_in.scores_of(on_weak))


def judge(record, real: pd.DataFrame, on_weak: np.ndarray) -> None:
    in_thesis = [name for name in real if name.startswith(("least", "hill", "Powell", "rej", "Alg", "RD-SMC as"))]
    gains = {name: ratio(real[name], real["nominal"]) for name in in_thesis}
    least = max(gains, key=lambda name: gains[name].estimate)
    record.claim(
        f"{SOURCE}, Figure 1.3",
        "Calibration improves on the nominal run.",
        every(*(gain.below(1) for gain in gains.values())),
        f'The weakest of the thesis\'s methods, "{least}", scores {gains[least]:.2f} times what the nominal run does.',
        private=True,
    )
    gain = ratio(real["hill climbing"], on_weak)
    record.claim(
        f"{SOURCE}, Figure 2.1",
        "A stronger surrogate gives a better calibration.",
        gain.below(1),
        f"On the simulator, hill climbing on the network scores {gain:.2f} times what it does on the forest.",
        private=True,
    )
