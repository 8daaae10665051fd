"""The posterior of a population, from runs that all units under equal conditions share.

An estimate is a pure function of the runs. It fits one emulator for each set of conditions, finds every unit under
rough noise, and weighs the errors at one draw of the units. So the varying parameters explain what they can,
and only the rest is left to the error model. New runs go where the emulators know least among the posterior's draws.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxcal.model.noise.likelihood import ErrorModel
from jaxcal.model.noise.records import Record
from jaxcal.model.noise.screening import channels_of, screen
from jaxcal.strategies.population.emulator import Runs, SharedEmulator, Tests, fit_emulator
from jaxcal.strategies.population.hierarchy import Hierarchy, Linearised, State, descend
from jaxcal.strategies.population.mixture import MixtureProposal
from jaxcal.strategies.population.sampling import N_CHAINS, Chains, effective_draws, flattened
from jaxcal.strategies.posterior.stopping import UNCHECKED, Round
from jaxcal.strategies.records import as_slopes

_ROUGH_PASSES, _STEPS = 3, 5
_WARM_UP, _SWEEPS = 16, 12
_THINNING, _ENOUGH_DRAWS = (1, 3, 8), 300
_MOST_CANDIDATES = 256


class Population(NamedTuple):
    """A study of several units, without its runs."""

    hierarchy: Hierarchy
    cases: Sequence[Tests]
    records: Sequence[Record]  # with a block for each experiment, case by case


class Estimate:
    """The emulators, the error model and the posterior that some runs give.

    Attributes:
        emulators: For each set of conditions. Where one errs, its tests' likelihoods are widened.
        errors: The error model.
        mode: The likeliest state.
        draws: A few from the posterior.
        error: The largest expected error of an emulator over a whole test, in units of the noise.
    """

    def __init__(self, seed: int, population: Population, runs: Sequence[Runs]) -> None:
        self.population, (h, cases, _), rng = population, population, np.random.default_rng(seed)
        state, residuals = _at_nearest_runs(population, runs)
        precisions = self._rough_precisions(residuals, 0.0)
        self.emulators = [
            fit_emulator(tests, some, np.concatenate([precisions[b] for b in tests.blocks]))
            for tests, some in zip(cases, runs, strict=True)
        ]
        for _ in range(_ROUGH_PASSES):
            self.emulators = [one._replace(grams=_rough_grams(one, precisions)) for one in self.emulators]
            state, linear = descend(h, self.emulators, state, _STEPS)
            shrunk = linear.given(state.spreads).own_variances[0, :, : len(h.varying)] / state.spreads**2
            n_fitted = np.sum(1 - shrunk) + np.sum(h.columns[:, len(h.varying) :] >= 0)
            precisions = self._rough_precisions(self.residuals(state), n_fitted)

        # At the mode the residuals are smaller than the errors were. At a draw they are not.
        self.emulators = [one._replace(grams=_rough_grams(one, precisions)) for one in self.emulators]
        draw = Chains(rng, self.emulators, linear, state).run(_WARM_UP).take([-1])
        self.errors = self._error_model(seed, draw, linear)
        self._rough, self.emulators = state, [self._with_errors(one, state) for one in self.emulators]
        self.error = max(one.error for one in self.emulators)
        self.mode, linear = descend(h, self.emulators, state, _STEPS)
        self._seed, self._linear = seed, linear
        chains = Chains(rng, self.emulators, linear, self.mode.take(np.zeros(N_CHAINS, int)))
        chains.run(_WARM_UP)
        self.draws = chains.run(_SWEEPS, every=3)

    def more_draws(self, n: int) -> State:
        """``n`` draws from chains that go on where :attr:`draws` ended, and for longer if they mix slowly."""
        start = self.draws.take(slice(-N_CHAINS, None))
        chains = Chains(np.random.default_rng([self._seed, 1]), self.emulators, self._linear, start)
        draws = chains.run(_WARM_UP)
        for every in _THINNING:
            mixture = MixtureProposal(self.population.hierarchy, self.emulators, draws)
            if effective_draws(draws := chains.run(every * n // N_CHAINS, every, mixture)) > _ENOUGH_DRAWS:
                break
        return draws

    def residuals(self, state: State) -> list[np.ndarray]:
        """Each experiment's emulated residual at one state."""
        vectors = self.population.hierarchy.vectors(state)[0]
        return [part for one in self.emulators for part in one.residuals(one.weights(one.points(vectors)))]

    def _rough_precisions(self, residuals: Sequence[np.ndarray], n_fitted: float) -> list[np.ndarray]:
        """One over each sample's sd, if errors are independent and a channel's have one size in all units."""
        records, found = self.population.records, [np.zeros(len(one)) for one in residuals]
        screened, left = screen(records, residuals), max(1 - n_fitted / sum(map(len, residuals)), 0.05)
        for members in channels_of(records):
            errors = np.concatenate([(screened[i].weights * screened[i].errors)[screened[i].rows] for i in members])
            size = records[members[0]].stated.sd or np.sqrt(np.mean(errors**2) / left)
            for record, one in ((records[i], screened[i]) for i in members):
                weights = one.weights / np.hypot(size, record.resolution)
                weights = np.sqrt(one.site.precisions) if one.site and record.stated.model != "auto" else weights
                found[record.block][record.span] = weights * np.sqrt(record.power) / record.factor
        return found

    def _error_model(self, seed: int, draw: State, linear: Linearised) -> ErrorModel:
        """The error model at one draw. Slopes in a pooled parameter allow for how the units' values would follow it."""
        h, blocks = self.population.hierarchy, []
        g, s, vectors = h.n_common, len(h.pooled), h.vectors(draw)[0]
        moves = np.zeros((*vectors.shape, g))
        moves[:, np.arange(s + len(h.varying)), np.r_[h.pooled, h.varying]] = 1.0
        moves[:, s:, h.pooled] = linear.given(draw.spreads).own_slopes[0][..., h.pooled]
        for one in self.emulators:
            slopes = moves[one.tests.units[:, None], one.tests.places].mT @ one.slopes(one.points(vectors))
            blocks += one.residuals(slopes.swapaxes(0, 1))
        found = as_slopes(blocks, np.ones((len(blocks), g), bool), draw.common[0], (h.lower[:g], h.upper[:g]))
        return ErrorModel(seed, self.population.records, self.residuals(draw), found._replace(shared=h.pooled))

    def _with_errors(self, emulator: SharedEmulator, state: State) -> SharedEmulator:
        """The emulator with the error model's likelihoods, each widened by the emulator's own error at this state."""
        tests, points = emulator.tests, emulator.points(self.population.hierarchy.vectors(state)[0])
        grams = [self.errors.grams(b, emulator.shapes[:, at]) for b, at in zip(tests.blocks, tests.spans, strict=True)]
        corrections = [self.errors.corrections[b] for b in tests.blocks]
        emulator = emulator._replace(grams=np.stack(grams, axis=1), corrections=corrections if any(corrections) else ())
        variances = emulator.variances(points)
        widened = emulator.grams / (1 + variances / len(tests.places))[:, None, None]
        return emulator._replace(grams=widened, error=float(np.sqrt(variances.max())))

    def next_runs(self, count: int) -> tuple[list[int], np.ndarray]:
        """The next runs' cases and coordinates: the draws of greatest predictive variance, and one for every case."""
        h, picks = self.population.hierarchy, []
        for c, one in enumerate(self.emulators):
            points = one.points(h.vectors(self.draws))[-max(4, 4 * _MOST_CANDIDATES // len(one.tests.blocks)) :]
            variances, points = one.variances(points).ravel(), points.reshape(-1, points.shape[-1])
            rows = np.unique(points, axis=0, return_index=True)[1]
            rows = rows[np.argsort(-variances[rows])[: max(_MOST_CANDIDATES, 2 * count)]]
            covariance = one.gp.covariance(points[rows])
            sizes = variances[rows] / np.maximum(covariance.diagonal(), 1e-300) + 1e-300
            for rank in range(min(count, len(rows), 4 * count // len(self.emulators) + 1)):
                best = int(np.argmax(gains := np.where(sizes > 0, sizes * covariance.diagonal(), -np.inf)))
                picks.append((rank > 0, -gains[best], c, h.requested(one.tests, points[rows[best]])))
                covariance -= np.outer(covariance[best], covariance[best]) / max(covariance[best, best], 1e-30)
                sizes[best] = 0
        picks = sorted(picks, key=lambda pick: pick[:2])[:count]
        return [pick[2] for pick in picks], np.array([pick[3] for pick in picks])

    def round_after(self, earlier: "Estimate | None", new: Sequence[Runs], n_runs: int) -> Round:
        """How far this estimate lies from an earlier one, and how well that one foresaw the ``new`` runs."""
        if earlier is None:
            return Round(n_runs, UNCHECKED, self.error, UNCHECKED)
        # Both modes are under the present error model, since more runs would not end the scatter of its draws.
        before = [self._with_errors(one, self._rough) for one in earlier.emulators]
        mode = descend(self.population.hierarchy, before, self._rough, _STEPS)[0]
        moved = np.abs(flattened(self.mode) - flattened(mode)) / (flattened(self.draws).std(0) + 1e-100)
        gaps = [gap for one, runs in zip(earlier.emulators, new, strict=True) for gap in earlier._gaps(one, runs)]
        mismatch = np.sqrt(np.mean(np.square(gaps))) if len(gaps) > 2 else UNCHECKED
        return Round(n_runs, min(moved.max(), UNCHECKED), self.error, min(mismatch, UNCHECKED))

    def _gaps(self, emulator: SharedEmulator, runs: Runs) -> list[float]:
        """The error in the log-likelihood at each run, for the test that has a draw nearest to that run."""
        draws, tests, gaps = emulator.points(self.population.hierarchy.vectors(self.draws)), emulator.tests, []
        for point, residual in zip(*(part[np.isfinite(runs.residuals[:, 0])] for part in runs), strict=True):
            i = int(np.argmin(np.sum((draws - point) ** 2, axis=2).min(0)))
            rows = np.array([residual, emulator.weights(point) @ emulator.shapes])[:, tests.spans[i]]
            scores = -self.errors.grams(tests.blocks[i], rows).mean(0).diagonal() / 2
            scores += sum(one(rows) for one in self.errors.corrections[tests.blocks[i]])
            gaps.append(float(np.nan_to_num(np.ptp(scores), nan=UNCHECKED).clip(max=UNCHECKED)))
        return gaps


def _rough_grams(emulator: SharedEmulator, precisions: Sequence[np.ndarray]) -> np.ndarray:
    tests = emulator.tests
    white = (emulator.shapes[:, span] * precisions[b] for b, span in zip(tests.blocks, tests.spans, strict=True))
    return np.array([[one @ one.T for one in white]])


def _at_nearest_runs(population: Population, runs: Sequence[Runs]) -> tuple[State, list[np.ndarray]]:
    """A state with each unit at the run that fits one of its tests best, and each test's residual at its best run."""
    h = population.hierarchy
    vectors, residuals = h.vectors(h.at(h.start))[0], {}
    for tests, some in zip(population.cases, runs, strict=True):
        good = np.flatnonzero(some.good)
        for b, span, unit in zip(tests.blocks, tests.spans, tests.units, strict=True):
            best = good[np.argmin(np.abs(some.residuals[good, span]).sum(1))]
            vectors[unit, tests.places], residuals[b] = some.points[best], some.residuals[best, span]
    s, common = len(h.pooled), np.empty((1, h.n_common))
    known = vectors[:, : s + len(h.varying)]
    # The most central unit, since a mean might break a constraint.
    common[0, np.r_[h.pooled, h.varying]] = known[np.argmin(np.abs(known - np.median(known, axis=0)).sum(1))]
    return State(common, h.scales[None], vectors[None, :, s:]), [residuals[b] for b in range(len(residuals))]
