"""Parameters that vary from unit to unit

Two populations are calibrated with their noise stated, and held against 6,000 draws of NumPyro's NUTS on the same
hierarchical model. The twelve people of the theophylline study had ten different doses, each with its own runs.
The dampers are synthetic, and were all tested alike. The error is the largest difference of a mean, in the reference's
standard deviations, over the centres, the spreads, the units and five seeds. The runs are the median of those seeds.
The band and the times are those of a calibration with nothing stated about the noise.
"""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from numpyro import distributions, infer

import jaxcal
from benchmarks.harness import Gap, Row, separately
from benchmarks.public_data import public_data

SEEDS = range(100, 105)


class Population(NamedTuple):
    name: str
    model: Callable  # of an array library, the parameters, the times and one condition
    bounds: dict[str, tuple[float, float]]  # of log-uniform priors
    varying: tuple[str, ...]
    times: np.ndarray  # this and the next two have a row for each unit
    values: np.ndarray
    levels: np.ndarray
    sd: float
    budget: int


def theophylline() -> Population:
    def model(xp: Any, p: dict, t: Any, dose: Any) -> Any:
        rise = p["uptake"] / (p["uptake"] - p["loss"])
        return dose / p["volume"] * rise * (xp.exp(-p["loss"] * t) - xp.exp(-p["uptake"] * t))

    table = pd.read_csv(public_data("theophylline/theophylline.csv"))
    times, values, doses = (table[name].to_numpy().reshape(12, -1) for name in ("Time", "conc", "Dose"))
    bounds = {"uptake": (0.25, 20.0), "loss": (0.02, 0.22), "volume": (0.2, 1.0)}
    return Population("theophylline", model, bounds, tuple(bounds), times, values, doses[:, 0], 0.7, 360)


def dampers(count: int = 50) -> Population:
    def model(xp: Any, p: dict, t: Any, _: Any) -> Any:
        return p["size"] * xp.exp(-p["decay"] * t) * xp.cos(p["frequency"] * t)

    rng, times = np.random.default_rng(0), np.tile(np.linspace(0, 5, 60), (count, 1))
    truth = {"decay": rng.lognormal(-0.6, 0.15, (count, 1)), "frequency": rng.lognormal(1.1, 0.03, (count, 1))}
    values = rng.normal(model(np, truth | {"size": 2.0}, times, 0), 0.1)
    bounds = {"size": (1.0, 4.0), "decay": (0.2, 1.5), "frequency": (2.4, 3.8)}
    return Population(f"{count} dampers", model, bounds, tuple(truth), times, values, np.zeros(count), 0.1, 150)


def reference(case: Population) -> pd.DataFrame:
    def hierarchy() -> None:
        p = {}
        for name, (low, high) in zip(case.bounds, np.log([*case.bounds.values()]), strict=True):
            value = numpyro.sample(name, distributions.Uniform(low, high))
            if name in case.varying:
                spread = numpyro.sample(f"{name}.spread", distributions.HalfNormal((high - low) / 12**0.5))
                each = numpyro.sample(f"{name} each", distributions.Uniform(low, high).expand([len(case.values)]))
                numpyro.factor(f"{name} varies", distributions.Normal(value, spread).log_prob(each).sum())
                value = each[:, None]
            p[name] = jnp.exp(value)
        simulated = case.model(jnp, p, case.times, case.levels[:, None])
        numpyro.sample("y", distributions.Normal(simulated, case.sd), obs=case.values)

    with jax.enable_x64(True):
        kernel = infer.NUTS(hierarchy, target_accept_prob=0.95, init_strategy=infer.init_to_median)
        sampler = infer.MCMC(kernel, num_warmup=1000, num_samples=6000, progress_bar=False)
        sampler.run(jax.random.key(0))
    draws = jax.tree.map(np.asarray, sampler.get_samples())
    columns = {name: np.exp(draws[name]) for name in case.bounds}
    for name in case.varying:
        columns[f"{name}.spread"] = draws[f"{name}.spread"]
        columns |= {f"{name}[{i + 1}]": np.exp(one) for i, one in enumerate(draws[f"{name} each"].T)}
    return pd.DataFrame(columns)


def calibrated(case: Population, **options: Any) -> jaxcal.CalibrationResult:
    grid = np.unique(case.times)

    def simulate(p: dict, conditions: dict) -> dict:
        return {"time": grid, "y": case.model(np, p, grid, conditions["level"])}

    parameters = {k: jaxcal.Parameter(ends, log=True, varies=k in case.varying) for k, ends in case.bounds.items()}
    rows = zip(case.times, case.values, case.levels.tolist(), strict=True)
    tests = [jaxcal.Experiment({"time": t, "y": y}, {"level": level}) for t, y, level in rows]
    return jaxcal.calibrate(simulate, parameters, tests, budget=case.budget, progress=False, **options)


def accuracy_rows(make: Callable[[], Population]) -> Iterator[Row]:
    exact = reference(case := make())
    results = [calibrated(case, noise=case.sd, seed=seed) for seed in SEEDS]
    errors = [((one.draws.mean() - exact.mean()) / exact.std()).abs().max() for one in results]
    widths = np.array([one.draws.std() / exact.std() for one in results])
    yield Row(case.name, "error", max(errors), target="0.3 at most")
    yield Row(case.name, "least sd over the reference's", widths.min(), target="0.75 at least")
    yield Row(case.name, "greatest sd over the reference's", widths.max(), target="1.35 at most")
    yield Row(case.name, "runs", np.median([one.n_runs for one in results]), target=f"{case.budget} at most")
    yield Row(case.name, "settled, of five", sum(one.converged for one in results))


def band_rows() -> Iterator[Row]:
    table = calibrated(theophylline(), seed=SEEDS[0]).validate().table
    yield Row("theophylline", "% of a left-out unit in the 90% band", 100 * table["in_band"].mean(), target="80 to 97")


def time_rows() -> Iterator[Row]:
    for case in map(dampers, (3, 50, 500)):
        start = time.process_time()
        result = calibrated(case, seed=SEEDS[0])
        yield Row(case.name, "CPU seconds", time.process_time() - start)
        yield Row(case.name, "with learnt noise, runs", result.n_runs)


def run() -> Iterator[Row | Gap]:
    return separately(accuracy_rows(theophylline), accuracy_rows(dampers), band_rows(), time_rows())
