"""``jaxcal losses``: every loss between two logs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxcal.errors import JaxcalError

if TYPE_CHECKING:
    import numpy as np

    from jaxcal.data.series import Series

_MOST_CELLS = 10_000**2  # of a warping table; more would take minutes


def losses(
    measured: Annotated[Path, typer.Argument(metavar="A", help="The reference log.", show_default=False)],
    simulated: Annotated[Path, typer.Argument(metavar="B", help="The log to judge.", show_default=False)],
    time: Annotated[str | None, typer.Option(help="The column of times in both.")] = None,
    channel: Annotated[list[str] | None, typer.Option(help="A channel to compare. Default: all in common.")] = None,
    band: Annotated[int | None, typer.Option(min=0, help="The greatest shift in samples for warping losses.")] = None,
    gamma: Annotated[float, typer.Option(help="The smoothing of soft-DTW and DILATE.")] = 0.01,
) -> None:
    """Print every loss between two logs, channel by channel.

    B is interpolated to the times of A that it spans.
    """
    from jaxcal.cli.terminal import say, show_table
    from jaxcal.data.readers import read_series

    first, second = (read_series(path, time=time, channels=channel or None) for path in (measured, simulated))
    twins = {name.casefold(): name for name in second} | {name: name for name in second}
    shared = {name: twin for name in first if name != "time" and (twin := twins.get(name, twins.get(name.casefold())))}
    if not shared:
        raise JaxcalError(
            f"{measured} has the columns {list(first)} and {simulated} has {list(second)}. "
            "Give the channels to compare the same name in both."
        )
    pairs = {name: _align(first, name, second, twin) for name, twin in shared.items()}
    columns = _losses(list(pairs.values()), band, gamma)
    rows = [[loss, *(column[loss] for column in columns)] for loss in columns[0]]
    show_table(["loss", *pairs], [*rows, ["samples", *(len(y) for y, _ in pairs.values())]])
    if any("skipped" in row for row in rows):
        widest = _MOST_CELLS // (2 * max(len(y) for y, _ in pairs.values()))
        say(f"These logs are too long to warp freely. For the skipped losses, pass --band {widest} or less.")


def _align(first: "Series", name: str, second: "Series", twin: str) -> tuple["np.ndarray", "np.ndarray"]:
    import numpy as np

    from jaxcal.data.axis import axis_of
    from jaxcal.data.series import resample, times_of

    known = ~np.isnan(second[twin])
    judged = {"time": times_of(second, axis_of(first))[known], twin: second[twin][known]}
    start, end = judged["time"][[0, -1]]
    spanned = ~np.isnan(first[name]) & (first["time"] >= start) & (first["time"] <= end)
    if not spanned.any():
        raise JaxcalError(
            f"{name!r} runs from {start:g} to {end:g} in B, and A has no sample there: its times run from "
            f"{first['time'][0]:g} to {first['time'][-1]:g}. Put both logs on one clock."
        )
    return first[name][spanned], resample(judged, twin, first["time"][spanned])


def _losses(pairs: list[tuple["np.ndarray", "np.ndarray"]], band: int | None, gamma: float) -> list[dict[str, Any]]:
    from inspect import signature

    import jax

    from jaxcal.losses import LOSSES
    from jaxcal.numerics.precision import float64
    from jaxcal.numerics.threads import side_by_side

    @jax.jit
    def affordable(y: jax.Array, z: jax.Array) -> dict[str, jax.Array]:
        too_long = len(y) * (len(y) if band is None else min(len(y), 2 * band)) > _MOST_CELLS
        values = {}
        for name, loss in LOSSES.items():
            options = {k: v for k, v in (("band", band), ("gamma", gamma)) if k in signature(loss).parameters}
            if not (too_long and "band" in options):
                values[name] = loss(y, z, **options)
        return values

    with float64():
        found = side_by_side(lambda pair: affordable(*pair), pairs)
    return [{name: float(values[name]) if name in values else "skipped" for name in LOSSES} for values in found]
