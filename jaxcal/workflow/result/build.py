"""Build a result from a strategy's conclusion."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from scipy.stats import qmc

from jaxcal.data.arrays import gathered
from jaxcal.data.series import channel_in
from jaxcal.model.noise.errors import Errors
from jaxcal.model.noise.likelihood import ErrorModel
from jaxcal.problem import Problem
from jaxcal.problem.parameters import Space
from jaxcal.strategies.records import error_model
from jaxcal.workflow.conclusion import N_DRAWS, Best, Conclusion, Posterior
from jaxcal.workflow.diagnostics.identifiability import read_posterior
from jaxcal.workflow.diagnostics.residuals import ResidualCheck
from jaxcal.workflow.diagnostics.runs import failed_runs
from jaxcal.workflow.diagnostics.verdict import findings_on_best_values, verdict
from jaxcal.workflow.findings import of_whole_arrays, parameter_notes, parameters_in
from jaxcal.workflow.fitted import summary_of
from jaxcal.workflow.result import CalibrationResult, FitResult
from jaxcal.workflow.result.population import add_units, population_settings
from jaxcal.workflow.result.record_errors import channel_row, errors_table, outliers_table, series_band
from jaxcal.workflow.study.evaluations import Evaluations


def build_result(
    evaluations: Evaluations, conclusion: Conclusion, settings: Mapping[str, Any], simulator: object, store: Path | None
) -> FitResult:
    """Make the tables and the findings. The result keeps the simulator and the store for later runs."""
    problem, space = evaluations.problem, evaluations.problem.space
    best, posterior = conclusion.best, conclusion.posterior
    if not isinstance(best, Best):
        best = Best.of(evaluations, int(np.argmin(evaluations.losses) if best is None else best))
    if not (posterior is None or isinstance(posterior, Posterior)):
        posterior = _with_nearest_runs(evaluations, np.asarray(posterior))
    model = posterior.errors if posterior else conclusion.errors
    if model is None and (posterior or not conclusion.random):
        model = _error_model(evaluations, best)
    check = ResidualCheck(problem, model, problem.residuals(best.simulated)) if isinstance(model, ErrorModel) else None
    kept = [np.ones(len(c.time), bool) for c in problem.channels]
    if check and conclusion.sets_outliers_aside:
        kept = [~one.wild for one in check.model.screened]
    fields: dict[str, Any] = _tables(evaluations, best, kept) | {"converged": conclusion.converged}
    if posterior is None:
        on_parameters = findings_on_best_values(evaluations, conclusion, best)
    else:
        prior = space.from_quantiles(qmc.LatinHypercube(len(space.names), scramble=False, rng=0).random(N_DRAWS))
        prior = space.design(N_DRAWS, 0) if space.domain.rule else space.domain.snap(prior)
        on_parameters = read_posterior(space, posterior.draws, prior, problem.n_inputs)
        _add_posterior(fields, space, posterior, parameters_in(on_parameters, "multimodal"))
        _add_errors(fields, problem, posterior, best, check)
        fields |= {"prior_draws": space.table(prior), "experiments": problem.experiments}
        fields["store"] = store and store.absolute()
    if posterior is not None or getattr(simulator, "reads_files", False):  # a function could not always be pickled
        fields |= {"simulator": simulator, "conditions": {k: case.conditions for k, case in problem.case_of.items()}}
    if problem.units and conclusion.units:
        add_units(fields, space, problem.units, conclusion.units)
        settings = {**settings, **population_settings(problem.units, space.shapes)}

    # One run of a random simulator never follows the log, so its residual says nothing about the model.
    check = None if conclusion.random else check
    found = verdict(evaluations, conclusion, best, kept, check, on_parameters)
    found += failed_runs(evaluations, settings.get("store"))
    notes = {**parameter_notes(found), **dict.fromkeys(space.fixed, "fixed")}
    fields["parameters"]["note"] = [notes.get(name, "") for name in fields["parameters"].index]
    fields["channels"]["residual"] = check.descriptions() if check else "scatter"
    fields |= {"findings": of_whole_arrays(found, settings), "settings": {**settings, **conclusion.settings}}
    return (FitResult if posterior is None else CalibrationResult)(**{**fields, **conclusion.fields})


def _error_model(evaluations: Evaluations, best: Best) -> ErrorModel:
    records = evaluations.problem.records
    if best.point is None:
        return ErrorModel(0, records, evaluations.problem.residuals(best.simulated))
    return error_model(0, records, evaluations.history(), best.point)


def _with_nearest_runs(evaluations: Evaluations, draws: np.ndarray) -> Posterior:
    """Let the nearest good run stand for each draw, for a strategy that has no emulator."""
    history, scale = evaluations.history(), draws.std(0) + 1e-12
    good = np.flatnonzero(np.isfinite(history.losses))
    rows = good[KDTree(history.points[good] / scale).query(draws[:: -(-len(draws) // 200)] / scale)[1]]
    means, sds = ([moment(block[rows], axis=0) for block in history.residuals] for moment in (np.mean, np.std))
    return Posterior(draws, None, means, sds, [np.nan] * len(evaluations.problem.channels))


def _add_posterior(tables: dict[str, Any], space: Space, posterior: Posterior, multimodal: list[str]) -> None:
    """Add the draws, and their summary to the table of parameters."""
    tables["draws"] = draws = space.table(posterior.draws)
    numbers, parameters = draws.drop(columns=list(space.options)).select_dtypes("number"), tables["parameters"]
    for j in space.domain.periodic:  # an interval may reach past an end of the period
        start, end = parameters.loc[space.names[j], ["lower", "upper"]]
        numbers[space.names[j]] = start + (end - start) * space.domain.gathered(posterior.draws)[:, j]
    parameters = parameters.assign(**summary_of(numbers))
    parameters.loc[multimodal, ["mean", "median"]] = np.nan
    parameters.loc[numbers.columns.intersection(list(space.fixed)), "sd"] = 0.0
    tables["parameters"] = parameters


def _add_errors(
    tables: dict[str, Any], problem: Problem, posterior: Posterior, best: Best, check: ResidualCheck | None
) -> None:
    """Describe each record's errors, and give the series its band."""
    assumed = expected = cast(list[Errors], posterior.errors)
    if check:
        assumed, expected = [one.errors for one in check.assumed], check.expected_errors()
    rows, bands = [], []
    for i, (channel, span) in enumerate(zip(problem.channels, problem.channel_spans, strict=True)):
        simulated, mean, sd = (
            one[channel.case][channel.span] for one in (best.simulated, posterior.residual_mean, posterior.residual_sd)
        )
        rows.append(channel_row(channel, assumed[i], simulated, check.model.linear.n_fitted[i] if check else 0.0))
        rows[-1]["emulator_error"] = posterior.emulator_errors[i] / problem.factors[channel]
        bands.append(series_band(problem.residual_map.part(span), expected[i], mean, sd, simulated.min() >= 0))
        bands[-1] = check.model.screened[i].as_logged(bands[-1]) if check else bands[-1]
    tables["channels"], tables["errors"] = tables["channels"].join(pd.DataFrame(rows)), errors_table(expected)
    tables["series"][["low", "high"]] = np.hstack(bands).T
    tables["noise_models"] = {(c.experiment, c.name): c.noise.own for c in problem.channels if c.noise.own}


def _tables(evaluations: Evaluations, best: Best, kept: Sequence[np.ndarray]) -> dict[str, Any]:
    """The tables that every result has. Only each channel's ``kept`` samples count in an error."""
    problem = evaluations.problem
    runs, run_log = evaluations.tables()
    channels, good = [], evaluations.members[np.argmin(evaluations.losses)] if evaluations.best_loss < np.inf else []
    for channel, rows in zip(problem.channels, kept, strict=True):
        rmse = np.sqrt(np.mean((best.simulated[channel.case][channel.span] - channel.values)[rows] ** 2))
        channels.append({"experiment": channel.experiment, "channel": channel.name, "samples": len(rows), "rmse": rmse})
        channels[-1]["output"] = channel_in(good[channel.case].output or {}, channel.name) if good else channel.name
    series = problem.series(best.simulated).assign(outlier=~np.concatenate(kept))
    return {
        "best": gathered(best.values, problem.space.shapes),
        "loss": problem.loss(best.simulated, kept),
        "runs": runs,
        "run_log": run_log,
        "parameters": problem.space.describe().assign(best=pd.Series(best.values)),
        "series": series,
        "channels": pd.DataFrame(channels),
        "outliers": outliers_table(series),
    }
