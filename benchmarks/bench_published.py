"""Simulator runs that fit needs on six published ODE models.

The models and their real measurements come from the PEtab benchmark collection; see `benchmarks/problems/published.py`.
The figure is the number of runs until χ² is within 5% of the published one, and a miss counts as 500. The peer is the
better of restarted DFO-LS and restarted SciPy on each model.
"""

import warnings
from collections.abc import Iterator

from scipy.stats import gmean

from benchmarks.harness import Row
from benchmarks.problems import published
from benchmarks.public_data import public_data


def run() -> Iterator[Row]:
    warnings.simplefilter("ignore")
    counts = []
    for folder in sorted(path for path in public_data("petab").iterdir() if path.is_dir()):
        problem, searches = published.published(folder), (published.by_jaxcal, published.by_dfols, published.by_scipy)
        ours, *peers = (min(published.runs_needed(problem, search)[0], published.BUDGET) for search in searches)
        counts.append((ours, min(peers)))
        yield Row(f"{folder.name}, p = {len(problem.bounds)}", "runs", ours, "best", min(peers))
    ours, theirs = gmean(counts)
    yield Row("all models", "runs, geometric mean", ours, "best", theirs, "ratio 1.4; goal 2")
