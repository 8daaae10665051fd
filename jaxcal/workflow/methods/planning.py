"""From a study's method to the strategy that carries it out. Each is imported on use, since most need no JAX."""

from typing import Any, NamedTuple

from jaxcal.errors import JaxcalError
from jaxcal.problem import Problem
from jaxcal.runs.simulators.base import Adapter
from jaxcal.workflow.methods.adaptive.least_squares import LeastSquares
from jaxcal.workflow.methods.catalogue import configured, is_optimiser
from jaxcal.workflow.methods.choice import Adaptive, Direct, Method, OneDesign
from jaxcal.workflow.methods.stochastic.detector import RandomnessDetector
from jaxcal.workflow.strategy import Strategy


class Plan(NamedTuple):
    """A method, and all else that decides a study's strategy."""

    method: Method
    problem: Problem
    is_fit: bool
    loss: Any
    has_budget: bool
    runs_given: bool

    @property
    def searches(self) -> bool:
        """Whether the strategy rests on the default search, which fits the loggers' unknowns to each run."""
        is_unhurried = self.method == Direct() and (self.is_fit or bool(self.problem.units))
        return isinstance(self.method, Adaptive) or is_unhurried

    def check(self, has_simulator: bool) -> None:
        """Refuse arguments that do not go together."""
        method, units = self.method, self.problem.units
        if units and not (method in (Adaptive(), Direct()) and self.loss is None):
            raise JaxcalError(
                f"{next(iter(units.spreads))!r} varies, so the study needs a simulator. "
                "It takes no method but the plain default, and no emulator or loss. Change that, or remove varies."
            )
        if self.loss is not None and not self.is_fit:
            raise JaxcalError('A calibration follows its noise model, and takes no loss. Use goal="fit", or remove it.')
        if isinstance(method, Adaptive):
            if not self.has_budget:
                raise JaxcalError("The adaptive method needs a simulator and a budget. Give both, or remove method=.")
            if self.is_fit and method != Adaptive():
                raise JaxcalError("The settings of the adaptive method are those of a calibration. Remove them.")
        elif isinstance(method, OneDesign | Direct):
            if self.is_fit and method.algorithm and not is_optimiser(method.algorithm):
                raise JaxcalError(f'{method.algorithm!r} is a sampler. Use calibrate, or an optimiser like "powell".')
            if self.loss is not None and "loss" in method.options:
                raise JaxcalError("The loss is given twice. Remove it from the method's options.")
        elif self.is_fit and _is_emulated_likelihood(method):
            raise JaxcalError("EmulatedLikelihood calibrates. Remove it: a fit notices a random simulator itself.")
        elif self.loss is not None:
            raise JaxcalError("A strategy of your own chooses its loss itself. Remove loss=.")
        if isinstance(method, Direct) and self.has_budget:
            raise JaxcalError("The direct method calls the simulator thousands of times. Allow that with budget=None.")
        if isinstance(method, Direct) and not has_simulator:
            raise JaxcalError("The budget may be None only if jaxcal can call the simulator. Give one, or a budget.")
        if isinstance(method, OneDesign) and not (self.has_budget or self.runs_given or method.trained):
            raise JaxcalError("An emulator needs runs to learn from. Give a budget or runs=, or remove emulator=.")

    def strategy(self, simulator: Adapter | None) -> Strategy:
        method = self.method
        if self.searches:
            return self._searching(simulator) if self.has_budget else self._without_budget(simulator)
        if not isinstance(method, OneDesign | Direct):
            assert isinstance(method, Strategy)
            return method
        from jaxcal.workflow.methods.algorithms.dispatch import check_functions, check_settings
        from jaxcal.workflow.methods.direct.strategy import DirectSampling
        from jaxcal.workflow.methods.one_design.strategy import OnOneEmulator

        options = method.options | ({} if self.loss is None else {"loss": self.loss})
        check_functions(self.problem, options)
        if method.algorithm and method.options:
            check_settings(self.problem, configured(method.algorithm, method.options, in_python=False))
        if isinstance(method, Direct):
            return DirectSampling(method.algorithm, options)
        algorithm = method.algorithm or ("powell" if self.is_fit else "smc")
        return OnOneEmulator(algorithm, options, method.emulator, self.runs_given)

    def _searching(self, simulator: Adapter | None) -> Strategy:
        if self.problem.units:
            from jaxcal.workflow.methods.adaptive.population import PopulationRounds

            return PopulationRounds(self.problem, self.is_fit)
        return self._fit(simulator) if self.is_fit else self._calibration(simulator)

    def _without_budget(self, simulator: Adapter | None) -> Strategy:
        from jaxcal.workflow.methods.curvature.unlimited import Unhurried, unlimited_fit

        search = self._searching(simulator)
        return Unhurried(search) if self.problem.units else unlimited_fit(search, self.loss, simulator)

    def _fit(self, simulator: Adapter | None) -> Strategy:
        least_squares = LeastSquares(self.problem, self.loss)

        def expected_loss() -> Strategy:
            from jaxcal.workflow.methods.stochastic.expected_loss import ExpectedLoss

            return ExpectedLoss(least_squares.loss)

        return RandomnessDetector(least_squares, expected_loss, simulator)

    def _calibration(self, simulator: Adapter | None) -> Strategy:
        from jaxcal.workflow.methods.adaptive.enumeration import Enumeration
        from jaxcal.workflow.methods.adaptive.posterior import AdaptivePosterior

        problem = self.problem
        if simulator is None or not simulator.takes_seed:  # a random simulator's scatter may be all the noise there is
            problem.check_noise_can_be_learnt()

        def emulated_likelihood() -> Strategy:
            from jaxcal.workflow.methods.stochastic.emulated_likelihood import EmulatedLikelihood

            return EmulatedLikelihood()

        assert isinstance(self.method, Adaptive)
        adaptive = AdaptivePosterior(problem, self.method)
        is_discrete = 0 < len(problem.space.domain.cells) == problem.n_inputs
        return RandomnessDetector(Enumeration(adaptive) if is_discrete else adaptive, emulated_likelihood, simulator)


def _is_emulated_likelihood(method: Method) -> bool:
    from jaxcal.workflow.methods.stochastic.emulated_likelihood import EmulatedLikelihood

    return isinstance(method, EmulatedLikelihood)
