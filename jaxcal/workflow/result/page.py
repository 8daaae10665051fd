"""A result as a report, as single figures and as a notebook cell."""

from os import PathLike

from matplotlib.figure import Figure

from jaxcal.errors import JaxcalError, suggest
from jaxcal.report.page import render_fragment, write_page
from jaxcal.workflow.result import CalibrationResult, FitResult
from jaxcal.workflow.result.plots import free_names, plots
from jaxcal.workflow.result.sections import parameter_blocks, sections, verdict_blocks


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
