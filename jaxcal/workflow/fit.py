"""``jaxcal.fit``."""

from collections.abc import Mapping
from typing import Any

from jaxcal.problem.joint import Constraints
from jaxcal.runs.workers.pools import Workers
from jaxcal.workflow.arguments import LossLike, Measured, NoiseLike, Parameters, PathName, SimulatorLike
from jaxcal.workflow.driver import Study
from jaxcal.workflow.result import FitResult
from jaxcal.workflow.strategy import Strategy


def fit(
    simulator: SimulatorLike,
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
    strategy: Strategy | None = None,
) -> FitResult:
    """Find the parameters whose run matches the data best, from few runs.

    The search stops by itself once it has converged, and its first runs do not depend on the budget.

    Args:
        simulator: As in :func:`calibrate`; so are ``parameters``, ``measured``, ``seed``, ``store``,
            ``workers``, ``timeout``, ``progress``, ``start``, ``constraints``, ``weights`` and ``strategy``.
        budget: The most runs in the study. With None there is no limit, and a JAX simulator is fitted by its Jacobian.
        noise: As in :func:`calibrate`. If any is stated, the fit maximises its likelihood.
        loss: What to minimise in place of the s-RMSE or the likelihood: the name of one of
            :data:`jaxcal.losses.LOSSES`, a score such as ``"nse"`` or ``"kge"``, which is brought nearest to its best
            value, or a function ``(measured, simulated)`` that returns a number. That function gets
            arrays in the data's units, ``(T,)`` for one channel and ``(T, R)`` for several, and may use JAX or NumPy.
            It is averaged over experiments, and over channels with different times or weights.

    Returns:
        The best real run. Its ``loss`` is that run's s-RMSE without the samples set aside, whatever was minimised.
    """
    options: dict[str, Any] = {"budget": budget, "seed": seed, "store": store, "start": start, "weights": weights}
    options |= {"noise": noise, "loss": loss, "strategy": strategy, "constraints": constraints}
    with Study(parameters, measured, goal="fit", simulator=simulator, **options) as study:
        study.run(workers=workers, timeout=timeout, progress=progress)
        return study.result()
