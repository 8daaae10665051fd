"""Gather screened records into families."""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
from scipy.fft import rfft
from scipy.ndimage import median_filter
from scipy.optimize import minimize_scalar
from scipy.special import gammaln

from jaxcal.model.noise.cosines import cosines
from jaxcal.model.noise.families import Bundle, Family
from jaxcal.model.noise.growth import candidates, growth_scores, highest_levels
from jaxcal.model.noise.linear import Linearised
from jaxcal.model.noise.records import FEWEST, StatedNoise
from jaxcal.model.noise.screening import Screened, Site, channels_of

_KNOWN = StatedNoise("white", 1.0)
_NEARLY_WHOLE = 0.8  # the share of its samples that a record needs, to be bundled with others
_SHARING_NATS, _LEAST_SHARING = 5.0, 1.4  # the evidence that channels err together, and their mean's excess variance


def site_family(i: int, one: Screened, site: Site) -> Family:
    """The least squares that stands in for a density."""
    record, ones = one.record, np.ones((1, 1))
    kept = site.inverse_sds > 0
    rows, scales = site.rows[kept], 1 / site.inverse_sds[None, kept]
    place = record.block, [i], [record.experiment], record.times[rows], _columns(one)[None, rows]
    sizes = record.factor * ones, ones, scales, np.ones((1, 2)), record.power * site.power
    return Family([Bundle(*place, one.simulated[None, rows], *sizes)], _KNOWN, candidates(_KNOWN), np.zeros(1))


def families_of(screened: Sequence[Screened], linear: Linearised) -> list[Family]:
    """Of the Gaussian samples, judged by the errors that nearby parameters would leave."""
    left = [one.record.errors(linear.left) for one in screened]
    channels = [
        [i for i in members if screened[i].is_gaussian] for members in channels_of([s.record for s in screened])
    ]
    channels, standard = [*filter(None, channels)], [*map(Screened.standardised, screened, left)]
    scales, highest, units = np.ones(len(screened)), np.ones((len(screened), 2)), np.ones(len(screened))
    for members in channels:
        highest[members] = highest_levels([screened[i].ordinary()[1] for i in members])
        if screened[members[0]].record.stated.sd is None:
            scales[members] = _record_scales([screened[i] for i in members], [standard[i] for i in members])
    families = []
    for group, signs in _erring_together(screened, channels, standard):
        if len(group) > 1:
            errors = [[standard[i] / scales[i] for i in members] for members in group]
            units[np.array(group)] = (signs * _channel_units([[screened[i] for i in c] for c in group], errors))[
                :, None
            ]
        stated, bundles = screened[group[0][0]].record.stated, []
        for some in _with_equal_times(screened, [i for members in group for i in members]):
            bundle = _bundle(screened, some, units[some, None], scales[some, None], highest[some])
            if stated.model == "auto":
                places = bundle.columns - [[screened[i].record.span.start or 0] for i in some]
                rows = [standard[i][_filled(screened[i])[own]] for i, own in zip(some, places, strict=True)]
                hums = _hums(bundle.times, rows / (bundle.units * bundle.scales), len(group[0]))
                loudness = [
                    screened[i].loudness[_filled(screened[i])[own]] for i, own in zip(some, places, strict=True)
                ]
                bundle = bundle._replace(
                    scales=bundle.scales * loudness,
                    hums=hums,
                    is_plain=not any(screened[i].memory.has_structure for i in some),
                )
            bundles.append(bundle)
        scores = np.sum([screened[members[0]].growth_scores for members in group], axis=0)
        if stated.model == "ar1" and stated.rho is None:
            scores = _with_lower_correlations(scores, [screened[i] for i in group[0]], linear)
        families.append(Family(bundles, stated, candidates(stated), scores))
    return families


def _with_lower_correlations(scores: np.ndarray, screened: Sequence[Screened], linear: Linearised) -> np.ndarray:
    """Scores that keep open every correlation down to that of the errors which the parameters cannot remove.

    A run that is off by a smooth misfit shows a correlation near 1. That would excuse the misfit, and so keep it.
    """
    records = []
    for one in screened:
        (times, simulated, errors), directions = one.ordinary(), one.record.errors(linear.directions)[:, one.rows].T
        records.append((times, simulated, errors - directions @ np.linalg.lstsq(directions, errors)[0]))
    lower = growth_scores(candidates(screened[0].record.stated), records, False)
    widened = np.maximum(scores - scores.max(), lower - lower.max())
    widened[np.argmax(lower) : np.argmax(scores)] = 0.0
    return widened


