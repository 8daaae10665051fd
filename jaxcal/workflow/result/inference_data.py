"""A calibration as data for ArviZ."""

from typing import Any

import pandas as pd

from jaxcal.errors import import_extra
from jaxcal.report.series import split
from jaxcal.workflow.result import CalibrationResult


def to_arviz(result: CalibrationResult) -> Any:
    """The draws as one chain, the prior's draws and the data: ``InferenceData``, or a ``DataTree`` from ArviZ 1."""
    arviz, xarray = import_extra("arviz", "arviz"), import_extra("xarray", "arviz")
    is_tree = not arviz.__version__.startswith("0.")

    def allowed(name: str) -> str:
        name += "_" * (name.rstrip("_") in ("chain", "draw"))  # the names of ArviZ's dimensions
        return name.replace("/", "\N{DIVISION SLASH}") if is_tree else name  # a tree reads "/" as a path

    def chain(draws: pd.DataFrame) -> Any:
        variables = {allowed(name): (("chain", "draw"), draws[name].to_numpy()[None]) for name in draws}
        return xarray.Dataset(variables, coords={"chain": [0], "draw": range(len(draws))})

    observed = {}
    for (experiment, channel), part in split(result.series).items():
        name = allowed(f"{channel}[{experiment}]" if len(set(result.channels["experiment"])) > 1 else channel)
        observed[name] = xarray.DataArray(part["measured"].to_numpy(), [(f"{name} time", part["time"].to_numpy())])
    groups = {
        "posterior": chain(result.draws),
        "prior": chain(result.prior_draws),
        "observed_data": xarray.Dataset(observed),
    }
    return xarray.DataTree.from_dict(groups) if is_tree else arviz.InferenceData(**groups)
