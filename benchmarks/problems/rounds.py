"""With a cluster, users wait for rounds of runs, not for runs. How good is the posterior after each round of 32?

ES-MDA, the usual tool there, has an error of about 0.8 after five rounds of 40, with tuned settings, and 0.6 after
5,000 runs.
"""

import heapq

import numpy as np

import jaxcal
from benchmarks.problems import Problem
from benchmarks.problems.posterior import posterior_error

WORKERS = 32


def error_after(problem: Problem, reference: np.ndarray, rounds: int, **options) -> float:
    """The posterior's error once `rounds` batches have each been run together."""
    with jaxcal.Study(problem.bounds, problem.measured, budget=rounds * WORKERS, **options) as study:
        waiting = []
        for _ in range(rounds):
            if len(waiting) < WORKERS:
                waiting += study.ask(WORKERS - len(waiting))
            batch, waiting = waiting[:WORKERS], waiting[WORKERS:]
            for job in batch:
                study.tell(job.id, problem.simulate(job.request.inputs))
        return posterior_error(study.result().draws[list(problem.bounds)].to_numpy(), reference)


def error_out_of_step(problem: Problem, reference: np.ndarray, rounds: int, seed: int, **options) -> float:
    """The same for as many runs, if each takes a log-normal time and its worker then gets the next at once."""
    rng, clock, ends = np.random.default_rng(seed), 0.0, []
    with jaxcal.Study(problem.bounds, problem.measured, budget=rounds * WORKERS, seed=seed, **options) as study:
        while True:
            for job in study.ask(WORKERS - len(ends)):
                heapq.heappush(ends, (clock + rng.lognormal(0, 0.5), job.id, job.request.inputs))
            if not ends:
                return posterior_error(study.result().draws[list(problem.bounds)].to_numpy(), reference)
            clock, run, inputs = heapq.heappop(ends)
            study.tell(run, problem.simulate(inputs))
