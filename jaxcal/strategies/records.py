"""The errors of a history's runs: a rough likelihood to search by, and the error model at one run."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcal.model.noise.likelihood import ErrorModel
from jaxcal.model.noise.linear import Slopes
from jaxcal.model.noise.records import Record
from jaxcal.model.noise.screening import Screened, screen
from jaxcal.model.prior import PRIOR_PRECISION
from jaxcal.strategies.history import History

NEARLY_AS_GOOD = 10.0  # nats
_VALUES_AT_ONCE = 2**20


def plain_records(history: History) -> list[Record]:
    """One evenly sampled record for each block, for a history that comes with no data."""
    sizes = [block.shape[1] for block in history.residuals]
    return [Record(b, slice(0, n), np.arange(n), np.zeros(n), channel=str(b)) for b, n in enumerate(sizes)]


def rough_log_likelihoods(screened: Sequence[Screened], blocks: Sequence[np.ndarray]) -> np.ndarray:
    """Of each row of residuals, and minus infinity for a failed run."""
    scores = np.zeros(len(blocks[0]))
    for one in screened:
        rows = blocks[one.record.block][:, one.record.span]
        parts = np.array_split(rows, 1 + rows.size // _VALUES_AT_ONCE)
        scores += np.concatenate([one.rough_log_likelihood(part / one.record.factor) for part in parts])
    return np.where(np.isnan(scores), -np.inf, scores)


class Likeliest(NamedTuple):
    screened: list[Screened]
    scores: np.ndarray  # each finished point's rough log-likelihood
    judged: int  # the point that the records were held against


def likeliest(records: Sequence[Record], history: History) -> Likeliest:
    """The records held against the finished point that is then the likeliest."""
    best = int(np.argmin(history.losses))
    for _ in range(6):
        screened = screen(records, [block[best] for block in history.residuals])
        scores = rough_log_likelihoods(screened, history.residuals)
        judged, best = best, int(np.argmax(scores))
        if scores[judged] == scores[best]:
            break
    return Likeliest(screened, scores, judged)


def probable(records: Sequence[Record], history: History) -> list[int]:
    """The finished points that are likely enough to matter to a posterior."""
    scores = likeliest(records, history).scores
    return np.flatnonzero(scores > scores.max() - NEARLY_AS_GOOD).tolist()


def error_model(
    seed: int,
    records: Sequence[Record],
    history: History,
    row: int,
    n_known: int | None = None,
    earlier: Mapping[str, Any] | None = None,
) -> ErrorModel:
    """At one good run, with slopes from the first ``n_known`` runs. ``earlier`` is the state of that same model."""
    slopes = [slopes_at(history, b, row, n_known) for b in range(len(history.uses))]
    residuals = [block[row] for block in history.residuals]
    x, known = history.points[row], history.points[:n_known, history.costly]

    def can_reach(step: np.ndarray) -> bool:
        target = x + step / np.sqrt(PRIOR_PRECISION)
        nearest = np.argmin(np.sum((known - target[history.costly]) ** 2, axis=1))
        return bool(np.isfinite(history.losses[nearest]) and history.domain.allows(target[None])[0])

    linear = as_slopes(slopes, history.uses, x, (history.lower, history.upper), history.costly)
    are_rough = bool(np.isfinite(history.losses[:n_known]).sum() < history.most_used + 4)
    return ErrorModel(
        [seed, row], records, residuals, linear._replace(can_reach=can_reach, are_rough=are_rough), earlier
    )


def as_slopes(
    blocks: list[np.ndarray], uses: np.ndarray, x: np.ndarray, box: tuple[np.ndarray, np.ndarray], costly: Any = True
) -> Slopes:
    """From each block's slopes at ``x``, in the coordinates that it uses. The blocks are scaled in place."""
    for block in blocks:
        block /= np.sqrt(PRIOR_PRECISION)
    return Slopes(blocks, uses, np.subtract(box, x) * np.sqrt(PRIOR_PRECISION), np.flatnonzero(uses.all(0) & costly))


def slopes_at(history: History, block: int, row: int, n_known: int | None = None) -> np.ndarray:
    """Of a block's residuals in the coordinates that it uses. A logger's are exact; the others come from near runs."""
    columns, residuals, x = np.flatnonzero(history.uses[block]), history.residuals[block], history.points[row]
    is_costly, steps = history.costly[columns], (history.domain.wrap(history.points[:n_known], x) - x)[:, columns]
    slopes = np.zeros((len(columns), residuals.shape[1]))
    slopes[~is_costly] = history.free_slopes(block, row, columns[~is_costly], 1e-3)
    good = ~np.isnan(residuals[:n_known, 0]) & history.domain.same_choices(history.points[:n_known], x)
    squares = np.where(good, np.sum(steps[:, is_costly] ** 2, axis=1), np.inf)
    rows = np.argsort(squares)[: min(6 * is_costly.sum() + 20, good.sum())]
    weights = 1 / (squares[rows] + 1e-4)  # a plane's error grows with the square of the distance
    mixing = np.linalg.pinv(weights[:, None] * steps[rows][:, is_costly], 1e-9) * weights
    free = slopes[~is_costly]
    for some in np.array_split(np.arange(residuals.shape[1]), 1 + len(rows) * residuals.shape[1] // _VALUES_AT_ONCE):
        part = slice(some[0], some[-1] + 1) if some.size else slice(0)
        changes = residuals[rows, part] - residuals[row, part] - steps[rows][:, ~is_costly] @ free[:, part]
        slopes[is_costly, part] = mixing @ changes
    return slopes
