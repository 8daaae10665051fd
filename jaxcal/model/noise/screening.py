"""Which samples of each record are ordinary readings, and how their noise grows, as one run shows it.

That takes about a millisecond, so a search can do it after every run. The weighing of the terms starts from it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtr

from jaxcal.model.noise.cosines import cosines
from jaxcal.model.noise.densities import Digitised, NoiseModel, Student, log_probs, nearest_precisions, pulls
from jaxcal.model.noise.growth import Growth, candidates, grows_by_misfit, growth_scores, highest_levels, loudness
from jaxcal.model.noise.records import FEWEST, Record
from jaxcal.model.noise.wild import FALSE_ALARMS, has_events, wild_values, within_noise

ORDINARY, WILD, HELD, CLIPPED, EXACT, ROUNDED = range(6)
"""What a sample is. An exact one lies on a plateau that the simulator reproduces, and shows nothing of the noise.
A rounded one errs by little more than its rounding."""

_MOSTLY_ROUNDING = 0.45  # steps: the errors' size, of which rounding alone makes 0.29
_SHORT_RHOS = 1 - np.geomspace(1, 0.025, 40)
_MANY_STRETCHES = 100


class Site(NamedTuple):
    """Samples of one record that are scored one by one, by a density."""

    rows: np.ndarray
    model: NoiseModel
    precisions: np.ndarray  # of the nearest least squares
    power: float = 1.0  # below 1 where the samples are not independent
    log_width: float = 0.0  # of the posterior of a fitted scale's logarithm, which an evidence must integrate over

    @property
    def inverse_sds(self) -> np.ndarray:
        """Of that least squares, which leaves out the samples that it hardly feels."""
        return np.sqrt(self.precisions + 1e-200) * (self.precisions >= 1e-6 * self.precisions.max())


@dataclass(frozen=True, eq=False)
class Screened:
    """One record, held against one run. Values are in the channel's units."""

    record: Record
    errors: np.ndarray  # simulated less measured
    kinds: np.ndarray
    limits: tuple[float, float] = (-np.inf, np.inf)  # at which readings are clipped
    growth: Growth = Growth()  # the likeliest  # noqa: RUF009
    growth_scores: np.ndarray = field(default_factory=lambda: np.zeros(1))  # of the channel's candidates

    @property
    def simulated(self) -> np.ndarray:
        return self.record.values + self.errors

    @property
    def wild(self) -> np.ndarray:
        return self.kinds == WILD

    @cached_property
    def rows(self) -> np.ndarray:
        """Of the ordinary samples. A record that is scored by a density has only its form judged by them."""
        return np.flatnonzero((self.kinds == ORDINARY) | (self.kinds == ROUNDED))

    @property
    def is_gaussian(self) -> bool:
        """Otherwise all of it is a :attr:`site`."""
        return self.record.stated.model not in ("student", "own") and self.kinds[self.rows[0]] == ORDINARY

    @cached_property
    def counted(self) -> np.ndarray:
        """A mask of the samples whose error is a misfit. A clipped one has none once the run has passed its limit."""
        within = (self.simulated > self.limits[0]) & (self.simulated < self.limits[1])
        return (self.kinds != WILD) & (self.kinds != HELD) & ((self.kinds != CLIPPED) | within)

    def as_logged(self, values: np.ndarray) -> np.ndarray:
        """What this logger would write for values ``(..., n)``, where it holds or clips them."""
        values = values[..., np.maximum.accumulate(np.where(self.kinds == HELD, 0, np.arange(len(self.kinds))))]
        written = self.record.values[self.kinds == CLIPPED]
        low, high = written.min(initial=np.inf), written.max(initial=-np.inf)
        return np.where(values < self.limits[0], low, np.where(values > self.limits[1], high, values))

    def ordinary(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The times, simulated values and errors of the ordinary samples."""
        return self.record.times[self.rows], self.simulated[self.rows], self.errors[self.rows]

    def standardised(self, errors: np.ndarray) -> np.ndarray:
        """The ordinary samples of some errors ``(..., n)``, without the growth and the changes of loudness."""
        return self._without_growth(errors) / self.loudness

    @cached_property
    def loudness(self) -> np.ndarray:
        """Of the noise at each ordinary sample, beyond its growth."""
        is_learnt = self.record.stated.model == "auto" and self.is_gaussian
        return loudness(self._without_growth(self.errors)) if is_learnt else np.ones(len(self.rows))

    def _without_growth(self, errors: np.ndarray) -> np.ndarray:
        (now, before), errors = self.growth.filter(*self.ordinary()[:2]), errors[..., self.rows]
        return now * errors - before * np.roll(errors, 1, axis=-1)

    @cached_property
    def standard(self) -> np.ndarray:
        return self.standardised(self.errors)

    @cached_property
    def resolution(self) -> float:
        """The least size that is ever assumed of the standard errors."""
        return self.record.resolution / self.growth.typical(self.simulated[self.rows])

    @cached_property
    def size(self) -> float:
        """Of the standard errors, as stated or as seen."""
        return float(np.hypot(self.record.stated.sd or np.sqrt(np.mean(self.standard**2)), self.resolution))

    @cached_property
    def weights(self) -> np.ndarray:
        """Of each sample in a least-squares fit that allows for the growth of the readings' noise."""
        return self.counted / (1.0 if self.growth.total else self.growth.at(np.abs(self.simulated)))

    def whitened(self, errors: np.ndarray) -> np.ndarray:
        """Errors ``(..., n)`` whose half squared norm roughly follows the negative log-likelihood near this run."""
        if self.record.stated.model == "auto":
            size = np.sqrt(np.mean((self.weights * self.errors)[self.rows] ** 2)) + self.resolution
            return errors * self.weights * np.sqrt(self.record.power * self.memory.efficiency) / size
        if self.site:
            return errors * np.sqrt(self.record.power * self.site.precisions)
        return self.standardised(errors) * np.sqrt(self.record.power) / self.size

    @property
    def inverse_sds(self) -> np.ndarray:
        """Of each sample, for a least squares that does not whiten. Correlated samples count for less."""
        if self.record.stated.model == "auto" or self.site:
            return self.whitened(np.ones(len(self.errors)))
        efficiency = min((1 - self.growth.rho) / (1 + self.growth.rho), 1)
        return np.full(len(self.errors), np.sqrt(self.record.power * efficiency) / self.size)

    def rough_log_likelihood(self, errors: np.ndarray) -> np.ndarray:
        """Of errors ``(..., n)``, up to a constant. An unknown size is integrated out."""
        record = self.record
        if self.site and record.stated.model != "auto":
            return record.power * log_probs(self.site.model, record.values, record.values + errors).sum(-1)
        squares = np.sum(self.whitened(errors) ** 2, axis=-1)
        count = record.power * len(self.rows) * (self.memory.efficiency if record.stated.model == "auto" else 1)
        return -squares / 2 if record.stated.sd else -count / 2 * np.log(squares + 1e-12 * count)

    @cached_property
    def memory(self) -> "Memory":
        found = memory_of(self.standard, self.resolution, self.record.n_parameters)
        return found._replace(has_structure=found.has_structure or self.is_smooth)

    @cached_property
    def is_smooth(self) -> bool:
        """Whether the errors mostly go on as they were heading, which noise does not. A few rough ones may occur."""
        steps = np.diff(self.standard)
        if len(steps) + 1 < FEWEST or self.size < 2 * self.resolution:
            return False
        steps = steps.clip(-(most := np.quantile(np.abs(steps), 0.7)), most)
        return bool(steps[1:] @ steps[:-1] > max(3 / np.sqrt(len(steps)), 0.3) * steps @ steps)

    @cached_property
    def site(self) -> Site | None:
        """The samples that are not Gaussian, if there are any."""
        record, stated, everything = self.record, self.record.stated, np.arange(len(self.errors))
        if stated.model in ("student", "own"):
            model, width = stated.own or Student(stated.sd, stated.df), 1.0
            if not (stated.own or stated.sd):  # a fit and an unknown scale make few samples look closer than they are
                model = Student.fitted(self.errors * np.sqrt(1 + 5 / len(self.errors)), stated.df, record.resolution)
                width = np.sqrt(np.pi * (stated.df + 3) / (stated.df * len(self.errors)))
            return Site(everything, model, nearest_precisions(model, record.values, self.simulated), 1.0, np.log(width))
        rows = np.flatnonzero(self.kinds >= CLIPPED)
        if not rows.size:
            return None
        values, simulated = record.values[rows], self.simulated[rows]
        if self.is_gaussian:
            weighted = (self.weights * self.errors)[self.rows]
            sd = np.sqrt(np.mean(weighted**2)) + self.resolution
            sd *= 1.0 if self.growth.total else self.growth.at(np.abs(values.clip(*self.limits)))
            model = Digitised(sd, 0.1 * sd, *self.limits)
            inside = np.where(values >= self.limits[1], self.limits[1] - simulated, simulated - self.limits[0]) / sd
            precisions = np.where(self.kinds[rows] == EXACT, 1, ndtr(2 * inside)) / sd**2
            return Site(rows, model, precisions, 1 / _slow_excess(weighted))
        models = [Digitised(sd, record.step, *self.limits) for sd in record.step * np.geomspace(0.08, 0.5, 16)]
        model = max(models, key=lambda one: one.log_prob(values, simulated).sum())
        slopes = pulls(model, values, simulated, 0.01 * model.sd)
        return Site(rows, model, nearest_precisions(model, values, simulated), 1 / _slow_excess(slopes))


class Memory(NamedTuple):
    """A first look at how errors follow one another."""

    rho: float  # from one sample to the next
    efficiency: float  # the share of the samples that they count as
    has_structure: bool  # short memory does not explain them


def memory_of(standard: np.ndarray, resolution: float, n_parameters: int) -> Memory:
    """By holding the power in each half octave of frequencies against that of AR(1) noise.

    Each fitted parameter can absorb the noise at one of the lowest frequencies, so too little power there is no sign.
    """
    n, squares = len(standard), standard @ standard
    if squares <= n * resolution**2 or n < 3:
        return Memory(0.0, 1.0, False)
    rho = float(np.clip(standard[1:] @ standard[:-1] / squares, 0, 1 - 1 / n))
    rhos = np.r_[_SHORT_RHOS, min(rho, 1 - 2 * _MANY_STRETCHES / n)].clip(0, max(1 - 8 / n, 0.5))[:, None]
    edges = np.unique(np.r_[0, (n / 2 ** np.arange(0.5, max(np.log2(n / 5), 0.6), 0.5)).astype(int)])
    counts = np.diff(edges, append=n)
    powers = np.add.reduceat(cosines(standard) ** 2, edges) / counts + 1e-9 * squares / n
    ratios = powers * (1 + rhos**2 - 2 * rhos * np.add.reduceat(np.cos(np.pi * np.arange(n) / n), edges) / counts)
    may_be_absorbed = edges + counts <= min(n_parameters, n / 2)
    counts = np.minimum(counts, 200)  # a slight departure is no structure, however many samples show it
    counts = counts * ~(may_be_absorbed & (ratios < np.average(ratios, 1, counts, keepdims=True)))
    ratios /= np.average(ratios, 1, counts, keepdims=True)
    deviance = np.min(np.sum((ratios - 1 - np.log(ratios)) * counts, axis=1))
    is_unlike = n >= FEWEST and chdtrc(max(len(edges) - 2, 1), deviance / (1 + 2 / n**0.5)) < FALSE_ALARMS
    has_structure = is_unlike or has_events(standard)
    return Memory(rho, 1 / _slow_excess(standard) if has_structure else (1 - rho) / (1 + rho), bool(has_structure))


def _slow_excess(series: np.ndarray) -> float:
    """How many times more power it has at low frequencies than on the whole."""
    powers = cosines(series) ** 2 + 1e-300
    return float(max(1, *(powers[:count].mean() / powers.mean() for count in (8, 32, 128))))


def screen(records: Sequence[Record], residuals: Sequence[np.ndarray]) -> list[Screened]:
    """Hold each record against one point's residual of each block. Records of one channel share their growth."""
    # A search asks about its best run again after each worse one.
    key, latest = (*records, *(one.tobytes() for one in residuals)), records[0].latest_screening
    if latest[:1] != [key]:
        latest[:] = key, _screen(records, residuals)
    return latest[1]


def _screen(records: Sequence[Record], residuals: Sequence[np.ndarray]) -> list[Screened]:
    found = [_sorted(record, record.errors(residuals)) for record in records]
    n_samples = sum(len(record.times) for record in records)
    for members in channels_of(records):
        stated, ordinary = records[members[0]].stated, [found[i].ordinary() for i in members]
        options = candidates(stated)
        scores = growth_scores(options, ordinary, stated.model == "auto")
        if not all(records[i].may_be_a_total for i in members):
            scores[[one.growth.total for one in options]] = -np.inf
        if not all(found[i].is_gaussian for i in members):
            scores[1:] = -np.inf
        highest = highest_levels([one[1] for one in ordinary])
        if grows_by_misfit(options[int(np.argmax(scores))].growth.scaled_to(highest), ordinary):
            scores[1:] = -np.inf
        growth = options[int(np.argmax(scores))].growth.scaled_to(highest)
        for i in members:
            found[i] = _acquitted(replace(found[i], growth=growth, growth_scores=scores), n_samples)
    return found


def channels_of(records: Sequence[Record]) -> list[list[int]]:
    """The positions of the records that measure one channel, under one statement of its noise."""
    groups: dict[object, list[int]] = {}
    for i, record in enumerate(records):
        groups.setdefault((record.channel, record.stated._replace(own=None), id(record.stated.own)), []).append(i)
    return list(groups.values())


def _acquitted(one: Screened, n_samples: int) -> Screened:
    """With those of the wild samples taken back that the noise reaches, now that its growth is known."""
    if not one.wild.any() or not one.is_gaussian:
        return one
    levels = np.abs(one.simulated)
    # Noise that grows is skewed: it reaches farther above the simulated value than below.
    levels = np.where(one.wild, np.clip((levels + np.abs(one.record.values)) / 2, levels, 2 * levels), levels)
    scales = 1.0 if one.growth.total else one.growth.at(levels)
    is_noise = (
        within_noise(one.errors / scales, one.rows, one.record.step / scales, min(n_samples, len(one.rows) ** 2))
        & ~one.record.repeats
    )
    return replace(one, kinds=np.where(one.wild & is_noise, ORDINARY, one.kinds))


def _sorted(record: Record, errors: np.ndarray) -> Screened:
    kinds, limits = np.full(len(errors), ORDINARY, np.int8), [-np.inf, np.inf]
    if record.stated.model != "auto":
        return Screened(record, errors, kinds)
    simulated, repeats = record.values + errors, record.repeats
    still = np.r_[False, np.abs(np.diff(simulated)) <= record.resolution]
    if repeats.any():  # a run that is flat wherever the log repeats itself, and only there, has the log's plateaus
        kinds[repeats] = EXACT if still[repeats].mean() > 0.9 and still[~repeats].mean() < 0.7 else HELD
    for pile in record.piles:
        flat = pile.rows[still[pile.rows]]
        beyond = pile.side * errors[pile.rows]
        # Noise around a flat run would leave the pile again and again.
        if len(flat) > 0.6 * len(pile.rows) and np.isin(flat - 1, pile.rows).mean() > 0.9:
            kinds[pile.rows] = ORDINARY if pile.is_natural else EXACT
        elif not pile.is_natural or np.mean(beyond > record.step) > 0.25 > record.may_be_a_total:
            kinds[pile.rows[~repeats[pile.rows]]], limits[int(pile.side > 0)] = CLIPPED, pile.limit
    met = np.abs(errors) <= record.resolution
    on_plateau = still & met & np.roll(met, 1)  # in a long record, lone samples are met by chance
    kinds[(kinds == ORDINARY) & (on_plateau | np.roll(on_plateau, -1))] = EXACT
    rows = np.flatnonzero(kinds == ORDINARY)
    if len(rows) < min(4, len(kinds)):
        return Screened(record, errors, 0 * kinds)
    kinds[rows[wild_values(errors[rows], simulated[rows], record.step)]] = WILD
    fresh = np.maximum.accumulate(np.where(kinds == HELD, 0, np.arange(len(kinds))))
    kinds[kinds[fresh] == WILD] = WILD
    ordinary = kinds == ORDINARY
    is_small = np.sqrt(np.mean(errors[ordinary] ** 2)) < _MOSTLY_ROUNDING * record.step
    moves_in_steps = np.mean(np.abs(errors[ordinary]) > 0.1 * record.step) <= 0.3  # as the log does
    if is_small and not moves_in_steps and _MOSTLY_ROUNDING * record.step < np.ptp(record.values[ordinary]) / 6:
        kinds[ordinary] = ROUNDED
    return Screened(record, errors, kinds, (limits[0], limits[1]))
