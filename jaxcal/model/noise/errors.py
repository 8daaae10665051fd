"""What a new record's errors will be like. A result keeps this, and bands and synthetic data are drawn from it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from jaxcal.model.noise.densities import NoiseModel, drawn_errors
from jaxcal.model.noise.records import StatedNoise

_N_MEASUREMENTS, _TIMES_AT_ONCE, _MOST_DRAWS = 1000, 2000, 32
_N_WAVES = 16


class Errors(NamedTuple):
    """Equally likely draws of the errors of one channel. Each field is an array with one entry for each.

    At a simulated value ``m`` a variance is ``c[0] + c[1] * abs(m) + c[2] * m**2``.
    """

    noise: np.ndarray  # (n, 3): the variance of the sensor's noise
    rho: np.ndarray  # its correlation from one sample to the next
    freedom: np.ndarray  # of the t distribution that an error follows
    misfit: np.ndarray  # (n, 3): the variance of drift, offsets and model error
    steady: np.ndarray  # the share of that which stays the same throughout a record
    duration: np.ndarray  # the time over which the rest changes
    efficiency: np.ndarray  # the share of a record's samples that they count as
    is_missed: np.ndarray  # whether the record was found to have model error
    is_learnt: np.ndarray
    in_logs: np.ndarray  # whether the errors are those of the logarithm
    lowest: np.ndarray  # the least reading, if none was negative, and otherwise NaN
    own: Sequence[NoiseModel | None]  # a user's model, which then makes the noise

    @classmethod
    def of(cls, n: int = 1, own: NoiseModel | None = None, **given: Any) -> "Errors":
        """With no error at all, but for the fields that are given."""
        flags = dict.fromkeys(("is_missed", "is_learnt", "in_logs"), False)
        fields = {"rho": 0.0, "freedom": np.inf, "steady": 0.0, "duration": 1.0, "efficiency": 1.0, "lowest": np.nan}
        variances = {name: np.broadcast_to(given.pop(name, 0.0), (n, 3)) * 1.0 for name in ("noise", "misfit")}
        return cls(**variances, **{k: np.full(n, one) for k, one in (fields | flags | given).items()}, own=[own] * n)

    @classmethod
    def stated(cls, noise: StatedNoise, around: np.ndarray | None, sd: float | None = None) -> "Errors":
        """As a user stated them. A size that was left open is ``sd``, and a user's model shows its size ``around``."""
        size = noise.sd or sd or 0.0
        if noise.own is not None and around is not None:
            size = float(np.sqrt(np.mean(drawn_errors(noise.own, around) ** 2)))
        freedom = noise.df if noise.model == "student" else np.inf
        return cls.of(1, noise.own, noise=[size**2, 0, 0], rho=noise.rho or 0.0, freedom=freedom, in_logs=noise.in_logs)

    @classmethod
    def joined(cls, parts: Sequence["Errors"]) -> "Errors":
        """An equal mixture of some records' errors, cut down to a few draws from the smallest to the largest."""
        if not parts:
            return cls.of(0)
        most = max(len(part.own) for part in parts)
        parts = [part.take(np.arange(most) % len(part.own)) for part in parts]
        *arrays, own = zip(*parts, strict=True)
        whole = cls._make([*map(np.concatenate, arrays), [one for some in own for one in some]])
        if len(whole.own) <= _MOST_DRAWS:
            return whole
        sizes = whole.noise + whole.misfit
        order = np.argsort((sizes / (sizes.mean(0) + 1e-300)) @ (sizes > 0).mean(0))
        return whole.take(order[((np.arange(_MOST_DRAWS) + 0.5) * len(order) / _MOST_DRAWS).astype(int)])

    def having(self, **values: Any) -> "Errors":
        """With the same value of these fields in every draw."""
        filled: dict[str, Any] = {name: np.full(len(self.own), value) for name, value in values.items()}
        return self._replace(**filled)

    def take(self, rows: Any) -> "Errors":
        return Errors._make([*(part[rows] for part in self[:-1]), [self.own[i] for i in rows]])

    def columns(self) -> dict[str, np.ndarray]:
        """For a table with one row for each draw."""
        fields = self._asdict()
        split = {f"{name}_{i}": part for name in ("noise", "misfit") for i, part in enumerate(fields.pop(name).T)}
        return split | {name: values for name, values in fields.items() if name != "own"}

    @classmethod
    def from_columns(cls, table: Mapping[str, Any], own: NoiseModel | None) -> "Errors":
        variances = {k: np.column_stack([table[f"{k}_{i}"] for i in range(3)]) for k in ("noise", "misfit")}
        rest = {name: np.asarray(table[name]) for name in cls._fields[:-1] if name not in variances}
        return cls(**variances, **rest, own=[own] * len(rest["rho"]))

    def scaled(self, noise: Any = 1.0, misfit: Any = 1.0) -> "Errors":
        """With each part's size times a factor, or one for each draw."""
        squares = [np.reshape(factor, (-1, 1)) ** 2 for factor in (noise, misfit)]
        return self._replace(noise=self.noise * squares[0], misfit=self.misfit * squares[1])

    def sd_at(self, simulated: np.ndarray) -> np.ndarray:
        """Each draw's sd ``(n, m)``, at values ``(m,)`` or at a row of values for each draw."""
        return _sd(self.noise + self.misfit, simulated)

    def quantiles(self, runs: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        """A new measurement's ``(n_levels, n_times)``, from runs at posterior draws. Only runs with a value count."""
        if not (self.noise.any() or self.misfit.any()):
            return quantiles(runs, levels)
        rng, n, is_positive = np.random.default_rng(0), len(runs), not (runs < 0).any()
        # Every run meets errors of every size and of every draw, so the quantiles are all but exact.
        steps = np.arange(n * -(-_N_MEASUREMENTS // n))
        rows, errors = rng.permutation(n)[steps % n], self.take((steps // n + steps % n) % len(self.own))
        shocks, parts = stdtrit(errors.freedom, (steps + 0.5) / len(steps))[:, None], []
        for block in np.array_split(runs, -(-runs.shape[1] // _TIMES_AT_ONCE), axis=1):
            simulated = block[rows]
            is_own = np.array([one is not None for one in errors.own])[:, None]
            sds = _sd(errors.noise * ~is_own + errors.misfit, simulated)
            parts.append(quantiles(errors._added(errors._own_noise(rng, simulated), shocks * sds, is_positive), levels))
        return np.hstack(parts)

    def sample(self, rng: np.random.Generator, times: np.ndarray, runs: np.ndarray, noise: bool = True) -> np.ndarray:
        """A new record for each of the ``runs`` ``(k, n_times)``. Without ``noise``, only model error is added."""
        errors, total = self.take(rng.integers(len(self.own), size=len(runs))), np.zeros(runs.shape)
        if noise:
            shocks = rng.standard_normal(runs.shape)
            for rho in np.unique(errors.rho[errors.rho != 0]).tolist():
                shocks[errors.rho == rho] = coloured(shocks[errors.rho == rho], rho)
            if (heavy := np.isfinite(errors.freedom)).any():
                shocks[heavy] = rng.standard_t(errors.freedom[heavy, None], shocks[heavy].shape)
            total += shocks * _sd(errors.noise, runs) * np.array([[one is None] for one in errors.own])
        if errors.misfit.any():
            wandering, since = np.zeros(runs.shape), (times - times[0]) / errors.duration[:, None]
            for rates, phases in zip(*rng.standard_normal((2, _N_WAVES, len(runs), 1)), strict=True):
                wandering += np.cos(rates * since + 100 * phases) * np.sqrt(2 / _N_WAVES)
            steady = errors.steady[:, None]
            shocks = np.sqrt(steady) * rng.standard_normal(steady.shape) + np.sqrt(1 - steady) * wandering
            total += shocks * _sd(errors.misfit, runs) * (noise | errors.is_missed[:, None])
        return errors._added(errors._own_noise(rng, runs) if noise else runs, total, not (runs < 0).any())

    def _own_noise(self, rng: np.random.Generator, simulated: np.ndarray) -> np.ndarray:
        models = {id(one): one for one in self.own if one is not None}
        measured = simulated.copy() if models else simulated
        for model in models.values():
            rows = np.array([one is model for one in self.own])
            measured[rows] = model.sample(rng, np.nan_to_num(simulated[rows])) + 0 * simulated[rows]
        return measured

    def _added(self, simulated: np.ndarray, errors: np.ndarray, is_positive: bool) -> np.ndarray:
        """Where the readings and all the runs are positive, an error that would pass zero only nears it."""
        with np.errstate(all="ignore"):
            measured = simulated + errors
            if self.in_logs.any():
                measured = np.where(self.in_logs[:, None], simulated * np.exp(errors), measured)
            if not is_positive or np.isnan(self.lowest).any():
                return measured
            knee = np.minimum(simulated, self.lowest.min()) / 2
            return np.where(measured < knee, np.where(knee > 0, knee / (2 - measured / knee), 0), measured)


def size_powers(simulated: np.ndarray) -> np.ndarray:
    """What multiplies the three factors of a variance, on average over a record."""
    return np.mean(np.abs(simulated) ** np.arange(3)[:, None], axis=1)


def _sd(variances: np.ndarray, simulated: np.ndarray) -> np.ndarray:
    constant, linear, square = variances.T[:, :, None]
    if not variances[:, 1:].any():
        return np.sqrt(constant) * np.ones(simulated.shape[-1])
    return np.sqrt(constant + (linear + square * np.abs(simulated)) * np.abs(simulated))


def coloured(shocks: np.ndarray, rho: float) -> np.ndarray:
    """Stationary AR(1) noise along the last axis, with the variance of the independent ``shocks``."""
    from scipy.signal import lfilter  # slow to import

    scales = np.where(np.arange(shocks.shape[-1]), np.sqrt(1 - rho**2), 1.0)
    return lfilter([1.0], [1.0, -rho], shocks * scales)


def quantiles(values: np.ndarray, levels: Sequence[float]) -> np.ndarray:
    """The same as ``np.nanquantile`` with Hazen's rule, without its slow loop over the columns."""
    ordered, counts = np.sort(values, axis=0), np.sum(~np.isnan(values), axis=0)
    places = np.clip(np.outer(levels, counts) - 0.5, 0, np.maximum(counts - 1, 0))
    low, high = (np.take_along_axis(ordered, end(places).astype(int), 0) for end in (np.floor, np.ceil))
    return low + (high - low) * (places % 1)
