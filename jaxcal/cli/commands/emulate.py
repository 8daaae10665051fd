"""``jaxcal emulate``."""

from pathlib import Path
from typing import Annotated, Any

import typer

from jaxcal.cli.options import Budget, Out, Seed, Workers

DEFAULT_MODELS = ("auto", "krr", "knn", "forest")


def emulate(
    source: Annotated[Path, typer.Argument(help="A study file, a study's folder, or a table of runs.")],
    out: Out = Path("emulator"),
    model: Annotated[
        list[str] | None, typer.Option(help=f"A model to try; repeatable. By default {', '.join(DEFAULT_MODELS)}.")
    ] = None,
    channel: Annotated[list[str] | None, typer.Option(help="A channel to emulate; repeatable. All by default.")] = None,
    parameter: Annotated[
        list[str] | None, typer.Option(help="A column of the table that is a parameter; repeatable.")
    ] = None,
    experiment: Annotated[int | None, typer.Option(min=1, help="The experiment to emulate, counted from 1.")] = None,
    budget: Budget = None,
    workers: Workers = None,
    seed: Seed = None,
) -> None:
    """Train fast stand-ins for the simulator, compare them, and save the best.

    With a study file, the budget is first spent on runs spread over the parameters' priors, and kept in DIR.
    """
    from jaxcal.cli.own_files import own_file
    from jaxcal.cli.terminal import say, show_files, show_notes, show_table
    from jaxcal.surrogates.catalogue import named
    from jaxcal.workflow.emulator.page import cautions, compare, write_comparison
    from jaxcal.workflow.emulator.train import emulate as train
    from jaxcal.workflow.run_sources import read_runs

    names = list(dict.fromkeys(model or DEFAULT_MODELS))
    for name in names:
        named(name)  # a misspelt name must not wait for the runs
    found: Any = source
    if source.suffix.lower() == ".toml":
        found, experiment, seed = _from_study(source, out, experiment, budget=budget, workers=workers, seed=seed)
    runs = read_runs(found, channel, parameters=parameter, experiment=experiment)
    say(f"{len(runs)} runs, {runs.n_failed} left out.", style="bold")
    say(f"Parameters: {', '.join(runs.inputs)}\nChannels: {', '.join(runs.outputs)}")

    emulators = {}
    for name in names:
        say(f"Training {name}...", stderr=True)
        emulators[name] = train(runs, model=name, seed=seed or 0)
    table = compare(list(emulators.values()))
    ranked = [emulators[name] for name in table.index if name in emulators]
    with own_file(out, "emulator.safetensors") as saved:
        ranked[0].save(saved)
    with own_file(out, "emulator.html") as page:
        write_comparison(page, ranked, runs)
    show_table(["model", *table.columns], table.map("{:.2g}".format).itertuples(), title="Held-out RMSE / spread")
    show_notes(cautions(ranked[0]))
    show_files(**{f"Emulator ({ranked[0].name})": saved}, Report=page)


def _from_study(path: Path, out: Path, experiment: int | None, **overrides: Any) -> tuple[Any, int | None, int]:
    """The runs or where they are kept, the experiment that is still to be picked from them, and the seed."""
    from jaxcal.cli.study_file import load_study
    from jaxcal.problem.parameters import Space
    from jaxcal.workflow.study.design import run_design

    study = load_study(path, need_data=False, **overrides)
    if study.runs or study.simulator is None:
        return study.runs or out, experiment, study.seed  # manual runs are in the study's folder
    study.limited_budget("An emulator")
    parameters, conditions = study.one_experiment(experiment)
    space = Space(parameters, constraints=study.options["constraints"])
    space.refuse("an emulator", "Fix it, and train one emulator for each option.", "choice")
    runs = run_design(study.simulator, space, conditions=conditions, store=out, **study.running)
    return runs, None, study.seed
