"""What a strategy hands back when its study ends."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcal.model.noise.errors import Errors
from jaxcal.model.noise.likelihood import ErrorModel
from jaxcal.strategies.population.hierarchy import State
from jaxcal.workflow.findings import Finding
from jaxcal.workflow.study.evaluations import Evaluations

N_DRAWS = 4000


class Best(NamedTuple):
    """The best point of a study. It may be an emulator's optimum, at which no run was made."""

    values: dict[str, Any]
    simulated: list[np.ndarray]  # each case's output at the measured times
    point: int | None = None  # its row in the history, if it was run

    @classmethod
    def of(cls, evaluations: Evaluations, point: int) -> "Best":
        return cls(evaluations.values(point), evaluations.simulated(point), point)


class Posterior(NamedTuple):
    """A posterior as a strategy holds it: in coordinates, and with residuals on the scale of the loss."""

    draws: np.ndarray  # (n, p), equally weighted
    errors: ErrorModel | list[Errors] | None  # or the noise added to each channel of a random simulator, or unknown
    residual_mean: Sequence[np.ndarray]  # for each case, over the draws
    residual_sd: Sequence[np.ndarray]
    emulator_errors: Sequence[float]  # for each channel, a held-out RMSE


class UnitValues(NamedTuple):
    """The centres, the spreads and each unit's values of a population, in coordinates."""

    best: State
    draws: State
    scales: np.ndarray  # of the spreads' priors
    new: np.ndarray  # (n, v): a new unit for each draw


class Conclusion(NamedTuple):
    """What a strategy found. With a posterior it becomes a ``CalibrationResult``, and otherwise a ``FitResult``.

    Attributes:
        converged: Whether more runs would change little.
        findings: They open the verdict. The study adds its own on the parameters, the residuals and failed runs.
        best: The row of the history that holds the best point. By default it is that of least loss.
        posterior: Equally weighted draws ``(n, p)`` in coordinates. The band then comes from the nearest runs.
        fields: Further fields of the result, such as ``log_evidence``.
        settings: JSON values to add to the result's ``settings``.
        random: Whether the runs scatter as the log does. The study then does not test the best run's residual.
        robust: Whether a best fit was found without its outliers. A posterior always is.
        units: The spreads and each unit's values, if parameters vary.
        errors: A fit's error model. By default it rests on the slopes that the runs near the best show.
    """

    converged: bool
    findings: Sequence[Finding] = ()
    best: int | Best | None = None
    posterior: np.ndarray | Posterior | None = None
    fields: Mapping[str, Any] = {}
    settings: Mapping[str, Any] = {}
    random: bool = False
    robust: bool = False
    units: UnitValues | None = None
    errors: ErrorModel | None = None

    @property
    def sets_outliers_aside(self) -> bool:
        return self.robust or self.posterior is not None
