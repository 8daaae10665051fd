"""The strategy of ``fit`` for a random simulator: the point whose runs have the least loss on average."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxcal.strategies.stochastic import rounds
from jaxcal.strategies.stochastic.detection import usable
from jaxcal.strategies.stochastic.mean_loss import upper_confidence_bound
from jaxcal.workflow.conclusion import Conclusion
from jaxcal.workflow.findings import finding
from jaxcal.workflow.methods.stochastic.sequential import SequentialDesign, features_near, generator, has_enough_runs
from jaxcal.workflow.strategy import Context, Proposal

if TYPE_CHECKING:
    from jaxcal.problem.loss import SeriesLoss

_FEWEST_REPLICATES, _MOST_REPLICATES = 3, 20
_DESIGN_POWER, _MINIMISING_POWER = 0.25, 8.0


class ExpectedLoss(SequentialDesign):
    """Emulates the mean loss. Its minimum is then run several times, so that the reported loss is not a lucky one.

    Args:
        loss: The s-RMSE by default.
    """

    def __init__(self, loss: "SeriesLoss | None" = None) -> None:
        self.loss = loss

    def propose(self, state: dict[str, Any], study: Context, n_wanted: int, n_left: int) -> Proposal:
        history = study.history
        total = len(history.made) + n_left
        n_replicates = int(np.clip(total // 12, _FEWEST_REPLICATES, _MOST_REPLICATES))
        if n_left > n_replicates:
            proposal = super().propose(state, study, n_wanted, n_left - n_replicates)
            if len(proposal.points):  # type: ignore[arg-type]
                return proposal._replace(state={**proposal.state, "estimate": None})
        if len(history.pending) or state.get("estimate"):
            return Proposal([], state)
        estimate = self._minimum(state, study)
        return Proposal([estimate] * n_replicates, {**state, "estimate": estimate.tolist()}, "replicate")

    def conclude(self, state: dict[str, Any], study: Context) -> Conclusion:
        history = study.history
        good = np.flatnonzero(usable(history))
        distances = np.abs(history.points[good] - (state.get("estimate") or self._minimum(state, study))).max(1)
        rows = good[distances <= distances.min() + 1e-9]
        losses = self._losses(study, rows)
        typical = int(rows[np.argmin(np.abs(losses - losses.mean()))])
        if len(rows) < 2 or not has_enough_runs(study):
            return Conclusion(False, [finding("not_converged", reason="fit")], typical, random=True)
        region = self._region(state, study)
        converged = self._has_settled(study, region, self._round(study, region))
        error = losses.std(ddof=1) / np.sqrt(len(rows))
        findings = [
            finding("converged", reason="expected_loss") if converged else finding("not_converged", reason="fit"),
            finding("expected_loss", mean=losses.mean(), error=error, n_runs=len(rows)),
        ]
        return Conclusion(converged, findings, typical, random=True)

    def _target(self, study: Context, rows: np.ndarray, rng: np.random.Generator) -> rounds.EmulatedTarget:
        features = features_near(study, rows)
        cost = upper_confidence_bound(features(study.history.points[rows]), self._losses(study, rows))
        return rounds.EmulatedTarget(
            lambda x: np.where(study.problem.space.prior.log_density(x) > -np.inf, 0.0, -np.inf),
            lambda x: -cost(features(x)) / _DESIGN_POWER,  # runs inform most one sd above the least mean loss
            _DESIGN_POWER,
        )

    def _minimum(self, state: dict[str, Any], study: Context) -> np.ndarray:
        history, rng = study.history, generator(study)
        if not has_enough_runs(study):
            return history.points[np.argmin(history.losses)]
        region = self._region(state, study)
        target = self._target(study, rounds.rows_in(region, history, rng), rng)
        draws = target.sample(_MINIMISING_POWER, region, history, rng).draws
        return history.domain.snap(draws[np.argmax(target.log_likelihood(draws))])

    def _losses(self, study: Context, rows: np.ndarray) -> np.ndarray:
        if self.loss is None:
            return study.history.losses[rows]
        losses = self.loss.of_runs(study.history.residuals, rows)
        return losses.clip(max=losses[np.isfinite(losses)].max())
