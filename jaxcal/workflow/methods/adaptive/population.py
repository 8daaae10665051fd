"""The strategy of ``fit`` and ``calibrate`` where parameters vary from unit to unit.

A short search finds where all units lie, as if they were alike. Rounds of runs at the posterior's draws then refine the
emulators, until new runs bear them out.
"""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from jaxcal.errors import JaxcalError
from jaxcal.numerics.blas import one_blas_thread
from jaxcal.problem import Problem
from jaxcal.problem.units import Units
from jaxcal.strategies import search
from jaxcal.strategies.population import Estimate, Population
from jaxcal.strategies.population.emulator import Tests
from jaxcal.strategies.population.hierarchy import Hierarchy, State, descend
from jaxcal.strategies.population.sampling import effective_draws, new_units
from jaxcal.strategies.posterior.stopping import Round, is_settled, needs_no_more
from jaxcal.workflow.conclusion import N_DRAWS, Best, Conclusion, Posterior, UnitValues
from jaxcal.workflow.findings import finding
from jaxcal.workflow.methods.rounds import is_last_round, must_wait, rounds_table
from jaxcal.workflow.strategy import Context, Proposal
from jaxcal.workflow.study.lone_runs import LoneEvaluations

_SEARCH_SHARE, _TOLERANCE = 0.25, 1e-2
_GROWTH = 0.3  # of the runs, in each round
_FEWEST_DRAWS = 100
_SPARE = 2  # runs, beyond one for each parameter, that an emulator needs


