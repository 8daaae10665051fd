"""Published ODE models with their real measurements, from the PEtab benchmark collection, as black boxes.

Needs petab and libroadrunner, and dfo-ls for the peer. Each measurement is divided by its published
noise level, so the squared residual is χ². Each parameter's range is two decades wide and holds the
published value at a random place. A fit succeeds once its χ² is within 5% of the published one.

    python -m benchmarks.problems.published [NAME...]
"""

import contextlib
import sys
import warnings
from pathlib import Path

import numpy as np

from benchmarks.problems import Problem
from benchmarks.public_data import public_data

BUDGET = 500


def published(folder: Path, seed: int = 0) -> Problem:
    import petab.v1 as petab
    import roadrunner
    import sympy
    from petab.v1.math import sympify_petab

    roadrunner.Logger.setLevel(roadrunner.Logger.LOG_FATAL)
    source = petab.Problem.from_yaml(next(folder.glob("*.yaml")))
    rows, table = source.measurement_df.reset_index(drop=True), source.parameter_df
    model = roadrunner.RoadRunner(source.model.to_sbml_str())
    model.integrator.relative_tolerance, model.integrator.absolute_tolerance = 1e-8, 1e-12
    sbml, nominal = source.sbml_model, table["nominalValue"].to_dict()
    amounts = {s.getId(): s.getHasOnlySubstanceUnits() for s in sbml.getListOfSpecies()}
    known = set(amounts) | {x.getId() for x in (*sbml.getListOfParameters(), *sbml.getListOfCompartments())}
    assigned = {a.getSymbol() for a in sbml.getListOfInitialAssignments()}

    def selector(name: str) -> str:
        return name if amounts.get(name, True) else f"[{name}]"

    def compiled(formula):
        expression = sympify_petab(formula)
        symbols = sorted(expression.free_symbols, key=str)
        return [str(s) for s in symbols], sympy.lambdify(symbols, expression, "numpy")

    kinds = {
        name: (compiled(row["observableFormula"]), compiled(row["noiseFormula"]), row.get("observableTransformation"))
        for name, row in source.observable_df.iterrows()
    }
    watched = sorted({s for output, noise, _ in kinds.values() for s in output[0] + noise[0]} & known)
    records = rows.to_dict("records")

    def scaled(y, transformation):
        return np.log10(y) if transformation == "log10" else np.log(y) if transformation == "log" else y

    def evaluate(values: dict, part: int) -> np.ndarray:
        """Every row's prediction (part 0) or noise level (part 1)."""
        out = np.empty(len(rows))
        for condition, group in rows.groupby("simulationConditionId"):
            settings = source.condition_df.loc[condition].drop("conditionName", errors="ignore").dropna().to_dict()
            settings = values | {k: values[v] if v in values else float(v) for k, v in settings.items()}
            for name in known & settings.keys() - assigned:
                model.model[f"init({selector(name)})"] = settings[name]
            model.resetAll()
            for name in known & settings.keys():
                model[selector(name)] = settings[name]
            times = np.unique(np.r_[0, group["time"]])
            path = np.array(model.simulate(times=times, selections=["time", *map(selector, watched)]))
            for i in group.index:
                row = records[i]
                state = settings | dict(zip(["time", *watched], path[times.searchsorted(row["time"])], strict=True))
                for kind in ("observable", "noise"):
                    for k, v in enumerate(petab.split_parameter_replacement_list(row.get(f"{kind}Parameters")), 1):
                        state[f"{kind}Parameter{k}_{row['observableId']}"] = values.get(v, v)
                names, function = kinds[row["observableId"]][0]
                state[row["observableId"]] = function(*(state[n] for n in names))
                names, function = kinds[row["observableId"]][part]
                y = function(*(state[n] for n in names))
                out[i] = y if part else scaled(y, kinds[row["observableId"]][2])
        return out

    sigma, base = evaluate(nominal, 1), evaluate(nominal, 0)
    measured = np.array([scaled(row["measurement"], kinds[row["observableId"]][2]) for row in records])
    estimated = [n for n in table.index[table["estimate"] == 1] if nominal[n] > 0]
    free = [n for n in estimated if np.any(evaluate(nominal | {n: 2 * nominal[n]}, 0) != base)]
    truth = {n: np.log10(nominal[n]) for n in free}
    below = np.random.default_rng(seed).uniform(0.3, 1.7, len(free))
    index = np.arange(len(rows), dtype=float)

    def simulate(p: dict) -> dict:
        with np.errstate(all="ignore"):
            return {"time": index, "y": evaluate(nominal | {n: 10.0 ** p[n] for n in free}, 0) / sigma}

    bounds = {n: (truth[n] - b, truth[n] - b + 2) for n, b in zip(free, below, strict=True)}
    return Problem(simulate, bounds, {"time": index, "y": measured / sigma}, truth)


class Reached(BaseException):
    """Ends a search from inside the simulator."""


def runs_needed(problem: Problem, search) -> tuple[float, float]:
    """The runs that `search(problem, simulate)` takes to succeed, and its least χ² over the published one."""
    target, ratios = problem.loss(problem.truth) ** 2, []

    def simulate(p: dict) -> dict:
        ratios.append(np.inf)
        try:
            output = problem.simulate(p)
            ratios[-1] = np.nan_to_num(np.sum(problem.residual(output) ** 2) / target, nan=np.inf)
            return output
        finally:
            if ratios[-1] <= 1.05 or len(ratios) == BUDGET:
                raise Reached

    with contextlib.suppress(Reached):
        search(problem, simulate)
    return len(ratios) if min(ratios) <= 1.05 else np.inf, round(float(min(ratios)), 2)


def by_jaxcal(problem: Problem, simulate) -> None:
    import jaxcal

    jaxcal.fit(simulate, problem.bounds, problem.measured, budget=BUDGET, progress=False)


def restarted(descend):
    """A local least-squares search from the middle, then from random points."""

    def search(problem: Problem, simulate) -> None:
        low, high = np.array(list(problem.bounds.values())).T

        def residual(u):
            try:
                r = problem.residual(simulate(dict(zip(problem.bounds, low + u * (high - low), strict=True))))
            except RuntimeError:
                r = np.full(problem.measured["time"].size, np.nan)
            return np.nan_to_num(r, nan=1e3).clip(-1e6, 1e6)

        rng, start = np.random.default_rng(0), np.full(len(low), 0.5)
        while True:
            descend(residual, start)
            start = rng.random(len(low))

    return search


@restarted
def by_scipy(residual, start) -> None:
    from scipy.optimize import least_squares

    least_squares(residual, start, bounds=(0, 1), diff_step=1e-4, ftol=1e-4)


@restarted
def by_dfols(residual, start) -> None:
    import dfols

    dfols.solve(residual, start, bounds=(0 * start, 0 * start + 1), rhobeg=0.1, rhoend=1e-4, maxfun=BUDGET)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for folder in sorted(public_data("petab").iterdir()):
        if folder.is_dir() and (len(sys.argv) == 1 or folder.name in sys.argv):
            problem = published(folder)
            found = {
                s: runs_needed(problem, f)
                for s, f in {"jaxcal": by_jaxcal, "DFO-LS": by_dfols, "SciPy": by_scipy}.items()
            }
            print(folder.name, len(problem.bounds), "parameters:", found, flush=True)
