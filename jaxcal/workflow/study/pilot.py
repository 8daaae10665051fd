"""Stop a study early when its first runs show that it cannot succeed."""

from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np

from jaxcal.errors import JaxcalError
from jaxcal.runs.records import Failure
from jaxcal.workflow.study.evaluations import Evaluations

PILOT_SIZE = 10


def all_failed(failures: Sequence[Failure]) -> JaxcalError:
    """The error for a simulator that has not had one good run."""
    first = failures[0]
    return JaxcalError(
        f"The simulator failed in each of its {len(failures)} runs. Correct it, or the parameters' ranges. "
        f"The first failure ({first.kind}): {first}"
    )


def check_varies(outputs: Iterable[np.ndarray], names: Sequence[str]) -> None:
    """Raise if the runs, which are the rows of each array, all gave the same output."""
    if not any(np.ptp(rows, axis=0).any() for rows in outputs):
        raise ignores_inputs(names)


def ignores_inputs(names: Sequence[str]) -> JaxcalError:
    return JaxcalError(
        "The output is the same in every run, whatever the parameters. A simulator that always returns the same series "
        f"may not read them under these names: {', '.join(names)}."
    )


def check_ends(evaluations: Evaluations) -> None:
    """Raise if all of an experiment's good runs end early at one time. An event would move with the parameters."""
    for runs in zip(*compress(evaluations.members, np.isfinite(evaluations.losses)), strict=True):
        first, *others = (evaluations.short.get(run.job.id) for run in runs)
        if first and others and all(other == first for other in others):
            raise JaxcalError(f"Every run ended early, and at the same time. {first.message}")


def check_pilot(evaluations: Evaluations, n_earlier: int, final: bool = False) -> None:
    """Raise if every run fails or is cut short alike, or if the output ignores the inputs.

    Args:
        evaluations: The runs so far.
        n_earlier: Points from before this start. They do not count, so that a study can go on after an outage.
        final: No more runs will come, so judge by those there are.
    """
    n_points, pilot = len(evaluations.losses), max(PILOT_SIZE, evaluations.problem.n_inputs + 2)
    if evaluations.failures and (final or n_points - n_earlier >= PILOT_SIZE) and evaluations.best_loss == np.inf:
        raise all_failed(list(evaluations.failures.values()))
    if final or pilot <= n_points <= 3 * pilot:
        good, history = np.isfinite(evaluations.losses), evaluations.history()
        inputs = history.points[good, : evaluations.problem.n_inputs or None]
        if good.sum() >= (2 if final else pilot) and np.ptp(inputs, axis=0).all():
            check_ends(evaluations)
            if not np.ptp(np.array(evaluations.losses)[good]):  # which spares a pass over all outputs
                check_varies((block[good] for block in history.residuals), evaluations.problem.input_names)
    if final and not n_points:
        raise JaxcalError("No run within the priors has finished yet. Make some runs, or raise the budget.")
