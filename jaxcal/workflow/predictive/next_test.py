"""Rank candidate tests by the information that they would give.

The outputs are regressed on the whitened parameters of each mode. If G is the Gram matrix of those slopes in units of
the noise, a test gives log det(I + G) / 2 nats within that mode, and leaves the covariance (I + G)⁻¹ (Lindley, 1956).
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxcal.data.arrays import elements
from jaxcal.errors import JaxcalError
from jaxcal.model.noise.growth import Growth
from jaxcal.workflow.findings import Finding
from jaxcal.workflow.fitted.cautions import cautions_of
from jaxcal.workflow.fitted.inputs import chosen_experiments, conditions_of, inputs_of, shared_names, unit_of
from jaxcal.workflow.predictive import draws
from jaxcal.workflow.predictive.bands import errors_of, mean_of
from jaxcal.workflow.predictive.modes import Modes
from jaxcal.workflow.predictive.prediction import Ensemble, quantity_check
from jaxcal.workflow.predictive.quantities import Quantity
from jaxcal.workflow.predictive.runs import Runner, RunSet, too_many_failed

_WEAKEST = 0.02  # a direction gets no slope if the runs span less than this share of their widest one


def next_test(
    runner: Runner,
    candidates: Sequence[Mapping[str, Any]],
    quantity: Quantity | Mapping[str, Quantity] | None,
    conditions: Mapping[str, Any] | None,
    n_runs: int,
) -> tuple[pd.DataFrame, list[Finding]]:
    """The table of :meth:`CalibrationResult.next_test`, and the cautions that apply to all its rows."""
    candidates = candidates.to_dict("records") if isinstance(candidates, pd.DataFrame) else list(candidates)
    if not candidates or not all(isinstance(one, Mapping) for one in candidates):
        raise JaxcalError('Give the candidates as a list of conditions, such as [{"load": 0}, {"load": 500}].')
    result, experiments = runner.result, chosen_experiments(runner.result, None)
    if unit_of(result):
        raise JaxcalError(
            "Tests cannot be ranked where parameters vary, since a new test also brings a new unit. To rank them for "
            "one unit, calibrate on its tests without varies."
        )
    modes = Modes(result)
    chosen = modes.representatives(draws.checked_runs(n_runs), runner.seed)
    # A new test's own parameters say nothing about the shared ones, so they keep their best values.
    points = [elements(result.best) | point for point in chosen[shared_names(result)].to_dict("records")]
    features = modes.features.loc[chosen.index].to_numpy()
    inputs = inputs_of(result, experiments[:1], points)
    aimed = []
    if quantity is not None:  # its runs come first, since they may show a fault in it
        aims = quantity if isinstance(quantity, Mapping) else {"quantity": quantity}
        where = conditions_of(result, experiments) if conditions is None else conditions
        aimed = [RunSet(where, inputs, quantity_check(result, experiments, aims))]
    run_sets = runner.run([*aimed, *(RunSet(each, inputs) for each in candidates)])

    grams, cautions = {}, cautions_of(result, "The ranking takes that error for noise.")
    rows: list[dict[str, Any]] = []
    for i, (candidate, runs) in enumerate(zip(candidates, run_sets[len(aimed) :], strict=True)):
        if too_many_failed(runs):
            rows.append({"failure": next(run.failure.message for run in runs if run.failure)})
        else:
            ensemble = Ensemble(result, experiments, points, runs)
            grams[i] = _gram(ensemble, features[ensemble.kept], runner.is_random)
            rows.append({"extrapolates": bool(ensemble.extrapolation()), "failure": ""})
        rows[-1] |= {"conditions": dict(candidate), "failed_runs": sum(bool(run.failure) for run in runs)}
    if not grams:
        raise JaxcalError(f"The simulator fails under every candidate. Check their conditions. {rows[0]['failure']}")
    total, slope, rest = np.zeros((features.shape[1],) * 2), np.zeros((features.shape[1], 1)), np.zeros(1)
    if quantity is not None:
        ensemble = Ensemble(result, experiments, points, run_sets[0])
        cautions += ensemble.cautions("the quantity")
        values = ensemble.quantities(aims, with_error=False).iloc[:, -1:].to_numpy(float, na_value=np.nan)
        if not (np.isfinite(values).all() and np.ptp(values)):
            raise JaxcalError("The quantity is not finite in some runs, or the same in all. Choose one that varies.")
        slope, rest = _regression(features[ensemble.kept], values)
    before, waiting = modes.expected_gain(total, slope[:, 0])[1], dict(grams)

    def information(gram: np.ndarray) -> float:
        nats, variance = modes.expected_gain(gram, slope[:, 0])
        return nats if quantity is None else -np.log(max((variance + rest[0]) / (before + rest[0]), 1e-12)) / 2

    for pick in range(1, len(grams) + 1):
        i = max(waiting, key=lambda i: information(total + waiting[i]))
        total, rows[i] = total + waiting.pop(i), rows[i] | {"information": information(grams[i]), "pick": pick}
    table = pd.DataFrame(rows, columns=["information", "pick", "extrapolates", "conditions", "failure", "failed_runs"])
    table = table.astype({"pick": "Int64", "extrapolates": "boolean"}).rename_axis("candidate")
    return table.sort_values("information", ascending=False, kind="stable"), cautions


def _regression(features: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slopes of each column of ``values``, and the variance that they leave."""
    features, values = features - features.mean(0), values - values.mean(0)
    slopes, _, rank, _ = np.linalg.lstsq(features, values, rcond=_WEAKEST)
    return slopes, np.sum((values - features @ slopes) ** 2, axis=0) / max(len(features) - rank - 1, 1)


