"""What an error model says of each record: the errors to expect of a new one, and what was found in this one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from jaxcal.model.noise import terms as kinds
from jaxcal.model.noise.cosines import cosines
from jaxcal.model.noise.densities import Digitised, Student
from jaxcal.model.noise.errors import Errors, size_powers
from jaxcal.model.noise.families import Bundle, Family
from jaxcal.model.noise.likelihood import ErrorModel
from jaxcal.model.noise.screening import Screened, channels_of
from jaxcal.model.noise.terms import GAIN, GAIN_DRIFT, HUM, OFFSET, Terms
from jaxcal.model.noise.wild import has_events

SURE = 0.9  # the posterior probability from which a term is reported
_SLOWEST = 4  # cosines, whose mean variance stands for a record's slow errors
_MANY_CYCLES = 15  # a wave with fewer in a record is taken for model error, and not for hum
_LONG = 8.0  # samples, from which a shared term is drift


class Summary(NamedTuple):
    """Of one record."""

    errors: Errors
    hum: float = 0.0  # its period
    sharers: tuple[int, ...] = ()  # the records of other channels or replicates that have a part of its errors
    growth: str = ""  # "reading" if the noise grows with that, and "total" if it accumulates

    @property
    def is_missed(self) -> bool:
        return bool(self.errors.is_missed[0])


def summaries(model: ErrorModel) -> list[Summary]:
    """For each record."""
    found = {i: Summary(_of_density(one)) for i, one in enumerate(model.screened) if not one.is_gaussian}
    for family, terms in [*zip(model.families, model.draws.terms, strict=True)][len(model.sites) :]:
        found |= dict(_of_family(model, family, terms))
    for members in channels_of(model.records):
        if len(members) > 1 and any(found[i].is_missed for i in members):
            variances = _offset_variances(model, members, len(model.log_weights))
            found |= {
                i: found[i]._replace(errors=_with_offset(found[i].errors, variances, model.screened[i]))
                for i in members
            }
    for i, one in enumerate(model.screened):
        record, errors = one.record, found[i].errors
        lowest = record.values[~one.wild].min()
        is_learnt, in_logs = not (record.stated.sd or record.stated.own), record.stated.in_logs
        flags = {
            "is_learnt": is_learnt,
            "in_logs": in_logs,
            "lowest": lowest if lowest >= 0 and not in_logs else np.nan,
        }
        found[i] = found[i]._replace(errors=errors.having(**flags))
    return [found[i] for i in range(len(found))]


def _offset_variances(model: ErrorModel, members: list[int], n: int) -> np.ndarray:
    """Draws of the variance of a new record's level, from the levels of a channel's records alone.

    A model that misses its records will miss the next one's level too. The parameters have absorbed some of these
    levels, so few records leave a heavy tail, which the terms' own prior would cut off. Under Jeffreys' prior, the
    level follows Student's t, whose intervals hold exactly if the levels are normal.
    """
    squares = free = 0.0
    for one in (model.screened[i] for i in members):
        record, ones = one.record, one.whitened(np.ones(len(one.errors)))
        directions = one.whitened(record.errors(model.linear.directions))
        squares += (ones @ one.whitened(one.errors) / (ones @ ones)) ** 2
        free += 1 - (directions @ ones) ** 2 @ (1 / model.linear.information) / (ones @ ones)
    freedom, levels = max(free, 1), np.random.default_rng(0).permutation((np.arange(n) + 0.5) / n)
    return squares / chdtri(freedom, levels)


def _with_offset(errors: Errors, variances: np.ndarray, one: Screened) -> Errors:
    """With a steady part of at least these variances."""
    errors, powers = errors.take(np.arange(len(variances)) % len(errors.own)), size_powers(one.simulated)
    before = errors.misfit @ powers
    added = np.maximum(variances - errors.steady * before, 0)
    steady = (errors.steady * before + added) / (before + added + 1e-300)
    return errors._replace(misfit=errors.misfit + np.outer(added, [1, 0, 0]), steady=steady)


def _of_density(one: Screened) -> Errors:
    assert one.site is not None
    stated, density = one.record.stated, one.site.model
    if isinstance(density, Digitised):
        return Errors.of(noise=[density.sd**2 + density.step**2 / 12, 0, 0], efficiency=one.site.power)
    return Errors.stated(stated, one.simulated, density.scale if isinstance(density, Student) else None)


def _of_family(model: ErrorModel, family: Family, terms: Terms) -> Iterator[tuple[int, Summary]]:
    parts, counts = family.spectra(terms), family.counts.sum(0)
    is_noise = np.zeros(parts.shape[:2], bool)
    is_noise[:, kinds.MEMORY] = True
    is_noise[:, kinds.SHARED] = kinds.lengths(terms, family.n_samples)[:, kinds.SHARED] < min(
        _LONG, family.n_samples / 8
    )
    memory, slow = (np.einsum("nt,ntb->nb", mask, parts) for mask in (is_noise, ~is_noise))
    spectra = _Spectra(
        family.frequencies, counts / counts.sum(), np.cumsum(counts) - counts < _SLOWEST * len(family.owners)
    )
    for bundle, _ in family.placed():
        for row, i in enumerate(bundle.members):
            yield i, _of_record(model, family, terms, bundle, row, spectra, memory, slow)


class _Spectra(NamedTuple):
    """What can be read from variances in a family's bins."""

    frequencies: np.ndarray
    shares: np.ndarray  # of the coefficients
    is_slowest: np.ndarray

    def variance(self, spectrum: np.ndarray) -> np.ndarray:
        return spectrum @ self.shares

    def slowest(self, spectrum: np.ndarray) -> np.ndarray:
        return spectrum[:, self.is_slowest] @ self.shares[self.is_slowest] / self.shares[self.is_slowest].sum()

    def rho(self, spectrum: np.ndarray) -> np.ndarray:
        """Of the AR(1) noise with the same variance, and the same power at the lowest frequencies."""
        ratio = np.maximum(self.slowest(spectrum) / self.variance(spectrum), 1)
        return (ratio - 1) / (ratio + 1)

    def median_frequency(self, spectrum: np.ndarray) -> np.ndarray:
        sums = np.cumsum(spectrum * self.shares, axis=1)
        return np.maximum(self.frequencies[np.argmax(sums >= sums[:, -1:] / 2, axis=1)], self.frequencies[:2][-1] / 2)


