"""Runs that were made before a study, added to it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxcal.data.arrays import elements
from jaxcal.errors import JaxcalError, suggest
from jaxcal.problem import Case, Problem
from jaxcal.runs.records import IMPORTED, Job, Request, Run
from jaxcal.runs.simulators.base import told
from jaxcal.runs.store import RunStore
from jaxcal.runs.store.conditions import describe_conditions
from jaxcal.workflow.arguments import RunSource
from jaxcal.workflow.run_sources import is_table, opened, read_runs
from jaxcal.workflow.study.evaluations import Evaluations

EarlierRun = tuple[Mapping[str, Any], Any] | tuple[Mapping[str, Any], Any, str | None]
"""The inputs by name, the output (None if the run failed) and, where there are several, the experiment's name."""


def import_runs(store: RunStore, evaluations: Evaluations, source: RunSource | Iterable[EarlierRun]) -> tuple[int, int]:
    """Store the runs that are new, all or none. Returns their number, and that of a table's unusable rows."""
    problem, earlier, n_unusable = evaluations.problem, opened(source), 0
    if is_table(earlier):
        earlier, n_unusable = _of_table(problem, earlier)
    known, runs, n_given = {_key(run.job.request) for run in store.runs}, [], 0
    for n_given, one in enumerate(earlier, start=1):
        try:
            for run in _of_store(problem, one) if isinstance(one, Run) else [_told(problem, *one)]:
                evaluations.check_channels(run)
                runs.append(run)
        except JaxcalError as error:
            raise JaxcalError(f"Earlier run number {n_given}: {error} Nothing was imported.") from None
    if n_given and not runs:
        raise JaxcalError(
            f"None of the {n_given} runs has the parameters {', '.join(problem.input_names)} and the conditions of an "
            "experiment. Give runs of this study's simulator."
        )
    new = [run for run in runs if _key(run.job.request) not in known]
    store.import_runs(new)
    return len(new), n_unusable


def _of_table(problem: Problem, source: Any) -> tuple[list[EarlierRun], int]:
    """A table's usable runs, and the number of its other rows."""
    if len(problem.cases) > 1:
        raise JaxcalError("A table holds the runs of one experiment. For several, give runs= a study's folder.")
    columns, examples = problem.columns(problem.cases[0]), problem.space.examples()
    texts = [name for name, column in columns.items() if any(isinstance(one, str) for one in examples[column])]
    source, labels = _factorised(source, texts)
    table = read_runs(source, list(dict.fromkeys(channel.name for channel in problem.channels)))
    inputs = table.inputs | {
        name: labels[name][codes.astype(int)] for name, codes in table.inputs.items() if name in labels
    }
    for name, column in columns.items():
        if name not in table.inputs and column not in problem.space.fixed:
            raise JaxcalError(f"The runs have no parameter {name!r}. {suggest(name, table.inputs)}")
    time = np.unique(np.concatenate(list(table.times.values())))
    runs: list[EarlierRun] = []
    for i in range(len(table)):
        output = {c: np.interp(time, table.times[c], values[i], np.nan, np.nan) for c, values in table.outputs.items()}
        output |= table.axis.notes()
        runs.append(({name: values[i] for name, values in inputs.items()}, {"time": time, **output}))
    return runs, table.n_failed


def _factorised(source: Any, names: Sequence[str]) -> tuple[Any, dict[str, np.ndarray]]:
    """A table with numbers in place of the texts in these columns, and the texts that the numbers stand for."""
    inputs = source[0] if isinstance(source, list | tuple) else source
    if not (names and isinstance(inputs, pd.DataFrame | Mapping)):
        return source, {}
    if isinstance(inputs, pd.DataFrame):
        inputs = inputs.reset_index(drop=not any(inputs.index.names)) if inputs is source else inputs.copy()
    else:
        inputs = dict(inputs)
    labels = {}
    for name in (name for name in names if name in inputs):
        codes, labels[name] = pd.factorize(np.asarray(inputs[name], object).ravel())
        inputs[name] = np.where(codes < 0, np.nan, codes)
    return (inputs, source[1]) if isinstance(source, list | tuple) else inputs, labels


def _of_store(problem: Problem, run: Run) -> Iterator[Run]:
    """Another store's run, if it has the inputs and conditions of a case. Conditions are compared by their digests."""
    request = run.job.request
    for c, case in enumerate(problem.cases):
        same = describe_conditions(case.conditions) == describe_conditions(request.conditions)
        if same and request.inputs.keys() == problem.columns(case).keys():
            labels = {"case": c, **request.labels, "phase": IMPORTED}
            yield replace(run, job=Job(0, 0, Request(request.inputs, case.conditions, labels)))
            return


def _told(problem: Problem, given: Mapping[str, Any], output: Any, experiment: str | None = None) -> Run:
    case, values = _case(problem, experiment), {}
    inputs = elements(given, {name: np.shape(given[name]) for name in problem.input_shapes if name in given})
    for name, column in problem.columns(case).items():
        if name not in inputs and column not in problem.space.fixed:
            raise JaxcalError(f"it has no value of {name!r}. Give every parameter that is not fixed.")
        value = inputs[name] if name in inputs else problem.space.fixed[column]
        try:
            values[name] = problem.space.as_given(column, value)
        except (TypeError, ValueError):
            raise JaxcalError(f"its {name!r} is {value!r}. Give a number, or an option of a choice.") from None
    request = Request(values, case.conditions, {"case": problem.cases.index(case), "phase": IMPORTED})
    return told(Job(0, 0, request), output)


def _case(problem: Problem, experiment: str | None) -> Case:
    if experiment is None and len(problem.cases) == 1:
        return problem.cases[0]
    if experiment not in problem.case_of:
        cause = "it names no experiment" if experiment is None else f"there is no experiment {experiment!r}"
        raise JaxcalError(f"{cause}. {suggest(experiment or '', problem.case_of)}")
    return problem.case_of[experiment]


def _key(request: Request) -> str:
    return repr((sorted(request.inputs.items()), sorted(describe_conditions(request.conditions).items())))