def _gram(ensemble: Ensemble, features: np.ndarray, is_random: bool) -> np.ndarray:
    """G, for a test that logs each measured channel as densely as the calibration did, with the same noise."""
    result, gram = ensemble.result, np.zeros((features.shape[1],) * 2)
    for name, time, series in ensemble.channels():
        records = ensemble.records(name)
        errors = errors_of(result, records, time, series, (), ensemble.conditions)
        for record, error in zip(records, errors, strict=True):
            times = _sample_times(record.time, time)
            values = np.array([np.interp(times, time, run) for run in series])
            ended = np.isnan(values).any(axis=0)
            times, values = times[~ended], values[:, ~ended]
            if not len(times):
                continue
            slopes, rest = _regression(features, np.log(values.clip(1e-300)) if error.in_logs[0] else values)
            variances = np.median(error.sd_at(mean_of(values)), axis=0) ** 2
            if is_random:  # the runs' scatter is noise too, unless the learnt noise holds it
                variances = np.maximum(variances, rest) if error.is_learnt[0] else variances + rest
            weights = np.where(variances > 0, variances, np.inf) ** -0.5
            rho = 0.0 if error.is_missed[0] else float(np.median(error.rho))
            now, before = Growth(rho=rho).filter(times, times)
            slopes = now * weights * slopes - before * np.roll(weights * slopes, 1, axis=1)
            part = slopes @ slopes.T
            if is_random:  # and it gives slopes by chance
                chance = np.linalg.pinv(features.T @ (features - features.mean(0)), _WEAKEST**2)
                part -= rest @ weights**2 * (1 + rho**2) / (1 - rho**2) * chance
            efficiency = np.median(error.efficiency) if error.is_missed[0] else 1 - 2 / (error.freedom[0] + 3)
            gram += efficiency * part / len(records)
    sizes, axes = np.linalg.eigh(gram)
    return axes * sizes.clip(0) @ axes.T


def _sample_times(logged: np.ndarray, simulated: np.ndarray) -> np.ndarray:
    """When a new test would be sampled: at the logged times if it spans the same, and otherwise at the same rate."""
    if len(logged) == 1 or len(simulated) == 1:
        return simulated[-1:]
    if np.allclose(logged[[0, -1]], simulated[[0, -1]], rtol=0, atol=0.1 * np.ptp(logged)):
        return logged.clip(simulated[0], simulated[-1])
    count = np.clip(round((len(logged) - 1) * np.ptp(simulated) / np.ptp(logged)) + 1, 2, 100 * len(logged))
    return np.linspace(simulated[0], simulated[-1], count)
