"""How the size of the noise follows the signal. Dividing that out leaves errors that are alike throughout a record."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from jaxcal.model.noise.cosines import cosines
from jaxcal.model.noise.records import FEWEST, StatedNoise

_GAP_IN_STEPS = 5.0
_KNEES = np.geomspace(1, 1e-6, 16).tolist()
_RHOS = np.tanh(np.arange(0.0, 4.0, 0.05) + 0.025)
_CHUNKS, _CHUNK = 4, 1024  # of a long record, to compare the growths on
_WINDOWS, _LEAST_WINDOW = 10, 20  # in a record, and samples in each, to follow the loudness of its noise
_DECADE = np.log(10)  # a growth beyond this is followed even under a smooth misfit
_MATTERS = 8.0  # an octave counts in full if its level is within this factor of the highest


class Growth(NamedTuple):
    """Noise whose sd is in proportion to ``hypot(1, (level / knee) ** exponent)``, where the level is a reading's size.

    For a running ``total`` the noise is in its increments, which also give the level. ``rho`` is the correlation
    of stated AR(1) noise from one sample to the next.
    """

    knee: float = np.inf
    exponent: float = 1.0
    total: bool = False
    rho: float = 0.0

    def levels(self, simulated: np.ndarray) -> np.ndarray:
        return np.abs(np.diff(simulated, prepend=0) if self.total else simulated)

    def at(self, levels: np.ndarray) -> np.ndarray:
        return np.hypot(1, (levels / self.knee) ** self.exponent)

    def typical(self, simulated: np.ndarray) -> float:
        """The geometric mean of the growth over a record."""
        return float(np.exp(np.mean(np.log(self.at(self.levels(simulated))))))

    def variances(self, simulated: np.ndarray) -> np.ndarray:
        """An error's variance, as the factors of a reading's size to the powers 0, 1 and 2."""
        if self.total:  # it has summed the variances of all the increments so far
            return np.array([0, np.sum(self.at(self.levels(simulated)) ** 2) / (np.abs(simulated).max() + 1e-300), 0])
        return np.eye(3)[0] + np.eye(3)[round(2 * self.exponent)] * self.knee ** (-2 * self.exponent)

    def scaled_to(self, highest: np.ndarray) -> "Growth":
        """A candidate's growth, for a channel with these :func:`highest_levels`."""
        return self._replace(knee=self.knee * float(highest[int(self.total)]))

    def filter(self, times: np.ndarray, simulated: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The factors of an error and of the one before it, whose difference has the same sd at every sample."""
        weights = 1 / self.at(self.levels(simulated))
        if not self.rho:
            return weights, weights * self.total * (np.arange(len(times)) > 0)
        steps = np.diff(times)
        rho = self.rho * np.r_[False, steps <= _GAP_IN_STEPS * usual_step(times)]
        return weights / np.sqrt(1 - rho**2), weights * rho / np.sqrt(1 - rho**2)


class Candidate(NamedTuple):
    """A growth whose knee is a share of a channel's highest level, with its prior."""

    growth: Growth
    log_prior: float


def candidates(stated: StatedNoise) -> list[Candidate]:
    """The growths that a statement leaves open. The first has none."""
    if stated.model == "ar1" and stated.rho is None:
        return [Candidate(Growth(rho=rho), np.log(0.05 * (1 - rho**2))) for rho in _RHOS.tolist()]
    if stated.model != "auto":
        return [Candidate(Growth(rho=stated.rho or 0.0), 0.0)]
    plain = [Growth(knee, exponent) for exponent in (0.5, 1.0) for knee in _KNEES]
    totals = [Growth(knee, exponent, True) for exponent in (0.5, 1.0) for knee in _KNEES[1:8:2]]
    shares = [([Growth()], 0.75), (plain, 0.2), (totals, 0.05)]
    return [Candidate(one, np.log(share / len(some))) for some, share in shares for one in some]


def growth_scores(
    options: Sequence[Candidate], records: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]], any_memory: bool
) -> np.ndarray:
    """Each candidate's rough log-posterior, from the times, simulated values and errors of one channel's records.

    With ``any_memory``, each octave of frequencies has a size of its own. The octaves then count as far as they hold
    the error, so that faint noise does not decide how a large misfit grows. A total must have independent increments.
    """
    n = sum(min(len(times), _CHUNKS * _CHUNK) for times, _, _ in records)
    if len(options) == 1 or (any_memory and n < FEWEST / 2):
        return np.where(np.arange(len(options)), -np.inf, 0.0)
    n_bands, simulated = max(int(np.log2(n / 3)), 1) if any_memory else 1, [values for _, values, _ in records]
    knee, exponent, total, rho = np.array([one.growth for one in options]).T[:, :, None, None]
    knee = knee * np.where(total, *highest_levels(simulated)[::-1])
    powers, counts, stretch = np.zeros((len(options), n_bands)), np.zeros(n_bands), np.zeros(len(options))
    for times, values, errors in records:
        rows = np.arange(len(times))[None]
        if len(times) > _CHUNKS * _CHUNK:
            rows = np.linspace(0, len(times) - _CHUNK, _CHUNKS).astype(int)[:, None] + np.arange(_CHUNK)
        before, follows = errors[rows - 1], rows > 0
        shares = np.where(total, np.abs(values[rows] - values[rows - 1] * follows), np.abs(values[rows])) / knee
        variances = (1 + np.where(exponent == 1, shares**2, shares)) * (1 - rho**2 * follows)
        standard = (errors[rows] - (total + rho) * follows * before) / np.sqrt(variances)
        bands = np.minimum(np.log2(rows.shape[1] / (np.arange(rows.shape[1]) + 0.5)).astype(int), n_bands - 1)
        member = bands[:, None] == np.arange(n_bands)
        powers += (cosines(standard) ** 2).sum(1) @ member
        counts += len(rows) * member.sum(0)
        stretch += np.log(variances).sum((1, 2)) / n
    levels, is_total = powers / np.maximum(counts, 1) + 1e-300, total[:, 0, 0] > 0
    levels[is_total] = powers[is_total].sum(1, keepdims=True) / n + 1e-300
    costs, priors = (np.log(levels) + stretch[:, None]) * counts / 2, np.array([one.log_prior for one in options])
    scores = priors - costs @ np.minimum(_MATTERS * levels[0] / levels[0].max(), 1)
    best = int(np.argmax(np.where(is_total, -np.inf, scores)))
    return np.where(is_total, scores[best] - priors[best] + priors + costs[best].sum() - costs.sum(1), scores)