class PopulationRounds:
    """For a problem that has units. With ``is_fit``, it concludes with the likeliest values alone."""

    def __init__(self, problem: Problem, is_fit: bool) -> None:
        problem.check_noise_can_be_learnt()
        self.problem, self.is_fit, self.population = problem, is_fit, _population(problem)
        self._fewest = problem.uses.sum(1) + _SPARE
        self._latest: dict[tuple[int, int], Estimate] = {}

    def propose(self, state: dict[str, Any], study: Context, n_wanted: int, n_left: int) -> Proposal:
        """``n_wanted`` and ``n_left`` count single runs."""
        evaluations, cost = cast(LoneEvaluations, study.evaluations), len(self.problem.cases)
        n, n_pending = len(evaluations.singles), len(study.history.pending)
        if not (evaluations.has_lone_runs or "rounds" in state):
            n_points = len(study.history.made)
            room = max(_SEARCH_SHARE * (n_points + n_left / cost), self._fewest.max()) - n_points
            if (count := min(-(-n_wanted // cost), int(room), n_left // cost)) > 0:
                searching = search.SearchState(**state.get("search", {}))
                with one_blas_thread(True):
                    searching, points = search.propose(
                        study.seed, searching, study.history, count, tolerance=_TOLERANCE
                    )
                state = {"search": searching._asdict()}
                if not searching.converged:
                    return Proposal(points, state)
        rounds = [Round(*one) for one in state.get("rounds", [])]
        if must_wait(study.history, n_wanted) or (n_pending and not rounds) or state.get("done"):
            return Proposal([], state)
        if lacking := self._lacking(evaluations):
            made, cases = [len(one.points) for one in evaluations.by_case()], [*lacking][:n_left]
            return Proposal(
                [self.problem.space.design(made[c] + 1, study.seed)[-1] for c in cases], {"rounds": []}, "design", cases
            )
        if rounds and rounds[-1].points == n and n_pending:
            return Proposal([], state)
        with one_blas_thread(True):
            rounds, estimate = self._rounds(rounds, study)
            if needs_no_more(rounds, self._fewest.max() - _SPARE):
                return Proposal([], {"rounds": rounds, "done": True})
            size = max(round(_GROWTH * n), self._fewest.max() + 3, 3 * cost, n_wanted)
            cases, points = estimate.next_runs(n_left if is_last_round(size, n_left) else size)
        return Proposal(points, {"rounds": rounds}, f"round {len(rounds)}", cases)

    def conclude(self, state: dict[str, Any], study: Context) -> Conclusion:
        problem, h = self.problem, self.population.hierarchy
        if lacking := self._lacking(cast(LoneEvaluations, study.evaluations)):
            raise JaxcalError(
                f"Experiment {problem.cases[lacking[0]].name!r} has too few good runs. Where parameters vary, each set "
                f"of conditions needs at least {self._fewest.max()}, and ten for each parameter is usual. "
                "Raise the budget."
            )
        with one_blas_thread(True):
            rounds, estimate = self._rounds([Round(*one) for one in state.get("rounds", [])], study)
            draws = estimate.draws if self.is_fit else estimate.more_draws(N_DRAWS)
            likeliest = estimate.mode._replace(spreads=np.median(draws.spreads, axis=0, keepdims=True))
            mode = descend(h, estimate.emulators, likeliest, 8, learn=False)[0]
        reason = "fit" if self.is_fit else "posterior"
        found = finding("converged", reason=reason, mismatch=rounds[-1].mismatch)
        last, p = rounds[-1], self._fewest.max() - _SPARE
        # Where the runs agree but the chains do not mix, a shift says nothing, and more runs would not help.
        if not self.is_fit and is_settled(last._replace(shift=0), p) and effective_draws(draws) < _FEWEST_DRAWS:
            found = finding("not_converged", reason="units")
        elif not is_settled(last, p):
            found = finding("not_converged", reason=reason)

        is_random = found.kind != "converged" and study.simulator and study.simulator.takes_seed
        findings = [found, finding("scatter_as_error")] if is_random else [found]

        residual = np.concatenate(estimate.residuals(mode))
        best = Best(
            problem.space.values(h.coordinates(mode)[0]), problem.by_case(problem.residual_map.inverse(residual))
        )
        values = UnitValues(mode, draws, h.scales, new_units(np.random.default_rng(study.seed), h, draws))
        conclusion = Conclusion(found.kind == "converged", findings, best, None, {}, {"confirmed": False}, robust=True)
        if self.is_fit:
            return conclusion._replace(units=values)
        table = rounds_table(rounds, 1)
        return conclusion._replace(posterior=self._band(estimate, draws), fields={"rounds": table}, units=values)

    def _lacking(self, evaluations: LoneEvaluations) -> list[int]:
        """The cases that have too few good runs for an emulator."""
        return [c for c, runs in enumerate(evaluations.by_case()) if runs.good.sum() < self._fewest[c]]

    def _rounds(self, rounds: list[Round], study: Context) -> tuple[list[Round], Estimate]:
        """The rounds, with one more for any runs that have come in since the last, and the estimate from all runs."""
        evaluations = cast(LoneEvaluations, study.evaluations)

        def estimate(n: int) -> Estimate:
            """From the first ``n`` runs. The latest estimate is cached, and a resumed study makes it again."""
            if (key := (n, id(evaluations.singles[n - 1]))) not in self._latest:
                self._latest = {key: Estimate(study.seed, self.population, evaluations.by_case(slice(n)))}
            return self._latest[key]

        n, before = len(evaluations.singles), int(rounds[-1].points) if rounds else 0
        if n == before:
            return rounds, estimate(n)
        earlier = estimate(before) if before else None
        return [*rounds, estimate(n).round_after(earlier, evaluations.by_case(slice(before, n)), n)], estimate(n)

    def _band(self, estimate: Estimate, draws: State) -> Posterior:
        h, means, sds, errors = self.population.hierarchy, [], [], []
        for one in estimate.emulators:
            points = one.points(h.vectors(draws.take(slice(None, None, 31))))
            weights = one.weights(points)
            gaps = (weights - weights.mean(0)).swapaxes(0, 1)
            mistakes = one.gp.predict(points.mean(0))[1][:, None, None] * one.scatter
            means.append(np.concatenate(one.residuals(weights.mean(0))))
            sds.append(one.sds(gaps.mT @ gaps / len(weights) + mistakes))
            errors.append(one.sds(mistakes))
        sizes = [float(np.sqrt(np.mean(errors[c.case][c.span] ** 2))) for c in self.problem.channels]
        return Posterior(h.coordinates(draws), estimate.errors, means, sds, sizes)


def _population(problem: Problem) -> Population:
    """The problem in the terms of ``strategies.population``, where each experiment has a block of its own."""
    space, units = problem.space, cast(Units, problem.units)
    n_common, number = len(set(problem.shared) - set(space.fixed)), {unit: i for i, unit in enumerate(units.labels)}
    extras: list[list[int]] = [[] for _ in number]
    for case, used in zip(problem.cases, problem.uses, strict=True):
        extras[number[units.of[case.name]]] += [j for j in np.flatnonzero(used).tolist() if j >= n_common]
    scales = {j: units.scales[name] for j, name in enumerate(space.names) if name in units.scales}
    scales = {j: scale and scale / space.widths[j] for j, scale in scales.items()}
    hierarchy = Hierarchy(space.prior, space.tables, space.domain, space.start, n_common, scales, extras)

    spans: dict[str, slice] = {}  # of each experiment, in its case
    for channel in problem.channels:
        spans[channel.experiment] = slice(spans.get(channel.experiment, channel.span).start, channel.span.stop)
    blocks, cases = {name: b for b, name in enumerate(spans)}, []
    for case, used in zip(problem.cases, problem.uses, strict=True):
        names, columns = [*dict.fromkeys(channel.experiment for channel in case.channels)], np.flatnonzero(used)
        owners = np.array([number[units.of[name]] for name in names])
        places = hierarchy.places(owners[0], columns)
        cases.append(Tests([blocks[name] for name in names], [spans[name] for name in names], owners, columns, places))
    records = [
        replace(one, block=blocks[one.experiment], span=slice(one.span.start - first, one.span.stop - first))
        for one in problem.records
        for first in [spans[one.experiment].start]
    ]
    return Population(hierarchy, cases, records)
