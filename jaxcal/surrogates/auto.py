"""The default surrogate: the experts that suit the data, blended over time."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.ndimage import uniform_filter1d

from jaxcal.errors import JaxcalError
from jaxcal.surrogates.base import Fit, Grid, Params, Surrogate, check_runs, mean_run_error

WINDOWS = (0.003, 0.02, 0.1, 0.4, 2.0)  # over which errors may be pooled, as shares of a channel's times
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
        min_gain: An expert joins the better ones if it would cut the held-out error by this share, or would halve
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
        if not fits:
            raise JaxcalError(f"No expert accepts as few as {len(x)} runs. Add one, or lower an expert's min_runs.")
        m = min(len(fit.held_out) for fit in fits.values())
        best, *others = sorted(fits, key=lambda k: np.nan_to_num(mean_run_error(fits[k].held_out[:m], y), nan=np.inf))
        # Least squares on errors over the root of their size is a step towards the least mean of the runs' RMSEs.
        sizes = np.sqrt(np.mean((fits[best].held_out[:m] - y[:m]) ** 2, axis=1, keepdims=True))
        emphasis = (sizes + 0.1 * sizes.mean() + 1e-30) ** -0.5
        slow = {expert.name for expert in self.experts if len(x) >= (expert.slow_from or np.inf)}
        held_out, shares = fits[best].held_out, {best: np.ones(y.shape[1])}
        for name in others:
            error, apart = (held_out[:m] - y[:m]) * emphasis, (held_out[:m] - fits[name].held_out[:m]) * emphasis
            parts, risks = zip(*(_share(error[:, part], apart[:, part]) for part in grid.slices), strict=True)
            before, after = np.array([np.sum(error[:, part] ** 2) for part in grid.slices]), np.array(risks)
            gain = LARGE_GAIN if name in slow else self.min_gain
            if after.sum() < (1 - gain) ** 2 * before.sum() or (name not in slow and (after < before / 4).any()):
                share = np.concatenate(parts)
                shares = {earlier: own * (1 - share) for earlier, own in shares.items()} | {name: share}
                held_out = (1 - share) * held_out[:m] + share * fits[name].held_out[:m]
        params = {"experts": {name: fits[name].params for name in shares}}
        return Fit(params | {"shares": shares} if len(shares) > 1 else params, held_out, fits)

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


def _share(error: np.ndarray, apart: np.ndarray) -> tuple[np.ndarray, float]:
    """The weight at each time that minimises ``error - weight * apart``, and its leave-one-out sum of squares.

    For two experts it has a closed form, so it needs none of the compiling of :func:`jaxcal.aggregation.fit_weights`.
    """
    products, found = np.stack([error * apart, apart**2]), []
    for window in WINDOWS:
        gains, squares = uniform_filter1d(products, int(window * error.shape[1]) // 2 * 2 + 1)
        gain, square = gains.sum(axis=0), squares.sum(axis=0)
        tiny = 1e-12 * square.max() + 1e-300
        left_out = np.clip((gain - gains) / (square - squares + tiny), 0, 1)
        found.append((np.clip(gain / (square + tiny), 0, 1), float(np.sum((error - left_out * apart) ** 2))))
    return min(found, key=lambda one: one[1])
