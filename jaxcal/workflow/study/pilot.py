"""Stop a study early when its first runs show that it cannot succeed."""

from collections.abc import Sequence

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


def check_pilot(evaluations: Evaluations, n_earlier: int, final: bool = False) -> None:
    """Raise if every run fails, or if the output ignores the inputs.

    Args:
        evaluations: The runs so far.
        n_earlier: Points from before this start. They do not count, so that a study can go on after an outage.
        final: No more runs will come, so judge by those there are.
    """
    n_points, pilot = len(evaluations.losses), max(PILOT_SIZE, len(evaluations.problem.space.names) + 2)
    if evaluations.failures and (final or n_points - n_earlier >= PILOT_SIZE) and evaluations.best_loss == np.inf:
        raise all_failed(list(evaluations.failures.values()))
    if final or pilot <= n_points <= 3 * pilot:
        good, history = np.isfinite(evaluations.losses), evaluations.history()
        varied = good.sum() >= (2 if final else pilot) and np.ptp(history.points[good], axis=0).all()
        if varied and not any(np.ptp(block[good], axis=0).any() for block in history.residuals):
            raise JaxcalError(
                f"The simulator returned the same series in all {good.sum()} runs, whatever the parameters. "
                f"Check that it reads them under these names: {', '.join(evaluations.problem.input_names)}."
            )
    if final and not n_points:
        raise JaxcalError("No run within the priors has finished yet. Make some runs, or raise the budget.")
