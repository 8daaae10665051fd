"""Runs that were made before, as runs of this problem."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from jaxcal.errors import JaxcalError, suggest
from jaxcal.runs.records import Job, Request, Run
from jaxcal.runs.store import read_store
from jaxcal.runs.store.setting import describe_conditions
from jaxcal.workflow.problem import Problem
from jaxcal.workflow.run_sources import read_runs


def existing_runs(problem: Problem, source: Any) -> tuple[list[Run], int]:
    """The runs in a store or a table, and how many more the table held that had failed."""
    if isinstance(source, str | PathLike) and Path(source).is_dir():
        source = read_store(source)
    stored = getattr(source, "runs", source)
    if isinstance(stored, list) and stored and all(isinstance(run, Run) for run in stored):
        return [_with_conditions(problem, run) for run in stored], 0
    if len(problem.cases) > 1:
        raise JaxcalError("A table holds the runs of one experiment. For several, give runs= a study's folder.")
    (case,) = problem.cases
    table = read_runs(source, list(dict.fromkeys(channel.name for channel in case.channels)))
    columns = problem.columns(case)
    for name, column in columns.items():
        if name not in table.inputs and column not in problem.space.fixed:
            raise JaxcalError(f"The runs have no parameter {name!r}. {suggest(name, table.inputs)}")
    time, runs = np.unique(np.concatenate(list(table.times.values()))), []
    for i in range(len(table)):
        inputs = {
            n: float(table.inputs[n][i]) if n in table.inputs else problem.space.fixed[c] for n, c in columns.items()
        }
        output = {c: np.interp(time, table.times[c], values[i], np.nan, np.nan) for c, values in table.outputs.items()}
        runs.append(Run(Job(i, 0, Request(inputs, case.conditions)), {"time": time, **output}, None, np.nan))
    return runs, table.n_failed


def renumbered(runs: list[Run], first: int) -> list[Run]:
    """With ids that count on from ``first``."""
    return [replace(run, job=replace(run.job, id=first + i)) for i, run in enumerate(runs)]


def _with_conditions(problem: Problem, run: Run) -> Run:
    """A store keeps only digests of long conditions."""
    stored = describe_conditions(run.job.request.conditions)
    for case in problem.cases:
        if describe_conditions(case.conditions) == stored:
            return replace(run, job=replace(run.job, request=replace(run.job.request, conditions=case.conditions)))
    return run
