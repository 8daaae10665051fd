r"""Contrasts :math:`\Psi(\rho, y)` between a feature :math:`\rho` of simulated outputs and each observed output.

Each maps ``simulated (m,)`` and ``observed (n,)`` to ``(n,)``, and has a gradient in ``simulated``.

Some smooth the simulated outputs by a kernel, which makes them look more spread than they are. So by default the
observations are smoothed by the same kernel (Basu and Lindsay, 1994), whose bandwidth follows the *observed* spread
:math:`s` and does not move with the parameters. With a given ``bandwidth``, only the simulated outputs are smoothed.

References:
    Mangeant and Rachdi (2012), *Statistical learning and computer experiments*.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.scipy import stats
from jax.typing import ArrayLike

from jaxcal.model.kde import KDE

Contrast = Callable[[Array, Array], Array]
_REACH = 12  # half-bandwidths beyond which a kernel is negligible


def mean_contrast(simulated: Array, observed: Array) -> Array:
    r""":math:`(y - \rho)^2`, with :math:`\rho` the simulated mean."""
    return (observed - simulated.mean()) ** 2


def log_contrast(simulated: Array, observed: Array, bandwidth: ArrayLike | None = None) -> Array:
    r""":math:`-\log \rho(y)`, for a kernel density of bandwidth :math:`1.06\, s\, m^{-1/5}` by default."""
    width = _bandwidth(simulated, observed, bandwidth)
    nodes = jnp.array([-1.0, 1.0] if bandwidth is None else [0.0])  # Gauss-Hermite, for the mean over the kernel
    return -output_density(simulated, width).log_prob((observed[:, None] + width * nodes)[..., None]).mean(axis=1)


def l2_contrast(simulated: Array, observed: Array, bandwidth: ArrayLike | None = None) -> Array:
    r""":math:`\|\rho\|^2 - 2 \rho(y)`, with the density of :func:`log_contrast`. Outliers weigh less than there."""
    width = _bandwidth(simulated, observed, bandwidth)
    both = 2**0.5 * width if bandwidth is None else width  # two Gaussian kernels in turn make one
    return _squared_norm(simulated, width) - 2 * jnp.exp(-log_contrast(simulated, observed, both))


def quantile_contrast(simulated: Array, observed: Array, levels: ArrayLike = (0.1, 0.5, 0.9)) -> Array:  # type: ignore[assignment]
    r"""The pinball loss :math:`(y - \rho)(\tau - 1_{y < \rho})` of simulated quantiles, averaged over ``levels``."""
    tau = jnp.atleast_1d(jnp.asarray(levels))
    excess = observed[:, None] - jnp.quantile(simulated, tau)
    return jnp.mean(excess * (tau - (excess < 0)), axis=-1)


def probability_contrast(
    simulated: Array, observed: Array, thresholds: ArrayLike | None = None, bandwidth: ArrayLike | None = None
) -> Array:
    r"""The Brier score :math:`(1_{y > c} - \rho)^2` of :math:`\rho = P(h > c)`, averaged over ``thresholds``.

    They are the observed deciles by default. The step is smoothed over :math:`s\, m^{-1/3}`, to have a gradient.
    """
    cuts = jnp.quantile(observed, jnp.arange(1, 10) / 10) if thresholds is None else jnp.asarray(thresholds).ravel()
    width = observed.std(ddof=1) * len(simulated) ** (-1 / 3) if bandwidth is None else bandwidth
    probability = stats.norm.cdf((simulated[:, None] - cuts) / width).mean(axis=0)
    exceeds = stats.norm.cdf((observed[:, None] - cuts) / width) if bandwidth is None else observed[:, None] > cuts
    return jnp.mean((exceeds - probability) ** 2, axis=-1)


def regression_contrast(simulated: Array, observed: Array) -> Array:
    r""":math:`(y_i - h(x_i, \theta))^2`. It needs the input :math:`x_i` behind each observation."""
    return (observed - simulated) ** 2


CONTRASTS: dict[str, Contrast] = {
    "mean": mean_contrast,
    "log": log_contrast,
    "l2": l2_contrast,
    "quantile": quantile_contrast,
    "probability": probability_contrast,
    "regression": regression_contrast,
}


def output_density(simulated: Array, bandwidth: ArrayLike) -> KDE:
    """The kernel density of outputs ``(m,)``."""
    return KDE(simulated[:, None], jnp.full(len(simulated), 1 / len(simulated)), jnp.reshape(bandwidth, (1, 1)))


def _bandwidth(simulated: Array, observed: Array, given: ArrayLike | None) -> Array:
    return 1.06 * observed.std(ddof=1) * len(simulated) ** -0.2 if given is None else jnp.asarray(given, float)


def _squared_norm(simulated: Array, bandwidth: Array) -> Array:
    """The integral of the squared density in O(m log m), where the sum over pairs takes O(m²).

    On Gaussians the trapezoid rule at half a bandwidth is exact to rounding. Wide gaps between the outputs are closed
    first, which changes no overlap and bounds the grid.
    """
    gaps = jnp.minimum(2 * jnp.diff(jnp.sort(simulated)) / bandwidth, 2 * _REACH)
    positions = _REACH + jnp.concatenate([jnp.zeros(1), jnp.cumsum(gaps)])[:, None]
    nodes = jnp.round(positions).astype(int) + jnp.arange(-_REACH, _REACH + 1)
    density = jnp.zeros(2 * _REACH * len(simulated) + 1).at[nodes].add(stats.norm.pdf((nodes - positions) / 2))
    return jnp.sum((density / len(simulated)) ** 2) / (2 * bandwidth)
