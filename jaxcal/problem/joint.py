"""What ties parameters together: joint priors, priors of the user's own, and constraints."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property, wraps
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from jaxcal.data.arrays import NO_ARRAYS, Shapes, gathered
from jaxcal.data.expressions import Expression
from jaxcal.errors import JaxcalError, suggest
from jaxcal.model.prior import NORMAL_SCORES, PriorModel
from jaxcal.problem.priors import Marginal

Constraints = Sequence[Callable[[dict[str, Any]], Any] | str]

_N_DRAWS = 20_000  # draws that set the scale of the coordinates


class Joint:
    """A :class:`PriorModel`, or a multivariate distribution of SciPy or NumPyro, with values as rows ``(n, k)``."""

    def __init__(self, names: Sequence[str], prior: Any, shape: tuple[int, ...] = ()) -> None:
        self.size, about = int(np.prod(shape or len(names))), f"The prior of {', '.join(names)}"
        self._prior = prior
        if isinstance(prior, PriorModel):
            self._sample, self._log_density = prior.sample, prior.log_density
        elif hasattr(prior, "is_discrete") and not prior.is_discrete:
            self._sample, self._log_density = _from_numpyro(prior)
        elif hasattr(prior, "rvs") and hasattr(prior, "logpdf"):
            self._sample, self._log_density = lambda rng, n: prior.rvs(size=n, random_state=rng), prior.logpdf
        else:
            raise JaxcalError(
                f"{about} is {prior!r:.60}. Give a joint density, such as scipy.stats.multivariate_normal(mean, cov)."
            )
        draws = np.asarray(self._sample(np.random.default_rng(0), _N_DRAWS), float)
        if len(draws) != _N_DRAWS or draws.size != _N_DRAWS * self.size:
            raise JaxcalError(f"{about} gave {_N_DRAWS} draws the shape {draws.shape}. Give one number for each name.")
        self.drawn_shape, draws = draws.shape[1:] if shape or self.size > 1 else (), draws.reshape(_N_DRAWS, -1)
        varies = np.isfinite(draws).all() and np.ptp(draws, axis=0).all()
        if not varies or np.linalg.eigvalsh(np.atleast_2d(np.corrcoef(draws.T)))[0] < 1e-9:
            raise JaxcalError(f"{about} fixes a combination of them. Leave one out, and compute it in the simulator.")
        if not np.isfinite(self.log_density(draws[:256])).all():
            raise JaxcalError(f"{about} has no finite density at some of its own draws. Check its log_density.")
        kind = type(prior).__name__.removesuffix("_frozen") + f" of {', '.join(names)}" * (self.size > 1)
        self.marginals = [_marginal(column, kind) for column in draws.T]
        self._sds, self.precision = draws.std(0), np.linalg.inv(np.atleast_2d(np.cov(draws.T)))

    def sample(self, rng: np.random.Generator, n: int) -> np.ndarray:
        return np.reshape(self._sample(rng, n), (n, self.size))

    def log_density(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            found = np.reshape(self._log_density(values.reshape(-1, *self.drawn_shape)), len(values))
        return np.where(np.isnan(found), -np.inf, found)

    def gradient(self, values: np.ndarray) -> np.ndarray:
        """Of the log-density. It is exact for a normal distribution, which is the usual prior of a field."""
        if hasattr(self._prior, "cov_object") and not hasattr(self._prior, "df"):
            return -self._prior.cov_object.whiten(values - self._prior.mean) @ self._whitener.T
        if hasattr(self._prior, "is_discrete"):
            return self._traced_gradient(values.reshape(-1, *self.drawn_shape)).reshape(values.shape)
        steps = 1e-4 * np.diag(self._sds)
        up, down = (self.log_density((values[:, None] + one).reshape(-1, self.size)) for one in (steps, -steps))
        with np.errstate(invalid="ignore"):
            return np.nan_to_num((up - down).reshape(values.shape) / (2 * steps.diagonal()), posinf=0, neginf=0)

    @cached_property
    def _whitener(self) -> np.ndarray:
        return self._prior.cov_object.whiten(np.eye(self.size))

    @cached_property
    def _traced_gradient(self) -> Callable[[np.ndarray], np.ndarray]:
        import jax

        from jaxcal.numerics.precision import float64

        compiled = jax.jit(jax.grad(lambda values: self._prior.log_prob(values).sum()))
        return float64()(lambda values: np.nan_to_num(np.asarray(compiled(values))))


class Component(NamedTuple):
    """One parameter's part in a joint prior."""

    joint: Joint
    position: int


def _marginal(draws: np.ndarray, kind: str) -> Marginal:
    """A stand-in that only sets one parameter's coordinate. Its range reaches far past the draws."""
    inner, outer = np.quantile(draws, ndtr([[-2, 2], [-3, 3]]))
    slopes, past = np.maximum(np.abs(outer - inner), np.ptp(inner) / 4), NORMAL_SCORES - NORMAL_SCORES.clip(-3, 3)
    quantiles = np.quantile(draws, ndtr(NORMAL_SCORES - past)) + past * slopes[(past > 0).astype(int)]
    spread = ", ".join(f"{value:.4g}" for value in np.quantile(draws, [0.05, 0.95]))
    return Marginal(quantiles, np.zeros_like, (-np.inf, np.inf), f"{kind}, 90% in ({spread})")


