"""Weights from each expert's own record: the hybrids and the exponentially weighted average (EWA)."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxcal.aggregation.inputs import ChannelErrors, fit_by_channel, is_cross_validated
from jaxcal.aggregation.simplex import first_least
from jaxcal.aggregation.validation import held_out_risks
from jaxcal.errors import JaxcalError, checked_count


def hybrid_weights(predictions: ArrayLike, targets: ArrayLike, *, keep: int | None = None) -> Array:
    """At each time, all the weight goes to the expert with the least RMSE.

    Args:
        predictions: Shape ``(n, T, M)``.
        targets: Shape ``(n, T)``.
        keep: Choose again among this many experts, those chosen most often. Hybrid 1 keeps all, and hybrid 2 three.

    Returns:
        Weights of shape ``(T, M)``.

    References:
        Carlier (2024), section 2.7.1.
    """
    keep = None if keep is None else checked_count("keep", keep)

    def fit(channel: ChannelErrors) -> Array:
        squares = jnp.mean(channel.errors**2, axis=0)
        n_experts = squares.shape[1]
        chosen = jax.nn.one_hot(first_least(squares), n_experts)
        wins = jnp.sum(chosen, axis=0, where=jnp.ptp(squares, axis=1, keepdims=True) > 0)  # a tie of all is no win
        kept = jnp.argsort(-wins)[:keep]
        weights = jax.nn.one_hot(kept[first_least(squares[:, kept])], n_experts)
        return jnp.where(jnp.isfinite(squares.sum(axis=1, keepdims=True)), weights, jnp.nan)

    return fit_by_channel(fit, predictions, targets)


def ewa_weights(
    key: Array,
    predictions: ArrayLike,
    targets: ArrayLike,
    eta: float | str = "cv",
    *,
    lengths: Sequence[int] | None = None,
) -> Array:
    r"""The mean over scenarios of their :func:`online_weights`, for use on new scenarios.

    Args:
        key: Deals the scenarios into folds.
        predictions: Shape ``(n, T, M)``.
        targets: Shape ``(n, T)``.
        eta: The learning rate :math:`\eta`, per unit of error. ``"cv"`` cross-validates it for each channel.
        lengths: The number of times in each channel. The sums start again at each.

    Returns:
        Weights of shape ``(T, M)``.

    References:
        Carlier (2024), algorithm 3.
    """
    validated = is_cross_validated("eta", eta)

    def fit(channel: ChannelErrors, key: Array, eta: Array | float) -> Array:
        return _online(channel.errors, _best_eta(key, channel) if validated else eta).mean(axis=0)

    return fit_by_channel(fit, predictions, targets, None, lengths, key, 0.0 if validated else eta)


def online_weights(
    predictions: ArrayLike, targets: ArrayLike, eta: float, *, lengths: Sequence[int] | None = None
) -> Array:
    r"""Each scenario's own weights, :math:`\omega_t = \mathrm{softmax}(-\eta \sum_{s<t} |f_s - y_s|)`.

    They have read the scenario's targets up to the step before, so they suit forecasts that are checked as they go.
    They say nothing about the error on a scenario that has not been run.

    Args:
        predictions: Shape ``(n, T, M)``.
        targets: Shape ``(n, T)``.
        eta: The learning rate. Zero gives the plain mean, and infinity follows the leader so far.
        lengths: The number of times in each channel. The sums start again at each.

    Returns:
        Weights of shape ``(n, T, M)``.
    """
    if is_cross_validated("eta", eta):
        raise JaxcalError("online_weights takes a number for eta. Only ewa_weights cross-validates it.")
    return fit_by_channel(lambda channel, eta: _online(channel.errors, eta), predictions, targets, None, lengths, eta)


@jax.jit
def _online(errors: Array, eta: Array) -> Array:
    return _softmin(_regrets(errors), eta)


def _regrets(errors: Array) -> Array:
    """How far each expert's summed error, up to the step before, is behind the leader's."""
    _, totals = lax.scan(
        lambda total, e: (total + jnp.abs(e), total), jnp.zeros_like(errors[:, 0]), errors.swapaxes(0, 1)
    )
    return (totals - totals.min(axis=-1, keepdims=True)).swapaxes(0, 1)


def _softmin(regrets: Array, eta: Array) -> Array:
    return jax.nn.softmax(jnp.where(regrets == 0, 0, -eta * regrets))  # the leader's inf * 0 is 0


@jax.jit
def _best_eta(key: Array, channel: ChannelErrors) -> Array:
    regrets = _regrets(channel.errors)
    # Measured against the runner-up at the end, so that one wild expert does not move the candidates.
    behind = jnp.sort(jnp.abs(channel.errors).sum(axis=1).mean(axis=0))[:2].max()
    etas = jnp.append(jnp.logspace(-1, 4, 11) / jnp.where(behind > 0, behind, 1), jnp.array([0, jnp.inf]))

    def fit(shares: Array) -> Array:
        return lax.map(lambda eta: jnp.sum(shares[:, None, None] * _softmin(regrets, eta), axis=0), etas)

    return etas[first_least(held_out_risks(key, channel, fit))]
