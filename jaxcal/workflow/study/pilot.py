"""Stop a study early when its first runs show that it cannot succeed."""

from collections.abc import Sequence

import numpy as np

from jaxcal.errors import JaxcalError
from jaxcal.runs.records import Failure
from jaxcal.workflow.study.evaluations import Ledger

PILOT_SIZE = 10


def all_failed(failures: Sequence[Failure]) -> JaxcalError:
    """The error for a simulator that has not had one good run."""
    first = failures[0]
    return JaxcalError(
        f"The simulator failed in each of its {len(failures)} runs. Correct it, or the parameters' ranges. "
        f"The first failure ({first.kind}): {first}"
    )


def check_pilot(ledger: Ledger, n_earlier: int, final: bool = False) -> None:
    """Raise if every run fails, or if the output ignores the inputs.

    Args:
        ledger: The runs so far.
        n_earlier: Points from before this start. They do not count, so that a study can go on after an outage.
        final: No more runs will come, so judge by those there are.
    """
    n_points, pilot = len(ledger.losses), max(PILOT_SIZE, len(ledger.problem.space.names) + 2)
    if ledger.failures and (final or n_points - n_earlier >= PILOT_SIZE) and ledger.best_loss == np.inf:
        raise all_failed(list(ledger.failures.values()))
    if final or pilot <= n_points <= 3 * pilot:
        good, history = np.isfinite(ledger.losses), ledger.history()
        varied = good.sum() >= (2 if final else pilot) and np.ptp(history.points[good], axis=0).all()
        if varied and not any(np.ptp(block[good], axis=0).any() for block in history.residuals):
            raise JaxcalError(
                f"The simulator returned the same series in all {good.sum()} runs, whatever the parameters. "
                f"Check that it reads them under these names: {', '.join(ledger.problem.input_names)}."
            )
    if final and not n_points:
        raise JaxcalError("No run within the priors has finished yet. Make some runs, or raise the budget.")
