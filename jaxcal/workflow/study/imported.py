"""Runs that were made before a study, added to it."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jaxcal.data.series import as_output
from jaxcal.errors import JaxcalError, suggest
from jaxcal.runs.records import Failure, Job, Request
from jaxcal.runs.simulators.base import conclude
from jaxcal.runs.store import RunStore
from jaxcal.runs.store.setting import describe_conditions
from jaxcal.workflow.problem import Case, Problem
from jaxcal.workflow.study.evaluations import Evaluations

EarlierRun = tuple[Mapping[str, Any], Any] | tuple[Mapping[str, Any], Any, str | None]
"""The inputs by name, the output (None if the run failed) and, where there are several, the experiment's name."""


def add_earlier_runs(store: RunStore, evaluations: Evaluations, earlier: Iterable[EarlierRun]) -> int:
    """Store earlier runs, all or none, and return how many were new. They count towards the budget."""
    known = {_key(run.job.request) for run in store.runs}
    runs = []
    for row, (inputs, output, *experiment) in enumerate(earlier, start=1):
        try:
            request = _request(evaluations.problem, inputs, next(iter(experiment), None))
            if _key(request) in known:
                continue
            job = Job(0, 0, request)
            failure = Failure("told", "No output was given.")
            runs.append(conclude(job, None, failure) if output is None else conclude(job, as_output(output)))
            evaluations.judge(runs[-1])
        except JaxcalError as error:
            raise JaxcalError(f"Earlier run number {row}: {error} Nothing was imported.") from None
        known.add(_key(request))
    store.import_runs(runs)
    return len(runs)


def _request(problem: Problem, inputs: Mapping[str, Any], experiment: str | None) -> Request:
    case = _case(problem, experiment)
    values = {}
    for name, column in problem.columns(case).items():
        if name not in inputs and column not in problem.space.fixed:
            raise JaxcalError(f"it has no value of {name!r}. Give every parameter that is not fixed.")
        value = inputs[name] if name in inputs else problem.space.fixed[column]
        try:
            values[name] = float(np.asarray_chkfinite(value, float))
        except (TypeError, ValueError):
            raise JaxcalError(f"its {name!r} is {value!r}. Give a number.") from None
    return Request(values, case.conditions, {"case": problem.cases.index(case), "phase": "imported"})


def _case(problem: Problem, experiment: str | None) -> Case:
    if experiment is None and len(problem.cases) == 1:
        return problem.cases[0]
    if experiment not in problem.case_of:
        cause = "it names no experiment" if experiment is None else f"there is no experiment {experiment!r}"
        raise JaxcalError(f"{cause}. {suggest(experiment or '', problem.case_of)}")
    return problem.case_of[experiment]


def _key(request: Request) -> str:
    return repr((sorted(request.inputs.items()), sorted(describe_conditions(request.conditions).items())))
