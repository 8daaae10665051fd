"""The strategy of ``calibrate`` where every parameter is discrete, so that the runs themselves give the posterior."""

from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from jaxcal.model.noise.likelihood import ErrorModel
from jaxcal.strategies import search
from jaxcal.strategies.posterior.free import weighted_draws
from jaxcal.strategies.records import error_model, likeliest
from jaxcal.workflow.conclusion import N_DRAWS, Conclusion
from jaxcal.workflow.findings import finding
from jaxcal.workflow.methods.adaptive.posterior import AdaptivePosterior
from jaxcal.workflow.methods.evidence import evidence_fields
from jaxcal.workflow.strategy import Context, Proposal

_NEGLIGIBLE = 7.0  # nats below the most probable point
_MANY = 20  # probable points for each integer; an emulator then costs fewer runs than their neighbours


class Enumeration:
    """Searches, and then runs every neighbour of every probable point. A wide posterior is left to the emulator."""

    def __init__(self, emulated: AdaptivePosterior) -> None:
        self.emulated = emulated
        self._weighed: dict[int, ErrorModel] = {}

    def propose(self, state: dict[str, Any], study: Context, n_wanted: int, n_left: int) -> Proposal:
        history, searching = study.history, search.SearchState(**state.get("search", {}))
        if "posterior" in state:
            return self.emulated.propose(state, study, n_wanted, n_left)
        if not searching.converged:
            searching, points = self.emulated.search(searching, study, n_wanted)
            state = {"search": searching._asdict()}
            if not searching.converged:
                return Proposal(points, state)
        logs = _log_posterior(study, self._errors(study))
        if np.sum(logs > logs.max() - _NEGLIGIBLE) > _MANY * len(history.domain.integers) > 0:
            return self.emulated.propose(state, study, n_wanted, n_left)
        return Proposal(_frontier(study, logs)[:n_wanted], state, "neighbours")

    def conclude(self, state: dict[str, Any], study: Context) -> Conclusion:
        if "posterior" in state:
            return self.emulated.conclude(state, study)
        errors = self._errors(study)
        logs, searched = _log_posterior(study, errors), search.SearchState(**state.get("search", {})).converged
        whole = searched and not len(study.history.pending) and not len(_frontier(study, logs))
        rng, best, points = np.random.default_rng(study.seed), int(logs.argmax()), study.history.points
        if study.history.free:
            points, logs = weighted_draws(rng, study.history, errors, study.problem.space.prior, logs)
        draws = rng.permutation(points[np.searchsorted(softmax(logs).cumsum(), (np.arange(N_DRAWS) + 0.5) / N_DRAWS)])
        ending = finding("converged", reason="enumerated") if whole else finding("not_converged", reason="untried")
        evidence = evidence_fields(study.problem, logsumexp(logs) if whole else np.nan, 0.0)
        return Conclusion(whole, [ending], best, draws, evidence)

    def _errors(self, study: Context) -> ErrorModel:
        """The error model at the likeliest run, which is cached until another run takes its place."""
        records, history = study.problem.records, study.history
        if (row := likeliest(records, history).judged) not in self._weighed:
            self._weighed = {row: error_model(study.seed, records, history, row)}
        return self._weighed[row]


def _log_posterior(study: Context, errors: ErrorModel) -> np.ndarray:
    """The likelihood of each finished point times its prior probability. A repeated point counts once."""
    history, domain, points = study.history, study.history.domain, study.history.costly_part().points
    volumes = np.log([domain.widths(x) for x in points]).sum(1)
    logs = errors.log_likelihood(history.residuals) + study.problem.space.prior.log_density(history.points)
    return np.where(domain.is_new(points, points[:0]), logs + volumes, -np.inf)


def _frontier(study: Context, logs: np.ndarray) -> np.ndarray:
    """The neighbours of probable points that have no run, those of the most probable first."""
    history, domain = study.history, study.history.domain
    probable = history.points[np.argsort(-logs)[: np.sum(logs > logs.max() - _NEGLIGIBLE)]]
    points = np.vstack([domain.neighbours(x, list(domain.cells), pairs=True) for x in probable])
    return points[domain.is_new(points[:, history.costly], history.made[:, history.costly])]
