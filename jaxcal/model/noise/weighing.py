"""Draw the terms from their posterior, by sequential Monte Carlo that brings in one family after another."""

from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from jaxcal.model.noise.linear import Evidence, Part
from jaxcal.model.noise.terms import SIZE_SD, Terms, log_prior
from jaxcal.numerics.tempering import next_step

_PARTICLES, _FEWEST_PARTICLES = 256, 64
_WORK = 4e5  # entries of the products that one move of a family may form
_MOVES, _SWEEPS, _MOST_STAGES = 5, 14, 60
_GROWTH_NATS, _MOST_GROWTHS = 6.0, 5
_NO_OTHERS = np.zeros((3, 1, 1))


class Weighed(NamedTuple):
    """Equally weighted draws."""

    terms: list[Terms]  # of each family
    spreads: Terms  # of the parameters between experiments
    log_evidence: float

    @classmethod
    def pooled(cls, several: list["Weighed"]) -> "Weighed":
        each = zip(*([one.spreads, *one.terms] for one in several), strict=True)
        spreads, *terms = (Terms(*map(np.concatenate, zip(*parts, strict=True))) for parts in each)
        return cls(terms, spreads, float(logsumexp([one.log_evidence for one in several]) - np.log(len(several))))

    def take(self, rows: np.ndarray) -> "Weighed":
        return Weighed([one.take(rows) for one in self.terms], self.spreads.take(rows), self.log_evidence)


