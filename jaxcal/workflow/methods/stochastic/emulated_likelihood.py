"""The strategy of ``calibrate`` for a random simulator: an emulated synthetic likelihood."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from jaxcal.errors import JaxcalError
from jaxcal.model.regression import whitening
from jaxcal.problem import Channel, Problem
from jaxcal.runs.store.identity import digest
from jaxcal.strategies.stochastic import checks, rounds
from jaxcal.strategies.stochastic.likelihood import Likelihood, emulate
from jaxcal.strategies.stochastic.traces import Trace, is_short
from jaxcal.surrogates.moments import Moments
from jaxcal.workflow.conclusion import N_DRAWS, Conclusion, Posterior
from jaxcal.workflow.findings import Finding, finding
from jaxcal.workflow.methods.rounds import rounds_table
from jaxcal.workflow.methods.stochastic.sequential import SequentialDesign, features_near, generator, has_enough_runs
from jaxcal.workflow.methods.stochastic.simulated_logs import (
    added_errors,
    check_summary,
    experiment_series,
    noise_findings,
    simulated_logs,
    unlike_runs,
)
from jaxcal.workflow.strategy import Context, Proposal

# Runs spread wider than the posterior keep its tails, and give slopes more precisely. A long log needs more of them.
_SHORT_POWER, _LONG_POWER = 0.3, 0.15
_N_BAND_DRAWS = 400


class _Emulation(NamedTuple):
    """The emulated likelihoods of all experiments, and the runs behind them."""

    likelihoods: dict[str, Likelihood]  # by experiment, where its runs differ
    traces: dict[str, list[Trace]]
    noise_sds: dict[Channel, float]  # of what was added to the runs
    inputs: dict[str, Callable[[np.ndarray], np.ndarray]]  # from points to what each experiment depends on

    def log_likelihood(self, points: np.ndarray) -> np.ndarray:
        """Each log is an independent draw, also where several were measured under the same conditions."""
        logs = (likelihood(self.inputs[name](points)) for name, likelihood in self.likelihoods.items())
        return sum(logs, np.zeros(len(points)))

    def discrepancies(self, points: np.ndarray, draws: np.ndarray) -> Iterator[tuple[str, str]]:
        """Each channel and aspect in which a log is unlike the runs."""
        for name, traces in self.traces.items():
            found = list(checks.discrepancies(traces))
            inputs, likelihood = self.inputs[name], self.likelihoods.get(name)
            if not found and likelihood and likelihood.rejects_log(inputs(points), inputs(draws)):
                found = [(trace.name, "summaries") for trace in traces]
            yield from found

    def target(self, study: Context) -> rounds.EmulatedTarget:
        power = _SHORT_POWER if all(map(is_short, self.traces.values())) else _LONG_POWER
        error = np.fmax.reduce([np.nan, *(likelihood.error for likelihood in self.likelihoods.values())])
        return rounds.EmulatedTarget(study.problem.space.prior.log_density, self.log_likelihood, power, float(error))


class EmulatedLikelihood(SequentialDesign):
    """Calibrate a slow random simulator. The default changes to this strategy when it finds that the runs scatter.

    Args:
        summary: Your own summaries, in place of the learnt ones. It gets ``{"time": t, channel: values}`` for one
            experiment, at the measured times, and returns some numbers. ``"time"`` is left out if the channels'
            times differ.
    """

    def __init__(self, summary: Callable[[dict[str, np.ndarray]], ArrayLike] | None = None) -> None:
        if summary is not None:
            check_summary(summary)
        self.summary = summary

    def propose(self, state: dict[str, Any], study: Context, n_wanted: int, n_left: int) -> Proposal:
        proposal = super().propose(self._own(state, study.problem), study, n_wanted, n_left)
        return proposal._replace(state={**proposal.state, "summary": self._signature(study.problem)})

    def conclude(self, state: dict[str, Any], study: Context) -> Conclusion:
        state = self._own(state, study.problem)
        problem, history, rng = study.problem, study.history, generator(study)
        if not has_enough_runs(study):
            draws = problem.space.design(N_DRAWS, study.seed)
            return Conclusion(False, [finding("too_few_runs")], posterior=draws)
        region = self._region(state, study)
        last, rows = self._round(study, region), rounds.rows_in(region, history, rng)
        points, emulation = history.points[rows], self._emulate(study, rows, rng, thorough=True)
        target = emulation.target(study)
        draws, _, mixed = target.sample(1.0, region, history, rng, N_DRAWS)

        odd = list(emulation.discrepancies(points, draws))
        settled = mixed and not odd and self._has_settled(study, region, last)
        table = [*state.get("rounds", []), [len(history.points), last.shift, last.error]]
        return Conclusion(
            settled,
            list(_findings(problem, emulation, odd, settled)),
            best=int(rows[np.argmax(target.log_prior(points) + target.log_likelihood(points))]),
            posterior=_posterior(study, rows, draws, emulation),
            fields={"rounds": rounds_table(table, len(problem.cases))},
            random=True,
        )

    def _own(self, state: dict[str, Any], problem: Problem) -> dict[str, Any]:
        """The state, unless other summaries made it. Their region may cut off what these leave open."""
        return state if state.get("summary") == self._signature(problem) else {}

    def _signature(self, problem: Problem) -> str | None:
        """Tells one ``summary`` from another, by what it makes of the logs."""
        if self.summary is None:
            return None
        groups = map(problem.channels_of, problem.experiments)
        logs = (experiment_series(channels, [one.values for one in channels]) for channels in groups)
        return digest(" ".join(f"{value:.8g}" for log in logs for value in np.ravel(self.summary(log)).astype(float)))

    def _target(self, study: Context, rows: np.ndarray, rng: np.random.Generator) -> rounds.EmulatedTarget:
        return self._emulate(study, rows, rng, thorough=False).target(study)

    def _emulate(self, study: Context, rows: np.ndarray, rng: np.random.Generator, *, thorough: bool) -> _Emulation:
        problem, emulation = study.problem, _Emulation({}, {}, {}, {})
        residuals = [block[rows] for block in study.history.residuals]
        for name in problem.experiments:
            channels = problem.channels_of(name)
            emulation.inputs[name] = partial(features_near(study, rows), used=problem.uses[channels[0].case])
            points = emulation.inputs[name](study.history.points[rows])
            if not points.size:
                continue
            tables, traces, noise_sds = simulated_logs(problem, channels, points, residuals, rng)
            emulation.traces[name] = traces
            emulation.noise_sds.update(noise_sds)
            given = None if self.summary is None else _summarised(self.summary, channels, tables)
            if (likelihood := emulate(points, traces, given, thorough=thorough, seed=study.seed)) is not None:
                emulation.likelihoods[name] = likelihood
        return emulation


def _summarised(summary: Callable, channels: list[Channel], tables: list[np.ndarray]) -> np.ndarray:
    """The user's summaries of the log and of each run."""
    values = [np.exp(t) if c.noise.model == "lognormal" else t for c, t in zip(channels, tables, strict=True)]
    rows = [np.ravel(summary(experiment_series(channels, row))) for row in zip(*values, strict=True)]
    if len({row.size for row in rows}) > 1 or not rows[0].size or not np.isfinite(np.array(rows, float)).all():
        raise JaxcalError(
            "The summary must return equally many finite numbers for the log and for every run. "
            "Correct it. With a store, the runs are kept."
        )
    return np.array(rows, float)


