"""A result as a report, as single figures, as a notebook cell and as data for ArviZ."""

from os import PathLike
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from jaxcal.errors import JaxcalError, import_extra, suggest
from jaxcal.report.page import render_fragment, write_page
from jaxcal.report.series import split
from jaxcal.workflow.report_sections import parameter_blocks, sections, verdict_blocks
from jaxcal.workflow.result import CalibrationResult, FitResult
from jaxcal.workflow.result_plots import free_names, plots


def write_report(result: FitResult, path: str | PathLike[str]) -> None:
    """Write the report: one HTML file, with no script and no link to anything outside it."""
    title = "Calibration report" if isinstance(result, CalibrationResult) else "Fit report"
    counts = {
        "free parameter": len(free_names(result)),
        "experiment": result.channels["experiment"].nunique(dropna=False),
        "channel": result.channels["channel"].nunique(),
        "measured sample": len(result.series),
    }
    subtitle = " · ".join(f"{count:,} {thing}{'s' * (count != 1)}" for thing, count in counts.items())
    write_page(path, title, sections(result), subtitle=subtitle)


def notebook_html(result: FitResult) -> str:
    """The verdict and the parameter table."""
    return render_fragment([*verdict_blocks(result), *parameter_blocks(result)])


def figure(result: FitResult, name: str) -> Figure:
    """One of the report's plots, by name."""
    available = plots(result)
    if name not in available:
        raise JaxcalError(f"This result has no plot {name!r}. {suggest(name, available)}")
    return available[name]()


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
