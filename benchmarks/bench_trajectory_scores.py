"""Trajectory scores on real curves.

The AUC is the chance that a held-out real curve scores above another kind, over four folds. The climbs are the first
ten minutes of departures from Paris (altitude, ground speed and vertical rate). Each synthetic climb joins the ends of
a held-out real one: *fuel-optimal* solves the bundled control problem with no penalty (up to ten a fold); *stepped*
climbs in two bursts; *late* accelerates only in the last third; *straight* changes altitude and speed evenly, and is
nearly realistic. Real flights of rare types are not removed, which caps the AUC. For growth, the references
are girls' heights and the others are boys'.

The sweep optimises the bundled climb for the ends and distance of five held-out real flights, those nearest the median
in final altitude, and gives the means.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import jax
import numpy as np
from scipy import ndimage
from sklearn.metrics import roc_auc_score

from benchmarks.harness import Row
from benchmarks.public_data import public_data
from jaxcal import JaxcalError, analysis, read_series
from jaxcal.analysis.curves import Curve
from jaxcal.examples import climb

N_FOLDS, N_OPTIMISED = 4, 10
WEIGHTS = np.array([0, 30, 100, 300, 1000])


def despiked(curve):
    return Curve(curve.times, ndimage.median_filter(curve.values, (15, 1), mode="mirror"))


def synthetic(real, kind):
    first, last = despiked(real).values[[0, -1]]
    u = real.times / climb.TIME[-1]
    height = u - np.sin(4 * np.pi * u) / (4 * np.pi) if kind == "stepped" else u
    pace = np.clip(3 * u - 2, 0, 1) if kind == "late" else u
    altitude, speed = first[0] + (last[0] - first[0]) * height, first[1] + (last[1] - first[1]) * pace
    return real.times, np.column_stack([altitude, speed, 60 * np.gradient(altitude, real.times)])


def fuel_optimal(held_out):
    unused, climbs = analysis.fit_marginals([(t[::60], y[::60]) for t, y in held_out], n_bins=1), []
    for one in held_out[:N_OPTIMISED]:
        problem = jax.tree_util.Partial(climb.rollout, climb.flight_like(despiked(one)))
        with suppress(JaxcalError):  # some real flights are beyond this aircraft
            path = analysis.penalised_control(problem, unused, [300, 2000] * np.ones((16, 1)), climb.BOUNDS, [0])
            climbs.append(path.rollouts[0][1:3])
    return climbs


def scorers(references):
    key, marginals = jax.random.key(0), analysis.fit_marginals(references)
    return {
        "confidence": lambda curves: analysis.score_curves(marginals, curves).mean,
        "density": lambda curves: analysis.score_curves(marginals, curves, scaling="density").mean,
        "FPCA mixture": analysis.fit_fpca_mixture(key, references).log_density,
        "LS-CDE": analysis.fit_conditional_density(key, references).score,
    }


def areas(real, others):
    """Rows of AUC. ``others`` maps each case to a function from the held-out real curves to the curves of that case."""
    found = {}
    for fold in range(N_FOLDS):
        held_out = real[fold::N_FOLDS]
        made = {case: make(held_out) for case, make in others.items()}
        for method, score in scorers([one for i, one in enumerate(real) if i % N_FOLDS != fold]).items():
            good = score(held_out)
            for case, curves in made.items():
                bad = score(curves)
                area = roc_auc_score([1] * len(good) + [0] * len(bad), [*good, *bad])
                found.setdefault((case, method), []).append(area)
    for case in others:
        for method in ("confidence", "density", "FPCA mixture", "LS-CDE"):
            yield Row(case, f"AUC, {method}", np.mean(found[case, method]))


def heights(file):
    table = read_series(public_data("growth") / file, time="age")
    return [(table["time"], values) for name, values in table.items() if name != "time"]


def run() -> Iterator[Row]:
    real = climb.recorded_climbs(public_data("adsb-climbs-paris/climbs.csv.gz"))

    def made(kind, held_out):
        return [synthetic(one, kind) for one in held_out]

    kinds = {"fuel-optimal": fuel_optimal} | {kind: partial(made, kind) for kind in ("stepped", "late", "straight")}
    yield from areas(real, {f"real against {kind} climbs": make for kind, make in kinds.items()})
    boys = heights("growth_hgtm.csv")
    yield from areas(heights("growth_hgtf.csv"), {"girls against boys": lambda _: boys})

    tops = np.array([despiked(one).values[-1, 0] for one in real])
    flown = np.argsort(np.abs(tops - np.median(tops)))[:5]
    marginals = analysis.fit_marginals([one for i, one in enumerate(real) if i not in flown])
    sweeps = [climb.optimise(climb.flight_like(despiked(real[i])), marginals, WEIGHTS) for i in flown]
    for k, weight in enumerate(WEIGHTS):
        yield Row(f"λ = {weight} kg", "fuel, kg", np.mean([sweep.cost[k] for sweep in sweeps]), target="rises")
        yield Row(f"λ = {weight} kg", "score", np.mean([sweep.score[k] for sweep in sweeps]), target="rises")
