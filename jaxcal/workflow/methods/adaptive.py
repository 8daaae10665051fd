"""The default strategy of ``calibrate``: find the posterior, then make runs there until it settles."""

from typing import Any

import numpy as np
import pandas as pd

from jaxcal.model.noise import squares_at
from jaxcal.numerics.precision import float64
from jaxcal.strategies import posterior as refine
from jaxcal.strategies.history import History
from jaxcal.strategies.posterior.modes import rivals
from jaxcal.strategies.posterior.sampling import N_PROBES, components
from jaxcal.strategies.search import multistart as scout
from jaxcal.workflow.problem import Problem
from jaxcal.workflow.result.build import N_DRAWS, Conclusion, Posterior
from jaxcal.workflow.result.findings import finding
from jaxcal.workflow.strategy import Context, Proposal
from jaxcal.workflow.study.design import design_points

_GROWTH = 0.25  # each round adds this share of the runs so far
_SEARCH_COUNTED = 6  # runs for each parameter: a long search must not leave only a few large rounds


class AdaptivePosterior:
    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    def propose(self, state: dict[str, Any], study: Context, n_wanted: int, n_left: int) -> Proposal:
        history, scouting = study.history, scout.ScoutState(**state.get("scout", {}))
        if not scouting.done:
            starts = design_points(self.problem.space, 64, study.seed)
            scouting, points = scout.propose(
                study.seed, scouting, history, self.problem.records, starts, n_wanted, n_left
            )
            state = {"scout": scouting._asdict()}
            if not scouting.done:
                return Proposal(points, state)
        # A round starts once most of the last has come back, so one slow run holds nothing up.
        if 3 * len(history.pending) > n_wanted or (refining := self._refining(state, history)).settled:
            return Proposal([], state)
        n, p = len(history.points), history.most_used
        searched = refining.rounds[0][0] if refining.rounds else n
        size = max(p + 2, round(_GROWTH * (n - searched + min(searched, _SEARCH_COUNTED * p))))
        places = n_wanted + len(history.pending)
        size = n_left if n_left < 1.4 * size else -(-size // places) * places
        with float64():
            arguments = (self.problem.records, self.problem.space.prior, min(size, n_left))
            refining, points = refine.propose(study.seed, refining, history, *arguments)
        return Proposal(points, {**state, "refine": refining._asdict()}, f"round {len(refining.rounds)}")

    def conclude(self, state: dict[str, Any], study: Context) -> Conclusion:
        problem, history = self.problem, study.history
        refining = self._refining(state, history)
        with float64():
            found = refine.conclude(study.seed, refining, history, problem.records, problem.space.prior, N_DRAWS)
            posterior, sensitivity = self._posterior(found), self._sensitivity(found)
        rounds = pd.DataFrame(found.rounds, columns=["runs", "shift", "emulator_error"])
        rounds["runs"] *= len(problem.cases)
        rounds.loc[0, "shift"] = np.nan
        findings = [finding("converged" if found.settled else "not_converged", reason="posterior")]
        if found.blur > 1:
            findings.append(finding("widened", reason="ridge", factor=found.blur))
        return Conclusion(
            found.settled,
            findings if found.informed else [finding("too_few_runs")],
            posterior=posterior,
            fields={"sensitivity": sensitivity, "rounds": rounds},
        )

    def _refining(self, state: dict[str, Any], history: History) -> refine.RefineState:
        if "refine" in state:
            return refine.RefineState(**state["refine"])
        return refine.RefineState(
            rivals(self.problem.records, history, scout.ScoutState(**state.get("scout", {})).optima)
        )

    def _posterior(self, found: refine.Conclusion) -> Posterior:
        emulated = found.emulated
        weights, variances = map(np.asarray, components(emulated.emulation.models, found.probes))
        means, sds = [], []
        for fit, weight, variance in zip(emulated.fits, weights, variances, strict=True):
            covariance = np.cov(weight.T) + np.diag(variance.mean(0))
            means.append(weight.mean(0) @ fit.shapes)
            sds.append(np.sqrt(np.abs(np.sum(covariance @ fit.shapes * fit.shapes, axis=0))))
        errors = []
        for channel in self.problem.channels:
            fit = emulated.fits[channel.case]
            shapes = fit.shapes[:, channel.span]
            errors.append(float(np.sqrt(np.abs(np.sum(fit.error_covariance @ shapes * shapes) / len(channel.time)))))
        return Posterior(found.draws, emulated.noises, means, sds, errors)

    def _sensitivity(self, found: refine.Conclusion) -> pd.DataFrame:
        """By short steps from a few draws, since the emulator knows little of what lies off a ridge."""
        problem, draws, step = self.problem, found.probes, 0.01
        p = draws.shape[1]
        origins = draws[: N_PROBES // (p + 1)]
        points = origins[:, None] + step * np.vstack([np.zeros(p), np.diag(draws.std(0))])
        weights = np.asarray(components(found.emulated.emulation.models, np.resize(points, (N_PROBES, p)))[0])
        weights = weights[:, : points[..., 0].size].reshape(len(weights), *points.shape[:2], -1)
        slopes = (weights[:, :, 1:] - weights[:, :, :1]) / step
        columns = {}
        for channel, noise in zip(problem.channels, found.emulated.noises, strict=True):
            grams = found.emulated.fits[channel.case].model.grams[problem.cases[channel.case].channels.index(channel)]
            sums = np.einsum("opk,skl,opl->ops", slopes[channel.case], grams, slopes[channel.case], optimize=True)
            squares = np.median(squares_at(noise.rho, sums)[..., 0], axis=0)
            columns[problem.label(channel)] = np.sqrt(np.abs(squares)) / noise.unit
        return pd.DataFrame(columns, problem.space.names)
