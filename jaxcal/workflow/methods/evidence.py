"""The evidence as a density of the measurements in their own units, so that rival models can be compared."""

import numpy as np

from jaxcal.problem import Problem


def evidence_fields(problem: Problem, integral: float, error: float) -> dict[str, float]:
    """A result's fields, from the log of the integral of the prior times the error model's likelihood."""
    integral = integral - sum(one.power * one.values.sum() for one in problem.records if one.stated.in_logs)
    return {"log_evidence": float(integral), "log_evidence_error": float(error) if np.isfinite(integral) else np.nan}
