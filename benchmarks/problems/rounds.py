"""With a cluster, users wait for rounds of runs, not for runs. How good is the posterior after each round of 32?

ES-MDA, the usual tool there, has an error of about 0.8 after five rounds of 40, with tuned settings, and 0.6 after
5,000 runs.
"""

import numpy as np

from benchmarks.problems import Problem, braking
from benchmarks.problems.posterior import load_reference, posterior_error

WORKERS = 32


def error_after(problem: Problem, reference: np.ndarray, rounds: int) -> tuple[float, int]:
    """The posterior's error, and the runs made, once `rounds` batches have each been run together."""
    import jaxcal

    with jaxcal.Study(problem.bounds, problem.measured, budget=rounds * WORKERS) as study:
        waiting = []
        for _ in range(rounds):
            if len(waiting) < WORKERS:
                waiting += study.ask(WORKERS - len(waiting))
            batch, waiting = waiting[:WORKERS], waiting[WORKERS:]
            for job in batch:
                study.tell(job.id, problem.simulate(job.request.inputs))
        result = study.result()
    return round(posterior_error(result.draws[list(problem.bounds)].to_numpy(), reference), 2), len(result.runs)


if __name__ == "__main__":
    for seed in range(3):
        print(seed, {n: error_after(braking(seed, track=False), load_reference(seed), n) for n in (4, 8)}, flush=True)