def _hums(times: np.ndarray, errors: np.ndarray, n_records: int) -> np.ndarray:
    """The angular frequencies of up to two lines that stand far above the spectrum around them, and otherwise 0."""
    found, since, n = np.zeros(2), times - times[0], len(times)

    def without(rate: float) -> np.ndarray:
        waves = np.array([np.cos(rate * since), np.sin(rate * since)])
        return errors - errors @ waves.T @ np.linalg.pinv(waves @ waves.T) @ waves

    for i in range(2 * (n >= 2 * FEWEST and since[-1] > 0)):
        even = [np.interp(np.linspace(0, since[-1], n), since, row - row.mean()) for row in errors]
        powers = np.mean(np.abs(rfft(even)) ** 2, axis=0) + 1e-300
        is_peak = (np.arange(len(powers)) >= 3) & (powers > np.roll(powers, 1))
        heights = is_peak * powers / median_filter(powers, 15, mode="mirror")
        if heights.max() < 3 * np.log(
            n * max(n_records / len(errors), 1)
        ):  # some of many records have a peak by chance
            break
        around = 2 * np.pi * (np.argmax(heights) + np.array([-0.7, 0.7])) * (n - 1) / (n * since[-1])
        share = minimize_scalar(lambda x: np.sum(without(around[0] + x * np.ptp(around)) ** 2), bounds=(0, 1)).x  # noqa: B023
        found[i] = around[0] + share * np.ptp(around)
        errors = without(found[i])
    return found


def _record_scales(screened: Sequence[Screened], standard: Sequence[np.ndarray]) -> np.ndarray:
    """How much noisier each of a channel's records is than the usual one.

    A record is trusted more than the others only if it is smoother too, or the one that the fit follows would win.
    """
    if len(standard) == 1 or min(map(len, standard)) < 3:
        return np.ones(len(standard))
    rough, whole, counts, efficiencies = np.array([*map(_sizes, screened, standard)]).T
    rough, whole = _shrunk(rough, 0.8 / (counts - 2)), _shrunk(whole, 1 / (counts * efficiencies))
    return np.exp(np.maximum(rough, np.minimum(whole, 0)))


