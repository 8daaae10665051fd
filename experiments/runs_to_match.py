"""The runs that each method needs to match the best of 27,000 random ones (Carlier 2024, section 4.7).

The problems are the benchmarks' five braking tests, and the loss is the s-RMSE. jaxcal's fit and calibrate are counted
up to their first run that is good enough, as a median over three seeds. A method of the thesis gets a time-shift
network trained on a uniform design of 30, 60, 150 or 400 runs, and is charged the smallest design at which its
estimate is good enough on the simulator, plus that one run. Those figures are therefore upper bounds, from one seed.
"""

from contextlib import suppress

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import jaxcal
from benchmarks.problems import BRAKING_NOISE, braking
from experiments.shared.calibration import METHODS, QUICK, Effort, Task
from jaxcal import losses

CHANNELS = ("ego_speed", "ego_accel", "target_speed", "gap")
BUDGET = 200


class Matched(BaseException):
    """Ends a study from inside its simulator."""


def pick(channels):
    return jnp.stack([channels[name] for name in CHANNELS], axis=-1)


def uniform_runs(problem, n: int, seed: int):
    rng = np.random.default_rng(seed)
    thetas = rng.uniform(*np.array(list(problem.bounds.values())).T, (n, len(problem.bounds)))
    inputs = dict(zip(problem.bounds, thetas.T, strict=True))
    return inputs, problem.simulate(inputs)


def losses_of(problem, outputs) -> np.ndarray:
    squares = [((outputs[c] - problem.measured[c]) ** 2).mean(-1) / problem.measured[c].var() for c in CHANNELS]
    return np.sqrt(np.mean(squares, axis=0))


def first_match(function, problem, target: float, seed: int) -> float:
    seen = []

    def simulate(p):
        output = problem.simulate(p)
        seen.append(losses_of(problem, output))
        if seen[-1] <= target:
            raise Matched
        return output

    with suppress(Matched):
        function(simulate, problem.bounds, problem.measured, budget=BUDGET, seed=seed, progress=False)
    return len(seen) if seen[-1] <= target else np.inf


def on_surrogates(record, problems, targets, noise) -> dict[str, list[float]]:
    needed: dict[str, list[float]] = {}
    matched, effort = set(), record.size(QUICK, Effort(2000, 10_000, 40))
    for n in record.size([30], [30, 60, 150, 400]):
        model = record.size("pce", "time-shift")
        emulator = jaxcal.emulate(*uniform_runs(problems[0], n, record.seed(0)), model=model)
        for i, problem in enumerate(problems):
            task = Task(emulator, pick, pick(problem.measured), problem.bounds, losses.s_rmse, noise, effort)
            for method in (method for method in record.size(METHODS[1:4], METHODS) if (method, i) not in matched):
                found = method(task, jax.random.key(0))
                for name, theta in found.items():
                    counts = needed.setdefault(name, [np.inf] * len(problems))
                    if problem.loss(dict(zip(problem.bounds, theta.tolist(), strict=True))) <= targets[i]:
                        counts[i] = min(counts[i], n + 1)
                if all(np.isfinite(needed[name][i]) for name in found):
                    matched.add((method, i))
    return needed


def run(record) -> None:
    problems = [braking(seed) for seed in range(record.size(1, 5))]
    targets = np.full(len(problems), np.inf)
    for part in range(record.size(1, 27)):
        outputs = uniform_runs(problems[0], 1000, 100 + part)[1]
        targets = np.minimum(targets, [losses_of(problem, outputs).min() for problem in problems])

    seeds, needed = list(map(record.seed, range(record.size(1, 3)))), {}
    for function in record.size([jaxcal.fit], [jaxcal.fit, jaxcal.calibrate]):
        counts = [
            [first_match(function, *pair, seed) for seed in seeds] for pair in zip(problems, targets, strict=True)
        ]
        needed[f"jaxcal {function.__name__}"] = np.median(counts, axis=1)
    needed |= on_surrogates(record, problems, targets, (list(BRAKING_NOISE.values()), 0.9))

    table = pd.DataFrame(needed, [f"braking {i}" for i in range(len(problems))]).T.rename_axis("method")
    caption = "Runs to match the best of 27,000 random ones. None is given where a design of 400 runs was not enough."
    record.table("runs", table.reset_index(), caption)
    ours = table.filter(like="jaxcal", axis=0)
    record.numbers(targets=targets, most_runs_by_default=ours.max(axis=1).to_dict())
    evidence = "; ".join(f"{name} needs {row.min():g} to {row.max():g}" for name, row in ours.iterrows()) + "."
    claim = "The default matches the best of 27,000 random runs within 25."
    record.claim("jaxcal", claim, ours.to_numpy().max() <= 25, evidence)
