"""``jaxcal predict``."""

from jaxcal.cli.options import DEFAULT_OUT, Calibrated, Runs, Seed, StudyFile, Workers


def predict(
    study: StudyFile, out: Calibrated = DEFAULT_OUT, runs: Runs = 100, workers: Workers = None, seed: Seed = None
) -> None:
    """Predict each [[scenario]], and its [quantities].

    If the study has no scenario, its experiments are predicted.
    """
    from jaxcal.cli.study_file import load_study
    from jaxcal.cli.terminal import show_files, show_frame, show_notes

    setup = load_study(study, workers=workers, seed=seed)
    import pandas as pd

    from jaxcal.cli.follow_up import calibration
    from jaxcal.cli.own_files import own_file, save_table, take_away
    from jaxcal.workflow.predictive.pages import write_predictions
    from jaxcal.workflow.predictive.prediction import Ensemble, Scenario, quantity_cautions, summarise_quantities
    from jaxcal.workflow.predictive.reach import extrapolation
    from jaxcal.workflow.predictive.runs import Runner

    with calibration(setup, out) as (result, running):
        scenarios: list[Scenario] = [(conditions, None) for conditions in setup.scenarios.values()]
        scenarios = scenarios or [(None, name) for name in result.experiments]
        found = Ensemble.run(Runner(result, **running), scenarios, runs, twins=True)
    ensembles = dict(zip(setup.scenarios or result.experiments, found, strict=True))

    def stacked(tables: dict[str, pd.DataFrame], label: str = "scenario") -> pd.DataFrame:
        return pd.concat(tables, names=[label]).reset_index(0)

    bands = stacked({name: stacked(one.bands(0.9), "channel") for name, one in ensembles.items()})
    values = {name: one.quantities(setup.quantities) for name, one in ensembles.items()}
    summary = stacked({name: summarise_quantities(table).reset_index() for name, table in values.items()})
    notes = [extrapolation(why, f"The scenario {name!r}") for name, one in ensembles.items() if (why := one.beyond())]
    files = {"Bands": save_table(bands, out, "predictions.csv")}
    if setup.quantities:
        files["Runs"] = save_table(stacked(values), out, "quantities.csv")
        files["Intervals"] = save_table(summary, out, "intervals.csv")
        show_frame(summary[["scenario", "quantity", "mean", "low", "high", "mean_error"]])
        notes += quantity_cautions(result)
    else:
        for name in ("quantities.csv", "intervals.csv"):
            take_away(out, name)
    show_notes(notes)
    with own_file(out, "predictions.html") as path:
        write_predictions(bands, summary.reset_index(drop=True), notes, setup.units, path)
    show_files(Report=path, **files)
