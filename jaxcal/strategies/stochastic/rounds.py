"""A sequential design: each round emulates the runs inside a region, and draws a smaller region from that emulator."""

from typing import NamedTuple

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from jaxcal.model.regression import polynomials
from jaxcal.strategies.history import History
from jaxcal.strategies.posterior.tempering import LogDensity, Tempered, temper
from jaxcal.strategies.stochastic.detection import usable
from jaxcal.strategies.stochastic.region import DesignRegion

_FIRST_SHARE, _ROUND_SHARE = 0.16, 0.12
_MOST_RUNS = 600  # for each parameter and two more; past this, the emulator's error is too small to see
_REPLICATE_EVERY = 8
_N_CANDIDATES = 1500


class Allocation(NamedTuple):
    """How many points a study spends."""

    total: int
    first: int  # spread over the prior
    each_round: int

    @classmethod
    def of(cls, n_affordable: int, n_parameters: int) -> "Allocation":
        unit = n_parameters + 2
        total = min(n_affordable, _MOST_RUNS * unit)
        first = max(round(_FIRST_SHARE * total), min(8 * unit, total // 2), 1)
        return cls(total, first, max(round(_ROUND_SHARE * total), 3 * unit))


class EmulatedTarget(NamedTuple):
    """The density that steers the runs: an emulated posterior, or for a fit one that falls with the expected loss."""

    log_prior: LogDensity
    log_likelihood: LogDensity
    design_power: float  # of the likelihood, in the density that new runs are drawn from
    error: float = np.nan  # of the emulator, in standard deviations of the scatter

    def sample(
        self, power: float, region: DesignRegion, history: History, rng: np.random.Generator, n: int = 0
    ) -> Tempered:
        """At least ``n`` draws with the likelihood to this power, within the region where the emulator has runs."""
        inside = region.distance(history.points) < 1
        log_success = _log_success(history.points[inside], usable(history)[inside])

        def log_density(points: np.ndarray) -> np.ndarray:
            runs = history.domain.snap(points)
            logs = self.log_prior(points) + power * self.log_likelihood(runs) + log_success(runs)
            return np.where(region.distance(runs) < 1, logs, -np.inf)

        n_chains, thin = (n, 3) if n > _N_CANDIDATES else (_N_CANDIDATES // 4, 1)  # many draws are meant to be distinct
        found = temper(rng, region.sample(rng, 8 * n_chains), region.log_prob, log_density, n_chains, thin)
        return found._replace(draws=found.draws[: max(n, _N_CANDIDATES)])


def fewest_runs(n_parameters: int) -> int:
    """With fewer good runs than this, nothing is emulated."""
    return 2 * n_parameters + 8


def rows_in(region: DesignRegion, history: History, rng: np.random.Generator) -> np.ndarray:
    """The good runs inside the region, or the nearest if those are few, in random order.

    Runs are chosen by their inputs alone, so the density of their outputs needs no correction for the design.
    """
    good = np.flatnonzero(usable(history))
    distances = region.distance(history.points[good])
    count = max(np.sum(distances < 1), 3 * fewest_runs(history.points.shape[1]))
    return rng.permutation(good[np.argsort(distances, kind="stable")[:count]])


def with_replicates(draws: np.ndarray, n: int) -> np.ndarray:
    """``n`` points to run. Some come twice, which tells the simulator's scatter from the emulator's error."""
    rows = np.arange(n)
    return draws[rows - (rows % _REPLICATE_EVERY == _REPLICATE_EVERY - 1)]


def _log_success(points: np.ndarray, succeeded: np.ndarray) -> LogDensity:
    """The log-probability that a run succeeds, by logistic regression if that beats a constant on held-out runs.

    A deterministic simulator's ``log_success`` is a wall. Here the log is itself one run that succeeded, so the
    probability of success is a factor of the likelihood.
    """
    if min(succeeded.sum(), np.sum(~succeeded)) >= 4:
        basis = polynomials(points, min(len(points) // 8, 30))
        models = [LogisticRegression(C=strength, solver="newton-cholesky") for strength in (1e-6, 1.0, 100.0)]
        scores = [cross_val_score(one, basis(points), succeeded, cv=4, scoring="neg_log_loss").mean() for one in models]
        if (max(scores) - scores[0]) * len(points) > 3:
            model = models[int(np.argmax(scores))].fit(basis(points), succeeded)
            return lambda x: -np.logaddexp(0, -model.decision_function(basis(x)))
    return lambda x: np.zeros(len(x))