def grows_by_misfit(growth: Growth, records: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> bool:
    """Whether the errors' roughness falls far short of this growth. It is then a misfit that grows, and not noise.

    Weights that followed such a misfit would excuse a run wherever it is large.
    """
    if not np.isfinite(growth.knee) or growth.total:
        return False
    bends = np.concatenate([np.abs(np.diff(errors, 2)) for _, _, errors in records])
    logs = np.concatenate([np.log(growth.at(np.abs(simulated[1:-1]))) for _, simulated, _ in records])
    parts = [logs > logs.mean(), logs <= logs.mean()] if logs.size else [logs]
    if min(part.sum() for part in parts) < 4:
        return False
    seen, expected = (np.subtract(*(np.median(one[part]) for part in parts)) for one in (np.log(bends + 1e-300), logs))
    by_chance = 3 * np.sqrt(sum(1 / part.sum() for part in parts))
    sizes = np.concatenate([np.abs(errors[1:-1]) for _, _, errors in records])
    loud, quiet = (
        np.log((np.sum(sizes[part] ** 2) + 1e-300) / (np.sum(bends[part] ** 2) + 1e-300)) / 2 for part in parts
    )
    is_smoother = loud - quiet > by_chance and expected < _DECADE
    return bool(is_smoother or seen < min(expected / 2, expected - by_chance))


def loudness(errors: np.ndarray) -> np.ndarray:
    """How the size of independent noise changes along a record for any other reason, such as a clock that jitters.

    It is read from the errors' roughness, so it is 1 throughout if they are smooth, or if chance explains the changes.
    """
    window, bends = max(_LEAST_WINDOW, len(errors) // _WINDOWS), np.diff(errors, 2) ** 2 / 6
    if len(errors) < 3 * window or any(usual(bends) <= 0.4 * usual(errors**2) for usual in (np.mean, np.median)):
        return np.ones(len(errors))
    logs = np.log(uniform_filter1d(np.pad(bends, 1, "edge"), window, mode="mirror").clip(1e-3 * bends.mean())) / 2
    sizes = np.exp(logs * max(1 - 3 / (window * logs.var() + 1e-300), 0))  # by chance, that product is about 1
    return sizes / np.sqrt(np.mean(sizes**2))


def highest_levels(simulated: Sequence[np.ndarray]) -> np.ndarray:
    """The largest of a channel's simulated values, and the largest of their increments."""
    highest = np.max([[np.abs(one).max(), np.abs(np.diff(one)).max(initial=0)] for one in simulated], axis=0)
    return highest + 1e-12 * highest[0] + 1e-150


def usual_step(times: np.ndarray) -> float:
    """The median time from one reading to the next, not counting replicates."""
    steps = np.diff(times)
    return float(np.median(steps[steps > 0])) if steps.any() else 1.0
