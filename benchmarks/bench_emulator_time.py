"""Time that emulate and sensitivity take, beside an earlier release.

CPU seconds with 200 runs, in a fresh process without a compilation cache, less the imports and the simulator's time.
The peer is the checkout of commit 0b94033 that `JAXCAL_BASELINE` names, which is run straight after. The errors are
those of `emulator_braking` and of `sensitivity`. The memory is the rise in the peak during a direct analysis of 4,608
runs of 16,000 values each, over the size of those values.
"""

import resource
from collections.abc import Iterator

import numpy as np

import jaxcal
from benchmarks import problems
from benchmarks.emulator_problems import sample, train
from benchmarks.harness import Row
from benchmarks.own_time import own_time
from benchmarks.problems.surrogates import error
from benchmarks.processes import beside_baseline


def emulated(name: str) -> tuple[float, float]:
    (inputs, exact), (emulator, spent) = sample(name, 1000, seed=2), train(sample(name, 200, seed=1), "auto")
    return spent, error(emulator.predict(inputs), exact)


def analysed() -> tuple[float, list]:
    problem = problems.braking(0)
    spent, found = own_time(jaxcal.sensitivity, problem.simulate, problem.bounds, budget=200)
    return spent, np.stack([found.first, found.total]).tolist()


def copies() -> float:
    times, bounds = np.linspace(0, 1, 2000), {f"x{i}": (0, 1) for i in range(8)}

    def simulate(p):
        return {"time": times, **{f"y{i}": value * times for i, value in enumerate(p.values())}}

    analyse, before = jaxcal.sensitivity, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    analyse(simulate, bounds, budget=4608, method="direct", progress=False)
    return 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / (4608 * 16_000 * 8)


def rows(case: str, ours: list, theirs: list | None) -> Iterator[Row]:
    pairs = zip(("CPU s", "error"), ours, theirs or [None, None], ("3x", "1x"), strict=True)
    yield from (Row(case, quantity, value, "0b94033", peer, target) for quantity, value, peer, target in pairs)


def run() -> Iterator[Row]:
    from benchmarks.bench_sensitivity import reference

    for name in ("braking-0", "suspension", "acc-bmw"):
        yield from rows(f"emulate, {name}", *beside_baseline(__name__, f"emulated({name!r})"))
    ours, theirs = beside_baseline(__name__, "copies()")
    yield Row("direct sensitivity", "peak memory over the size of the runs", ours, "0b94033", theirs)
    found, exact = beside_baseline(__name__, "analysed()"), reference(problems.braking(0))
    yield from rows("sensitivity, braking-0", *(one and [one[0], np.abs(one[1] - exact).max()] for one in found))
