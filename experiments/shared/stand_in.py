"""The bundled braking simulator and its synthetic track record, on which the thesis's calibrations are scored."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from experiments.shared import experts
from experiments.shared.calibration import QUICK, Effort, Task, own_score
from jaxcal import analysis, losses
from jaxcal.examples import braking

TRACK = braking.track_record()
MEASURED = jnp.asarray(experts.stacked(TRACK))
BY_CHANNEL = [f"s-RMSE of {name}" for name in braking.CHANNELS]  # "gap" alone is also a diagnostic


def _pick(channels):
    return jnp.stack([channels[name] for name in braking.CHANNELS], axis=-1)


def task_on(emulator, quick: bool) -> Task:
    noise = list(braking.TRACK_NOISE.values()), braking.TRACK_CORRELATION
    return Task(emulator, _pick, MEASURED, braking.BOUNDS, own_score, noise, QUICK if quick else Effort())


@jax.jit
def scores_of(thetas):
    """The thesis's score on the simulator."""
    return jax.lax.map(lambda theta: own_score(MEASURED, braking.series(theta)), thetas, batch_size=200)


@cache
def random_pool(quick: bool) -> np.ndarray:
    """The scores of uniform random runs."""
    low, high = np.array(list(braking.BOUNDS.values())).T
    return np.asarray(scores_of(np.random.default_rng(0).uniform(low, high, (1000 if quick else 100_000, len(low)))))


def scored(task: Task, thetas, quick: bool) -> tuple[pd.DataFrame, list[np.ndarray]]:
    """Each estimate's scores and the surrogate's errors there, and those errors on held-out runs."""
    held_out = np.column_stack(list(experts.design("test", quick)[0].values()))
    scores, spreads = jax.device_get(_judge(task.predict, np.stack(list(thetas)).astype("f"), held_out))
    matched = np.asarray(analysis.random_runs_to_match(random_pool(quick), scores["on simulator"]))
    return pd.DataFrame(scores | {"random runs to match": matched}), [spread[0] for spread in spreads]


@jax.jit
def _judge(predict, thetas, held_out):
    others = jax.vmap(braking.series)(held_out), jax.vmap(predict)(held_out)

    def one(theta):
        real, emulated = braking.series(theta), predict(theta)
        check = analysis.check_emulator(own_score, MEASURED, real, emulated, *others)
        scores = {"on surrogate": own_score(MEASURED, emulated), "on simulator": own_score(MEASURED, real)}
        scores |= {"jaxcal's s-RMSE": losses.s_rmse(MEASURED, real)}
        scores |= zip(BY_CHANNEL, jax.vmap(own_score, 1)(MEASURED, real), strict=True)
        scores |= zip(("gap", "model error", "gap rank", "model error rank"), check[:4], strict=True)
        return scores, check[4:]

    return jax.lax.map(one, thetas)