def _of_record(
    model: ErrorModel,
    family: Family,
    terms: Terms,
    bundle: Bundle,
    row: int,
    spectra: _Spectra,
    memory: np.ndarray,
    slow: np.ndarray,
) -> Summary:
    """``memory`` and ``slow`` are the spectra of the terms that count as noise, and of the others."""
    one, variances, n = model.screened[bundle.members[row]], terms.variances, len(bundle.times)
    scale = np.sqrt(np.mean(bundle.scales[row] ** 2))
    whites = np.exp(2 * terms.log_white) * (bundle.units[row] * scale) ** 2
    growths = [family.options[k].growth.scaled_to(bundle.highest[row]) for k in terms.growth.tolist()]
    growing = np.array([growth.variances(bundle.simulated[row]) for growth in growths]) * whites[:, None]
    powers = size_powers(bundle.simulated[row])
    if not family.learns_terms:
        rho = np.array([growth.rho for growth in growths])
        return Summary(Errors.of(len(rho), noise=growing, rho=rho, efficiency=np.minimum((1 - rho) / (1 + rho), 1)))

    steady, drifting = _fixed_parts(model, family, terms, bundle, row, whites / scale**2)
    fixed = steady + drifting
    is_hum = bundle.hums * np.ptp(bundle.times) > 2 * np.pi * _MANY_CYCLES
    hum, slow = variances[:, HUM:] @ is_hum, slow.copy()
    for wave in np.flatnonzero((bundle.hums > 0) & ~is_hum).tolist():
        place = np.argmin(np.abs(spectra.frequencies - bundle.hums[wave] * family.step))
        slow[:, place] += variances[:, HUM + wave] / spectra.shares[place]

    noise_level, usual = spectra.slowest(1 + memory), growing @ powers
    stands_out = np.column_stack([n * fixed @ powers / (4 * noise_level * usual), (slow / (1 + memory)).max(1)]) > 1
    chance, errors = stands_out.any(1).mean(), one.standard
    is_seen = np.mean(cosines(errors)[: min(2 * _SLOWEST, n)] ** 2) > np.median(noise_level * growing[:, 0])
    is_alone = sum(len(other.members) for other in family.bundles) == 1
    has_structure = one.memory.has_structure
    is_weighty = chance > (0.5 if has_structure else SURE) and (is_alone or is_seen or has_structure)
    is_finely_read = one.record.step < 0.2 * np.sqrt(np.mean(one.ordinary()[2] ** 2))  # unlike small counts
    # No term is made for a lone event, or for a smooth misfit with a few rough samples.
    is_plain_to_see = (one.is_smooth and np.median(hum) < 1) or (is_finely_read and has_events(errors))
    if is_missed := bool(is_weighty or is_plain_to_see):
        memory, slow = 0 * memory, memory + slow

    noise = growing * (spectra.variance(1 + memory) + hum)[:, None]
    misfit = growing * spectra.variance(slow)[:, None] + fixed
    is_total = np.array([growth.total for growth in growths])
    level = spectra.slowest(1 + memory + slow) * usual + n * fixed @ powers
    found = Errors.of(
        len(noise),
        noise=noise,
        rho=np.where(is_total, 1 - 2 / max(n, 2), spectra.rho(1 + memory)),
        misfit=misfit,
        steady=np.minimum(steady @ powers / (misfit @ powers + 1e-300), 1),
        duration=0.67 * family.step / (spectra.median_frequency(slow) + 1e-300),
        efficiency=np.where(is_total, 1 / n, np.clip((noise + misfit) @ powers / level, 1 / n, 1)),
        is_missed=is_missed,
    )
    shares = spectra.variance(family.spectra(terms)[:, kinds.SHARED :].sum(1)) / spectra.variance(1 + memory + slow)
    sharers = tuple(i for i in bundle.members if i != bundle.members[row] and np.mean(shares > 0.1) > SURE)
    grows = np.mean([np.isfinite(growth.knee) for growth in growths]) > SURE
    growth = "total" if is_total.mean() > SURE else "reading" * bool(grows)
    period = 2 * np.pi / bundle.hums[0] if is_hum[0] and terms.present[:, HUM].mean() > SURE else 0.0
    return Summary(found, period, sharers, growth)


def _fixed_parts(
    model: ErrorModel, family: Family, terms: Terms, bundle: Bundle, row: int, whites: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A record's variances ``(n, 3)`` from offsets, gains and spreads between experiments, and from a drifting gain."""
    sizes = np.array([family.shape_sizes(k)[:3] for k in terms.growth.tolist()])
    offset, gain, drift = (terms.variances[:, [OFFSET, GAIN, GAIN_DRIFT]] * whites[:, None] / sizes**2).T
    moves = model.linear.moves[bundle.block][:, bundle.columns[row]] / bundle.factors[row]
    constant, proportional = np.array([[1, 0, 0], [0, 0, bundle.highest[row, 0] ** -2]])
    spread = model.draws.spreads.variances @ np.mean(moves**2, axis=1)
    return np.outer(offset + spread, constant) + np.outer(gain, proportional), np.outer(0.7 * drift, proportional)
