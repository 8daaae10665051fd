"""What a strategy knows when it proposes runs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxcal.model.domain import Domain

_VALUES_AT_ONCE = 2**18


class FreeCoordinates(NamedTuple):
    """The last coordinates, which act on a stored output, as a logger's shift does. A finished point has its best."""

    n: int
    residuals: Callable[[int, int, np.ndarray], np.ndarray]  # of a block and a row, with those of some points (k, p)


class History(NamedTuple):
    """Finished and pending points of a study, in the order they finished.

    Coordinates are affine in each parameter or its logarithm, and put the bulk of the prior in [0, 1].
    Only an unbounded prior has limits outside that range.
    """

    points: np.ndarray  # (n, p)
    residuals: tuple[np.ndarray, ...]  # for each experiment (n, m): simulated less measured, scaled; NaN rows failed
    pending: np.ndarray  # (k, p)
    uses: np.ndarray  # (n_experiments, p), bool: the parameters that each experiment depends on
    lower: np.ndarray  # (p,)
    upper: np.ndarray  # (p,)
    start: np.ndarray  # (p,)
    zero: np.ndarray | None = None  # (p,): the coordinate of the value 0, and NaN on a log scale
    domain: Domain = Domain()  # whole numbers, choices, periods and constraints
    free: FreeCoordinates | None = None

    @property
    def costly(self) -> np.ndarray:
        """A mask of the coordinates in which a change takes a new run."""
        return np.arange(len(self.start)) < len(self.start) - (self.free.n if self.free else 0)

    @property
    def most_used(self) -> int:
        """The most costly coordinates that any one experiment depends on."""
        return int(self.uses[:, self.costly].sum(1).max())

    @property
    def losses(self) -> np.ndarray:
        """The norm of each point's residuals, and infinity where a run failed."""
        squares = self.squared_distances()
        return np.where(np.isnan(squares), np.inf, np.sqrt(squares))

    def squared_distances(self, row: int | None = None) -> np.ndarray:
        """From each point's residuals to those of one row, or to zero. They are NaN where a run failed."""
        squares = np.zeros(len(self.points))
        for block in self.residuals:
            step = max(_VALUES_AT_ONCE // block.shape[1], 1)
            for rows in (slice(start, start + step) for start in range(0, len(squares), step)):
                part = block[rows] if row is None else block[rows] - block[row]
                squares[rows] += np.einsum("nm,nm->n", part, part)
        return squares

    def costly_part(self) -> "History":
        """Without the free coordinates."""
        if self.free is None:
            return self
        arrays: dict[str, Any] = {
            name: one[..., self.costly] for name, one in self._asdict().items() if isinstance(one, np.ndarray)
        }
        return self._replace(**arrays, free=None)

    def residuals_at(self, rows: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
        """Each block of these good rows, with the free coordinates of the points."""
        blocks = [block[rows] for block in self.residuals]
        for b, i in np.ndindex(len(blocks), len(rows)) if self.free else ():
            blocks[b][i] = self.free.residuals(b, rows[i], points[[i]])[0]  # type: ignore[union-attr]
        return blocks

    def free_slopes(self, block: int, row: int, columns: np.ndarray, steps: np.ndarray | float) -> np.ndarray:
        """Of a good run's residuals in some free coordinates, ``(q, m)``, over these steps to either side."""
        if self.free is None or not len(columns):
            return np.empty((0, self.residuals[block].shape[1]))
        moves = np.eye(len(self.start))[columns] * np.reshape(steps, (-1, 1))
        ends = np.vstack([self.points[row] + moves, self.points[row] - moves]).clip(self.lower, self.upper)
        rises, runs = (np.subtract(*np.split(one, 2)) for one in (self.free.residuals(block, row, ends), ends))
        return rises / runs.sum(1, keepdims=True)

    @property
    def made(self) -> np.ndarray:
        """The finished points, and then the pending ones."""
        return np.vstack([self.points, self.pending])

    def only(self, rows: np.ndarray, pending: np.ndarray) -> "History":
        """With some of the finished points, and some of the pending ones."""
        whole = self.free
        free = whole and whole._replace(residuals=lambda block, row, points: whole.residuals(block, rows[row], points))
        residuals = tuple(block[rows] for block in self.residuals)
        return self._replace(points=self.points[rows], residuals=residuals, pending=self.pending[pending], free=free)

    def choosing(self, x: np.ndarray) -> "History":
        """With bounds that hold every choice as it is in ``x``, so that no experiment depends on it."""
        lower, upper, uses = self.lower.copy(), self.upper.copy(), self.uses.copy()
        for j in self.domain.choices:
            (lower[j], upper[j]), uses[:, j] = self.domain.cells[j].ends(x[j]) + np.array([1e-9, -1e-9]), False
        return self._replace(lower=lower, upper=upper, uses=uses)

    def around(self, x: np.ndarray) -> "History":
        """As an emulator near ``x`` must see it: with the choices held, and each period cut opposite ``x``."""
        held, wrap, periodic = self.choosing(x), self.domain.wrap, list(self.domain.periodic)
        held.lower[periodic], held.upper[periodic] = x[periodic] - 0.5, x[periodic] + 0.5
        return held._replace(points=wrap(self.points, x), pending=wrap(self.pending, x))