def _posterior(study: Context, rows: np.ndarray, draws: np.ndarray, emulation: _Emulation) -> Posterior:
    """Each draw's output is a nearby run, moved along the runs' linear trend, so it already holds the scatter."""
    points, some = map(features_near(study, rows), (study.history.points[rows], draws[:_N_BAND_DRAWS]))
    metric = whitening(points)
    choices = KDTree(points @ metric).query(some @ metric, 8)[1]
    nearest = choices[np.arange(len(some)), np.arange(len(some)) % 8]
    trend = (some - points[nearest]) @ np.linalg.pinv(points - points.mean(0))
    outputs = [block[rows[nearest]] + trend @ block[rows] for block in study.history.residuals]
    errors = added_errors(study.problem, emulation.noise_sds)
    means, sds = [block.mean(0) for block in outputs], [block.std(0) for block in outputs]
    return Posterior(draws, errors, means, sds, [np.nan] * len(errors))


def _findings(problem: Problem, emulation: _Emulation, odd: list[tuple[str, str]], settled: bool) -> Iterator[Finding]:
    if odd:
        yield unlike_runs(odd)
    elif settled:
        yield finding("converged", reason="emulated_likelihood")
    else:
        yield finding("not_converged", reason="emulated_likelihood")
    likelihoods = list(emulation.likelihoods.values())
    kinds = {(one.summaries, "gaussian" if isinstance(one.density, Moments) else "neural") for one in likelihoods}
    for summaries, density in sorted(kinds):
        yield finding("emulated_likelihood", summaries=summaries, density=density)
    if (power := min((one.power for one in likelihoods), default=1.0)) < 1:
        yield finding("widened", reason="held_out", factor=power**-0.5)
    yield from noise_findings(problem, emulation.noise_sds)
    if len({channel.weight for channel in problem.channels}) > 1:
        yield finding("weights_unused")