def _channel_units(screened: Sequence[Sequence[Screened]], standard: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """The size of each channel's errors. Their roughness tells it far better, if the channels are otherwise alike."""
    sizes = np.array([[*map(_sizes, *pair)] for pair in zip(screened, standard, strict=True)])
    rough, whole = sizes[..., :2].mean(1).T
    return np.exp(rough + _shrunk(whole - rough, 1 / np.sum(sizes[..., 2] * sizes[..., 3], axis=1)))


def _sizes(one: Screened, standard: np.ndarray) -> tuple[float, float, int, float]:
    """The log sizes of the errors' steps and of the errors, their number, and the share of it that they count as."""
    rough, whole = (np.log(np.mean(z**2) + one.resolution**2) / 2 for z in (np.diff(standard), standard))
    return rough, whole, len(standard), one.memory.efficiency


def _shrunk(logs: np.ndarray, by_chance: np.ndarray) -> np.ndarray:
    """Differences from their mean, cut down as far as chance, of these variances, explains them."""
    between = max(logs.var(ddof=1) - by_chance.mean() * (1 + 2 * np.sqrt(2 / (len(logs) - 1))), 0)
    return (logs - logs.mean()) * between / (between + by_chance)


def _key(one: Screened) -> tuple:
    """Equal for the records that can be bundled."""
    record = one.record
    is_whole = record.stated.model == "auto" and len(one.rows) >= _NEARLY_WHOLE * len(one.kinds)
    return record.block, record.power, record.times.tobytes() if is_whole else id(record)


def _with_equal_times(screened: Sequence[Screened], members: Sequence[int]) -> list[list[int]]:
    groups: dict[tuple, list[int]] = {}
    for i in members:
        groups.setdefault(_key(screened[i]), []).append(i)
    return [*groups.values()]


def _columns(one: Screened) -> np.ndarray:
    return (one.record.span.start or 0) + np.arange(len(one.kinds))


def _filled(one: Screened) -> np.ndarray:
    """For each sample, the position among the ordinary ones of itself or of the next."""
    return np.minimum(np.searchsorted(one.rows, np.arange(len(one.kinds))), len(one.rows) - 1)


def _bundle(
    screened: Sequence[Screened], members: list[int], units: np.ndarray, scales: np.ndarray, highest: np.ndarray
) -> Bundle:
    some = [screened[i] for i in members]
    common = reduce(np.intersect1d, [one.rows for one in some])
    if len(some) > 1 and len(common) < _NEARLY_WHOLE * len(some[0].kinds):
        common = np.arange(len(some[0].kinds))
    rows = [one.rows[_filled(one)[common]] for one in some]
    columns = np.array([_columns(one)[own] for one, own in zip(some, rows, strict=True)])
    simulated = np.array([one.simulated[own] for one, own in zip(some, rows, strict=True)])
    first, factors = some[0].record, np.array([[one.record.factor] for one in some])
    place = first.block, members, [one.record.experiment for one in some], first.times[common], columns
    return Bundle(*place, simulated, factors, units, scales, highest, first.power)


def _erring_together(
    screened: Sequence[Screened], channels: Sequence[list[int]], standard: Sequence[np.ndarray]
) -> Iterator[tuple[list[list[int]], np.ndarray]]:
    """The channels in groups whose errors are correlated, with the sign of each."""
    alike: dict[tuple, list[list[int]]] = {}
    for members in channels:
        keys = [_key(screened[i]) for i in members]
        can_share = len(set(keys)) == len(keys) and sum(len(standard[i]) for i in members) >= FEWEST
        alike.setdefault(
            (*keys, *(screened[i].record.experiment for i in members), can_share or members[0]), []
        ).append(members)
    for rest in alike.values():
        while len(rest) > 1:
            series = [[standard[i][_filled(screened[i])] for i in members] for members in rest]
            chosen, signs = _most_correlated(series)
            if not chosen.size:
                break
            yield [rest[i] for i in chosen], signs
            rest = [members for i, members in enumerate(rest) if i not in chosen]
        yield from (([members], np.ones(1)) for members in rest)


def _most_correlated(series: Sequence[Sequence[np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """The channels, each a list of records, with the most evidence for a common error below some frequency."""
    coefficients = np.array([np.concatenate([cosines(one)[1:] for one in channel]) for channel in series])
    octaves = np.concatenate([np.log2(np.maximum(np.arange(1, len(one)), 4) / 4).astype(int) for one in series[0]])
    for octave in np.unique(octaves):
        part = coefficients[:, octaves == octave]
        coefficients[:, octaves == octave] = part / np.sqrt(np.mean(part**2, axis=1, keepdims=True) + 1e-300)
    best, found, total = _SHARING_NATS, (np.arange(0), np.ones(0)), len(series)
    for top in sorted({*range(0, octaves.max(), 2), octaves.max()}):
        low = coefficients[:, octaves <= top]
        loadings = np.linalg.svd(low, full_matrices=False)[0][:, 0]
        order, counts = np.argsort(-np.abs(loadings)), np.arange(1, total + 1)
        signs = np.where(loadings[order] * loadings[order[0]] < 0, -1.0, 1.0)
        common = np.mean(np.cumsum(signs[:, None] * low[order], axis=0) ** 2, axis=1) / counts
        rest = np.maximum((counts - common) / np.maximum(counts - 1, 1), 1e-12)
        evidence = -(low.shape[1] - 1) / 2 * (np.log(common + 1e-300) + (counts - 1) * np.log(rest))
        evidence -= gammaln(total + 1) - gammaln(counts + 1) - gammaln(total - counts + 1)
        evidence -= np.log(2) * counts * np.logical_or.accumulate(signs < 0)
        last = int(np.argmax(evidence := np.where(common > _LEAST_SHARING, evidence, -np.inf)))
        if evidence[last] > best:
            rows = np.argsort(order[: last + 1])
            best, found = evidence[last], (order[rows], signs[rows])
    return found
