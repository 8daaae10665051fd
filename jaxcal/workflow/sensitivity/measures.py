"""Measures of importance other than Sobol indices: Shapley values and effects, and those of a random forest."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from jax import Array

from jaxcal.analysis.importance import forest_importance
from jaxcal.analysis.sobol import saltelli_design
from jaxcal.numerics.keys import seed_of
from jaxcal.problem.parameters import Space
from jaxcal.workflow.sensitivity.models import ROWS_AT_ONCE, Model, succeeded

FOREST_RUNS = 1024
EXPLAINED_POINTS, EFFECT_PAIRS = 128, 4096


def other_measures(key: Array, model: Model, space: Space, measures: Sequence[str]) -> dict[str, pd.DataFrame]:
    """A table of parameters by channels for each measure."""

    def two_samples(n: int) -> np.ndarray:
        return space.from_quantiles(saltelli_design(key, n, len(space.names))[:, :2]).swapaxes(0, 1)

    found: dict[str, list[np.ndarray]] = {}
    if {"permutation", "impurity"} & set(measures):
        points, _ = two_samples(FOREST_RUNS)
        good = succeeded(outputs := model.evaluate(points))
        forests = [forest_importance(key, points[good], outputs[name][good]) for name in model.times]
        found |= {"impurity": [one.impurity for one in forests], "permutation": [one.permutation for one in forests]}
    if "shapley" in measures:
        points, background = two_samples(EXPLAINED_POINTS)
        found["shapley"] = _mean_absolute_shapley(key, model, points, background[:ROWS_AT_ONCE])
    if "shapley_effects" in measures:
        found["shapley_effects"] = _shapley_effects(key, model, *two_samples(EFFECT_PAIRS))
    index = pd.Index(space.names, name="parameter")
    return {name: pd.DataFrame(np.transpose(found[name]), index, list(model.times)) for name in measures}


def _mean_absolute_shapley(key: Array, model: Model, points: np.ndarray, background: np.ndarray) -> list[np.ndarray]:
    """By permutation sampling: a point's Shapley values are the mean steps of the walks to it from the background."""
    rng = np.random.default_rng(seed_of(key))
    sizes: dict[str, list[np.ndarray]] = {name: [] for name in model.times}
    for point in points:
        for name, steps, _ in _walks(rng, model, background, point):
            sizes[name].append(np.abs(steps.mean(axis=0)).mean(axis=-1))
    return [np.mean(own, axis=0) for own in sizes.values()]


def _shapley_effects(key: Array, model: Model, starts: np.ndarray, ends: np.ndarray) -> list[np.ndarray]:
    """Shapley effects. On average, half the squared change over a walk is the variance, and each step adds its part."""
    rng = np.random.default_rng(seed_of(key))
    variances = {name: np.zeros(starts.shape[1]) for name in model.times}
    for first in range(0, len(starts), ROWS_AT_ONCE):
        rows = slice(first, first + ROWS_AT_ONCE)
        for name, steps, reached in _walks(rng, model, starts[rows], ends[rows]):
            variances[name] += np.sum(steps * (reached - steps / 2), axis=(0, 2))
    return [own.clip(0) / (own.clip(0).sum() or np.nan) for own in variances.values()]


def _walks(
    rng: np.random.Generator, model: Model, starts: np.ndarray, ends: np.ndarray
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Go from each start ``(n, p)`` to its end by changing one parameter at a time, in a random order and its reverse.

    A walk takes ``p + 1`` runs. The sum over all subsets takes ``2**p``, and so would afford only a few points. The two
    orders together give that sum exactly if parameters interact only in pairs.

    Yields:
        A channel's name, the step that each parameter makes, and the change from the start after that step. Both have
        shape ``(2 * n, p, T)``, less the walks that meet a failed run.
    """
    n, p = starts.shape
    turns = rng.permuted(np.tile(np.arange(p), (n, 1)), axis=1)
    turns = np.stack([turns, p - 1 - turns])
    paths = np.where(turns[..., None, :] < np.arange(p + 1)[:, None], ends[..., None, :], starts[:, None])
    outputs = model.evaluate(paths.reshape(-1, p))
    whole = np.flatnonzero(succeeded(outputs).reshape(2 * n, p + 1).all(axis=1))
    if whole.size:
        firsts = whole[:, None] * (p + 1)
        before = firsts + turns.reshape(2 * n, p)[whole]
        for name, values in outputs.items():
            yield name, values[before + 1] - values[before], values[before + 1] - values[firsts]
