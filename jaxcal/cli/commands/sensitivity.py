"""``jaxcal sensitivity``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxcal.cli.options import Budget, Out, Seed, Workers
from jaxcal.errors import JaxcalError

if TYPE_CHECKING:
    from jaxcal.workflow.sensitivity.result import Sensitivity

VERSION = 1


def sensitivity(
    source: Annotated[Path, typer.Argument(help="A study file, a study's folder, a table of runs or an emulator.")],
    out: Out = Path("sensitivity"),
    budget: Budget = None,
    workers: Workers = None,
    seed: Seed = None,
    emulator: Annotated[
        str | None, typer.Option("--emulator", "--model", help="The model to train, such as gp. The default is auto.")
    ] = None,
    measure: Annotated[
        list[str] | None, typer.Option(help="Also shapley, shapley_effects, permutation or impurity; repeatable.")
    ] = None,
    experiment: Annotated[str | None, typer.Option(help="The experiment to analyse. The first by default.")] = None,
) -> None:
    """Find which parameters move which channel, and when.

    A study file gives the parameters' distribution. Otherwise each is uniform over the range of the runs.
    """
    from jaxcal.workflow.run_sources import read_runs
    from jaxcal.workflow.sensitivity import sensitivity as analyse

    arguments: dict[str, Any] = {"simulator": source, "seed": seed or 0}
    if source.suffix.lower() == ".toml":
        arguments = _from_study(source, out, experiment, budget=budget, workers=workers, seed=seed)
    elif experiment is not None:
        if not experiment.isdecimal():
            raise JaxcalError("A study's folder knows its experiments by number. Pass --experiment 1 for the first.")
        arguments["simulator"] = read_runs(source, experiment=int(experiment))
    if emulator:
        arguments["emulator"] = emulator
    _deliver(analyse(**arguments, measures=measure or ()), out)


def _from_study(path: Path, out: Path, experiment: str | None, **overrides: Any) -> dict[str, Any]:
    from jaxcal.cli.study_file import load_study
    from jaxcal.workflow.emulator import load_emulator

    study = load_study(path, need_data=False, **overrides)
    if study.options["constraints"]:
        raise JaxcalError(f"A sensitivity analysis needs independent priors. Remove the constraints from {path}.")
    saved = load_emulator(study.emulator) if isinstance(study.emulator, Path) else None
    parameters, conditions = study.one_experiment(experiment)
    return {
        "simulator": saved or study.runs or study.simulator or out,  # manual runs are in the study's folder
        "parameters": parameters,
        "conditions": conditions,
        "emulator": study.emulator if isinstance(study.emulator, str) else "auto",
        "store": out,
        **study.running,
    }


def _deliver(result: "Sensitivity", out: Path) -> None:
    from jaxcal.cli.own_files import own_file, save_table
    from jaxcal.cli.result_files import write_result
    from jaxcal.cli.terminal import say, show_files, show_notes, show_table

    content = {
        "version": VERSION,
        "kind": "sensitivity",
        "n_runs": result.n_runs,
        "n_failed": result.n_failed,
        "first": result.first.to_dict(),
        "total": result.total.to_dict(),
        "second": {channel: table.to_dict() for channel, table in result.second.items()},
        "level": result.level,
        "intervals": result.intervals.reset_index().to_dict("records"),
        "importance": {name: table.to_dict() for name, table in result.importance.items()},
        "distribution": result.distribution.to_dict("index"),
        "notes": result.notes,
    }
    numbers = write_result(content, out)
    save_table(result.intervals.reset_index(), out, "indices.csv")

    say(f"{result.n_runs} runs, {result.n_failed} failed.", style="bold")
    cells = result.total.map("{:.3f}".format) + result.first.map(" ({:.3f})".format)
    rows = cells.mask(result.total.isna(), "–").itertuples()
    show_table(["parameter", *cells.columns], rows, title="Total (first-order) share of variance")
    show_notes(result.notes)
    with own_file(out, "report.html") as path:
        show_files(Report=result.report(path), Numbers=numbers)
