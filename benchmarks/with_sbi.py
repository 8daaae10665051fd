"""The package sbi on one of sbibm's tasks, for ``bench_random_simulators``. It runs in an environment without jaxcal.

python -m benchmarks.with_sbi TASK OUT.npz
"""

import sys
import time
from importlib import metadata

import numpy as np
import torch
from sbi.inference import NPE
from sbi.utils import BoxUniform

from benchmarks.problems.random_simulators import BUDGET, SBIBM, TASKS

N_ROUNDS = 5


def main(name: str, path: str) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    (draw, priors, _), rng, task = SBIBM[name], np.random.default_rng(0), TASKS[name]()
    observed = torch.tensor(np.concatenate([values for key, values in task.measured.items() if key != "time"])).float()
    if isinstance(priors[0], tuple):
        prior = BoxUniform(*torch.tensor(priors).float().T)
    else:
        moments = torch.tensor([(np.log(one.median()), one.args[0]) for one in priors]).float().T
        prior = torch.distributions.Independent(torch.distributions.LogNormal(*moments), 1)
    own, inference, proposal = -time.process_time(), NPE(prior), prior
    for _ in range(N_ROUNDS):
        points = proposal.sample((BUDGET // N_ROUNDS,))
        own += time.process_time()
        outputs = torch.tensor(np.array([np.ravel(draw(point, rng)) for point in points.double().numpy()])).float()
        own -= time.process_time()
        inference.append_simulations(points, outputs, proposal=proposal).train()
        proposal = inference.build_posterior().set_default_x(observed)
    draws = proposal.sample((4000,)).numpy()
    np.savez(path, draws=draws, seconds=own + time.process_time(), version=metadata.version("sbi"))


if __name__ == "__main__":
    main(*sys.argv[1:])
