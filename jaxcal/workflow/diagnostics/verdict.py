"""Which findings a verdict holds, and in which order."""

from collections.abc import Sequence

import numpy as np

from jaxcal.workflow.conclusion import Best, Conclusion
from jaxcal.workflow.diagnostics.identifiability import best_on_bounds, confounded_with_logger
from jaxcal.workflow.diagnostics.population import unit_findings
from jaxcal.workflow.diagnostics.residuals import ResidualCheck
from jaxcal.workflow.diagnostics.runs import early_ends, out_of_reach
from jaxcal.workflow.diagnostics.shifts import missing_shifts
from jaxcal.workflow.findings import Finding, finding, of_kind, parameters_in
from jaxcal.workflow.study.evaluations import Evaluations


def findings_on_best_values(evaluations: Evaluations, conclusion: Conclusion, best: Best) -> list[Finding]:
    """What a fit, which has no draws, can say of its parameters."""
    space = evaluations.problem.space
    found = [] if best.point is None else [*confounded_with_logger(space, evaluations.history(), best.point)]
    unidentified = parameters_in(conclusion.findings, "no_effect") + parameters_in(found, "confounded")
    return [*found, *best_on_bounds(space, best.values, unidentified)]


def verdict(
    evaluations: Evaluations,
    conclusion: Conclusion,
    best: Best,
    kept: Sequence[np.ndarray],
    check: ResidualCheck | None,
    on_parameters: list[Finding],
) -> list[Finding]:
    """The strategy's findings, among those that the study supports. ``kept`` marks the samples that are no outliers."""
    problem, found, is_fit = evaluations.problem, list(conclusion.findings), conclusion.posterior is None
    if problem.units and conclusion.units:
        found += unit_findings(problem.space, problem.units, conclusion.units, conclusion.converged)
    if of_kind(found, "too_few_runs"):
        return found
    if not (is_fit or conclusion.converged):  # such draws cannot say what the data determine
        on_parameters = of_kind(on_parameters, "multimodal")
    on_residuals: list[Finding] = []
    if check:
        on_residuals += [*check.findings(conclusion.converged, is_fit), *check.outliers(conclusion.sets_outliers_aside)]
        if best.point is not None:
            on_residuals += [*early_ends(evaluations, best.point), *missing_shifts(evaluations, best.point, check)]
    if of_kind(on_residuals, "model_error"):
        on_parameters = [
            finding(one.kind, **one.details, reason="missed") if one.kind == "determined" else one
            for one in on_parameters
        ]
    return [*out_of_reach(evaluations, best.simulated, kept), *found, *on_parameters, *on_residuals]
