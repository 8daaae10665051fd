"""The evidence for any terms, with the simulator linearised at one run and its parameters integrated out.

Without that, the fit would hide the slow errors that the parameters absorb.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import null_space

from jaxcal.model.noise.families import Family, integrated, weighted_sums
from jaxcal.model.noise.screening import Screened
from jaxcal.model.noise.terms import CHANCES, HUM, N_SPECTRAL, OFFSET, SHARED, SLOW, Terms

_MOST_DIRECTIONS, _MOST_IN_A_FIELD, _MOST_VARYING = 40, 160, 12
_FEW_DIRECTIONS = 12
_VALUES = 2**23  # that the directions may take, in a long record
_VARYING_CHANCE = 0.2  # that any parameter differs between experiments
_LEAST_WHITE = 0.01  # of a residual's variance
_FREE_SPREAD = 30.0  # steps, by which experiments may differ while the likeliest white noise is found
# The prior of errors that are larger than the residual shows: the ratio of sds that is free, and its log's sd beyond.
# A steep spectrum could otherwise put any variance at the few frequencies that the parameters absorb.
_HIDDEN, _HIDDEN_SD = 2.0, 0.4
_HIDDEN_SPREAD_SD = 0.15  # common parameters can absorb little of what differs between experiments
_MATTERS = 0.1  # the share of the misfit that a step must remove for its being barred to matter
_SEEN = 4.0  # a term has its full chance once the parameters leave one part in this many of it


class Slopes(NamedTuple):
    """How the residuals change near a run. Steps are in sds of the prior."""

    blocks: Sequence[np.ndarray]  # each (n_used, m)
    uses: np.ndarray  # (n_blocks, p), bool: the parameters that those rows stand for
    room: np.ndarray  # (2, p): the longest steps down and up
    shared: np.ndarray  # the parameters that every experiment is taken to have in common
    can_reach: Callable[[np.ndarray], bool] | None = None  # whether a step avoids failed runs and constraints
    are_rough: bool = False  # whether too few runs gave them to tell a gauge's error from a parameter's
    centre: np.ndarray | None = None  # (p,): in a field, the step to the peak of the prior, which then holds the fit

    @classmethod
    def none(cls, residuals: Sequence[np.ndarray]) -> "Slopes":
        blocks = [np.empty((0, len(one))) for one in residuals]
        return cls(blocks, np.empty((len(blocks), 0), bool), np.empty((2, 0)), np.arange(0))


class Linearised(NamedTuple):
    """For each block: the best residual within reach, the directions that the data inform, and parameters' slopes."""

    left: list[np.ndarray]
    directions: list[np.ndarray]  # (q, m), each for a step of one prior sd
    moves: list[np.ndarray]  # (n_varying, m), each for a step that one experiment can just resolve
    varying: np.ndarray  # the parameters of those moves
    steps: np.ndarray  # those steps, in prior sds
    chances: np.ndarray  # that each of them differs between experiments
    information: np.ndarray  # (q,): on each direction, over the prior's
    n_fitted: np.ndarray  # for each record, the degrees of freedom that the parameters take from it
    centre: np.ndarray | None  # (q,): of the prior along each direction, in a field
    share_left: float  # of the run's squared misfit
    move_shares: np.ndarray  # the squared misfit that each move would cause, over the one that is left


