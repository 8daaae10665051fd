"""Fit a model with random inputs to a sample of observed outputs, by minimising a contrast."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike
from scipy import stats

from jaxcal.analysis.contrasts import CONTRASTS, Contrast, regression_contrast
from jaxcal.errors import JaxcalError, check_choice, check_level
from jaxcal.numerics.keys import generator
from jaxcal.numerics.precision import float64
from jaxcal.numerics.quasi_newton import minimise
from jaxcal.numerics.tracing import as_pytree, scalar

Model = Callable[[Array, Array], Array]
CANDIDATES_PER_START = 8
FIRST_STEP = 0.02  # of the box
NEGLIGIBLE = 1e-7  # of what a replicate gains by moving one standard error
CLOSE = 1e4  # times that: a Newton step of a thirtieth of a standard error is taken without a check
PROBE, MOST_NEWTON_STEPS = 1e-3, 10


class ContrastFit(NamedTuple):
    """An estimate and its bootstrap percentile interval, which is NaN without replicates."""

    theta: np.ndarray  #: ``(p,)``
    risk: float  #: the mean contrast there
    low: np.ndarray
    high: np.ndarray
    replicates: np.ndarray  #: ``(n_bootstrap, p)``


def contrast_risk(theta: Array, model: Model, contrast: Contrast, inputs: Array, observed: Array) -> Array:
    r""":math:`\frac1n \sum_i \Psi(\rho_m(\theta), y_i)`. The same ``inputs`` serve every ``theta``, so it is smooth."""
    return contrast(jax.vmap(partial(_output, theta, model))(inputs), observed).mean()


def fit_contrast(
    key: Array,
    model: Model,
    inputs: ArrayLike,
    observed: ArrayLike,
    bounds: ArrayLike,
    *,
    contrast: str | Contrast = "log",
    n_starts: int = 8,
    n_bootstrap: int = 200,
    level: float = 0.95,
) -> ContrastFit:
    r"""Minimise :func:`contrast_risk` in a box, by quasi-Newton steps from several starts.

    The bootstrap draws both the observations and the inputs anew. Its fits start in turn from each equally good
    optimum, so a parameter that the contrast leaves free gets a wide interval.

    Args:
        key: The random key for the starts and the bootstrap.
        model: The traceable :math:`h(x, \theta)`, from one input and parameters ``(p,)`` to a scalar.
        inputs: Draws of :math:`X` along the first axis. For regression, the input of each observation.
        observed: Shape ``(n,)``.
        bounds: The lowest and highest value of each parameter, shape ``(p, 2)``.
        contrast: "mean", "log", "l2", "quantile", "probability" or "regression"; or a function like those, such as
            ``partial(quantile_contrast, levels=0.95)``.
        n_starts: Local searches.
        n_bootstrap: Replicates.
        level: The probability that each interval holds.

    References:
        Mangeant and Rachdi (2012), problem 1.
    """
    check_level(level)
    psi = as_contrast(contrast)
    paired = psi is regression_contrast
    x, y, box = np.asarray(inputs), checked_sample(observed), np.asarray(bounds, float)
    if box.ndim != 2 or box.shape[1] != 2 or not (np.isfinite(box).all() and (box[:, 0] <= box[:, 1]).all()):
        raise JaxcalError("The bounds must be a finite (low, high) for each parameter.")
    if paired and len(x) != len(y):
        raise JaxcalError(f"Regression needs the input of each observation, but there are {len(x)} for {len(y)}.")
    traced_model, traced_contrast = as_pytree(model), as_pytree(psi)
    origin, width = box[:, 0], box[:, 1] - box[:, 0]
    rng = generator(key)

    def evaluate(unit: np.ndarray, sample: Any) -> tuple[float, np.ndarray]:
        risk, gradient, _ = _evaluate(origin + width * unit, traced_model, traced_contrast, *sample)
        return (risk, width * gradient) if np.isfinite([risk, *gradient]).all() else (np.inf, np.zeros_like(unit))

    sample = x, y
    candidates = stats.qmc.Halton(len(box), rng=rng).random(CANDIDATES_PER_START * n_starts)
    risks = np.array([evaluate(candidate, sample)[0] for candidate in candidates])
    if np.isinf(risks.min()):
        raise JaxcalError("The model's outputs or their gradients are not finite anywhere in the bounds. Check it.")
    descend = partial(_descend, evaluate, abs(risks.min()) or 1.0)
    # Half of the starts are the best candidates. The others are arbitrary, and so land far apart on a ridge.
    chosen = [*np.argsort(risks)[: (n_starts + 1) // 2], *range(n_starts // 2)]
    optima = sorted((descend(candidates[row], sample) for row in chosen), key=lambda optimum: optimum[1])
    theta = origin + width * optima[0][0]
    risk, _, spread = _evaluate(theta, traced_model, traced_contrast, *sample)
    tied = [unit for unit, value in optima if value - optima[0][1] <= 0.05 * spread / len(y)]

    starts = [(unit, _inverse_hessian(evaluate, unit, sample)) for unit in tied[:n_bootstrap]]
    replicates, gain = np.empty((n_bootstrap, len(box))), NEGLIGIBLE * spread / len(y)
    for b in range(n_bootstrap):
        rows = rng.integers(len(y), size=len(y))
        resampled = x[rows if paired else rng.integers(len(x), size=len(x))], y[rows]
        start, inverse = starts[b % len(starts)]
        found = None if inverse is None else _newton(evaluate, start, inverse, resampled, gain)
        replicates[b] = origin + width * (descend(start, resampled, gain)[0] if found is None else found)
    tails = [(1 - level) / 2, (1 + level) / 2]
    low, high = np.quantile(replicates, tails, axis=0) if n_bootstrap else np.full((2, len(box)), np.nan)
    return ContrastFit(theta, risk, low, high, replicates)


def as_contrast(contrast: str | Contrast) -> Contrast:
    """The function that a name stands for."""
    if not isinstance(contrast, str):
        return contrast
    check_choice("contrast", contrast, CONTRASTS)
    return CONTRASTS[contrast]


def checked_sample(observed: ArrayLike) -> np.ndarray:
    """Observed outputs as floats, or an error that says what is wrong with them."""
    sample = np.asarray(observed, float)
    if sample.ndim != 1 or not np.isfinite(sample).all():
        raise JaxcalError("The observed outputs must be finite numbers, one per observation. Remove any blanks.")
    if len(np.unique(sample)) < 2:
        raise JaxcalError("The observed outputs have no spread. Give a sample with at least two different values.")
    return sample


def _descend(
    evaluate: Callable, scale: float, start: np.ndarray, sample: Any, gain: float = 0.0
) -> tuple[np.ndarray, float]:
    """A local minimum in the unit box, and its risk. ``scale`` is a good risk, and ``gain`` too small to seek."""
    risk, gradient = evaluate(start, sample)
    if np.isinf(risk):
        return start, risk
    # The first step is the gradient itself. Stretching the box keeps it short, and off the cliffs of a log-density.
    stretch = np.sqrt(max(np.linalg.norm(gradient) / scale, 1e-3) / FIRST_STEP)

    def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = evaluate(point / stretch, sample)
        return (value if np.isfinite(value) else risk + scale) / scale, slope / scale / stretch

    tolerances = {"ftol": max(gain / scale, 1e-10), "gtol": 1e-6 / stretch}
    found, value = minimise(objective, start * stretch, [(0, stretch)] * len(start), **tolerances)
    return found / stretch, value * scale


def _inverse_hessian(evaluate: Callable, unit: np.ndarray, sample: Any) -> np.ndarray | None:
    """Of the risk at an optimum. None on a bound, or where the risk does not rise clearly in every direction."""
    if not (np.minimum(unit, 1 - unit) > PROBE).all():
        return None
    steps = PROBE * np.eye(len(unit))
    hessian = np.array([evaluate(unit + step, sample)[1] - evaluate(unit - step, sample)[1] for step in steps])
    values, vectors = np.linalg.eigh((hessian + hessian.T) / (4 * PROBE))
    return vectors / values @ vectors.T if values[0] > 1e-4 * values[-1] > 0 else None


def _newton(evaluate: Callable, unit: np.ndarray, inverse: np.ndarray, sample: Any, gain: float) -> np.ndarray | None:
    """A replicate's optimum, by full quasi-Newton steps from the sample's. None unless every step goes downhill."""
    risk, gradient = evaluate(unit, sample)
    for _ in range(MOST_NEWTON_STEPS):
        step = -inverse @ gradient
        if not (np.isfinite(risk) and (np.abs(unit + step - 0.5) <= 0.5).all()):
            break
        if -gradient @ step < CLOSE * gain:
            return unit + step
        new_risk, new_gradient = evaluate(unit + step, sample)
        if not (new_risk < risk and (bend := (new_gradient - gradient) @ step) > 0):
            break
        keep = np.eye(len(unit)) - np.outer(step, new_gradient - gradient) / bend  # the BFGS update
        inverse = keep @ inverse @ keep.T + np.outer(step, step) / bend
        unit, risk, gradient = unit + step, new_risk, new_gradient
    return None


def _output(theta: Array, model: Model, x: Array) -> Array:
    return scalar(model(x, theta), "The model")


def _evaluate(theta: np.ndarray, model: Model, contrast: Contrast, inputs: Any, observed: Any) -> tuple[Any, ...]:
    """The risk, its gradient and the spread of its terms.

    The model keeps the caller's precision. The contrast gets float64, without which searches stall in flat valleys.
    """
    jacobian, simulated = (np.asarray(part, float) for part in _linearise(theta, model, inputs))
    with float64():
        (risk, spread), slopes = jax.device_get(_risk_and_slopes(simulated, contrast, observed))
    return float(risk), slopes @ jacobian, float(spread)


@jax.jit
@partial(jax.vmap, in_axes=(None, None, 0))  # outside the Jacobian, which is twice as fast as inside
@partial(jax.jacfwd, has_aux=True)
def _linearise(theta: Array, model: Model, x: Array) -> tuple[Array, Array]:
    return (_output(theta, model, x),) * 2


@jax.jit
@partial(jax.value_and_grad, has_aux=True)
def _risk_and_slopes(simulated: Array, contrast: Contrast, observed: Array) -> tuple[Array, Array]:
    terms = contrast(simulated, observed)
    return terms.mean(), terms.std()
