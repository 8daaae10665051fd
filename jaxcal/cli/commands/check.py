"""``jaxcal check``."""

from jaxcal.cli.options import DEFAULT_OUT, Out, StudyFile


def check(study: StudyFile, out: Out = DEFAULT_OUT) -> None:
    """Make one run and plot it over the data.

    The run is made at the starting values, once for each experiment's conditions. It is not stored and costs
    none of the budget. The plot is DIR/check.png.
    """
    from jaxcal.cli.study_file import load_study
    from jaxcal.cli.terminal import say, show_frame, show_table

    setup = load_study(study)
    from jaxcal.cli.own_files import own_file
    from jaxcal.cli.standing import refresh
    from jaxcal.cli.trial import check_quantities, compare_ranges, trial_run
    from jaxcal.data.files import replacing
    from jaxcal.report.series import plot_fit
    from jaxcal.workflow.axes import among, drawable, logged_inputs

    problem = setup.problem()
    refresh(setup, out)
    start, priors = problem.space.values(problem.space.start), problem.space.describe()["prior"]
    show_table(["parameter", "start", "prior"], [(name, start[name], priors[name]) for name in start])
    if setup.simulator is None:
        say(f"{study} and its logs are in order. It has no simulator that jaxcal can start, so no run was made.")
        return
    series, runs = trial_run(problem, setup.simulator, seed=setup.seed, timeout=setup.timeout)
    axes, inputs = {name: one.axis for name, one in problem.experiments.items()}, logged_inputs(problem.experiments)
    series = drawable(series, axes, inputs, among(setup.x, series, inputs))
    show_frame(compare_ranges(series))
    figure = plot_fit(series, units=setup.units, label="run at the starting values")
    with own_file(out, "check.png") as plot, replacing(plot) as draft:
        figure.savefig(draft, dpi=120)
    each = sum(run.seconds for run in runs) / len(runs)
    total = (
        f", so {setup.budget} runs take about {_duration(each * setup.budget)} on one worker" if setup.budget else ""
    )
    say(f"A run took {_duration(each)}{total}.\nPlot: {plot}")
    check_quantities(setup.quantities, [*setup.scenarios.values()], problem, runs)


def _duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{seconds / size:.3g} {unit}"
