"""``jaxcal.fit``."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from jaxcal.problem.joint import Constraints
from jaxcal.runs.workers.pools import Workers
from jaxcal.workflow.arguments import (
    LossLike,
    Measured,
    NoiseLike,
    Parameters,
    PathName,
    RunSource,
    SimulatorLike,
)
from jaxcal.workflow.driver import run_study
from jaxcal.workflow.methods.choice import Alias, Method
from jaxcal.workflow.result import FitResult
from jaxcal.workflow.strategy import Strategy

if TYPE_CHECKING:  # it loads JAX
    from jaxcal.workflow.emulator import EmulatorLike


def fit(
    simulator: SimulatorLike | None,
    parameters: Parameters,
    measured: Measured,
    *,
    budget: int | None = 200,
    seed: int = 0,
    store: PathName | None = None,
    workers: Workers = 1,
    timeout: float | None = None,
    progress: bool = True,
    start: Mapping[str, Any] | None = None,
    constraints: Constraints | None = None,
    weights: Mapping[str, float] | None = None,
    noise: NoiseLike | None = None,
    loss: LossLike | None = None,
    method: Method | Alias = None,
    runs: RunSource | None = None,
    emulator: "EmulatorLike | None" = None,
    strategy: Strategy | None = None,
) -> FitResult:
    """Find the parameters whose run matches the data best, from few runs.

    The search stops by itself once it has converged, and its first runs do not depend on the budget.

    Args:
        simulator: As in :func:`calibrate`; so are ``parameters``, ``measured``, ``seed``, ``store``,
            ``workers``, ``timeout``, ``progress``, ``start``, ``constraints``, ``weights``, ``runs``, ``emulator`` and
            ``strategy``.
        budget: The most runs to make. With None there is no limit, and a JAX simulator is fitted by its Jacobian.
        noise: As in :func:`calibrate`. If any is stated, the fit maximises its likelihood.
        loss: What to minimise in place of the s-RMSE or the likelihood: the name of one of
            :data:`jaxcal.losses.LOSSES`, a score such as ``"nse"`` or ``"kge"``, which is brought nearest to its best
            value, or a function ``(measured, simulated)`` that returns a number. That function gets
            arrays in the data's units, ``(T,)`` for one channel and ``(T, R)`` for several, and may use JAX or NumPy.
            It is averaged over experiments, and over channels with different times or weights.
        method: As in :func:`calibrate`, but with an optimiser in place of a sampler: "powell", "hill-climb" or
            "gradient". These minimise the s-RMSE whatever the noise, or a ``loss`` that JAX can trace.

    Returns:
        The best real run. Its ``loss`` is that run's s-RMSE without the samples set aside, whatever was minimised.
    """
    options: dict[str, Any] = {"budget": budget, "seed": seed, "store": store, "start": start, "weights": weights}
    options |= {"noise": noise, "loss": loss, "constraints": constraints, "runs": runs}
    options |= {"method": method, "emulator": emulator, "strategy": strategy}
    running = {"workers": workers, "timeout": timeout, "progress": progress}
    return run_study(simulator, parameters, measured, running, goal="fit", **options)[1]
