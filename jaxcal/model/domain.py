"""Which coordinates stand for a possible run: whole numbers, choices, periods and constraints."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

SAME_POINT = 1e-11  # coordinates come back from values with rounding errors
_MOST_PAIRED = 6  # coordinates


@dataclass(frozen=True)
class Cells:
    """A discrete coordinate. Every point of a cell stands for its centre."""

    centres: np.ndarray  # (k,)
    edges: np.ndarray  # (k + 1,)
    masses: np.ndarray  # (k,): the prior probabilities
    ordered: bool  # an integer's neighbouring cells give similar outputs, and a choice's need not

    def index(self, x: Any) -> Any:
        return np.searchsorted(self.edges[1:-1], x)

    def ends(self, x: Any) -> np.ndarray:
        """The edges ``(2, ...)`` of the cells that hold ``x``."""
        return self.edges[np.add.outer([0, 1], self.index(x))]


class Domain(NamedTuple):
    """What restricts the points ``(..., p)`` within a box. By default, nothing does."""

    cells: Mapping[int, Cells] = {}  # by coordinate
    periodic: Sequence[int] = ()  # the coordinates in which x + 1 is x
    rule: Callable[[np.ndarray], np.ndarray] | None = None  # which of some points (n, p) meet the constraints

    @property
    def integers(self) -> list[int]:
        return [j for j, cells in self.cells.items() if cells.ordered]

    @property
    def choices(self) -> list[int]:
        return [j for j, cells in self.cells.items() if not cells.ordered]

    def snap(self, points: np.ndarray) -> np.ndarray:
        """The points at the centres of their cells."""
        points = np.array(points, float)
        for j, cells in self.cells.items():
            points[..., j] = cells.centres[cells.index(points[..., j])]
        return points

    def spread(self, points: np.ndarray) -> np.ndarray:
        """The points scattered over their cells, for statistics that expect a density."""
        points, rng = np.array(points, float), np.random.default_rng(0)
        for j, cells in self.cells.items():
            points[..., j] = rng.uniform(*cells.ends(points[..., j]))
        return points

    def wrap(self, points: np.ndarray, centre: np.ndarray | None = None) -> np.ndarray:
        """The same points, within half a period of ``centre``, or else in the period from 0 to 1."""
        points = np.array(points, float)
        for j in self.periodic:
            points[..., j] -= np.floor(points[..., j] - (0 if centre is None else centre[j] - 0.5))
        return points

    def gathered(self, points: np.ndarray) -> np.ndarray:
        """The same points ``(n, p)``, within half a period of their circular mean."""
        return self.wrap(points, circular_mean(points))

    def widths(self, x: np.ndarray) -> np.ndarray:
        """The widths of the cells that hold a point, and 0 in a real coordinate."""
        return np.array([np.ptp(self.cells[j].ends(x[j])) if j in self.cells else 0.0 for j in range(len(x))])

    def canonical(self, points: np.ndarray) -> np.ndarray:
        """The runs that these points stand for: in the first period, and at the centres of their cells."""
        return self.snap(self.wrap(points))

    def allows(self, points: np.ndarray) -> np.ndarray:
        """Which of the points ``(n, p)`` meet the constraints."""
        return np.ones(len(points), bool) if self.rule is None or not len(points) else self.rule(self.canonical(points))

    def is_new(self, points: np.ndarray, made: np.ndarray) -> np.ndarray:
        """Which points are allowed, and stand neither for a run that was ``made`` nor for an earlier one of theirs."""
        points = self.canonical(points)
        rows = np.vstack([self.canonical(made), points])
        # A tree is slow in many dimensions, and a few oblique projections tell points apart as well.
        directions = np.sin(np.outer(np.arange(1, rows.shape[1] + 1), [1, 2, 3])) / rows.shape[1] ** 0.5
        repeats = KDTree(rows @ directions).query_pairs(SAME_POINT, np.inf, output_type="ndarray")[:, 1]
        return self.allows(points) & ~np.isin(np.arange(len(made), len(rows)), repeats)

    def same_choices(self, points: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Which points make the choices that ``x`` makes."""
        return (self.snap(points)[..., self.choices] == self.snap(x)[self.choices]).all(-1)

    def neighbours(self, x: np.ndarray, columns: Sequence[int], pairs: bool = False) -> np.ndarray:
        """``x`` with one of these integers moved by one, or one of these choices changed. With ``pairs``, also two."""
        options = {}
        for j in columns:
            cells, at = self.cells[j], int(self.cells[j].index(x[j]))
            near = range(max(at - 1, 0), at + 2) if cells.ordered else range(len(cells.centres))
            options[j] = [(j, cells.centres[i]) for i in near if i != at and i < len(cells.centres)]
        sizes = (1, 2) if pairs and len(columns) <= _MOST_PAIRED else (1,)
        groups = (group for size in sizes for group in combinations(columns, size))
        moves = [dict(move) for group in groups for move in product(*(options[j] for j in group))]
        return np.reshape([[move.get(j, here) for j, here in enumerate(x)] for move in moves], (-1, len(x)))

    def features(self, points: np.ndarray, centre: np.ndarray, used: np.ndarray | bool = True) -> np.ndarray:
        """The ``used`` coordinates as inputs of a regression near ``centre``, with indicators in place of a choice."""
        points, used = self.snap(self.wrap(points, centre)), np.broadcast_to(used, points.shape[1])
        indicators = [points[:, [j]] == self.cells[j].centres[1:] for j in self.choices if used[j]]
        return np.hstack([points[:, used & ~np.isin(np.arange(len(used)), self.choices)], *indicators])


def circular_mean(points: np.ndarray) -> np.ndarray:
    """The mean of points ``(n, p)``, as if every coordinate had the period 1."""
    return np.angle(np.exp(2j * np.pi * points).mean(0)) / (2 * np.pi) % 1
