"""Fit a simulator with random inputs to a sample of observed outputs."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from jaxcal.analysis.contrasts import Contrast, regression_contrast
from jaxcal.analysis.estimation import as_contrast, checked_sample, fit_contrast
from jaxcal.data.arrays import Shapes
from jaxcal.errors import JaxcalError, check_level
from jaxcal.numerics.precision import float64
from jaxcal.problem.parameters import Space
from jaxcal.problem.tracing import call_traced
from jaxcal.runs.simulators.function import as_simulator
from jaxcal.workflow.arguments import Parameters, SimulatorLike
from jaxcal.workflow.emulator import Emulator
from jaxcal.workflow.emulator.train import emulate
from jaxcal.workflow.run_sources import RunTable, read_runs
from jaxcal.workflow.study.design import run_design

_MOST_BIAS = 0.5  # in standard errors; a 95% interval that is off by this much still holds 92%
_FEWEST_NEAR = 10  # held-out runs, to measure the emulator's error near the estimate


@dataclass(frozen=True, repr=False)
class DistributionFit:
    """Parameters under which the simulator's outputs are distributed like the observed ones.

    Attributes:
        best: Every parameter by name.
        parameters: One row per free parameter: its ``estimate``, and its bootstrap interval, ``low`` to ``high``.
        risk: The mean contrast at ``best``.
        replicates: The bootstrap estimates, one column per parameter.
        simulated: The outputs at ``best``, one for each draw of the inputs.
        emulator: What stood in for a black-box simulator, or None.
        notes: What to know when reading the estimates.
        converged: Whether the emulator's held-out error is too small to matter beside the sampling error, which is
            all that the intervals hold. It is True without an emulator.
    """

    best: dict[str, float]
    parameters: pd.DataFrame
    risk: float
    replicates: pd.DataFrame
    simulated: np.ndarray
    emulator: Emulator | None
    notes: list[str]
    converged: bool = True

    def __repr__(self) -> str:
        return "\n".join([self.parameters.to_string(float_format="{:.5g}".format), *self.notes])


def fit_distribution(
    model: Callable[..., ArrayLike] | SimulatorLike,
    parameters: Parameters,
    inputs: Parameters | pd.DataFrame,
    observed: ArrayLike,
    *,
    contrast: str | Contrast = "log",
    budget: int | None = 200,
    channel: str | None = None,
    n_draws: int = 1024,
    n_bootstrap: int = 200,
    level: float = 0.95,
    seed: int = 0,
    **running: Any,
) -> DistributionFit:
    """Fit a simulator's distribution of outputs to a sample, by :func:`jaxcal.analysis.fit_contrast`.

    Args:
        model: The simulator. From ``{name: value}``, with the parameters and one draw of the inputs, to a number.
        parameters: The bounds of what is to be found.
        inputs: The distribution of each random input. Or a DataFrame of their draws, which for regression has a row
            for each observation.
        observed: The observed outputs, shape ``(n,)``.
        contrast: "log", "l2", "mean", "quantile", "probability", "regression", or a function.
        budget: Runs of the simulator, spread over the parameters and inputs, from which a Gaussian process learns it.
            With None, JAX traces the simulator itself.
        channel: For a simulator that returns series, the channel whose last value is the output.
        n_draws: The number of draws of the inputs. The same ones serve all parameter values.
        n_bootstrap: The number of bootstrap replicates behind the intervals.
        level: The probability that each interval holds.
        seed: Fixes the draws, the design and the bootstrap.
        running: ``store``, ``workers``, ``timeout`` and ``progress``, as in :func:`jaxcal.fit`.
    """
    check_level(level)
    space, sample, psi = Space(parameters), checked_sample(observed), as_contrast(contrast)
    space.refuse("fit_distribution", "Give it bounds.", "integer", "choice", "joint")
    laws: Parameters
    shapes = dict(space.shapes)
    if isinstance(inputs, pd.DataFrame):
        draws, laws = inputs.astype(float), {name: (column.min(), column.max()) for name, column in inputs.items()}
    elif psi is regression_contrast:
        raise JaxcalError("Regression needs the inputs of each observation. Give them as a DataFrame.")
    else:
        random = Space(inputs)
        draws, laws = random.table(random.design(n_draws, seed)), inputs
        shapes |= random.shapes
    if shared := set(parameters) & set(laws):
        raise JaxcalError(f"{min(shared)!r} is both a parameter and a random input. Rename one of them.")

    emulator, names = None, (*space.names, *space.fixed, *draws)
    if budget is None:
        function = Partial(partial(_by_names, as_simulator(model), names, shapes, channel))
    else:
        with_series = model if channel else partial(_as_series, model)
        joint = Space({**parameters, **laws})
        runs = read_runs(
            run_design(with_series, joint, budget, seed=seed, **running), [channel or "output"], parameters=names
        )
        emulator = emulate(_last_values(runs), model="gp", seed=seed, log=joint.log_names)
        function = Partial(_only_value, emulator.function)
    x = np.column_stack([np.tile(list(space.fixed.values()), (len(draws), 1)), draws])
    bounds = space.decode(np.stack([space.lower, space.upper])).T
    with nullcontext() if emulator is None else float64():
        joined = Partial(_joined, function)
        fit = fit_contrast(
            jax.random.key(seed), joined, x, sample, bounds, contrast=psi, n_bootstrap=n_bootstrap, level=level
        )
        simulated = np.asarray(jax.vmap(joined, (0, None))(x, fit.theta), float)

    table = pd.DataFrame(
        {"estimate": fit.theta, "low": fit.low, "high": fit.high}, pd.Index(space.names, name="parameter")
    )
    pressed = np.abs(fit.theta[:, None] - bounds).min(axis=1) <= 1e-6 * np.ptp(bounds, axis=1)
    notes = [f"{name!r} is on a bound. Widen its range, unless the bound is physical." for name in table.index[pressed]]
    converged = True
    if emulator is not None:
        # An error of this root mean square can move the outputs' distribution by as much, but no more.
        error = _emulator_error(emulator, space, fit.theta)
        limit = _MOST_BIAS * _standard_error(sample, simulated, paired=psi is regression_contrast)
        if not (converged := error <= limit):
            notes.insert(
                0,
                f"The fit has not converged, so do not trust the intervals. The emulator's error is {error:.2g}, and "
                f"this sample needs one below {limit:.2g}. Raise the budget or narrow the bounds.",
            )
        if emulator.n_failed:
            notes.append(f"{emulator.n_failed} runs failed, and the emulator fills in for them.")
    best = {**dict(zip(space.names, fit.theta.tolist(), strict=True)), **space.fixed}
    replicates = pd.DataFrame(fit.replicates, columns=space.names)
    return DistributionFit(best, table, fit.risk, replicates, simulated, emulator, notes, converged)


def _emulator_error(emulator: Emulator, space: Space, theta: np.ndarray) -> float:
    """The held-out RMSE over the design or, if that is larger, over the quarter of it nearest to ``theta``."""
    points = space.encode({**space.fixed, **{name: emulator.held_out_inputs[name] for name in space.names}})
    distances = np.linalg.norm(points - space.encode(dict(zip(space.names, theta, strict=True))), axis=1)
    squares = emulator.held_out_errors["output"][np.argsort(distances), 0] ** 2
    return float(np.sqrt(max(squares.mean(), squares[: max(len(squares) // 4, _FEWEST_NEAR)].mean())))


def _standard_error(sample: np.ndarray, simulated: np.ndarray, paired: bool) -> float:
    """How well the data fix the level of the outputs. Paired ones do so as well as their residuals allow."""
    if paired:
        return float(np.sqrt(np.mean((sample - simulated) ** 2) / len(sample)))
    return float(sample.std() * np.sqrt(1 / len(sample) + 1 / len(simulated)))


def _as_series(simulator: Any, values: dict[str, float]) -> dict[str, Any]:
    return {"time": [0.0], "output": [float(simulator(values))]}


def _last_values(table: RunTable) -> RunTable:
    (series,) = table.outputs.values()
    return RunTable(table.inputs, {"output": series[:, -1:]}, {"output": np.zeros(1)}, table.n_failed)


def _by_names(simulator: Any, names: tuple[str, ...], shapes: Shapes, channel: str | None, values: Array) -> Array:
    output = call_traced(simulator, dict(zip(names, values, strict=True)), {}, shapes=shapes)
    return output[channel][-1] if channel else output


def _only_value(function: Callable[[Array], dict[str, Array]], values: Array) -> Array:
    return function(values)["output"][0]


def _joined(function: Callable[[Array], Array], x: Array, theta: Array) -> Array:
    return function(jnp.concatenate([theta, x]))
