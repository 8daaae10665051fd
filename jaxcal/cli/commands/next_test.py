"""``jaxcal next-test``."""

from pathlib import Path
from typing import Annotated

import typer

from jaxcal.cli.options import DEFAULT_OUT, Calibrated, Runs, Seed, StudyFile, Workers
from jaxcal.errors import JaxcalError, check_choice


def next_test(
    study: StudyFile,
    out: Calibrated = DEFAULT_OUT,
    candidates: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="One row per candidate, and one column per condition.")
    ] = None,
    quantity: Annotated[str | None, typer.Option(metavar="NAME", help="Aim at one of the [quantities].")] = None,
    scenario: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where that quantity matters. The first scenario by default.")
    ] = None,
    runs: Runs = 18,
    workers: Workers = None,
    seed: Seed = None,
) -> None:
    """Rank the physical tests to make next, by the information that each would give.

    The candidates are the study's scenarios, unless others are given.
    """
    from jaxcal.cli.study_file import load_study
    from jaxcal.cli.terminal import show_files, show_frame, show_notes

    setup = load_study(study, workers=workers, seed=seed)
    from jaxcal.cli.follow_up import calibration
    from jaxcal.cli.own_files import save_table
    from jaxcal.cli.study_file.scenarios import shared_conditions
    from jaxcal.data.readers import read_table
    from jaxcal.workflow.fitted.cautions import labels
    from jaxcal.workflow.predictive.next_test import next_test as rank_tests
    from jaxcal.workflow.predictive.runs import Runner

    named = list(setup.scenarios.items())
    if candidates:
        rows = [row.dropna().to_dict() for _, row in read_table(candidates).astype(object).iterrows()]
        named = [(row.pop("name", None), row) for row in rows]
        shared = shared_conditions(setup.experiments)
        named = [(name or ", ".join(f"{k} = {v}" for k, v in row.items()), shared | row) for name, row in named]
    if not named:
        raise JaxcalError(f"There are no candidates. Add a [[scenario]] to {study} for each, or give --candidates.")
    for kind, name, known in (("quantity", quantity, setup.quantities), ("scenario", scenario, setup.scenarios)):
        if name is not None:
            check_choice(kind, name, known)
    names = list(setup.quantities)  # a quantity may use those above it
    aim = {name: setup.quantities[name] for name in names[: names.index(quantity) + 1]} if quantity else None
    where = setup.scenarios.get(scenario or next(iter(setup.scenarios), ""))
    with calibration(setup, out) as (result, running):
        table, cautions = rank_tests(Runner(result, **running), [one for _, one in named], aim, where, runs)
    table = table.drop(columns="conditions").rename(index=lambda i: named[i][0]).reset_index()
    show_frame(table)
    show_notes(one.text for one in cautions)
    show_files(Ranking=save_table(table.assign(cautions=labels(cautions)), out, "suggestions.csv"))
