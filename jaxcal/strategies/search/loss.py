"""Let the least-squares search minimise any other loss of the residuals."""

from collections.abc import Callable

import numpy as np

Loss = Callable[[np.ndarray], float]

_TINY = 1e-100


class MatchedLoss:
    """A loss, shifted and scaled to bend like the squared residual near one run.

    Args:
        loss: Of a residual vector ``(m,)``.
        residual: That run's, ``(m,)``.
        changes: Directions ``(k, m)`` in which the parameters move it.

    Attributes:
        exposure: How steep the scaled loss is, relative to the squared residual.
    """

    def __init__(self, loss: Loss, residual: np.ndarray, changes: np.ndarray) -> None:
        self._loss, self._here = loss, float(loss(residual))
        self._size = float(np.linalg.norm(residual)) + _TINY
        length = 0.3 * self._size
        probes = length * changes / np.maximum(np.linalg.norm(changes, axis=1, keepdims=True), _TINY)
        ahead, behind = self._rises(residual, probes)
        bend = np.mean(ahead + behind) / (2 * length**2)
        # A loss that hardly bends, such as a norm far from zero, is matched by its slope.
        self._scale = max(bend, np.abs(ahead - behind).max() / (4 * length * self._size)) or 1.0
        steepness = np.hypot.reduce(np.abs(ahead - behind)) / (4 * self._scale)
        self.exposure = float(np.clip(steepness / (np.hypot.reduce(np.abs(probes @ residual)) + _TINY), 0.1, 1))

    def at(self, rows: np.ndarray) -> tuple[float, np.ndarray]:
        """The value at the residual ``rows[0]``, and its derivative along each further row."""
        # Wide central differences see through kinks, and through a loss computed in float32.
        steps = 0.01 * self._size / np.maximum(np.linalg.norm(rows[1:], axis=1), _TINY)
        ahead, behind = self._rises(rows[0], steps[:, None] * rows[1:])
        return (float(self._loss(rows[0])) - self._here) / self._scale, (ahead - behind) / (2 * steps * self._scale)

    def _rises(self, residual: np.ndarray, probes: np.ndarray) -> np.ndarray:
        values = np.array([[float(self._loss(residual + sign * probe)) for probe in probes] for sign in (1, -1)])
        return np.where(np.isfinite(values).all(axis=0), values - self._here, 0.0)
