"""A neural conditional density, for summaries that are far from Gaussian."""

import math
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from sklearn.mixture import GaussianMixture

from jaxcal.surrogates.moments import checked_runs

N_MEMBERS = 4
_WIDTH, _BATCH, _STEPS_PER_CHECK = 24, 128, 100
_MOST_PARTS = 12
_RATE = 0.02


class _Network(nn.Module):
    """The log-density of one run's summaries ``(n_times, n_channels)``, in standard units."""

    n_parts: int

    @nn.compact
    def __call__(self, point: Array, summaries: Array) -> tuple[Array, Array]:
        (n_times, n_channels), size, zeros = summaries.shape, summaries.size, nn.initializers.zeros
        hidden = point
        for _ in range(2):
            hidden = nn.silu(nn.Dense(_WIDTH, param_dtype=jnp.float32)(hidden))
        features = jnp.concat([point, hidden])

        def head(name: str, width: int) -> Array:
            """All times share these weights, except where the runs show that they differ."""
            shared = self.param(f"shared_{name}", zeros, (len(features), width), jnp.float32)
            own = self.param(f"own_{name}", zeros, (len(features), n_times, width), jnp.float32)
            bias = self.param(f"bias_{name}", zeros, (width,), jnp.float32)
            offsets = self.param(f"own_bias_{name}", zeros, (n_times, width, 1), jnp.float32)[..., 0]
            return features @ shared + jnp.tensordot(features, own, 1) + bias + offsets

        log_scales = head("scale", n_channels).clip(-9, 4)
        scaled = (summaries - head("location", n_channels)) * jnp.exp(-log_scales)
        if n_channels > 1:
            later, earlier = np.tril_indices(n_channels, -1)
            slopes = jnp.sinh(head("coupling", len(later)).clip(-6, 6))
            scaled -= (slopes * scaled[:, earlier]) @ np.eye(n_channels, dtype=np.float32)[later]
        innovations = scaled.ravel()
        if self.n_parts == 1:
            return jax.scipy.stats.t.logpdf(innovations, 30).sum() - log_scales.sum(), innovations
        centres = self.param("centres", zeros, (self.n_parts, size), jnp.float32)
        log_precisions = self.param("log_precisions", zeros, (self.n_parts, size), jnp.float32)
        shears = jnp.triu(self.param("shears", zeros, (self.n_parts, size, size), jnp.float32), 1)
        logits = self.param("logits", zeros, (self.n_parts,), jnp.float32)
        logits += features @ self.param("own_logits", zeros, (len(features), self.n_parts), jnp.float32)
        offsets = innovations - centres
        white = (offsets + jnp.einsum("ki,kij->kj", offsets, shears)) * jnp.exp(log_precisions)
        parts = nn.log_softmax(logits) + (jax.scipy.stats.t.logpdf(white, 30) + log_precisions).sum(1)
        return nn.logsumexp(parts) - log_scales.sum(), innovations


class NeuralDensity(NamedTuple):
    """An ensemble's density of summaries given parameters. It is a pytree.

    A network gives each channel's location and scale, and the correlations between channels. What is left follows a
    mixture, which can take any shape.
    """

    weights: Any  # with a leading axis of members; member i was not trained on runs i, i + 4, i + 8 and so on
    point_scaling: Any  # (2, p): mean and sd
    summary_scaling: Any  # (2, n_times, n_channels)

    def log_prob(self, point: Any, summaries: Any) -> Array:
        """The log-density of flattened summaries ``(..., d)`` at points ``(..., p)``. The leading axes broadcast."""
        (centre, spread), (level, scale) = self.point_scaling, self.summary_scaling
        summaries = (summaries - level.ravel()) / scale.ravel()
        logs = _log_prob(self.weights, (point - centre) / spread, summaries, level.shape)
        return logs - scale.__array_namespace__().log(scale).sum()

    def member(self, index: int) -> "NeuralDensity":
        """One member alone, to be scored on the runs that it did not learn from."""
        return self._replace(weights=jax.tree.map(lambda leaf: leaf[index : index + 1], self.weights))


def fit_neural_density(key: Array, points: Any, summaries: Any, n_steps: int = 5000) -> NeuralDensity:
    """Train four networks, each of which stops when its own quarter of held-out runs says so.

    Args:
        key: Random key.
        points: Shape ``(n, p)``.
        summaries: Shape ``(n, d)``, or ``(n, n_times, n_channels)`` for a short series. Up to about 30 values.
        n_steps: Adam's steps in each of two stages: without the mixture, and with it if the runs call for one.

    References:
        Papamakarios, Sterratt and Murray (2019), Sequential neural likelihood.
    """
    points, summaries = checked_runs(points, summaries)
    series = summaries.reshape(len(points), -1, summaries.shape[-1])
    point_scaling = np.array([points.mean(0), points.std(0) + 1e-30])
    pooled = np.array([series.mean((0, 1)), series.std((0, 1))])
    summary_scaling = np.repeat(pooled[:, None], series.shape[1], axis=1)
    n, rows = len(points), np.arange(1 << (len(points) - 1).bit_length())  # few sizes, so few compilations
    standard = ((points - point_scaling[0]) / point_scaling[1], (series - pooled[0]) / pooled[1])
    data = tuple(table[rows % n].astype(np.float32) for table in standard)
    keys = jax.random.split(key, N_MEMBERS)
    weights, innovations = _train(keys, {}, data, n, 1, n_steps, _RATE)
    if (mixtures := _mixtures(np.asarray(innovations, float)[:, :n])) is not None:
        weights, _ = _train(keys, weights | mixtures, data, n, mixtures["logits"].shape[1], n_steps, _RATE / 2)
    return NeuralDensity(weights, point_scaling, summary_scaling)


