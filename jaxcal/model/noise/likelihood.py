r"""The error model of a whole study: an equal mixture of a few draws of its terms.

With :math:`Z_k` the linearised evidence of draw :math:`k`, the likelihood is in proportion to
:math:`\sum_k N(r; \Sigma_k) / Z_k`. So a posterior under it has the terms integrated out, and each draw's share of that
posterior corrects what the linearisation got wrong.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxcal.model.noise.cosines import cosines
from jaxcal.model.noise.densities import log_probs, log_sum_exp
from jaxcal.model.noise.families import Filter, integrated, weighted_sums
from jaxcal.model.noise.grouping import families_of, site_family
from jaxcal.model.noise.linear import Evidence, Slopes, linearised, marginal
from jaxcal.model.noise.records import Record, unstated
from jaxcal.model.noise.screening import screen
from jaxcal.model.noise.terms import Terms
from jaxcal.model.noise.weighing import Weighed, weigh

N_DRAWS = 32
_KEPT = 0.95  # of the draws. The widest rest on errors that the parameters hide, and so on the prior's tail alone
_MUCH_WIDER = 2.5  # in volume, than the median draw's posterior. As many again of those go
_TYPICAL = 0.6  # the draws' quantile, from the narrowest posterior to the widest, that stands for all
_WEIGHINGS, _PROVISIONAL = 3, 0.5
_VALUES_AT_ONCE, _ROWS_AT_ONCE = 2**22, 24


class Whitener(NamedTuple):
    """Makes one bundle's errors independent and of size 1. Takes NumPy or traced arrays."""

    filter: Filter
    weights: Any  # (n_streams, n)
    shapes: Any  # (n_streams, k, n): what is taken out of the cosine transform. None for noise that needs none

    def __call__(self, residuals: Any) -> Any:
        streams = self.filter.streams(residuals)
        if self.shapes is None:
            streams = streams * self.weights
        else:
            streams = cosines(streams) * self.weights
            if self.shapes.shape[1]:
                streams = streams - (streams[..., None, :] @ self.shapes.mT @ self.shapes)[..., 0, :]
        return streams.reshape(*streams.shape[:-2], streams.shape[-2] * streams.shape[-1])


class Correction(NamedTuple):
    """From the least squares that stands in for a density to that density. Takes NumPy or traced arrays."""

    model: Any
    columns: Any  # of the block's residual
    values: Any
    factor: Any
    power: Any
    inverse_sds: Any  # of the least squares
    constant: Any

    def __call__(self, residuals: Any) -> Any:
        return self.of_own(residuals[..., self.columns])

    def of_own(self, residuals: Any) -> Any:
        """For residuals that hold only its :attr:`columns`."""
        errors = residuals / self.factor
        exact = log_probs(self.model, self.values, self.values + errors).sum(-1)
        return self.power * (exact + ((errors * self.inverse_sds) ** 2).sum(-1) / 2 + self.constant)