def linearised(screened: Sequence[Screened], residuals: Sequence[np.ndarray], slopes: Slopes) -> Linearised:
    """By least squares with each record's own size and growth. A parameter that would leave its range stays there."""
    p = slopes.uses.shape[1]
    information, pull, parts = np.eye(p), np.zeros(p) if slopes.centre is None else slopes.centre.copy(), []
    for one in screened:
        used, rows = np.flatnonzero(slopes.uses[one.record.block]), one.whitened(one.record.errors(slopes.blocks))
        parts.append((used, rows @ rows.T))
        information[np.ix_(used, used)] += parts[-1][1]
        pull[used] -= rows @ one.whitened(one.errors)
    information += np.diag(1e-12 * information.diagonal())
    step, free = np.zeros(p), np.ones(p, bool)
    for _ in range(4):
        rest = pull[free] - information[np.ix_(free, ~free)] @ step[~free]
        step[free] = np.linalg.solve(information[np.ix_(free, free)], rest)
        outside, step = step != step.clip(*slopes.room), step.clip(*slopes.room)
        if not outside.any():
            break
        free &= ~outside
    basis = np.eye(p)[:, free]
    misfit = sum(np.sum(one.whitened(one.errors) ** 2) for one in screened)
    if slopes.can_reach and step @ information @ step > _MATTERS * misfit and not slopes.can_reach(step):
        # No parameters remove that part of the misfit.
        basis, step = basis @ null_space([step @ information @ basis]) if free.any() else basis, 0 * step
    values, vectors = np.linalg.eigh(basis.T @ information @ basis)
    axes = basis @ vectors
    covariance = axes / values @ axes.T
    most = int(
        np.clip(_VALUES // sum(map(len, residuals)), 8, _MOST_DIRECTIONS if slopes.centre is None else _MOST_IN_A_FIELD)
    )
    axes = axes[:, values > 1.01][:, -most:]
    n_fitted = np.array([np.sum(covariance[np.ix_(used, used)] * part) for used, part in parts])

    by_experiment: dict[str, np.ndarray] = {}
    for one, (used, part) in zip(screened, parts, strict=True):
        if one.record.stated.model == "auto":
            by_experiment.setdefault(one.record.experiment, np.zeros(p))[used] += part.diagonal()
    varying = slopes.shared[: _MOST_VARYING * (len(by_experiment) > 1 and len(slopes.shared) <= _MOST_VARYING)]
    each = np.reshape([*by_experiment.values()], (len(by_experiment), p))[:, varying] + 1e-300
    # What only one experiment informs could differ unseen, and the prior alone would then widen its interval.
    chances = _VARYING_CHANCE / max(len(varying), 2) * np.minimum(2 * (1 - each.max(0, initial=0) / each.sum(0)), 1)
    steps = np.minimum(np.sqrt(len(each) / each.sum(0)), 0.1)
    pairs = list(zip(slopes.blocks, slopes.uses, strict=True))
    left = [residual + step[used] @ block for residual, (block, used) in zip(residuals, pairs, strict=True)]
    moves = [(np.eye(p)[varying] * steps[:, None])[:, used] @ block for block, used in pairs]
    misfit_left = sum(np.sum(one.whitened(one.record.errors(left)) ** 2) for one in screened)
    return Linearised(
        left,
        [axes[used].T @ block for block, used in pairs],
        moves,
        varying,
        steps,
        chances,
        values[values > 1.01][-most:],
        n_fitted,
        None if slopes.centre is None else (slopes.centre - step) @ axes,
        misfit_left / (misfit + 1e-300),
        steps**2 * each.sum(0) / (misfit_left + 1e-300),
    )


class Part(NamedTuple):
    """What one family adds for each draw: products of the moves, directions and residual, and a log-determinant."""

    products: np.ndarray  # (n, n_owners, c, c)
    log_determinant: np.ndarray  # (n,)

    def plus(self, other: "Part", sign: float = 1.0) -> "Part":
        return Part(self.products + sign * other.products, self.log_determinant + sign * other.log_determinant)


class Table(NamedTuple):
    """A family under one growth."""

    grams: np.ndarray  # (n_streams, n_bins, c, c): of the fixed shapes, the moves, the directions and the residual
    log_stretch: float  # the log-Jacobian from the channels' units to the streams
    leverages: np.ndarray  # (n_streams, n_bins): where each stream's information on the parameters lies
    floors: np.ndarray  # (n_streams,): the variance of white noise that is taken to be added


class Evidence:
    """The log-density of the data for draws of every family's terms, and of the spreads between experiments.

    A model that is wrong at one time scale is wrong at the others too, however small the residual is there. Whitening
    would match the slopes of the data and miss their values. So no frequency is trusted more than those at which the
    parameters act on average, and a fit stays near that of least squares. Only errors that are nothing but
    short memory are whitened in full.
    """

    def __init__(
        self, families: Sequence[Family], linear: Linearised, resolutions: Sequence[float], are_rough: bool = False
    ) -> None:
        self._are_rough = are_rough
        self.families, self.linear, self.n_moves, self._resolutions = families, linear, len(linear.varying), resolutions
        weights: dict[str | int | None, float] = {None: 1.0}
        if self.n_moves:
            weights = {owner: w for family in families for owner, w in zip(family.owners, family.weights, strict=True)}
        self._places, self._weights = {owner: i for i, owner in enumerate(weights)}, np.array([*weights.values()])
        self._tables: dict[tuple[int, int], Table] = {}
        fitted = [sum(linear.n_fitted[one.members].sum() for one in family.bundles) for family in families]
        counts = [family.counts.sum() - self.n_moves * (family.weights.sum() - 1) for family in families]
        self.freedoms = np.maximum(np.subtract(counts, fitted), 1)

    def table(self, f: int, growth: int | None = None) -> Table:
        """By default, that of the likeliest growth."""
        family, linear = self.families[f], self.linear
        growth = int(np.argmax(family.growth_scores)) if growth is None else growth
        if (f, growth) not in self._tables:
            parts, floors = [], []
            for bundle, rows in family.placed():
                columns = np.vstack([linear.directions[bundle.block], linear.left[bundle.block]])
                coefficients = family.coefficients(bundle, growth, columns, linear.moves[bundle.block])
                parts.append(family.grams(coefficients, rows))
                # Under a smooth misfit, thousands of all but empty frequencies would dictate its size.
                pairs = zip(bundle.highest, bundle.simulated, strict=True)
                typical = [family.options[growth].growth.scaled_to(highest).typical(row) for highest, row in pairs]
                powers = coefficients[-1] ** 2
                least = np.take(self._resolutions, bundle.members) / (bundle.units[:, 0] * typical)
                fast, whole = powers[:, powers.shape[1] // 2 :].mean(1), powers[:, 1:].sum(1) / powers.shape[1]
                floors += [*np.maximum(family.learns_terms * (_LEAST_WHITE * whole - fast), np.mean(least**2))]
            grams, q = np.concatenate(parts), len(linear.information)
            leverages = np.einsum("tbjj,j->tb", grams[..., -q - 1 : -1, -q - 1 : -1], 1 / linear.information)
            leverages /= leverages.sum(1, keepdims=True) + 1e-300
            self._tables[f, growth] = Table(grams, family.log_stretch(growth), leverages, np.array(floors))
        return self._tables[f, growth]

    def trusted(self, f: int, terms: Terms, variances: np.ndarray, streams: slice = slice(None)) -> np.ndarray:
        """The variances of some streams' bins, as the parameters' likelihood takes them."""
        is_plain = all(one.is_plain for one in self.families[f].bundles)
        # Each damped direction passes for a little evidence of drift, and many would outweigh a plain residual.
        if self.linear.centre is not None or (is_plain and len(self.linear.information) > _FEW_DIRECTIONS):
            return variances
        leverages = np.array([self.table(f, growth).leverages[streams] for growth in terms.growth.tolist()])
        usual = np.exp(np.sum(np.log(variances) * leverages, axis=2, keepdims=True))
        is_noise: Any = ~terms.present[:, SLOW].any(1) & is_plain
        return np.maximum(variances, usual * ~is_noise[:, None, None])

    def part(self, f: int, terms: Terms, offsets: np.ndarray | None = None) -> tuple[Part, Terms]:
        """With ``offsets``, the white noise is set to its likeliest log size plus those, and is returned so."""
        family, (growths, which) = self.families[f], np.unique(terms.growth, return_inverse=True)
        tables, variances = [self.table(f, growth) for growth in growths.tolist()], family.variances(terms)
        grams = {growth: one.grams for growth, one in zip(growths.tolist(), tables, strict=True)}
        products = weighted_sums(terms, variances, grams)
        if (coloured := np.flatnonzero(terms.present[:, :N_SPECTRAL].any(1))).size:
            # Slopes, offsets and gains are damped wherever the errors are smaller than they are trusted to be.
            some, own = terms.take(coloured), variances[coloured]
            trusted, is_damped = self.trusted(f, some, own), np.ones(products.shape[-1], bool)
            is_damped[[*np.flatnonzero(family.shape_terms >= HUM), -1]] = False
            once, twice = (weighted_sums(some, one, grams) for one in (np.sqrt(own * trusted), trusted))
            count = 1 * is_damped + is_damped[:, None]
            products[coloured] = np.where(count == 2, twice, np.where(count, once, products[coloured]))
        products, gains = family.without_shapes(terms, products)
        products *= family.powers[:, None, None]
        floors = np.array([one.floors for one in tables])[which] * np.sum(family.counts / variances, axis=2)
        products[:, :, -1, -1] = np.abs(products[:, :, -1, -1]) + floors
        if offsets is not None:
            free = np.full((len(products), self.n_moves), _FREE_SPREAD / np.sqrt(self._white_variances[f]))
            alone = integrated(products, free)[0].sum(1)
            rough = (np.abs(alone[:, -1, -1]) + 1e-3 * floors.sum(1)) / self.freedoms[f]
            squares = marginal(alone / rough[:, None, None])[1] * rough + 1e-3 * floors.sum(1)
            terms = terms._replace(log_white=offsets + np.log(squares / self.freedoms[f]) / 2)
        logs = np.einsum("ntb,tb->n", np.log(variances), family.counts) + gains @ (family.weights * family.powers)
        logs += family.counts.sum() * (2 * terms.log_white + np.log(2 * np.pi))
        logs -= 2 * np.array([one.log_stretch for one in tables])[which]
        if family.learns_terms:
            seen = np.array([one.grams[..., -1, -1].sum() + one.floors.mean() for one in tables]) / self.freedoms[f]
            hidden = np.log1p(terms.variances.sum(1)) + np.minimum(2 * terms.log_white - np.log(seen[which]), 0)
            logs += _cost_of_hiding(hidden, _HIDDEN_SD)
        products *= np.exp(-2 * terms.log_white)[:, None, None, None]
        return Part(self.by_owner(family.owners, products), logs), terms

    def by_owner(self, owners: Sequence[str | int], products: np.ndarray) -> np.ndarray:
        if not self.n_moves:
            return products.sum(1, keepdims=True)
        summed = np.zeros((len(products), len(self._places), *products.shape[2:]))
        for i, owner in enumerate(owners):
            summed[:, self._places[owner]] += products[:, i]
        return summed

    def of(self, total: Part, spreads: Terms) -> np.ndarray:
        """The log-evidence, from the sum of all families' parts."""
        products, gains = integrated(total.products, np.sqrt(spreads.variances))
        logs = total.log_determinant + gains @ self._weights
        logs += _cost_of_hiding(np.log(spreads.variances @ self.linear.move_shares + 1e-300), _HIDDEN_SPREAD_SD)
        return -(sum(marginal(products.sum(1), self.linear.centre)) + logs) / 2

    def chances(self, f: int) -> np.ndarray:
        """The prior chance of each term. One that the parameters would absorb cannot be seen, so it is not assumed."""
        family = self.families[f]
        chances = CHANCES * (family.learns_terms and family.counts.sum() > 1)
        if not chances.any():
            return chances
        chances[:OFFSET] *= family.n_samples > 2
        chances[OFFSET:HUM] *= not self._are_rough
        chances[SHARED:OFFSET] *= family.sharers.max() > 1
        chances[HUM:] *= (np.arange(2) < family.n_hums) / family.n_samples  # its frequency was sought among so many
        products, q = self.table(f).grams.sum(1), len(self.linear.information)
        whole = np.eye(q) + sum(self._if_white)
        for term in np.unique(family.shape_terms).tolist():
            j = int(np.argmax(family.shape_terms == term))
            overlaps = products[:, j, -q - 1 : -1]
            absorbed = np.sum(overlaps * np.linalg.solve(whole, overlaps.T).T, axis=1) / self._white_variances[f]
            chances[term] *= np.clip(_SEEN * np.max(1 - absorbed / (products[:, j, j] + 1e-300)), 0, 1) ** 2
        return chances

    @cached_property
    def _white_variances(self) -> list[float]:
        """Of each family, from its highest frequencies."""
        found = []
        for f, family in enumerate(self.families):
            counts, table = family.counts.sum(0), self.table(f)
            fast = np.cumsum(counts) > counts.sum() / 2
            seen = table.grams[:, fast, -1, -1].sum() / counts[fast].sum() + table.floors.mean()
            found.append(family.stated.sd**2 if family.stated.sd else seen)
        return found

    @cached_property
    def _if_white(self) -> list[np.ndarray]:
        """Each family's information on the directions, if it had nothing but its white noise."""
        rows = slice(-len(self.linear.information) - 1, -1)
        return [self.table(f).grams[..., rows, rows].sum((0, 1)) / one for f, one in enumerate(self._white_variances)]


def _cost_of_hiding(log_ratio: np.ndarray, sd: float) -> np.ndarray:
    """Minus twice the log-prior of errors whose variance is this far above that of the residual."""
    return (np.maximum(log_ratio / 2 - np.log(_HIDDEN), 0) / sd) ** 2


def marginal(products: np.ndarray, centre: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Under a standard normal prior on the directions: their precision's log-determinant, and the least squares."""
    diagonal = np.arange(products.shape[-1])
    if centre is not None:
        products = products + np.block([[0 * np.diag(centre), -centre[:, None]], [-centre, centre @ centre]])
    sizes = np.sqrt(np.abs(products[:, diagonal, diagonal]))
    for jitter in 10.0 ** np.arange(-13, 4, 2):
        matrices = products.copy()
        if jitter > 1e-4:
            matrices = matrices.clip(-(most := sizes[:, :, None] * sizes[:, None]), most)
        matrices[:, diagonal, diagonal] = 1 + np.abs(matrices[:, diagonal, diagonal]) * (1 + jitter)
        try:
            roots = np.linalg.cholesky(matrices)[:, diagonal, diagonal]
            break
        except np.linalg.LinAlgError:  # rounding, where a term is a million times the white noise
            continue
    return 2 * np.log(roots[:, :-1]).sum(1), np.maximum(roots[:, -1] ** 2 - 1, 0)
