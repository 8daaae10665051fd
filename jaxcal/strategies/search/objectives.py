"""Alternative objectives for the same runs. Stored runs cost nothing to score again.

A frequency, a delay or a switching time gives the squared residual many local optima. The guides are features of a
record that change smoothly with such parameters, so that a descent on them ends near the true optimum.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from scipy import fft

from jaxcal.model.noise.records import Record
from jaxcal.model.noise.screening import HELD, Screened, screen
from jaxcal.strategies.history import History
from jaxcal.strategies.search.descent import Losses
from jaxcal.strategies.search.loss import Loss

Weighting = Literal["none", "outliers", "growth", "noise"]
Guide = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From simulated records ``(n, m)`` and the measured one to features ``(n, k)`` that vanish where they agree."""

_KNOTS = 128
_DAMPING = 0.5  # moving a free coordinate across its range costs this share of the least loss


class Objectives:
    """The losses of the runs, under the noise seen at the run ``best``, or at the least loss if that is -1."""

    def __init__(
        self, given: History, records: Sequence[Record], loss: Loss | None, weighting: Weighting, best: int
    ) -> None:
        self.raw, self.records, self._weighting = given.costly_part(), records, weighting
        self._judged = best if best >= 0 else int(np.argmin(np.r_[np.inf, given.losses])) - 1
        history = given if self._judged < 0 else self._weighted(given)
        self.fitted = Losses(history.costly_part(), loss)  # each run with its own best free coordinates
        self.series = Losses(self._projected(given, history), loss) if given.free and self._judged >= 0 else self.fitted
        self.reweighted = self.series.history is not given
        self._guides: dict[str, Losses] = {}

    @cached_property
    def _screened(self) -> list[Screened]:
        return screen(self.records, [block[self._judged] for block in self.raw.residuals])

    def guide(self, name: str) -> Losses:
        if name not in self._guides:
            self._guides[name] = Losses(_guided(self.raw, self._screened, name))
        return self._guides[name]

    def _weighted(self, history: History) -> History:
        if self._weighting == "none":
            return history
        return weighted(history, self._screened, self._weighting, self._judged)

    def _projected(self, given: History, history: History) -> History:
        """Without the free coordinates, and without most of the change that they can undo (variable projection).

        Runs that each have their own best values show a kink where those reach a bound, and no slope at all in a
        parameter that one of them mimics. So every run gets the best run's values, and a move from those has a cost.
        """
        points, losses = given.points, history.losses
        best = int(np.argmin(losses))
        columns = [np.flatnonzero(row) for row in given.uses & ~given.costly]
        slopes = [given.free_slopes(b, best, own, 1e-3) for b, own in enumerate(columns)]
        n = self._judged + 1  # the slopes go below the judged run, so that they get its weights
        stacked = tuple(np.vstack([block[:n], one]) for block, one in zip(given.residuals, slopes, strict=True))
        slopes = [block[n:] for block in self._weighted(given._replace(residuals=stacked)).residuals]
        on_bound = ((points < given.lower + 1e-9) | (points > given.upper - 1e-9)) & ~given.costly
        held, damping = on_bound[best], _DAMPING * losses[best] + 1e-100

        def moved(block: np.ndarray, own: np.ndarray, slopes: np.ndarray) -> np.ndarray:
            changes = block[:] - block[best] + (points[best] - points)[:, own] @ slopes
            _, sizes, axes = np.linalg.svd(slopes * ~held[own, None], full_matrices=False)
            return block[best] + changes - changes @ axes.T * (1 - damping / np.hypot(sizes, damping)) @ axes

        while True:
            view = history._replace(residuals=tuple(map(moved, history.residuals, columns, slopes)))
            # A run must not look better than the best by a move past a bound.
            if not (blocked := on_bound[view.losses < losses[best]].any(0) & ~held).any():
                return view.costly_part()
            held = held | blocked


def weighted(history: History, screened: Sequence[Screened], weighting: Weighting, run: int) -> History:
    """Residuals without the samples that show no misfit, then also over the noise's growth, or wholly whitened.

    The records were screened at ``run``. Growth and whitening leave the norm of its residual as it is.
    """
    if weighting == "none" or (weighting != "noise" and all((one.weights == 1).all() for one in screened)):
        return history
    if weighting == "noise":
        blocks = [np.empty_like(block) for block in history.residuals]
        for one in screened:
            blocks[one.record.block][:, one.record.span] = one.whitened(one.record.errors(history.residuals))
        before, after = (sum(one[run] @ one[run] for one in group) for group in (history.residuals, blocks))
        for rows in blocks:
            rows *= np.sqrt(before / after) if after else 1.0
        return history._replace(residuals=tuple(blocks))
    lazy: list[Any] = [_Weighted(block, np.ones(block.shape[1])) for block in history.residuals]
    for one in screened:
        weights = sample_weights(one)
        if weighting == "growth":
            old, new = (np.linalg.norm(one.errors * each) for each in (weights, one.weights))
            weights = one.weights * old / (new or 1.0)
        lazy[one.record.block].weights[one.record.span] = weights
    return history._replace(residuals=tuple(lazy))


