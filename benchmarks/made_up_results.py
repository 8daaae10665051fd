"""Results of any size, made up without a study, to time and to test the report."""

import dataclasses

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from jaxcal.model.noise.errors import Errors
from jaxcal.workflow.findings import Finding, finding
from jaxcal.workflow.result import CalibrationResult, FitResult
from jaxcal.workflow.result.record_errors import errors_table, outliers_table


def made_up_calibration(
    names=("gap", "mass", "drag"), channels=("speed",), experiments=("track",), samples=200, runs=60, start=0.0
) -> CalibrationResult:
    """``samples`` are those of one channel. The parameters take turns at being narrow, tiny, on a bound and offset."""
    random, names, n_draws = np.random.default_rng(0), list(names), 4000
    kinds = [(38, 42, 0.55, 0.002), (1e-12, 5e-12, 0.4, 0.05), (0, 1, 0, 0.2), (1e5, 1e5 + 0.1, 0.5, 0.02)]
    lower, upper, centre, spread = np.array([kinds[i % len(kinds)] for i in range(len(names))]).T
    scores = random.normal(size=(n_draws, len(names)))
    scores[:, 1::3] = 0.3 * scores[:, 1::3] - 0.95 * scores[:, :-1:3]

    def table(shares):
        return pd.DataFrame(lower + (upper - lower) * shares, columns=names)

    draws = table(np.abs(centre + spread * scores))
    best = draws.median().to_dict()
    prior = [f"uniform, {low:.12g} to {high:.12g}" for low, high in zip(lower, upper, strict=True)]
    parameters = pd.DataFrame({"prior": prior, "lower": lower, "upper": upper, "log": False, "fixed": False}, names)
    parameters["kind"] = "real"
    low, median, high = draws.quantile([0.05, 0.5, 0.95]).to_numpy()
    parameters = parameters.assign(best=median, mean=draws.mean(), sd=draws.std(), low=low, median=median, high=high)

    time, series, rows = np.linspace(0, 20, samples), [], []
    for experiment in experiments:
        for index, channel in enumerate(channels):
            rho, label = (0.0, 0.8)[index % 2], {"experiment": experiment, "channel": channel}
            noise = 0.1 * lfilter([np.sqrt(1 - rho**2)], [1, -rho], random.normal(size=samples))
            fit = 3 * np.exp(-time / 9) * np.cos(time * random.uniform(0.2, 1))
            columns = {
                "time": start + time,
                "measured": fit + noise,
                "best": fit,
                "low": fit - 0.17,
                "high": fit + 0.17,
            }
            series.append(pd.DataFrame({**label, **columns}))
            learnt = {"noise": "ar1" if rho else "white", "noise_sd": 0.1, "noise_rho": rho, "emulator_error": 0.004}
            effective = samples * (1 - rho) / (1 + rho)
            rows.append({**label, "samples": samples, "rmse": noise.std(), **learnt, "effective_samples": effective})

    shares = random.random((runs, len(names)))
    failed = shares[:, 0] > 0.9
    loss = np.where(failed, np.nan, 0.1 + np.exp(-20 * np.arange(runs) / runs) * random.lognormal(size=runs))
    run_log = pd.DataFrame({"experiment": experiments[0], "loss": loss, "seconds": 0.5}).assign(
        phase=np.where(np.arange(runs) < runs // 3, "search", "refine"),
        status=np.where(failed, "exception", "ok"),
        message=np.where(failed, f"ValueError: {names[0]} is too large", ""),
        detail=np.where(failed, f"Traceback (most recent call last):\n  ...\nValueError: {names[0]} is too large", ""),
    )
    return CalibrationResult(
        best=best,
        loss=float(np.nanmin(loss)),
        runs=table(shares),
        run_log=run_log,
        parameters=parameters.assign(note=np.where(centre == 0, "against its lower bound", "")),
        series=pd.concat(series, ignore_index=True),
        outliers=outliers_table(series[0].assign(outlier=False)),
        errors=errors_table([Errors.of(noise=[0.01, 0, 0], rho=row["noise_rho"]) for row in rows]),
        channels=pd.DataFrame(rows).assign(residual="noise"),
        findings=[
            finding("converged", reason="posterior"),
            finding("determined", parameters=names[:1]),
            Finding("note", f"{failed.sum()} runs failed."),
        ],
        log_evidence=-12.5,
        log_evidence_error=0.1,
        converged=True,
        settings={"budget": runs, "seed": 0, "experiments": [{"name": name, "conditions": {}} for name in experiments]},
        draws=draws,
        prior_draws=table((random.random((n_draws, len(names))).argsort(axis=0) + 0.5) / n_draws),
        sensitivity=pd.DataFrame(random.random((len(names), len(channels))), names, list(channels)),
        rounds=pd.DataFrame({"runs": [20, 40, 60], "shift": [np.nan, 0.8, 0.1], "emulator_error": [3, 0.4, 0.04]}),
    )


def as_fit(result: CalibrationResult) -> FitResult:
    """The same result without its posterior."""
    values = {field.name: getattr(result, field.name) for field in dataclasses.fields(FitResult)}
    values["parameters"] = result.parameters.drop(columns=["mean", "sd", "low", "median", "high"])
    values["series"] = result.series.drop(columns=["low", "high"])
    values["channels"] = result.channels[["experiment", "channel", "samples", "rmse", "residual"]]
    return FitResult(**values)