def _from_numpyro(prior: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    import jax

    from jaxcal.numerics.precision import float64

    compiled = jax.jit(lambda values: jax.numpy.where(prior.support(values), prior.log_prob(values), -np.inf))

    def sample(rng: np.random.Generator, n: int) -> np.ndarray:
        with float64():
            return np.asarray(prior.sample(jax.random.key(rng.integers(2**31)), (n,)))

    def log_density(values: np.ndarray) -> np.ndarray:
        batches = np.resize(values, (-(-len(values) // 512), 512, *values.shape[1:]))  # one shape, one compilation
        with float64():
            found = np.array([compiled(batch) for batch in batches])
        return found.reshape(512 * len(batches), -1).sum(1)[: len(values)]

    return sample, log_density


def checked_constraints(constraints: Constraints | None) -> list[Callable[[Any], Any]]:
    """The constraints as functions of the values by name."""
    if constraints is None:
        return []
    listed: Any = constraints if isinstance(constraints, list | tuple) else [constraints]
    for one in listed:
        if not (callable(one) or isinstance(one, str)):
            raise JaxcalError(f'A constraint is {one!r:.60}. Give a text like "k1 > k2", or a function of the values.')
    return [Expression(one) if isinstance(one, str) else one for one in listed]


def check_options(constraints: Sequence[Callable[[Any], Any]], options: Collection[Any]) -> None:
    """Refuse a misspelt option, which would make a comparison come out the same for every run."""
    texts = [option for option in options if isinstance(option, str)]
    for one in (one for one in constraints if isinstance(one, Expression)):
        for text in (text for text in one.texts if text not in texts):
            advice = suggest(text, texts) if texts else "Compare numbers without quotation marks."
            raise JaxcalError(f"The constraint {one.text!r} holds {text!r}, which is no option of a choice. {advice}")


def constraints_without(constraints: Constraints | None, names: Collection[str]) -> list[Callable[[Any], Any]]:
    """The constraints for a study that lacks these parameters. One that asks for any of them is met."""

    def lenient(constraint: Callable[[Any], Any]) -> Callable[[Any], Any]:
        @wraps(constraint)
        def met(values: dict[str, Any]) -> Any:
            try:
                return constraint(values)
            except KeyError as error:
                if error.args[0] in names:
                    return True
                raise

        return met

    kept = [one for one in checked_constraints(constraints) if set(getattr(one, "names", ())).isdisjoint(names)]
    return [one if isinstance(one, Expression) else lenient(one) for one in kept]


def label(constraint: Callable[[Any], Any]) -> str:
    return constraint.text if isinstance(constraint, Expression) else getattr(constraint, "__name__", "a function")


def rows_that_meet(
    constraints: Sequence[Callable[[Any], Any]],
    columns: Mapping[str, np.ndarray],
    logger: Collection[str] = (),
    shapes: Shapes = NO_ARRAYS,
) -> np.ndarray:
    """Which rows meet every constraint. A function gets one row at a time, and only those that met the earlier ones."""
    met = np.ones(len(next(iter(columns.values()))), bool)
    columns = {name: column for name, column in columns.items() if name not in logger}
    whole = gathered(columns, shapes) if constraints else {}
    for constraint in constraints:
        if not met.any():
            break
        try:
            if isinstance(constraint, Expression):
                for name in set(logger).intersection(constraint.names):
                    raise KeyError(name)
            if isinstance(constraint, Expression) and shapes.keys().isdisjoint(constraint.names):
                answers = np.broadcast_to(constraint.holds(columns), met.shape)[met]
            else:
                holds = constraint.holds if isinstance(constraint, Expression) else constraint
                lists = (
                    np.moveaxis(one[..., met], -1, 0) if one.ndim > 1 else one[met].tolist() for one in whole.values()
                )
                answers = np.array([holds(dict(zip(whole, row, strict=False))) for row in zip(*lists, strict=True)])
                if shapes and answers.dtype == bool:  # a test of an array must hold for every element
                    answers = np.array([one.all() for one in answers])
        except KeyError as error:
            if error.args[0] in logger:
                raise JaxcalError(
                    f"A constraint uses {error}, an unknown of the logger. Those are fitted after each run, so only "
                    "their own range can restrict them. Narrow that range, and remove the constraint."
                ) from None
            raise JaxcalError(
                f"A constraint uses the unknown name {error}. {suggest(error.args[0], columns)}"
            ) from None
        if answers.dtype != bool or answers.ndim != 1:
            raise JaxcalError(
                f"The constraint {label(constraint)!r} gives {answers[0]}, not true or false. Write a comparison."
            )
        met[met] = answers
    return met
