"""The strategy of one design and one emulator, which is trained on the runs or given ready."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcal.analysis import check_emulator
from jaxcal.errors import checked_count
from jaxcal.numerics.precision import float64
from jaxcal.workflow.conclusion import Conclusion
from jaxcal.workflow.emulator import Emulator, EmulatorLike
from jaxcal.workflow.emulator.train import MIN_RUNS
from jaxcal.workflow.findings import Finding, finding
from jaxcal.workflow.methods.algorithms.strategy import CHECK, Solution, SolvedOnce, solve_on
from jaxcal.workflow.methods.one_design.confirmation import bears_out
from jaxcal.workflow.methods.one_design.emulators import adopt, emulated, stacked, train
from jaxcal.workflow.strategy import Context


class OnOneEmulator(SolvedOnce):
    """Spends the budget on one design, less a run at the estimate. Given an emulator or runs, it has no design."""

    phase = "design"

    def __init__(self, algorithm: str, options: Mapping[str, Any], emulator: EmulatorLike, runs_given: bool) -> None:
        super().__init__(algorithm, options)
        self.model, self.trained = emulator, emulator if isinstance(emulator, Emulator) else None
        self.needs_runs = self.trained is None and not runs_given

    def design_size(self, study: Context, n_made: int, n_left: int) -> int:
        least, cost = max(MIN_RUNS, study.history.most_used + 2) + 1, len(study.problem.cases)
        checked_count("The budget", (len(study.history.points) + n_left) * cost, least * cost)
        return n_made + n_left - 1

    def n_learnt_from(self, study: Context) -> int:
        return 0 if self.trained else sum(run.job.phase != CHECK for run in study.evaluations.runs)

    def solve(self, study: Context) -> Solution:
        if self.trained is None:
            self.emulators = train(study.evaluations, self.model, study.seed, from_prior=self.needs_runs)
        else:
            self.emulators = adopt(study.problem, self.trained)
        with float64():
            self.forward = emulated(study.evaluations, self.emulators)
        return solve_on(self.forward, self.algorithm or "smc", self.options, study.seed)

    def checked(self, study: Context, solution: Solution, row: int | None) -> Conclusion:
        conclusion, (findings, settings) = solution.conclusion, self._judged(study, solution, row)
        is_refuted = findings[0].kind == "not_converged"
        findings += [one for one in conclusion.findings if not (is_refuted and one.kind == "converged")]
        converged = conclusion.converged and not is_refuted
        return conclusion._replace(converged=converged, findings=findings, settings={**settings, **conclusion.settings})

    def _judged(self, study: Context, solution: Solution, check: int | None) -> tuple[list[Finding], dict[str, Any]]:
        """Findings and settings on the emulator, and on how it compares with the run at the estimate."""
        problem, forward, emulator = study.problem, self.forward, self.emulators[0].emulator
        findings = [finding("one_emulator", name=emulator.name, n_runs=emulator.n_runs)]
        prior = problem.space.design(1024, 0)
        if (covered := np.mean(np.all((prior >= forward.box[0]) & (prior <= forward.box[1]), axis=1))) < 0.7:
            findings.append(finding("prior_cut", share=covered))
        settings = {"emulator": emulator.name, "confirmed": False}
        if check is None:
            return [finding("unconfirmed"), *findings], settings
        if not np.isfinite(study.history.losses[check]):
            return [finding("not_converged", reason="check_failed"), finding("unconfirmed"), *findings], settings
        with float64():
            held_out = stacked(self.emulators, lambda emulator: emulator.predict(emulator.held_out_inputs))
            real = np.concatenate(study.evaluations.simulated(check))
            modelled = forward.run(solution.estimate[None])[0]
            vectors = [problem.residual_map(v) for v in (real, modelled, held_out - forward.errors, held_out)]
            compared = _compare(np.zeros(len(real)), *vectors)
            point = study.history.points[check].clip(*forward.box)
            if not bears_out(forward, solution.fit, point, vectors[0]):
                findings.insert(0, finding("not_converged", reason="emulator"))
        figures = {name: float(getattr(compared, name)) for name in compared._fields[:4]}
        findings.append(finding("emulator_check", loss=study.evaluations.losses[check], **figures))
        return findings, settings | {"confirmed": True} | figures


@jax.jit
def _compare(*vectors: Any) -> Any:
    return check_emulator(lambda one, other: jnp.linalg.norm(one - other), *vectors)
