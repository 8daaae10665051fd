"""Simulator runs that fit needs

Each method starts from the bounds alone. The figure is the number of runs until one comes within 1% of the best known
loss. A miss counts as the budget, which is 300 runs, or 20 per parameter if that is more. The peer is whichever of
DFO-LS, DFO-LS with restarts and SciPy's `least_squares` needs the fewest on that problem; a ratio below 1 is a loss.

- **Reference problems:** the median of three seeds. The peers' figures are recorded, and include CMA-ES. "Stops at"
  is the runs that `fit` makes when left alone, over the runs it needed.
- **Random search:** the target is the best of 27,000 uniform draws, from one seeded pool for each problem.
- **Further problems** (`benchmarks/fit_problems.py`): the geometric mean over three data sets, against the best peer
  on each data set. A noisy simulator's runs are scored without their noise. A failed run gives the peers a large
  residual.
- **NIST:** each parameter is boxed to hold half and 1.5 times both official starts and the answer. The target is the
  certified sum of squares to 0.1%, within 500 runs; the figure is the median of three seeds.
- **Stop signs:** the worked example, with eight runs a point.

One set of defaults serves all. It was chosen on the development problems, other braking data sets, the four real
reference problems and the NIST problems, so only the held-out rows are an independent test.
"""

import contextlib
import json
import runpy
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.optimize import least_squares
from scipy.stats import gmean

import jaxcal
from benchmarks import problems
from benchmarks.fit_problems import DEVELOPMENT, HELD_OUT, NIST, Case, Fit, draw, nist
from benchmarks.harness import ROOT, Row, separately
from benchmarks.problems import runs
from benchmarks.public_data import public_data

SEEDS = range(3)
NEEDED = "runs to within 1%"


class Enough(BaseException):
    """Ends a method from inside its simulator."""


def run() -> Iterator[Row]:
    further = (further_problems("development", DEVELOPMENT), further_problems("held out", HELD_OUT))
    yield from separately(reference_problems(), *further, nist_problems(), stop_signs())


def stop_signs() -> Iterator[Row]:
    result = runpy.run_path(str(ROOT / "docs/examples/stop-sign/fit_stops.py"))["fit_stops"](
        public_data("tesla-stop-sign"), progress=False
    )
    losses = result.run_log.loss.to_numpy()
    yield Row("stop signs, 12 parameters", NEEDED, 8 * first_within(losses[::8], 1.01 * result.loss))
    yield Row("stop signs, 12 parameters", "runs when it stops", len(losses))
    yield Row("stop signs, 12 parameters", "speed RMSE, mean of 8 logs (m/s)", result.channels.rmse.mean())


def first_within(losses, target: float, budget: int = 300) -> int:
    hits = np.flatnonzero(np.asarray(losses) <= target)
    return int(hits[0]) + 1 if hits.size else budget


def reference_problems() -> Iterator[Row]:
    recorded = json.loads(runs.PEERS.read_text())
    ours, theirs, misses = [], [], []

    def one(name: str) -> Iterator[Row]:
        problem, peers = problems.PROBLEMS[name](), recorded[name]["runs"]
        fit = partial(jaxcal.fit, problem.simulate, problem.bounds, problem.measured, budget=300, progress=False)
        traces = [fit(seed=seed).run_log.loss for seed in SEEDS]
        counts = [first_within(losses, 1.01 * recorded[name]["best"]) for losses in traces]
        ours.append(np.median(counts))
        theirs.append(min(peers.values()))
        misses.append(counts.count(300))
        yield Row(name, NEEDED, ours[-1], min(peers, key=peers.get), theirs[-1])
        ratio = np.median([len(losses) / count for losses, count in zip(traces, counts, strict=True)])
        yield Row(name, "stops at (times)", ratio, target="about 3, unless it sees other optima")
        if name.startswith("braking"):
            target = best_of_random(problem)
            count = np.median([first_within(losses, target) for losses in traces])
            yield Row(name, "runs to match random search", count, "random", 27_000, "at most 25")

    yield from separately(*map(one, problems.PROBLEMS))
    if len(ours) == len(problems.PROBLEMS):  # a mean over fewer problems would be another figure
        case = "**all reference problems**"
        yield Row(case, f"{NEEDED}, geometric mean", gmean(ours), "best", gmean(theirs), "ratio 1.5; goal 2")
        yield Row(case, "fits that miss, of 27", sum(misses), target="0")


def best_of_random(problem) -> float:
    rng, least = np.random.default_rng(0), np.inf
    for _ in range(9):
        output = problem.simulate({name: rng.uniform(*pair, 3000) for name, pair in problem.bounds.items()})
        channels = [(output[name], values) for name, values in problem.measured.items() if name != "time"]
        squares = np.mean([np.mean((runs - values) ** 2, axis=1) / values.var() for runs, values in channels], axis=0)
        least = min(least, squares.min())
    return float(np.sqrt(least))


