"""The operators and functions of expressions: Python's for single values, and the same for each value of a series.

NaN stands for an unknown value, and the logic is Kleene's: a comparison with NaN gives NaN, and never false.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from numbers import Real
from typing import Any

import numpy as np

_MOST_BITS = 1024  # a larger power is infinite, as a float is, and so costs no time


def plain(value: Any) -> Any:
    """A single value as Python's own type, and a series as an array."""
    array = np.asarray(value)
    return array if array.ndim else array.item()


def numbers(value: Any) -> Any:
    """A value for arithmetic. True counts as 1, and a text among the options of a choice as NaN."""
    if isinstance(value, int | float):
        return +value
    array = np.asarray(value)
    if array.dtype == object and array.ndim:
        return np.array([one if isinstance(one, Real) else np.nan for one in array], float)
    if array.dtype.kind not in "biuf":
        raise TypeError("arithmetic needs numbers")
    return array.astype(float if array.dtype.kind == "f" else np.int64, copy=False)


def is_nan(value: Any) -> Any:
    """Where a value is NaN. Unlike NumPy's function, it also takes texts."""
    return np.not_equal(value, value) if np.ndim(value) else value != value


def nan_where(blank: Any, value: Any) -> Any:
    """The value, with NaN where ``blank`` is true."""
    return np.where(blank, np.nan, value) if np.any(blank) else value


def is_true(value: Any) -> Any:
    """Where a value is true in Python's sense, and is not NaN."""
    return np.asarray(value).astype(bool) & np.logical_not(is_nan(value))


def calculate(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """Apply an operator. Where Python would raise or turn complex, the result is infinite or NaN, as in NumPy."""
    a, b = numbers(a), numbers(b)
    if not (np.ndim(a) or np.ndim(b)):
        try:
            if function is operator.pow and abs(a) > 1 and b * math.log2(abs(a)) > _MOST_BITS:
                raise OverflowError
            if not isinstance(result := function(a, b), complex):
                return result
        except ArithmeticError:
            pass
    # NumPy's integers would overflow in silence, and give 0 for a division by zero.
    result = function(np.asarray(a, float), np.asarray(b, float))
    whole = function is not operator.truediv and all(np.asarray(one).dtype.kind == "i" for one in (a, b))
    return result.astype(np.int64) if whole and ((result % 1 == 0) & (abs(result) < 2**53)).all() else result


def compare(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """Apply a comparison. The result is NaN where either side is."""
    if function not in (operator.eq, operator.ne):
        a, b = numbers(a), numbers(b)
    return nan_where(is_nan(a) | is_nan(b), function(a, b))


def _from_numpy(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: function(numbers(x))  # NumPy's further arguments can overwrite an array, or repeat without end


def _real(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: function(np.asarray(numbers(x), float))


def _rounding(single: Callable[[Any], Any], each: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: each(numbers(x)) if np.ndim(x) or not math.isfinite(x) else single(x)


def _extreme(single: Callable[..., Any], each: np.ufunc) -> Callable[..., Any]:
    def extreme(x: Any, *more: Any) -> Any:
        values = [numbers(one) for one in (x, *more)]
        if not more:
            return each.reduce(values[0], axis=None)
        return reduce(each, values) if any(np.ndim(one) or is_nan(one) for one in values) else single(x, *more)

    return extreme


def _index(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: nan_where(np.any(is_nan(x)), function(numbers(x)))


def _any(x: Any) -> Any:
    return is_true(x).any() or nan_where(np.any(is_nan(x)), False)


def _all(x: Any) -> Any:
    return (is_true(x) | is_nan(x)).all() and nan_where(np.any(is_nan(x)), True)


def _interp(at: Any, x: Any, y: Any) -> Any:
    at, x, y = numbers(at), numbers(x), numbers(y)
    if (np.diff(x) < 0).any():
        if (np.diff(x) > 0).any():
            raise ValueError("the second argument of interp both rises and falls")
        at, x = -at, -x
    return nan_where(np.any(is_nan(x)), np.interp(at, x, y))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _real(getattr(np, name)) for name in ("sqrt", "exp", "log", "log10", "sin", "cos", "tan", "tanh")},
    **{name: _real(getattr(np, name)) for name in ("mean", "median", "std", "isfinite")},
    **{name: _from_numpy(getattr(np, name)) for name in ("sign", "sum", "diff", "cumsum")},
    "abs": _from_numpy(abs),
    "min": _extreme(min, np.minimum),
    "max": _extreme(max, np.maximum),
    "argmin": _index(np.argmin),
    "argmax": _index(np.argmax),
    "any": _any,
    "all": _all,
    "round": _rounding(round, np.round),
    "floor": _rounding(math.floor, np.floor),
    "ceil": _rounding(math.ceil, np.ceil),
    "rms": _real(lambda x: np.sqrt(np.mean(np.square(x)))),
    "integral": lambda y, x: np.trapezoid(numbers(y), numbers(x)),
    "interp": _interp,
}
