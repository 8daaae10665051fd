"""Train an emulator on finished runs."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np

from jaxcal import surrogates
from jaxcal.errors import JaxcalError, check_choice, checked_count
from jaxcal.numerics.blas import one_blas_thread
from jaxcal.surrogates.base import Grid, Surrogate
from jaxcal.surrogates.catalogue import named
from jaxcal.workflow.arguments import Columns, RunSource
from jaxcal.workflow.emulator import Emulator, rmse_by_time
from jaxcal.workflow.emulator.scaling import InputScaling, scale_outputs
from jaxcal.workflow.run_sources import read_runs

MIN_RUNS, FEW_RUNS = 8, 1000


def emulate(
    inputs: Columns | RunSource,
    outputs: Mapping[str, Any] | None = None,
    model: str | Surrogate | Callable[..., Any] = "auto",
    seed: int = 0,
    *,
    log: Collection[str] | None = None,
) -> Emulator:
    """Learn a simulator's series from its parameters.

    Failed runs are left out and counted. Runs with equal inputs are averaged, and their scatter counts as error.

    Args:
        inputs: ``{name: (n,)}`` or a DataFrame. Without ``outputs``: a run store, or a table of runs.
        outputs: ``{"time": (T,), channel: (n, T)}``.
        model: A name in :data:`jaxcal.surrogates.MODELS`, a :class:`jaxcal.surrogates.Surrogate`, or a module of
            Flax Linen, Flax NNX or Equinox.
        seed: Fixes the held-out runs and the training.
        log: The positive inputs to learn on a log scale. By default, those that were sampled over decades.
    """
    seed = checked_count("The seed", seed, 0)
    surrogate: Any = named(model) if isinstance(model, str) else model
    if not hasattr(surrogate, "fit"):
        surrogate = surrogates.FlaxNetwork(module=surrogate)
    table = read_runs(inputs if outputs is None else (inputs, outputs))
    log = [log] if isinstance(log, str) else log
    for name in () if log is None else log:
        check_choice("input", name, table.inputs)
    x = np.column_stack(list(table.inputs.values()))
    rows, groups = _shuffle(x, seed)
    n_distinct = groups[-1] + 1
    if n_distinct < (needed := max(MIN_RUNS, int(np.sum(np.ptp(x, axis=0) > 0)) + 2)):
        raise JaxcalError(
            f"Too few runs: {n_distinct} with distinct inputs succeeded and {table.n_failed} failed. An emulator of "
            f"these parameters needs at least {needed}; ten runs per parameter is a good start."
        )
    input_scaling = InputScaling.of(x, None if log is None else np.isin(list(table.inputs), list(log)))
    y, output_scaling = scale_outputs(table, rows)
    firsts = np.searchsorted(groups, np.arange(n_distinct))
    means = y if n_distinct == len(y) else np.add.reduceat(y, firsts) / np.bincount(groups)[:, None]
    grid = Grid(tuple(table.times.values()))
    with one_blas_thread(n_distinct <= FEW_RUNS):
        fit = surrogate.fit(jax.random.key(seed), input_scaling.apply(x[rows[firsts]]), means, grid)

    def errors(held_out: np.ndarray) -> dict[str, np.ndarray]:
        m = np.searchsorted(groups, len(held_out))
        flat = (held_out[groups[:m]] - y[:m]) * output_scaling.scale
        return {name: flat[:, part] for name, part in zip(table.times, grid.slices, strict=True)}

    n_held_out = len(fit.held_out)
    checked = rows[groups < n_held_out]
    return Emulator(
        name=model if isinstance(model, str) else type(model).__name__,
        model=surrogate,
        params=fit.params,
        input_scaling=input_scaling,
        output_scaling=output_scaling,
        bounds={name: (float(column.min()), float(column.max())) for name, column in table.inputs.items()},
        times=table.times,
        spread={name: float(values.std()) if np.ptp(values) else 0.0 for name, values in table.outputs.items()},
        held_out_inputs={name: column[checked] for name, column in table.inputs.items()},
        held_out_errors=errors(fit.held_out),
        expert_errors={name: rmse_by_time(errors(one.held_out[:n_held_out])) for name, one in fit.experts.items()},
        n_runs=len(table),
        n_failed=table.n_failed,
        axis=table.axis,
    )


def _shuffle(x: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows in random order with equal inputs side by side, and which distinct input each one is."""
    distinct, labels = np.unique(x, axis=0, return_inverse=True)
    groups = np.random.default_rng(seed).permutation(len(distinct))[labels]
    rows = np.argsort(groups, kind="stable")
    return rows, groups[rows]
