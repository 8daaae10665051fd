"""``jaxcal.fit``."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from jaxcal.runs.pools import Workers
from jaxcal.workflow.result import FitResult
from jaxcal.workflow.study import Study


def fit(
    simulator: Any,
    parameters: Mapping[str, Any],
    measured: Any,
    *,
    budget: int = 200,
    seed: int = 0,
    store: str | PathLike[str] | None = None,
    workers: Workers = 1,
    timeout: float | None = None,
    progress: bool = True,
    start: Mapping[str, float] | None = None,
    weights: Mapping[str, float] | None = None,
    noise: Any = None,
    loss: Any = None,
) -> FitResult:
    """Find the parameters whose run matches the data best, from few runs. Arguments are as in :func:`calibrate`."""
    options: dict[str, Any] = {"budget": budget, "seed": seed, "store": store, "start": start, "weights": weights}
    with Study(parameters, measured, goal="fit", simulator=simulator, noise=noise, loss=loss, **options) as study:
        study.run(workers=workers, timeout=timeout, progress=progress)
        return study.result()
