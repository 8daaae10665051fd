"""The default surrogate: the experts that suit the data, blended over time."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxcal.aggregation import fit_weights
from jaxcal.numerics.precision import float64
from jaxcal.surrogates.base import Fit, Grid, Params, Surrogate, check_runs, mean_run_error

WINDOWS = 4
LARGE_GAIN = 0.2


@dataclass(frozen=True)
class Expert:
    """A named model for :class:`Auto`.

    Attributes:
        name: Its name in reports and in the parameters.
        model: The surrogate.
        min_runs: It is tried only with at least this many runs.
        slow_from: From this many runs it predicts slowly, so it joins a better expert only for a large gain.
    """

    name: str
    model: Surrogate
    min_runs: int = 0
    slow_from: int | None = None


@dataclass(frozen=True)
class Auto:
    """Trains experts in order, and blends those that help by their held-out errors at each time.

    Attributes:
        experts: From the cheapest to the costliest.
        near_exact: No more are trained once an expert's held-out error is, in every channel, below this share of
            the differences between runs.
        min_gain: An expert joins the best one if it would cut the held-out error by this share, or would halve
            that of a channel.
    """

    experts: tuple[Expert, ...]
    near_exact: float = 3e-4
    min_gain: float = 0.04

    def fit(self, key: Array, x: np.ndarray, y: np.ndarray, grid: Grid) -> Fit:
        check_runs(x, y, grid)
        fits = {}
        for expert in self.experts:
            if len(x) >= expert.min_runs:
                fits[expert.name] = fit = expert.model.fit(key, x, y, grid)
                if self._is_near_exact(fit.held_out, y[: len(fit.held_out)], grid):
                    break
        m = min(len(fit.held_out) for fit in fits.values())
        errors = {name: fit.held_out[:m] - y[:m] for name, fit in fits.items()}
        best = min(fits, key=lambda name: np.nan_to_num(mean_run_error(fits[name].held_out[:m], y), nan=np.inf))
        # Least squares on errors over the root of their size is a step towards the least mean of the runs' RMSEs.
        sizes = np.sqrt(np.mean(errors[best] ** 2, axis=1, keepdims=True))
        emphasis = (sizes + 0.1 * sizes.mean() + 1e-30) ** -0.5
        errors = {name: error * emphasis for name, error in errors.items()}
        slow = {expert.name for expert in self.experts if len(x) >= (expert.slow_from or np.inf)}
        names = [name for name in fits if name == best or self._helps(errors[best], errors[name], grid, name in slow)]
        if len(names) == 1:
            return Fit({"experts": {best: fits[best].params}}, fits[best].held_out, fits)

        stacked = np.stack([errors[name] for name in names], axis=-1)
        times, lengths = np.concatenate(grid.times), [len(times) for times in grid.times]
        with float64():
            weights = fit_weights(key, stacked, 0 * errors[best], smoothing="cv", times=times, lengths=lengths)
        shares = dict(zip(names, np.asarray(weights).T, strict=True))
        held_out = np.sum([share * fits[name].held_out[:m] for name, share in shares.items()], axis=0)
        return Fit({"experts": {name: fits[name].params for name in names}, "shares": shares}, held_out, fits)

    def predict(self, params: Params, x: Array) -> Array:
        models = {expert.name: expert.model for expert in self.experts}
        parts = [
            models[name].predict(own, x) * params.get("shares", {}).get(name, 1.0)
            for name, own in sorted(params["experts"].items())
        ]
        return jnp.asarray(sum(parts))

    def _is_near_exact(self, held_out: np.ndarray, y: np.ndarray, grid: Grid) -> bool:
        errors = np.array([mean_run_error(held_out[:, part], y[:, part]) for part in grid.slices])
        differences = np.sqrt([y[:, part].var(axis=0).mean() for part in grid.slices])
        return bool(np.all(errors < self.near_exact * differences + 1e-12))

    def _helps(self, best: np.ndarray, other: np.ndarray, grid: Grid, slow: bool) -> bool:
        """Judged by blending the two sets of errors with one weight in each window of time."""
        before, after = np.zeros((2, len(grid.times)))
        for channel, part in enumerate(grid.slices):
            for window in np.array_split(np.arange(part.start, part.stop), WINDOWS):
                own, apart = best[:, window], best[:, window] - other[:, window]
                weight = np.clip(np.sum(own * apart) / (np.sum(apart**2) + 1e-300), 0, 1)
                before[channel] += np.sum(own**2)
                after[channel] += np.sum((own - weight * apart) ** 2)
        overall = after.sum() < (1 - (LARGE_GAIN if slow else self.min_gain)) ** 2 * before.sum()
        return bool(overall or (not slow and (after < before / 4).any()))
