"""An error model's likelihood as a pytree, for samplers that run in JAX."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial

from jaxcal.model.noise.densities import Digitised, Student, log_sum_exp
from jaxcal.model.noise.likelihood import N_DRAWS, ErrorModel, Whitener

_FEW = 16


class TracedErrors(NamedTuple):
    """Scores the residuals of each block.

    The residual is whitened under one typical draw of the terms. Its part within a subspace, in which it lies near
    the best fit, is scored under every draw instead. That is exact for a linear simulator.
    """

    whiteners: list[list[Whitener]]  # of each block
    corrections: list[list[Any]]
    basis: Any  # (k, n_whitened), orthonormal
    grams: Any  # (n_draws, k, k)
    log_weights: Any

    @classmethod
    def of(cls, model: ErrorModel, spanning: Sequence[np.ndarray]) -> "TracedErrors":
        """``spanning`` holds, for each block, the best residual and its slopes ``(k, m)``."""
        blocks = range(model.n_blocks)
        white = np.hstack([model.whiten(b, spanning[b]) for b in blocks])
        sizes = np.linalg.norm(white, axis=1) + 1e-300
        values, vectors = np.linalg.eigh(white @ white.T / np.outer(sizes, sizes))
        # Few parameters get the same shapes under any noise, so that new data need no new compilation.
        is_mixed = len(model.log_weights) > 1 or len(values) <= _FEW
        mixing = (vectors * (values > 1e-9) / np.sqrt(values.clip(1e-9))).T[: None if is_mixed else 0] / sizes
        grams = sum(model.grams(b, mixing @ spanning[b]) for b in blocks)
        draws = np.arange(N_DRAWS if is_mixed else 1) % len(model.log_weights)
        log_weights = model.log_weights[draws] - np.log(len(draws) / len(model.log_weights))
        # A user's model is no pytree, and may read the measurements with NumPy.
        corrections = [
            [one if isinstance(one.model, Student | Digitised) else Partial(lambda r, one=one: one(r)) for one in some]
            for some in model.corrections
        ]
        found = cls(
            [[*map(_padded, model.whiteners(b))] for b in blocks],
            corrections,
            mixing @ white,
            np.asarray(grams)[draws],
            log_weights,
        )
        return jax.tree.map(np.asarray, found)

    def without_own_models(self) -> "TracedErrors":
        """With least squares in place of a user's noise models, which JAX may not be able to trace."""
        return self._replace(corrections=[[one for one in some if isinstance(one, tuple)] for some in self.corrections])

    def whiten(self, blocks: Sequence[Any]) -> Any:
        """All blocks' residuals in units of the errors, end to end. Takes NumPy or traced arrays."""
        parts = [one(block) for some, block in zip(self.whiteners, blocks, strict=True) for one in some]
        return blocks[0].__array_namespace__().concat(parts, axis=-1)

    def log_likelihood(self, blocks: Sequence[Any]) -> Any:
        """The log-density of the measurements, for residuals ``(..., m)`` of each block, in NumPy or traced."""
        white = self.whiten(blocks)
        within = white @ self.basis.T
        squares = white.__array_namespace__().tensordot(within, self.grams, (-1, -1)) * within[..., None, :]
        rest = white - within @ self.basis
        score = log_sum_exp(self.log_weights - squares.sum(-1) / 2) - (rest**2).sum(-1) / 2
        return score + sum(one(block) for some, block in zip(self.corrections, blocks, strict=True) for one in some)


def _padded(whitener: Whitener) -> Whitener:
    """With room for a lag and a few more shapes, so that new data seldom need the sampler compiled again."""
    if (through := whitener.filter).before is None:
        whitener = whitener._replace(filter=through._replace(before=0 * through.now))
    if whitener.shapes is None:
        return whitener
    return whitener._replace(shapes=np.pad(whitener.shapes, [(0, 0), (0, 6 - whitener.shapes.shape[1] % 6), (0, 0)]))