def _mixtures(innovations: np.ndarray) -> dict[str, np.ndarray] | None:
    """Each member's first mixture, or None if one Gaussian describes the innovations as well."""
    n, size = innovations.shape[1:]

    def fit(n_parts: int, values: np.ndarray) -> GaussianMixture:
        return GaussianMixture(n_parts, reg_covar=1e-3, tol=1e-2, random_state=0).fit(values)

    sizes = [k for k in (1, 2, 4, 8, _MOST_PARTS) if k == 1 or 4 * k * (size + 1) * (size + 2) <= n]
    n_parts = min(sizes, key=lambda k: fit(k, innovations[0]).aic(innovations[0]) + 5 * k * size)
    if n_parts == 1:
        return None
    fits = [fit(n_parts, values) for values in innovations]
    roots = np.array([one.precisions_cholesky_ for one in fits])
    precisions = np.diagonal(roots, axis1=-2, axis2=-1)
    mixtures = {
        "centres": [one.means_ for one in fits],
        "log_precisions": np.log(precisions),
        "shears": roots / precisions[..., None, :],
        "logits": np.log([one.weights_ for one in fits]),
    }
    return {name: np.asarray(leaf, np.float32) for name, leaf in mixtures.items()}


@partial(jax.jit, static_argnums=(4, 5))
def _train(
    keys: Array, start: dict[str, Any], data: tuple[Array, Array], n: Array, n_parts: int, n_steps: int, rate: float
) -> tuple[dict[str, Any], Array]:
    """Each member's best weights, and its innovations for every run."""
    network, rows = _Network(n_parts), jnp.arange(len(data[0]))
    n_checks = math.ceil(n_steps / _STEPS_PER_CHECK)
    schedule = optax.warmup_cosine_decay_schedule(0.0, 1.0, n_steps // 20, n_checks * _STEPS_PER_CHECK)
    optimiser = optax.chain(optax.clip_by_global_norm(5.0), optax.adam(lambda step: rate * schedule(step), b2=0.99))

    def apply(weights: Any, chosen: Array) -> Any:
        return jax.vmap(partial(network.apply, {"params": weights}))(data[0][chosen], data[1][chosen])

    def loss(weights: Any, chosen: Array) -> Array:
        return _penalty(weights, n) - apply(weights, chosen)[0].mean()

    def member(index: Array, key: Array, start: dict[str, Any]) -> tuple[Any, Array]:
        held = (rows % N_MEMBERS == index) & (rows < n)
        training = jnp.argsort(held | (rows >= n), stable=True)

        def step(state: Any, chosen: Array) -> tuple[Any, None]:
            updates, moments = optimiser.update(jax.grad(loss)(state[0], chosen), state[1])
            return (optax.apply_updates(state[0], updates), moments), None

        def check(carry: Any, key: Array) -> tuple[Any, None]:
            state, best, best_score = carry
            picks = jax.random.randint(key, (_STEPS_PER_CHECK, _BATCH), 0, n - held.sum())
            state = jax.lax.scan(step, state, training[picks])[0]
            score = jnp.where(held, apply(state[0], rows)[0], 0).sum().astype(jnp.float32)
            best = jax.tree.map(partial(jnp.where, score > best_score), state[0], best)
            return (state, best, jnp.fmax(score, best_score)), None

        weights = {**network.init(key, data[0][0], data[1][0])["params"], **start}
        carry = ((weights, optimiser.init(weights)), weights, jnp.float32(-jnp.inf))
        best = jax.lax.scan(check, carry, jax.random.split(key, n_checks))[0][1]
        return best, apply(best, rows)[1]

    return jax.lax.map(lambda arguments: member(*arguments), (jnp.arange(N_MEMBERS), keys, start))


def _penalty(weights: dict[str, Any], n: Array) -> Array:
    """Weight decay, and a group lasso that holds a time's own weights at zero unless their gradient is above noise."""

    def norms(prefix: str, axis: int | None) -> Any:
        leaves = (leaf for name, leaf in weights.items() if name.startswith(prefix))
        return sum(jnp.sqrt(jnp.sum(leaf**2, axis) + 1e-10).sum() for leaf in leaves)

    trunk = sum(jnp.sum(layer["kernel"] ** 2) for name, layer in weights.items() if name.startswith("Dense"))
    return 4 * norms("own", None) / jnp.sqrt(n) + 5 * (trunk + 10 * norms("shared", 0)) / n


@partial(jax.jit, static_argnums=3)
def _log_prob(weights: Any, point: Array, summaries: Array, shape: tuple[int, int]) -> Array:
    network = _Network(weights["logits"].shape[1] if "logits" in weights else 1)

    def one(point: Array, summaries: Array) -> Array:
        logs = jax.vmap(lambda member: network.apply({"params": member}, point, summaries.reshape(shape))[0])(weights)
        return nn.logsumexp(logs) - math.log(len(logs))

    return jnp.vectorize(one, signature="(p),(d)->()")(point, summaries)
