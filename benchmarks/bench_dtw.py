"""DTW and soft-DTW.

CPU milliseconds for a pair of random walks through `jit(vmap(loss))`, with squared costs, γ = 0.1 and compiling apart.
jaxcal runs in float32 unless the case says otherwise, and the peers in float64, the only precision they have.
dtaidistance runs its C code without pruning. The answers are checked against each other.
Memory is the peak of a fresh process, JAX included, as Linux reports it.
"""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

import jax
import numpy as np
from dtaidistance import dtw as dtaidistance
from tslearn import metrics

from benchmarks.harness import ROOT, Row, seconds
from jaxcal import losses

GAMMA = 0.1
PAIRS = {100: 2000, 650: 100, 5000: 2}
MEMORY = """
import jax, numpy as np
from jaxcal import losses
y, z = np.random.default_rng(0).standard_normal((2, {pairs}, {length}), "float32")
assert np.isfinite(jax.jit(jax.vmap({function}))(y, z)).all()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])  # getrusage would report the parent's peak
"""


def tslearn_gradient(y, z):
    costs = metrics.SquaredEuclidean(y, z)
    table = metrics.SoftDTW(costs, gamma=GAMMA)
    table.compute()
    return costs.jacobian_product(table.grad())[:, 0]


def dtaidistance_value(y, z):
    return dtaidistance.distance_fast(y, z, use_pruning=False) ** 2


soft_dtw = partial(losses.soft_dtw, gamma=GAMMA)
CASES = (
    ("DTW", losses.dtw, "dtaidistance", dtaidistance_value, "5x"),
    ("soft-DTW", soft_dtw, "tslearn", partial(metrics.soft_dtw, gamma=GAMMA), "8x"),
    ("soft-DTW gradient", jax.grad(soft_dtw), "tslearn", tslearn_gradient, "4x"),
)


def timed(name, loss, peer_name, peer, target, length) -> Iterator[Row]:
    n_pairs = PAIRS[length]
    y, z = np.random.default_rng(0).standard_normal((2, n_pairs, length)).cumsum(axis=-1) / np.sqrt(length)
    few, expected = max(1, n_pairs // 20), []
    peer(y[0, :9], z[0, :9])  # Numba compiles
    theirs = seconds(lambda: expected.append(list(map(peer, y[:few], z[:few]))), 1 if length > 1000 else 2) / few
    for double in (False, True) if length == 650 else (False,):
        with jax.enable_x64(double):
            work = partial(jax.jit(jax.vmap(loss)), *jax.device_put((y, z)))
            first, ours = seconds(work, 1), seconds(work, 2)
            assert np.linalg.norm(np.asarray(work())[:few] - expected[0]) < 0.01 * np.linalg.norm(expected[0])
        case = f"{name}, length {length:,}" + ", float64" * double
        yield Row(case, "ms a pair", 1e3 * ours / n_pairs, peer_name, 1e3 * theirs, "" if double else target)
        if length == 650 and not double:
            yield Row(case, "seconds to compile", first - ours)


def run() -> Iterator[Row]:
    for case in CASES:
        for length in PAIRS:
            yield from timed(*case, length)
    for case, function, pairs, length in (
        ("DTW, 10,000 pairs of length 650", "losses.dtw", 10_000, 650),
        ("soft-DTW gradient, 10,000 pairs of length 100", "jax.grad(losses.soft_dtw)", 10_000, 100),
        (
            "soft-DTW gradient, 64 pairs of length 10,000, band 50",
            "jax.grad(lambda *s: losses.soft_dtw(*s, band=50))",
            64,
            10_000,
        ),
    ):
        script = MEMORY.format(function=function, pairs=pairs, length=length)
        peak = float(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT)) / 2**20
        yield Row(case, "peak GB", peak, target="under 4")
