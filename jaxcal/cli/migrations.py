"""What stands in for the records that earlier releases did not keep in a study's folder."""

from pathlib import Path
from typing import TYPE_CHECKING

from jaxcal.data.files import read_json
from jaxcal.workflow.file_lists import Files

if TYPE_CHECKING:
    from jaxcal.problem import Problem
    from jaxcal.workflow.result import FitResult

_FILES_OF_EACH_COMMAND = (
    ("result.npz", "result.json", "report.html"),
    ("indices.csv", "result.json", "report.html"),
    ("scores.csv", "unusual.csv", "report.html"),
    ("emulator.safetensors", "emulator.html"),
    ("runs.sqlite", "to_run.csv"),
)


def unlisted_files(folder: Path) -> Files:
    """jaxcal's files in a folder without a list: each complete set of one command's. The next write stores the list."""
    complete = (names for names in _FILES_OF_EACH_COMMAND if all((folder / name).exists() for name in names))
    draws = ["draws.csv"] if read_json(folder / "result.json").get("kind") == "calibration" else []
    return dict.fromkeys([*(name for names in complete for name in names), *draws])


def looks_alike(problem: "Problem", result: "FitResult") -> bool:
    """For a result that was saved without an identity: whether it has the problem's conditions, ranges and data."""
    import numpy as np

    from jaxcal.workflow.study.provenance import describe_study

    settings = result.settings, describe_study(problem, None, {})
    then, now = ([one["conditions"] for one in each["experiments"]] for each in settings)
    ranges = [table[["lower", "upper"]].to_numpy(float) for table in (result.parameters, problem.space.describe())]
    stated = problem.series([np.zeros(case.size) for case in problem.cases])
    data = [table[["time", "measured"]].to_numpy(float) for table in (result.series, stated)]
    alike = (a.shape == b.shape and np.allclose(a, b, 1e-9, 0, equal_nan=True) for a, b in (ranges, data))
    return then == now and list(result.parameters.index) == problem.space.all_names and all(alike)