def sample_weights(one: Screened) -> np.ndarray:
    """0 for a sample that shows no misfit. Fewer samples make no record weigh less, nor a poor fit look good."""
    return one.counted * _respread(one.record, ~one.wild) / np.sqrt(np.mean(one.kinds != HELD))


class _Weighted:
    """A block of residuals with a weight on each sample. Only the part that is indexed is ever computed."""

    def __init__(self, block: np.ndarray, weights: np.ndarray) -> None:
        self.block, self.weights, self.shape = block, weights, block.shape

    def __getitem__(self, key: Any) -> np.ndarray:
        rows, samples = key if isinstance(key, tuple) else (key, slice(None))
        return self.block[rows, samples] * self.weights[samples]


def _guided(history: History, screened: Sequence[Screened], guide: str) -> History:
    """The history with a guide's features in place of the residuals."""
    parts: list[list[np.ndarray]] = [[] for _ in history.residuals]
    for one in screened:
        record = one.record
        residuals = history.residuals[record.block][:, record.span]
        # What looks like an outlier may be a pulse that is not yet in its place, unless no run comes near its size.
        outputs = (record.measured + residuals)[:, ~one.wild]
        low, high = np.nanmin(outputs), np.nanmax(outputs)
        kept = ~one.wild | (np.abs(record.measured - (low + high) / 2) < 2 * (high - low))
        measured = np.interp(np.arange(len(kept)), np.flatnonzero(kept), record.measured[kept])
        simulated = measured + np.nan_to_num(residuals) * kept
        features = GUIDES[guide](simulated, measured) if len(kept) > 8 else simulated - measured
        parts[record.block].append(np.where(np.isnan(residuals[:, :1]), np.nan, features) * _respread(record, kept))
    return history._replace(residuals=tuple(map(np.hstack, parts)))


def _respread(record: Record, kept: np.ndarray) -> float:
    """A channel is scaled by its spread, which its outliers must not set."""
    if kept.all() or not record.measured[kept].std():
        return 1.0
    return float(record.measured.std() / record.measured[kept].std())


def _energy(simulated: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """The mean, and the root of the cumulative energy over time and over frequency."""

    def curves(series: np.ndarray) -> np.ndarray:
        n, mean = series.shape[-1], series.mean(-1, keepdims=True)
        power = 2 * np.abs(fft.rfft(series - mean, 2 * n)) ** 2 / (2 * n)
        times = np.linspace(0, n - 1, _KNOTS).astype(int)
        frequencies = np.geomspace(1, n, _KNOTS).astype(int)
        energies = (np.cumsum((series - mean) ** 2, -1)[..., times], np.cumsum(power, -1)[..., frequencies])
        return np.concatenate([mean * np.sqrt(n), *(np.sqrt(one / _KNOTS) for one in energies)], axis=-1)

    return curves(simulated) - curves(measured)


def _aligned(simulated: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """The lag at which the overlap is best correlated, and the residual once that lag is taken out."""
    n, ours, theirs = len(measured), simulated - simulated.mean(1, keepdims=True), measured - measured.mean()
    lags = np.arange(-(n // 2), n // 2 + 1)

    def correlate(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return fft.irfft(fft.rfft(one, 2 * n) * fft.rfft(other, 2 * n).conj())[..., lags]

    energies = correlate(ours**2, np.ones(n)) * correlate(np.ones(n), theirs**2)
    matches = correlate(ours, theirs) / np.sqrt(energies.clip(0) + 0.05 * energies.max(1, keepdims=True) + 1e-300)
    rows, places = [], np.arange(n)
    for series, match in zip(simulated, matches, strict=True):
        top = int(np.argmax(match[1:-1])) + 1
        before, peak, after = match[top - 1 : top + 2]
        lag = lags[top] + np.clip((after - before) / (2 * (2 * peak - before - after) or np.inf), -1, 1)
        residual = np.interp(places + lag, places, series, np.nan, np.nan) - measured
        rows.append(np.append(np.nan_to_num(residual) / 3, 10 * lag / n * np.linalg.norm(theirs)))
    return np.array(rows)


def _window(share: float, simulated: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """The start of the record, where an error of phase has not yet built up."""
    return (simulated - measured)[:, : max(round(share * len(measured)), 4)] / np.sqrt(share)


GUIDES: dict[str, Guide] = {
    "energy": _energy,
    "aligned": _aligned,
    "1/12": partial(_window, 1 / 12),
    "1/4": partial(_window, 1 / 4),
}
ROUTES = [["energy"], ["aligned"], ["1/12", "1/4"]]
"""The guides that a restart follows, in turn, before it descends on the residual itself."""
