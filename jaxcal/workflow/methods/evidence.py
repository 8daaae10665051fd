"""The evidence as a density of the measurements in their own units, so that rival models can be compared."""

from collections.abc import Sequence

import numpy as np

from jaxcal.model.noise_fit import ChannelNoise
from jaxcal.workflow.problem import Problem


def evidence_fields(
    problem: Problem, noises: Sequence[ChannelNoise], integral: float, error: float
) -> dict[str, float]:
    """A result's fields, from the log of the integral of the prior times the noises' ``log_likelihood``."""
    for channel, noise in zip(problem.channels, noises, strict=True):
        stretch = noise.n_scored * np.log(problem.factors[channel])
        if channel.noise.model == "lognormal":
            stretch -= np.log(channel.values).sum()
        integral = integral + noise.constant + noise.power * stretch
    return {"log_evidence": float(integral), "log_evidence_error": float(error) if np.isfinite(integral) else np.nan}
