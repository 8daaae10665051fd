"""The thesis's calibrations on a surrogate as poor as its own (Carlier 2024, Table 4.2, Figures 4.4, 4.5 and 4.7).

The thesis's CNN has a model error of 0.020 to 0.035 at the estimates of its optimisers and of ABC. A CNN of the
stand-in is about that poor if its training is cut short. Each seed trains one and runs every method on it, so the
intervals allow for both. The samplers take the thesis's Gaussian prior, which reaches far beyond the design box, and
RD-SMC is Algorithm 7 with Algorithm 6 as printed. All other settings are those of `calibration_study`.
"""

import jax
import numpy as np
import pandas as pd

import jaxcal
from experiments.shared import calibration_plots as plots
from experiments.shared import experts, stand_in
from experiments.shared.calibration import AS_IN_THESIS
from experiments.shared.verdicts import every, mean, ratio, share

SOURCE = "Carlier 2024"
STEPS = 420


def run(record) -> None:
    tables = []
    for seed in map(record.seed, range(record.size(1, 8))):
        model = record.size("pce", jaxcal.surrogates.CNN(steps=STEPS))
        task = stand_in.task_on(jaxcal.emulate(*experts.design("training", record.quick), model, seed), record.quick)
        found = {name: theta for method in AS_IN_THESIS for name, theta in method(task, jax.random.key(seed)).items()}
        scores, held_out = stand_in.scored(task, found.values(), record.quick)
        tables.append(scores.assign(method=list(found), seed=seed, typical=np.median(held_out[1])))
        if not seed:
            plots.draw_errors(record, held_out, tables[0].set_index("method"))
    found = pd.concat(tables)
    columns = ["on surrogate", "on simulator", "gap", "model error", "gap rank", "model error rank"]
    groups = found.groupby("method", sort=False)
    table = groups[columns].median().join(groups[columns[:2]].std().add_prefix("sd "))
    record.table("scores", table.reset_index(), "Median and sd over seeds, and ranks among held-out runs (Table 4.2).")
    record.numbers(held_out_model_error=found["typical"].median())
    judge(record, found.pivot(index="seed", columns="method"))


def judge(record, found: pd.DataFrame) -> None:
    real, emulated, gap = found["on simulator"], found["on surrogate"], found["gap"]
    full, early, mode = "Alg 4, mean", "Alg 4, early stop", "RD-SMC as printed, mode"

    def claim(where: str, text: str, holds: bool | None, evidence: str) -> None:
        record.claim(f"{SOURCE}, {where}", text, holds, evidence, private=True)

    def leads(text: str, scores: pd.DataFrame, name: str, rivals: list[str]) -> None:
        ratios = {rival: ratio(scores[name], scores[rival]) for rival in rivals}
        best = max(ratios, key=lambda rival: ratios[rival].estimate)
        evidence = f'Its score is {ratios[best]} times that of its strongest rival, "{best}".'
        claim("Table 4.2", text, every(*(one.below(1) for one in ratios.values())), evidence)

    over = ratio(real["least s-RMSE"], real["least RMSE"])
    evidence = f"On the simulator, the ratio of their scores is {over}."
    claim("Table 4.2", "Minimising s-RMSE scores better than minimising RMSE.", over.below(1), evidence)
    leads("Algorithm 4's mean scores best on the surrogate.", emulated, full, [m for m in real if "Alg 4" not in m])
    leads("RD-SMC's marginal mode scores best on the simulator.", real, mode, [m for m in real if m != mode])

    ranks = found["gap rank"][full], found["model error rank"][full]
    worst = share(np.minimum(*ranks) > 0.95)
    evidence = (
        f"It does in {worst:.0%} of seeds. In the median, its gap exceeds that of {ranks[0].median():.0%} of held-out "
        f"runs, and its model error {ranks[1].median():.0%}."
    )
    claim(
        "Figures 4.4 and 4.5", "Algorithm 4 ends where the surrogate is among its worst 5%.", worst.above(0.5), evidence
    )
    change = mean(gap[early] - gap[full])
    evidence = f"The gap is {gap[full].mean():.2g} on average, and stopping early changes it by {change:.2g}."
    claim(
        "section 4.6.4",
        "Stopping Algorithm 4 early narrows the gap between surrogate and simulator.",
        change.below(0),
        evidence,
    )
    matched = found["random runs to match"][mode]
    needs_as_many = share(matched >= 27_000)
    evidence = f"It does in {needs_as_many:.0%} of seeds. The median is {matched.median():,.0f} runs."
    claim("Figure 4.7", "Random search needs 27,000 runs to match RD-SMC's mode.", needs_as_many.above(0.5), evidence)
