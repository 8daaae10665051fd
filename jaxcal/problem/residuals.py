"""The scale on which simulated values are compared with the data."""

from typing import Any, NamedTuple

import numpy as np

HUGE = 1e100  # residuals are cut here, so that their squares stay finite


class ResidualMap(NamedTuple):
    """Turns simulated values ``(..., size)`` into scaled errors, and back. Takes NumPy or traced arrays.

    The norm of the errors is the s-RMSE, though a channel with log-normal noise is compared in logarithms.
    """

    targets: Any
    factors: Any
    floors: Any  # the least value whose logarithm is taken, or 0 for no logarithm. None if it would be 0 throughout

    def __call__(self, simulated: Any) -> Any:
        xp = simulated.__array_namespace__()
        if self.floors is not None:
            logs = xp.log(xp.where(self.floors > 0, xp.maximum(simulated, self.floors), 1.0))
            simulated = xp.where(self.floors > 0, logs, simulated)
        residual = (simulated - self.targets) * self.factors
        return residual.clip(-HUGE, HUGE) if xp is np else residual

    def inverse(self, residual: Any) -> Any:
        xp, values = residual.__array_namespace__(), residual / self.factors + self.targets
        return values if self.floors is None else xp.where(self.floors > 0, xp.exp(values * (self.floors > 0)), values)

    def part(self, span: slice) -> "ResidualMap":
        return ResidualMap(*(None if whole is None else whole[span] for whole in self))
