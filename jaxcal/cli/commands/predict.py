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
    from jaxcal.cli.standing import completed
    from jaxcal.workflow.axes import among, drawable, inputs_at, stacked_inputs, with_axes
    from jaxcal.workflow.fitted.cautions import cautions_of, labels
    from jaxcal.workflow.predictive.pages import write_predictions
    from jaxcal.workflow.predictive.prediction import Ensemble, Scenario
    from jaxcal.workflow.predictive.quantities import summarise_quantities
    from jaxcal.workflow.predictive.runs import Runner
    from jaxcal.workflow.sentences import listed

    with calibration(setup, out) as (result, running):
        scenarios = [Scenario(one, None, setup.specimens.get(name)) for name, one in setup.scenarios.items()]
        scenarios = scenarios or [Scenario(None, name) for name in result.experiments]
        found = Ensemble.run(Runner(result, **running), scenarios, runs, replicate=True, quantities=setup.quantities)
    ensembles = dict(zip(setup.scenarios or result.experiments, found, strict=True))

    def stacked(tables: dict[str, pd.DataFrame], label: str = "scenario") -> pd.DataFrame:
        return pd.concat(tables, names=[label]).reset_index(0)

    values = {name: one.quantities(setup.quantities) for name, one in ensembles.items()}
    shared = cautions_of(result, "The bands and the quantities of measured channels include that error.")
    own = {name: one.cautions(f"the scenario {name!r}", values[name]) for name, one in ensembles.items()}
    notes = [caution.text for cautions in (shared, *own.values()) for caution in cautions]
    marks = {name: labels(shared + cautions) for name, cautions in own.items()}
    axes = {name: one.axis for name, one in ensembles.items()}
    bands = stacked({name: stacked(one.bands(0.9), "channel") for name, one in ensembles.items()})
    bands = with_axes(bands, axes, by="scenario")
    units = {f"{axis.column}_unit": axis.unit for axis in axes.values() if axis.unit and not axis.is_time}
    summary = stacked({name: summarise_quantities(table).reset_index() for name, table in values.items()})
    files = {"Bands": save_table(bands.assign(cautions=bands["scenario"].map(marks), **units), out, "predictions.csv")}
    if setup.quantities:
        # A run that failed leaves a blank row.
        each = {name: values[name].set_axis(one.kept).reindex(range(runs)) for name, one in ensembles.items()}
        files["Runs"] = save_table(stacked(each), out, "quantities.csv")
        files["Intervals"] = save_table(summary.assign(cautions=summary["scenario"].map(marks)), out, "intervals.csv")
        show_frame(summary[["scenario", "quantity", "mean", "low", "high", "mean_error"]])
    else:
        for name in ("quantities.csv", "intervals.csv"):
            take_away(out, name)
    show_notes(notes)
    series = bands.rename(columns={"scenario": "experiment", "mean": "best"}).assign(measured=float("nan"))
    inputs = stacked_inputs({name: inputs_at(one.conditions, one.axis, one.time) for name, one in ensembles.items()})
    series = drawable(series, axes, inputs, among(setup.x, series, inputs))
    with own_file(out, "predictions.html") as path:
        write_predictions(series, summary.reset_index(drop=True), notes, setup.units, path)
    outcome = f"Made for {listed(ensembles)}.{' Its page has cautions.' * bool(notes)}"
    completed("Predictions", outcome, "caution" if notes else "good", setup, out)
    show_files(Report=path, **files)