class ErrorModel:
    """The errors of all records, weighed at one run.

    Args:
        seed: Of the draws.
        records: The measured channels.
        residuals: That run's, for each block.
        slopes: How they change with the parameters. Without them, the run is taken to have the true parameters.
        earlier: The :attr:`state` of a model with the same arguments. It saves the weighing.

    Attributes:
        screened: Each record's samples.
        families: The records that have common terms.
        draws: Of those terms, from the narrowest posterior to the widest.
    """

    def __init__(
        self,
        seed: Any,
        records: Sequence[Record],
        residuals: Sequence[np.ndarray],
        slopes: Slopes | None = None,
        earlier: Mapping[str, Any] | None = None,
    ) -> None:
        self.records, self.screened, self.n_blocks = records, screen(records, residuals), len(residuals)
        self._given = seed, residuals, slopes
        self.linear = linear = linearised(self.screened, residuals, slopes or Slopes.none(residuals))
        self.sites = {i: one.site for i, one in enumerate(self.screened) if one.site}
        self.families = [site_family(i, self.screened[i], site) for i, site in self.sites.items()]
        self.families += families_of(self.screened, linear)
        self._evidence = Evidence(
            self.families, linear, [record.resolution for record in records], bool(slopes and slopes.are_rough)
        )
        self._layout = [[f.n_hums, len(linear.varying), *(one.members for one in f.bundles)] for f in self.families]
        self._whiteners: dict[int, list[Whitener]] = {}
        if earlier and earlier["layout"] == self._layout:
            spreads, *terms = (Terms(np.array(one[0], bool), *map(np.array, one[1:])) for one in earlier["terms"])
            self.draws = Weighed(terms, spreads, earlier["log_evidence"])
        else:
            self.draws = self._drawn(np.random.default_rng(seed))
        self.log_weights = sum(self._marginals(self.draws)) / 2 - np.log(len(self.draws.spreads.growth))
        wild = [
            one.record.power * one.wild.sum() * np.log(len(one.wild) * np.ptp(one.record.values) or 1)
            for one in self.screened
        ]
        self.log_weights += sum(site.power * site.log_width for site in self.sites.values())
        self.log_weights += self.draws.log_evidence - sum(wild)

    def unstated(self) -> "ErrorModel":
        """The model that the same residuals give if nothing is stated of their noise."""
        return ErrorModel(self._given[0], unstated(self.records), *self._given[1:])

    @property
    def state(self) -> dict[str, Any]:
        """The draws as JSON values."""
        terms = [[part.tolist() for part in one] for one in (self.draws.spreads, *self.draws.terms)]
        return {"layout": self._layout, "terms": terms, "log_evidence": self.draws.log_evidence}

    def _drawn(self, rng: np.random.Generator) -> Weighed:
        """Model error can be described in several ways, and one weighing may find only one. So a few are pooled.

        One is enough at a run whose misfit the parameters will mostly remove, since it is soon replaced.
        """
        has_structure = any(one.record.stated.model == "auto" and one.memory.has_structure for one in self.screened)
        count = _WEIGHINGS if has_structure and self.linear.share_left > _PROVISIONAL else 1
        draws = Weighed.pooled([weigh(rng, self._evidence) for _ in range(count)])
        logs = self._marginals(draws)[0]
        hide_errors = (np.median(logs) - logs > 2 * np.log(_MUCH_WIDER)) & np.any(
            [t.present.any(1) for t in draws.terms], 0
        )
        kept, count = _KEPT - min(hide_errors.mean(), 1 - _KEPT), min(N_DRAWS, len(logs))
        kept = kept if any(family.learns_terms for family in self.families) else (1 + _KEPT) / 2
        return draws.take(np.argsort(-logs)[((np.arange(count) + 0.5) / count * kept * len(logs)).astype(int)])

    def _trusted(
        self, f: int, terms: Terms, grams: Mapping[int, np.ndarray], streams: slice, shapes: Any = slice(None)
    ) -> np.ndarray:
        """Some streams' products under each draw's inverse covariance."""
        family = self.families[f]
        variances = self._evidence.trusted(f, terms, family.variances(terms, streams), streams)
        products = family.without_shapes(terms, weighted_sums(terms, variances, grams), shapes)[0]
        return products * (np.exp(-2 * terms.log_white)[:, None] * family.powers[streams])[..., None, None]

    def _marginals(self, draws: Weighed) -> tuple[np.ndarray, np.ndarray]:
        """For each draw, the log-determinant of the linearised posterior's precision, and its least squares."""
        total = np.zeros(1)
        for f, terms in enumerate(draws.terms):
            grams = {growth: self._evidence.table(f, growth).grams for growth in np.unique(terms.growth).tolist()}
            total = total + self._evidence.by_owner(
                self.families[f].owners, self._trusted(f, terms, grams, slice(None))
            )
        return marginal(integrated(total, np.sqrt(draws.spreads.variances))[0].sum(1), self.linear.centre)

    def grams(self, block: int, rows: np.ndarray) -> np.ndarray:
        """The products ``(n_draws, k, k)`` of some of a block's residuals, under each draw's inverse covariance."""
        sums: dict[Any, Any] = {}
        for f, (family, terms) in enumerate(zip(self.families, self.draws.terms, strict=True)):
            for bundle, streams in family.placed(block):
                moves, shapes = self.linear.moves[block], family.present_shapes(terms)
                grams = {
                    growth: family.grams(family.coefficients(bundle, growth, rows, moves, shapes), streams)
                    for growth in np.unique(terms.growth).tolist()
                }
                products = self._trusted(f, terms, grams, streams, shapes)
                for owner, one in zip(family.owners[streams], products.swapaxes(0, 1), strict=True):
                    sums[owner] = sums.get(owner, 0) + one
        return integrated(np.stack([*sums.values()], axis=1), np.sqrt(self.draws.spreads.variances))[0].sum(1)

    def of_squares(self, squares: Any) -> Any:
        """The log-likelihood for each draw's sum of squares ``(..., n_draws)`` over all blocks."""
        return log_sum_exp(self.log_weights - squares / 2)

    def log_likelihood(self, blocks: Sequence[np.ndarray], exact: bool = True) -> np.ndarray:
        """The log-density of the measurements, for each row of residuals. A failed run has minus infinity.

        Unless it is ``exact``, the nearest least squares stands in for noise that is not Gaussian.
        """
        good = np.flatnonzero(np.all([~np.isnan(block[:, 0]) for block in blocks], axis=0))
        squares, scores = np.zeros((len(good), len(self.log_weights))), np.full(len(blocks[0]), -np.inf)
        scores[good] = 0.0
        for b, block in enumerate(blocks):
            step = int(np.clip(_VALUES_AT_ONCE // block.shape[1], 2, _ROWS_AT_ONCE))
            for some in (slice(start, start + step) for start in range(0, len(good), step)):
                rows = block[good[some]]
                squares[some] += np.abs(np.einsum("kii->ik", self.grams(b, rows)))
                scores[good[some]] += sum(one(rows) for one in self.corrections[b] if exact)
        scores[good] += self.of_squares(squares)
        return np.where(np.isnan(scores), -np.inf, scores)

    @cached_property
    def corrections(self) -> list[list[Correction]]:
        """For each block, what the exact log-likelihood adds to that of the sums of squares."""
        found: list[list[Correction]] = [[] for _ in range(self.n_blocks)]
        for i, site in self.sites.items():
            record, inverse_sds = self.records[i], site.inverse_sds
            place = (record.span.start or 0) + site.rows, record.values[site.rows], record.factor
            constant = np.sum(np.log(np.sqrt(2 * np.pi) / inverse_sds[inverse_sds > 0]))
            found[record.block].append(Correction(site.model, *place, record.power * site.power, inverse_sds, constant))
        return found

    def whiteners(self, block: int) -> list[Whitener]:
        """Of a block's bundles, under one typical draw. Each stream's parameters are taken to differ on their own."""
        if block not in self._whiteners:
            draw = self.draws.take(np.array([int(_TYPICAL * len(self.log_weights))]))
            self._whiteners[block] = []
            for f, (family, terms) in enumerate(zip(self.families, draw.terms, strict=True)):
                for bundle, streams in family.placed(block):
                    growth, white = int(terms.growth[0]), np.exp(terms.log_white[0])
                    variances = self._evidence.trusted(f, terms, family.variances(terms, streams), streams)[0]
                    weights = np.repeat(variances**-0.5, np.diff(family.edges[streams.start]), axis=1)
                    shapes = None
                    if family.learns_terms:
                        sds = np.r_[terms.variances[0, family.shape_terms], draw.spreads.variances[0] / white**2] ** 0.5
                        shapes = np.empty((len(weights), 0, weights.shape[1]))
                        if sds.any():
                            moves = self.linear.moves[block]
                            shapes = family.coefficients(bundle, growth, moves[:0], moves)[sds > 0] * weights
                            _, sizes, axes = np.linalg.svd(
                                shapes.swapaxes(0, 1) * sds[sds > 0, None], full_matrices=False
                            )
                            shapes = np.sqrt(1 - 1 / np.hypot(1, sizes))[..., None] * axes
                    one = Whitener(family.filter(bundle, growth), weights * np.sqrt(bundle.power) / white, shapes)
                    self._whiteners[block].append(one)
        return self._whiteners[block]

    def whiten(self, block: int, residuals: np.ndarray) -> np.ndarray:
        """A block's residuals ``(..., m)`` in units of the errors. Their number may change."""
        return np.concatenate([one(residuals) for one in self.whiteners(block)], axis=-1)
