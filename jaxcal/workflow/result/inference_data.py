"""A calibration as data for ArviZ."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jaxcal.data.arrays import gathered
from jaxcal.errors import import_extra
from jaxcal.workflow.fitted import CalibratedModel


def to_arviz(result: CalibratedModel) -> Any:
    """The draws as one chain, the prior's draws and the data: ``InferenceData``, or a ``DataTree`` from ArviZ 1."""
    arviz, xarray = import_extra("arviz", "arviz"), import_extra("xarray", "arviz")
    is_tree = not arviz.__version__.startswith("0.")

    def allowed(name: str) -> str:
        name += "_" * (name.rstrip("_") in ("chain", "draw"))  # the names of ArviZ's dimensions
        return _without_slash(name) if is_tree else name

    def chain(draws: pd.DataFrame) -> Any:
        variables, columns = {}, {name: draws[name].to_numpy() for name in draws}
        for name, one in gathered(columns, result.settings.get("arrays", {})).items():
            axes = [f"{allowed(name)}_dim_{i}" for i in range(one.ndim - 1)]
            variables[allowed(name)] = ("chain", "draw", *axes), np.moveaxis(one, -1, 0)[None]
        data = xarray.Dataset(variables, coords={"chain": [0], "draw": range(len(draws))})
        # ArviZ computes with every variable, so a choice of texts labels the draws instead.
        return data.assign_coords({name: one.astype(str) for name, one in data.items() if one.dtype == object})

    observed, axes = {}, result.axes
    for (experiment, channel), part in result.series.groupby(["experiment", "channel"], sort=False):
        name = allowed(f"{channel}[{experiment}]" if len(set(result.channels["experiment"])) > 1 else channel)
        axis, time, dimension = axes[experiment], part["time"].to_numpy(), f"{name} time"
        labels = {"long_name": axis.name} | ({"units": axis.unit} if axis.unit else {})
        coordinates: dict[str, Any] = {dimension: (dimension, time, labels)}
        if axis.is_dated:  # netCDF has no zones, so its dates are in UTC
            zone = axis.dates(0).tz
            coordinates[f"{name} date"] = (dimension, axis.instants(time), {"time_zone": str(zone)} if zone else {})
        elif axis.column:
            coordinates[allowed(f"{name} {axis.name}")] = (dimension, time, labels)
        observed[name] = xarray.DataArray(part["measured"].to_numpy(), coordinates, dimension)
    groups = {
        "posterior": chain(result.draws),
        "prior": chain(result.prior_draws),
        "observed_data": xarray.Dataset(observed),
    }
    if is_tree:
        return xarray.DataTree.from_dict(groups)
    data = arviz.InferenceData(**groups)
    data.to_netcdf = partial(_to_netcdf, data)  # so that the names stay as they are until they are written
    return data


def _without_slash(name: str) -> str:
    """A tree and a netCDF file read "/" as a path."""
    return name.replace("/", "\N{DIVISION SLASH}")


def _to_netcdf(data: Any, *arguments: Any, **options: Any) -> Any:
    renamed = data.map(
        lambda group: group.rename({name: _without_slash(name) for name in group.variables if "/" in name})
    )
    return type(data).to_netcdf(renamed, *arguments, **options)