def reference_runs(name: str, seed: int, budget: int) -> int:
    problem, best = problems.PROBLEMS[name](), json.loads(runs.PEERS.read_text())[name]["best"]
    fit = partial(jaxcal.fit, parameters=problem.bounds, measured=problem.measured, budget=budget, progress=False)
    return first_within(runs.trace(problem, partial(fit, seed=seed), 1.01 * best), 1.01 * best, budget)


def drawn(case: Case, first_seed: int, n: int) -> list[Fit]:
    """Data sets of a case whose truth does not fail."""
    candidates = (draw(case, seed) for seed in range(first_seed, first_seed + 3 * n + 1))
    return [one for one in candidates if np.isfinite(one.measured).all()][:n]


def least_loss(problem: Fit) -> float:
    start = (problem.truth - problem.bounds[:, 0]) / np.ptp(problem.bounds, axis=1)
    return np.linalg.norm(least_squares(on_unit_box(problem, problem.model), start, bounds=(0, 1)).fun)


def certified(problem: Fit) -> float:
    """The loss whose square is within 0.1% of a NIST problem's answer."""
    return np.sqrt(1.001) * np.linalg.norm(problem.model(problem.truth) - problem.measured)


def further_problems(group: str, cases: dict[str, Case]) -> Iterator[Row]:
    everything = []
    for name, case in cases.items():
        budget, counts = max(300, 20 * len(case.bounds)), []
        for seed, problem in enumerate(drawn(case, 0, 3)):
            needed = partial(runs_needed, problem, 1.01 * least_loss(problem), budget)
            ours = needed(partial(problem.fitted, budget=budget, seed=seed))
            counts.append((ours, min(map(needed, peers_of(problem, budget))), budget))
        everything += counts
        ours, theirs, _ = gmean(counts)
        yield Row(f"{name}, p = {len(case.bounds)} ({group})", NEEDED, ours, "best", theirs)
    ours, theirs, budgets = np.transpose(everything)
    yield Row(f"**all {group}**", f"{NEEDED}, geometric mean", gmean(ours), "best", gmean(theirs))
    yield Row(f"**all {group}**", f"misses, of {len(ours)}", sum(ours == budgets), "best", sum(theirs == budgets))


def nist_problems() -> Iterator[Row]:
    solved, peer_solved = np.zeros(len(SEEDS), int), 0
    for name in NIST:
        problem = nist(public_data("nist-strd"), name)
        needed = partial(runs_needed, problem, certified(problem), 500)
        counts = np.array([needed(partial(problem.fitted, budget=500, seed=seed)) for seed in SEEDS])
        peer = min(map(needed, peers_of(problem, 500)))
        solved, peer_solved = solved + (counts < 500), peer_solved + (peer < 500)
        yield Row(f"NIST {name}", "runs to within 0.1%", np.median(counts), "best", peer)
    yield Row("**all NIST**", "solved of 11, with the worst seed", solved.min(), "any", peer_solved, "at least 10")


def runs_needed(problem: Fit, target: float, budget: int, method: Callable) -> int:
    """``method`` is given the simulator, as a function of a vector."""
    rng, losses = np.random.default_rng(0), []

    def simulate(x):
        exact = problem.model(x)
        losses.append(np.linalg.norm(exact - problem.measured))
        if losses[-1] <= target or len(losses) == budget:
            raise Enough
        return exact + problem.jitter * rng.standard_normal(exact.size)

    with contextlib.suppress(Enough), np.errstate(all="ignore"):
        method(simulate)
    return first_within(losses, target, budget)


def on_unit_box(problem: Fit, simulate: Callable) -> Callable:
    low, high = problem.bounds.T
    large = 10 * np.ptp(problem.measured)
    return lambda u: np.nan_to_num(simulate(low + u * (high - low)) - problem.measured, nan=large)


def peers_of(problem: Fit, budget: int) -> list[Callable]:
    import dfols

    p = len(problem.bounds)
    common = {"x0": np.full(p, 0.5), "bounds": (np.zeros(p), np.ones(p))}
    plain = partial(dfols.solve, maxfun=budget, do_logging=False, objfun_has_noise=problem.jitter > 0, **common)
    restarting = partial(plain, rhobeg=0.2, rhoend=1e-3, user_params={"restarts.use_restarts": True})
    solvers = [plain, restarting, partial(least_squares, **common)]
    return [lambda simulate, solve=solve: solve(on_unit_box(problem, simulate)) for solve in solvers]
