"""Trajectory scores: speed.

1,000 curves are scored against 500 references. Each has 1,000 points at its own times, and the time includes the fit
and compiling, in a fresh process. The peer is SciPy's `gaussian_kde` with the same bins, weights and bandwidths. It is
timed on 4,000 of the points and scaled up. The largest difference is that of the normalised density at those points.
jaxcal merges points that lie within a quarter of a bandwidth, so white noise in three dimensions is its worst case.
"""

import resource
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from scipy import optimize, stats

from benchmarks.harness import Row

N_POINTS, N_BINS = 1000, 20
PEER = "SciPy gaussian_kde"


def curves(n, d, white, seed):
    rng = np.random.default_rng(seed)
    for _ in range(n):
        t = np.sort(rng.random(N_POINTS))
        waves = np.cos(np.pi * t[:, None] * np.arange(6)) / np.arange(1, 7)
        yield t, rng.normal(size=(N_POINTS, d)) if white else t[:, None] + waves @ rng.normal(size=(6, d))


def measure(n_references, n_curves, d, white, default):
    import jax

    from jaxcal.analysis import fit_marginals, score_curves

    jax.config.update("jax_enable_compilation_cache", False)
    references, new = list(curves(n_references, d, white, 0)), list(curves(n_curves, d, white, 1))
    start = time.process_time()
    marginals = fit_marginals(references, n_bins=N_BINS, adaptive=default, detrend=default)
    scores = score_curves(marginals, new, scaling="density")
    seconds = time.process_time() - start
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    times, values = map(np.concatenate, zip(*references, strict=True))
    new_times, new_values = map(np.concatenate, zip(*new, strict=True))
    peer_seconds = difference = 0.0
    for low, high in zip(marginals.edges[[3, 14]], marginals.edges[[4, 15]], strict=True):
        inside = (low <= times) & (times < high)
        owners = np.flatnonzero(inside) // N_POINTS
        rows = np.flatnonzero((low <= new_times) & (new_times < high))
        rows = rows[np.linspace(0, len(rows) - 1, 2000).astype(int)]
        start = time.process_time()
        kde = stats.gaussian_kde(values[inside].T, n_references ** (-1 / (d + 4)), 1 / np.bincount(owners)[owners])
        density = kde(new_values[rows].T)
        peer_seconds += (time.process_time() - start) * len(new_times) / 4000
        peak = -optimize.minimize(lambda z, kde=kde: -kde(z)[0], new_values[rows[density.argmax()]]).fun
        difference = max(difference, np.abs(np.concatenate(scores.local)[rows] - density / peak).max())
    return seconds, peer_seconds, memory, difference


def run() -> Iterator[Row]:
    cases = {
        "1 coordinate": (500, 1000, 1, False, False),
        "3 coordinates": (500, 1000, 3, False, False),
        "3 coordinates, adaptive kernel": (500, 1000, 3, False, True),
        "3 coordinates of white noise": (500, 1000, 3, True, False),
        "3 coordinates, 100 curves against 50": (50, 100, 3, False, False),
    }
    for case, setting in cases.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            seconds, peer_seconds, memory, difference = fresh.submit(measure, *setting).result()
        full_size = setting[0] == 500
        yield Row(case, "CPU seconds", seconds, PEER, peer_seconds, "5x" * full_size)
        yield Row(case, "peak MB", memory, target="under 2,000" * full_size)
        if not setting[-1]:
            yield Row(case, "largest difference from SciPy", difference)
