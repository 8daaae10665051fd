r"""A family holds records whose errors have the same terms: those of one channel, or of channels that err together.

Its covariance is never formed. Dividing out the growth and taking cosine transforms turns each record into a *stream*
of coefficients, in which every stationary term is diagonal. Records with equal times first become their mean and their
deviations from it, so that what they share lies in one stream. The coefficients are pooled into a few dozen bins of
frequency. After one pass over the samples, the likelihood of any terms then costs the same for any length of record.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from jaxcal.model.noise import terms as kinds
from jaxcal.model.noise.cosines import cosines
from jaxcal.model.noise.growth import Candidate, usual_step
from jaxcal.model.noise.records import StatedNoise
from jaxcal.model.noise.terms import N_SPECTRAL, TERM_OF_SHAPE, Terms

_BIN_RATIO = 1.2


class Bundle(NamedTuple):
    """Records of one block that have the same times. Arrays have a row for each."""

    block: int
    members: list[int]  # their positions among all records
    experiments: list[str]
    times: np.ndarray
    columns: np.ndarray  # of the block's residual; a sample that is set aside repeats its neighbour
    simulated: np.ndarray
    factors: np.ndarray  # (R, 1): from the channel's units to those of the residual
    units: np.ndarray  # (R, 1): the size in the channel's units, and the sign, of the family's unit
    scales: np.ndarray  # (R, 1) or (R, n): how much noisier than its channel each record is
    highest: np.ndarray  # (R, 2): the channel's highest level, and its highest increment
    power: float
    hums: np.ndarray = np.zeros(2)  # the angular frequencies of the two most likely, or 0
    is_plain: bool = True  # no record has structure beyond short memory

    @property
    def are_replicates(self) -> bool:
        return len(set(self.experiments)) > 1


class Filter(NamedTuple):
    """From a block's residuals to a bundle's streams, without the growth. Takes NumPy or traced arrays."""

    columns: Any
    now: Any
    before: Any  # None where each error is taken on its own

    def standard(self, values: Any) -> Any:
        """For values ``(..., R, n)`` that are in place already."""
        if self.before is None:
            return self.now * values
        return self.now * values - self.before * values.__array_namespace__().roll(values, 1, axis=-1)

    def streams(self, residuals: Any) -> Any:
        """``(..., n_streams, n)``: one record, or the sum of several over the root of their number, and the rest."""
        standard, xp = self.standard(residuals[..., self.columns]), residuals.__array_namespace__()
        if (count := standard.shape[-2]) == 1:
            return standard
        mean = standard.mean(-2, keepdims=True)
        return xp.concat([mean * count**0.5, standard - mean], axis=-2)


class Family:
    """Bundles with common terms, and the growths that those may have.

    Attributes:
        shape_terms: The term of each of its fixed shapes.
        learns_terms: Whether it has any terms besides white noise.
        streams: The rows of each bundle among all streams.
        owners: For each stream, the experiment whose own parameters would move it, or the block for a mean of several.
    """

    def __init__(
        self, bundles: Sequence[Bundle], stated: StatedNoise, options: Sequence[Candidate], scores: np.ndarray
    ) -> None:
        self.bundles, self.stated, self.options, self.growth_scores = bundles, stated, options, scores
        self.learns_terms = stated.model == "auto"
        self.owners: list[str | int] = []
        sharers, weights, rates, self.streams = [], [], [], []
        longest = max(bundles, key=lambda one: len(one.times))
        self.step = usual_step(longest.times)
        for one in bundles:
            count, first = len(one.members), len(self.owners)
            deviations = one.experiments * (count > 1)
            self.owners += [one.block if one.are_replicates else one.experiments[0], *deviations]
            sharers += [count] + [0] * len(deviations)
            weights += [1.0] + [1 - 1 / count] * len(deviations)
            rates += [2.0 ** round(np.log2(self.step / usual_step(one.times)))] * (1 + len(deviations))
            self.streams.append(slice(first, len(self.owners)))
        self.sharers, self.weights, self.rates = np.array(sharers), np.array(weights), np.array(rates)
        self.powers = np.repeat([one.power for one in bundles], [rows.stop - rows.start for rows in self.streams])
        self.n_samples = max(len(one.times) / self.rates[rows.start] for one, rows in self.placed())
        self.n_hums = max(int(np.count_nonzero(one.hums)) for one in bundles)
        self.shape_terms = TERM_OF_SHAPE[: (len(TERM_OF_SHAPE) - 4 + 2 * self.n_hums) * self.learns_terms]
        self._bin()
        self._shape_sizes: dict[int, np.ndarray] = {}

    def placed(self, block: int | None = None) -> list[tuple[Bundle, slice]]:
        """Each bundle, or each of one block, with its streams."""
        if block is None:
            return list(zip(self.bundles, self.streams, strict=True))
        return self._by_block.get(block, [])

    @cached_property
    def _by_block(self) -> dict[int, list[tuple[Bundle, slice]]]:
        found: dict[int, list[tuple[Bundle, slice]]] = {}
        for pair in self.placed():
            found.setdefault(pair[0].block, []).append(pair)
        return found

    def _bin(self) -> None:
        each = [np.pi * np.arange(len(one.times)) / len(one.times) * self.rates[s.start] for one, s in self.placed()]
        levels = [np.floor(np.log(one + 1e-300) / np.log(_BIN_RATIO)) * self.learns_terms for one in each]
        used = np.unique(np.concatenate([one[np.r_[True, np.diff(one) > 0]] for one in levels]))
        edges = [np.r_[np.searchsorted(one, used), len(one)] for one in levels]
        self.edges = np.repeat(edges, [rows.stop - rows.start for rows in self.streams], axis=0)
        self.counts = np.diff(self.edges) * (self.weights * self.powers)[:, None]
        sums = sum(np.diff(np.r_[0, np.cumsum(one)][ends]) for one, ends in zip(each, edges, strict=True))
        self.frequencies = sums / np.diff(edges).sum(0)

    def filter(self, bundle: Bundle, growth: int) -> Filter:
        pairs = zip(map(self.options[growth].growth.scaled_to, bundle.highest), bundle.simulated, strict=True)
        factors = np.array([one.filter(bundle.times, simulated) for one, simulated in pairs]).swapaxes(0, 1)
        now, before = factors / (bundle.factors * bundle.units * bundle.scales)
        return Filter(bundle.columns, now, before if before.any() else None)

    def log_stretch(self, growth: int) -> float:
        """The log-Jacobian from the channels' units to the streams."""
        return sum(one.power * np.log(np.abs(self.filter(one, growth).now * one.factors)).sum() for one in self.bundles)

    def shapes(self, bundle: Bundle, growth: int) -> np.ndarray:
        """The fixed shapes in a bundle's streams, ``(k, n_streams, n)``, with a mean square of 1 for each term."""
        return self._raw_shapes(bundle, growth) / self.shape_sizes(growth)[:, None, None]

    def shape_sizes(self, growth: int) -> np.ndarray:
        """What divides each of the fixed shapes."""
        if growth not in self._shape_sizes:
            squares = np.mean([np.mean(self._raw_shapes(one, growth) ** 2, axis=(1, 2)) for one in self.bundles], 0)
            self._shape_sizes[growth] = np.sqrt(np.bincount(self.shape_terms, squares)[self.shape_terms]) + 1e-300
        return self._shape_sizes[growth]

    def _raw_shapes(self, bundle: Bundle, growth: int) -> np.ndarray:
        levels = bundle.simulated / bundle.highest[:, :1]
        shapes = np.stack([kinds.shapes_of(bundle.times, one, bundle.hums[: self.n_hums]) for one in levels], axis=1)
        standard = self.filter(bundle, growth).standard(shapes * bundle.factors * bundle.units)
        return standard if len(levels) == 1 else np.concatenate([standard.mean(1, keepdims=True), standard], axis=1)

    def coefficients(
        self, bundle: Bundle, growth: int, residuals: np.ndarray, moves: np.ndarray, shapes: Any = slice(None)
    ) -> np.ndarray:
        """The streams of some fixed ``shapes``, of ``moves`` that each experiment makes alone, and of ``residuals``."""
        through = self.filter(bundle, growth)
        if bundle.are_replicates:  # each one's move is its own, like an offset
            own = through.standard(moves[:, bundle.columns])
            own = np.concatenate([own.mean(1, keepdims=True), own], axis=1)
        else:
            own = through.streams(moves)
        fixed = self.shapes(bundle, growth)[shapes] if self.shape_terms[shapes].size else own[:0]
        streams = np.concatenate([fixed, own, through.streams(residuals)])
        return cosines(streams) if self.learns_terms else streams

    def grams(self, coefficients: np.ndarray, rows: slice) -> np.ndarray:
        """The products ``(n_streams, n_bins, c, c)`` of some streams' coefficients, within each bin."""
        by_stream = coefficients.swapaxes(0, 1)
        parts = (by_stream[..., start:stop] for start, stop in pairwise(self.edges[rows.start].tolist()))
        return np.stack([part @ part.mT for part in parts], axis=1)

    def spectra(self, terms: Terms) -> np.ndarray:
        """Each spectral term's part ``(n, n_spectral, n_bins)`` of the variance, over that of the white noise."""
        shapes, counts = kinds.spectra(terms, self.frequencies, self.n_samples), self.counts.sum(0)
        return shapes * (terms.variances[:, :N_SPECTRAL] / (shapes @ counts / counts.sum()))[..., None]

    def variances(self, terms: Terms, rows: slice = slice(None)) -> np.ndarray:
        """Of each bin of some streams, ``(n, n_streams, n_bins)``, over that of the white noise."""
        parts = self.spectra(terms)
        own, shared = parts[:, None, : kinds.SHARED].sum(2), parts[:, None, kinds.SHARED :].sum(2)
        return 1 + (own + self.sharers[rows, None] * shared) * self.rates[rows, None]

    def without_shapes(
        self, terms: Terms, products: np.ndarray, shapes: Any = slice(None)
    ) -> tuple[np.ndarray, np.ndarray]:
        """Integrate some fixed ``shapes`` out of products, of which they are the leading columns."""
        return integrated(products, np.sqrt(terms.variances[:, self.shape_terms[shapes]]))

    def present_shapes(self, terms: Terms) -> np.ndarray:
        """A mask of the fixed shapes that any of these draws has."""
        return np.any(terms.present[:, self.shape_terms], axis=0)


