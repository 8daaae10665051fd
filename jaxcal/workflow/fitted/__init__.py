"""A fitted model as data: its tables, on the user's scales, and its simulator.

Predictions, pages and files are all made from these. ``result/`` offers them to the user as methods.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from jaxcal.data.axis import Axis, axes_in
from jaxcal.data.experiment import Experiment
from jaxcal.problem.scores import scores_of
from jaxcal.workflow.arguments import SimulatorLike
from jaxcal.workflow.axes import with_axes
from jaxcal.workflow.findings import Finding
from jaxcal.workflow.fitted.conditions import Coverage, coverage_of
from jaxcal.workflow.fitted.records import CalibratedRecord, read_records

ON_AXES = ("series", "outliers")  # their dates follow from the settings, and are not saved


def summary_of(draws: pd.DataFrame) -> dict[str, pd.Series]:
    """The columns that a calibration adds to the table of parameters."""
    low, median, high = (draws.quantile(level) for level in (0.05, 0.5, 0.95))
    return {"mean": draws.mean(), "sd": draws.std(), "low": low, "median": median, "high": high}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class FittedModel:
    """The best run of a study, and how it was found.

    Attributes:
        best: The best run's value of each parameter, fixed ones included. In a default calibration, the best run is
            the one of highest posterior density, with the error model and least squares counting equally. An array
            is whole here, and every table lists its elements.
        loss: That run's s-RMSE, without the ``outliers``.
        runs: One row per run, indexed by run id, and one column per parameter.
        run_log: The same rows, with ``experiment``, ``phase``, ``status`` ("ok" or the kind of failure),
            ``loss`` (over all experiments, at that point), ``seconds``, ``message`` and ``detail``.
        parameters: One row per parameter, with ``best``, ``prior`` (in words), ``lower`` and ``upper`` (its support),
            ``log``, ``fixed``, ``kind`` and ``note`` (a few words of verdict). A calibration adds ``mean``, ``sd``,
            ``median``, and the 90% interval ``low`` to ``high``. Mean and median are NaN where the draws gather in
            several places.
        series: One row per measured sample, with ``experiment``, ``channel``, ``time``, ``measured`` and ``best``.
            A calibration adds ``low`` and ``high``, the 90% band for a new measurement. A scalar target has no time.
            ``outlier`` marks the samples that were set aside, and ``resumes`` the first after each ignored window.
        channels: One row per measured channel, with ``experiment``, ``channel``, ``samples``, ``rmse``, ``output``
            (the simulator's name for it) and ``residual`` (what the residual is, in words).
            A calibration adds ``noise`` (the model in use), ``noise_sd``, ``noise_rho``, ``effective_samples``,
            ``noise_freedom`` (of the t distribution that a new sample follows) and ``emulator_error`` (held-out
            RMSE near the posterior). ``noise_floor``, ``noise_gain`` and ``noise_exponent`` say how the noise grows
            with the reading. Sizes are in the channel's units, or in logarithms under log-normal noise.
        findings: What the study found, as records, the most important first. :attr:`verdict` has their texts.
        outliers: One row per measured sample that was set aside, with ``experiment``, ``channel``, ``time`` and
            ``value``.
            Here and in ``series``, dated data have ``date`` beside ``time``, and a sweep has its own name.
        logged_inputs: The conditions that are series, at each ``experiment`` and measured ``time``, for drawing loops.
        converged: Whether the study stopped because more runs would change little.
        settings: What is needed to repeat the study, as JSON values.
        simulator: The study's simulator; a fit keeps it only if it reads files. It is not saved.
        conditions: Each experiment's conditions. They are not saved.
        store: The folder that keeps the runs, where the result may need them. It is not saved.
    """

    kind: ClassVar[str] = "fit"

    best: dict[str, Any]
    loss: float
    runs: pd.DataFrame
    run_log: pd.DataFrame
    parameters: pd.DataFrame
    series: pd.DataFrame
    channels: pd.DataFrame
    findings: list[Finding]
    converged: bool
    settings: dict[str, Any]
    outliers: pd.DataFrame
    logged_inputs: pd.DataFrame = field(default_factory=pd.DataFrame)
    simulator: SimulatorLike | None = None
    conditions: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    store: Path | None = None

    def __post_init__(self) -> None:
        vars(self).update({name: with_axes(vars(self)[name], self.axes) for name in ON_AXES})

    @property
    def axes(self) -> dict[str, Axis]:
        """What ``time`` stands for in each experiment: its name, its unit and its dates."""
        return axes_in(self.settings)

    @property
    def verdict(self) -> list[str]:
        """The findings in plain sentences."""
        return [finding.text for finding in self.findings]

    @cached_property
    def scores(self) -> pd.DataFrame:
        """The best run's scores over every sample, by ``experiment`` and ``channel``, as a validation gives them."""
        return scores_of(self.series)

    @property
    def n_runs(self) -> int:
        return len(self.run_log)

    @property
    def n_failed(self) -> int:
        return int((self.run_log["status"] != "ok").sum())


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class CalibratedModel(FittedModel):
    """A fit with its posterior.

    Attributes:
        draws: Equally weighted posterior draws, one column per parameter.
        prior_draws: Draws from the prior, in the same form.
        new_unit: For each draw, the values that a new unit might have of the parameters that vary.
        errors: The error model's draws, from which every band is made. Each row is one equally likely draw of the
            errors of the ``record`` with that position in ``channels``.
        sensitivity: One row per parameter and one column per channel. Each value is how far the channel moves, in
            noise standard deviations, when the parameter moves by one posterior standard deviation. It is empty where
            the method does not give it.
        rounds: One row per refinement round, with ``runs`` (made so far), ``shift`` (of the posterior since the round
            before, in its standard deviations) and ``emulator_error`` (held-out, in noise standard deviations). The
            default method adds ``mismatch``, the mean error of the emulator's log-likelihood at the new runs.
        log_evidence: The logarithm of the data's density under the prior. NaN where the method does not give it.
        log_evidence_error: Its standard error.
        experiments: The calibration's experiments, by name. Neither they nor the attributes below are saved.
        noise_models: Your own noise models, by experiment and channel.
        recalibrate: Calibrates on some of the experiments, and starts from the stored runs.
    """

    kind: ClassVar[str] = "calibration"

    draws: pd.DataFrame
    prior_draws: pd.DataFrame
    errors: pd.DataFrame
    new_unit: pd.DataFrame = field(default_factory=pd.DataFrame)
    sensitivity: pd.DataFrame = field(default_factory=pd.DataFrame)
    rounds: pd.DataFrame = field(default_factory=pd.DataFrame)
    log_evidence: float = math.nan
    log_evidence_error: float = math.nan
    experiments: Mapping[str, Experiment] = field(default_factory=dict)
    noise_models: Mapping[tuple[str, str], Any] = field(default_factory=dict)
    recalibrate: Callable[..., "CalibratedModel"] | None = None

    @property
    def probabilities(self) -> dict[str, pd.Series]:
        """For each choice and each integer, the posterior probability of its values."""
        kinds, found = self.parameters["kind"], {}
        for name in kinds.index[kinds.isin(["choice", "integer"])]:
            shares = self.draws[name].value_counts(normalize=True)
            values = self.settings.get("choices", {}).get(name) or sorted(shares.index)
            found[name] = shares.reindex(values, fill_value=0.0).rename("probability")
        return found

    @cached_property
    def records(self) -> list[CalibratedRecord]:
        """Each row of ``channels``, with its samples and its errors.

        :meta private:
        """
        experiments = self.settings["experiments"]
        return [*read_records(self.channels, self.series, self.errors, self.noise_models, experiments, self.best)]

    @cached_property
    def coverage(self) -> dict[str, Coverage | None]:
        """The values that each condition took in the experiments.

        :meta private:
        """
        saved = [one["conditions"] for one in self.settings["experiments"]]
        return coverage_of([*self.conditions.values()] or saved, are_saved=not self.conditions)