class _Group:
    """The particles' terms for one family, or for the spreads if ``f`` is None, and the guess that they start from.

    The white noise's size is carried as its offset from the likeliest size, so that it follows any change of terms.
    """

    def __init__(self, rng: np.random.Generator, evidence: Evidence, f: int | None, n: int) -> None:
        self.rng, self.evidence, self.f = rng, evidence, f
        self.chances, self.growths, self.growth_priors = evidence.linear.chances, np.zeros(1, int), np.zeros(1)
        known: float | None = 1.0
        if f is not None:
            family = evidence.families[f]
            scores, known = family.growth_scores, family.stated.sd
            near = np.argsort(-scores)[: _MOST_GROWTHS if family.learns_terms else None]
            self.growths = near[scores[near] > scores.max() - _GROWTH_NATS * (3 - 2 * family.learns_terms)]
            self.chances, self.growth_priors = evidence.chances(f), np.array([one.log_prior for one in family.options])
        self.has_levels = f is not None and len(evidence.families[f].owners) > 1
        self.offset_sd = 0.0 if known or f is None else evidence.freedoms[f] ** -0.5
        self.guessed_chances = np.where(self.chances > 0, np.clip(1.5 * self.chances, 0.05, 0.4), 0)
        self.is_fixed = not (self.chances.any() or self.offset_sd or len(self.growths) > 1)
        terms, self.offsets = self._guess(n)
        self.part, self.terms = self.scored(terms._replace(log_white=np.full(n, np.log(known or 1.0))), self.offsets)

    def _guess(self, n: int) -> tuple[Terms, np.ndarray]:
        rng, shape = self.rng, (n, len(self.chances))
        present, sizes = rng.random(shape) < self.guessed_chances, SIZE_SD * rng.standard_normal(shape)
        return Terms(present, sizes, rng.random((*shape, 2)), rng.choice(self.growths, n), np.zeros(n)), rng.standard_t(
            3, n
        )

    def scored(self, terms: Terms, offsets: np.ndarray) -> tuple[Part, Terms]:
        if self.f is None:
            return Part(np.zeros((len(offsets), 1, 1, 1)), 0 * offsets), terms
        return self.evidence.part(self.f, terms, self.offset_sd * offsets if self.offset_sd else None)

    def _log_guess_of_sizes(self, terms: Terms, offsets: np.ndarray) -> np.ndarray:
        logs = -(terms.present * ((terms.log_size / SIZE_SD) ** 2 + np.log(2 * np.pi * SIZE_SD**2))).sum(1) / 2
        if self.offset_sd:
            logs += np.log(2 / (np.pi * np.sqrt(3) * self.offset_sd)) - 2 * np.log1p(offsets**2 / 3)
        return logs

    def log_excess(self, terms: Terms, offsets: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The prior over the guess. That of the white noise's size is Jeffreys'."""
        prior = log_prior(terms, self.chances, _NO_OTHERS if self.f is None else others, self.has_levels)
        guess = np.log(np.where(terms.present, self.guessed_chances, 1 - self.guessed_chances)).sum(1)
        guess += self._log_guess_of_sizes(terms, offsets) - np.log(len(self.growths))
        return prior + self.growth_priors[terms.growth] - guess

    def tally(self) -> np.ndarray:
        """What these terms tell the other families' prior."""
        present = self.terms.present
        counts = np.array([0 * present + (self.chances > 0), present, present * self.terms.log_size])
        return _NO_OTHERS if self.f is None else counts

    def proposal(self) -> tuple[Terms, np.ndarray, np.ndarray]:
        """New terms and offsets, and the log-ratio that they add. Each particle redraws some terms, or nudges them."""
        rng, old, n = self.rng, self.terms, len(self.offsets)
        (fresh, fresh_offsets), kind = self._guess(n), rng.random((n, 1))
        walks, together = kind < 0.5, kind < 0.1

        def one_of(weights: np.ndarray) -> np.ndarray:
            keys = rng.exponential(size=old.present.shape) / (weights + 1e-300)
            return (keys == keys.min(1, keepdims=True, initial=np.inf)) & (weights > 0)

        # Two at once let one term take another's place.
        redrawn = ~walks & (one_of(self.guessed_chances) | (one_of(self.guessed_chances) & (kind > 0.75)))
        scale = np.exp(rng.uniform(np.log(min(0.1, 3 * self.offset_sd or 0.1)), 0.5, (n, 1, 1)))
        steps = scale * rng.standard_normal((*old.present.shape, 3))
        steps = np.where(together[..., None], steps[:, :1] * [1, 0, 0], steps)
        steps *= np.where(together, old.present, walks & one_of(1.0 * old.present))[..., None]
        terms = Terms(
            np.where(redrawn, fresh.present, old.present),
            np.where(redrawn, fresh.log_size, old.log_size + steps[..., 0]),
            np.where(redrawn[..., None], fresh.form, 1 - np.abs(1 - np.abs(old.form + 0.2 * steps[..., 1:]) % 2)),
            np.where(rng.random(n) < (0.25 if self.chances.any() else 0.7), fresh.growth, old.growth),
            old.log_white,
        )
        moved = np.where(walks[:, 0], self.offsets + 0.8 * rng.standard_normal(n), fresh_offsets)
        offsets = np.where(rng.random(n) < 0.4, moved, self.offsets)
        ratio = self._log_guess_of_sizes(terms, offsets) - self._log_guess_of_sizes(old, self.offsets)
        return terms, offsets, walks[:, 0] * ratio

    def take(self, rows: np.ndarray) -> None:
        self.terms, self.offsets = self.terms.take(rows), self.offsets[rows]
        self.part = Part(*(one[rows] for one in self.part))


class _Particles:
    def __init__(self, rng: np.random.Generator, evidence: Evidence) -> None:
        work = np.mean([evidence.table(f).grams[:, 0].size for f in range(len(evidence.families))])
        self.n = int(np.clip(_WORK / work, _FEWEST_PARTICLES, _PARTICLES))
        self.rng, self.evidence, self.groups = rng, evidence, list[_Group]()
        self.spreads = _Group(rng, evidence, None, self.n)
        self.total, self.scores, self.log_evidence = self.spreads.part, np.zeros(self.n), 0.0
        self.tally = np.zeros((3, self.n, 1))
        self._resample(self.spreads.log_excess(self.spreads.terms, self.spreads.offsets, _NO_OTHERS))

    def bring_in(self, f: int) -> None:
        """Temper from the guess at a family's terms to their posterior."""
        group = _Group(self.rng, self.evidence, f, self.n)
        self.groups.append(group)
        self.before = self.total  # the sum without that family
        self.total, self.tally, beta = self.total.plus(group.part), self.tally + group.tally(), 0.0
        self.scores = self.evidence.of(self.total, self.spreads.terms)
        for stage in range(_MOST_STAGES):
            gains = self.scores - self._without_newest(self.spreads.terms)
            gains += group.log_excess(group.terms, group.offsets, self.tally - group.tally())
            step = 1 - beta if stage == _MOST_STAGES - 1 else next_step(gains, 1 - beta)
            beta += step
            self._resample(step * gains)
            for _ in range(_MOVES):
                self.move(group, beta, group)
                self.move(self.spreads, beta, group)
            if beta > 1 - 1e-9:
                return

    def _without_newest(self, spreads: Terms) -> np.ndarray:
        if len(self.groups) == 1:
            return np.zeros(self.n)
        return self.evidence.of(self.before, spreads)

    def move(self, group: _Group, beta: float = 1.0, newest: _Group | None = None) -> None:
        """One Metropolis step of a group's terms, while the ``newest`` family counts to the power ``beta``."""
        if group.is_fixed:
            return
        terms, offsets, ratio = group.proposal()
        (part, terms), others = group.scored(terms, offsets), self.tally - group.tally()
        if group.f is None:
            total = self.total
        else:
            total = (self.before if group is newest else self.total.plus(group.part, -1)).plus(part)
        scores = self.evidence.of(total, terms if group.f is None else self.spreads.terms)
        excess = group.log_excess(terms, offsets, others) - group.log_excess(group.terms, group.offsets, others)
        ratio += beta * (scores - self.scores) + (1 if group.f is None else beta) * excess
        if group.f is None and beta < 1:
            ratio += (1 - beta) * (self._without_newest(terms) - self._without_newest(group.terms))
        taken = np.log(self.rng.random(self.n)) < ratio
        olds = (*group.terms, group.offsets, *group.part, *self.total, self.scores)
        for old, new in zip(olds, (*terms, offsets, *part, *total, scores), strict=True):
            old[taken] = new[taken]
        self.tally = others + group.tally()

    def _resample(self, log_weights: np.ndarray) -> None:
        self.log_evidence += logsumexp(log_weights) - np.log(self.n)
        places = (np.arange(self.n) + self.rng.random()) / self.n
        rows = np.searchsorted(softmax(log_weights).cumsum(), places).clip(max=self.n - 1)
        for group in (self.spreads, *self.groups):
            group.take(rows)
        self.tally, self.scores = self.tally[:, rows], self.scores[rows]
        # Summed afresh, since a poor guess can be so large that taking it away leaves only rounding.
        self.before = reduce(Part.plus, (group.part for group in self.groups[:-1]), self.spreads.part)
        self.total = self.before.plus(self.groups[-1].part) if self.groups else self.before


def weigh(rng: np.random.Generator, evidence: Evidence) -> Weighed:
    """One draw if the noise is known, and otherwise a few hundred."""
    particles = _Particles(rng, evidence)
    for f in range(len(evidence.families)):
        particles.bring_in(f)
    for _ in range(_SWEEPS):
        for group in (*particles.groups, particles.spreads, particles.spreads):
            particles.move(group)
    found = Weighed([one.terms for one in particles.groups], particles.spreads.terms, float(particles.log_evidence))
    return found.take(np.arange(1)) if all(group.is_fixed for group in particles.groups) else found