def weighted_sums(terms: Terms, variances: np.ndarray, grams: Mapping[int, np.ndarray]) -> np.ndarray:
    """Each draw's products ``(n, n_streams, c, c)``: those of its growth in ``grams``, over its bins' variances."""
    n_streams, n_bins, c, _ = next(iter(grams.values())).shape
    products = np.empty((len(variances), n_streams, c, c))
    for growth, gram in grams.items():
        some = terms.growth == growth
        sums = (1 / variances[some]).swapaxes(0, 1) @ gram.reshape(n_streams, n_bins, c * c)
        products[some] = sums.swapaxes(0, 1).reshape(sums.shape[1], n_streams, c, c)
    return products


def integrated(products: np.ndarray, sds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Integrate out the leading columns of ``(n, m, c, c)``, whose amplitudes are normal with these ``sds`` ``(n, k)``.

    Returns the products of the other columns, and what the log-determinants ``(n, m)`` gain.
    """
    k, some = sds.shape[1], np.flatnonzero(sds.any(1))
    rest, gains = products[..., k:, k:].copy(), np.zeros(products.shape[:2])
    if some.size:
        rows = products[some, :, :k] * sds[some, None, :, None]
        rows[..., :k] *= sds[some, None, None, :]
        for j in np.flatnonzero(sds.any(0)).tolist():  # elimination is far quicker than LAPACK on such small matrices
            pivot = 1 + np.abs(rows[..., j, j])
            rows[..., j, :] /= np.sqrt(pivot)[..., None]
            rows[..., j + 1 :, :] -= rows[..., j, j + 1 : k, None] * rows[..., j, None, :]
            gains[some] += np.log(pivot)
        rest[some] -= rows[..., k:].mT @ rows[..., k:]
    return rest, gains
