"""Arithmetic that users write as text, in study files and templates. It reaches only the values it is given."""

import ast
import operator
import re
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
from simpleeval import InvalidExpression, SimpleEval

from jaxcal.errors import JaxcalError, suggest

MAX_LENGTH = 500  # without loops or whole-number powers, this also bounds the work


def _of_numbers(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def apply(a: Any, b: Any) -> Any:
        if any(np.asarray(one).dtype.kind not in "biuf" for one in (a, b)):
            raise TypeError("arithmetic needs numbers")
        return function(a, b)

    return apply


def _of_one(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: function(x)  # NumPy's further arguments can overwrite an array, or repeat without end


def _whole(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: function(x) if np.ndim(x) else int(function(x))


_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide, ast.Mod: np.mod, ast.Pow: np.float_power,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
_OPERATORS: dict[type, Any] = {kind: _of_numbers(function) for kind, function in _ARITHMETIC.items()} | {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.USub: operator.neg, ast.UAdd: operator.pos,
    ast.Not: np.logical_not, ast.And: np.logical_and, ast.Or: np.logical_or,
}  # fmt: skip
_FROM_NUMPY = "abs sqrt exp log log10 sin cos tan tanh sign mean median std sum diff cumsum argmin argmax any all"
FUNCTIONS: dict[str, Callable[..., Any]] = {name: _of_one(getattr(np, name)) for name in _FROM_NUMPY.split()} | {
    "min": lambda x, *more: reduce(np.minimum, more, x) if more else np.min(x),
    "max": lambda x, *more: reduce(np.maximum, more, x) if more else np.max(x),
    "round": _whole(np.round),
    "floor": _whole(np.floor),
    "ceil": _whole(np.ceil),
    "rms": lambda x: np.sqrt(np.mean(np.square(x))),
    "integral": lambda y, x: np.trapezoid(y, x),
    "interp": lambda at, x, y: np.interp(at, x, y),
}
_SYNTAX = (ast.Name, ast.Load, ast.Constant, ast.UnaryOp, ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call)
_ALLOWED = (*_SYNTAX, ast.Subscript, ast.Slice, *_OPERATORS)


class _Elementwise(SimpleEval):
    """Logic that also works on arrays."""

    def _eval_boolop(self, node: ast.BoolOp) -> Any:
        return reduce(self.operators[type(node.op)], map(self._eval, node.values))

    def _eval_compare(self, node: ast.Compare) -> Any:
        pairs = pairwise(map(self._eval, [node.left, *node.comparators]))
        return reduce(np.logical_and, (self.operators[type(op)](*ab) for op, ab in zip(node.ops, pairs, strict=True)))

    def _eval_ifexp(self, node: ast.IfExp) -> Any:
        return np.where(*map(self._eval, (node.test, node.body, node.orelse)))[()]


class Expression:
    """A formula in Python's syntax, of numbers or of arrays. Write a name such as ```R0 [Ohm]``` between backticks.

    It may hold arithmetic, comparisons, ``and``, ``or``, ``not``, ``a if test else b``, indices such as ``x[-1]`` and
    ``x[time > 5]``, ``pi``, and the ``FUNCTIONS``. Anything else is refused here, before it is evaluated.

    Attributes:
        names: The names whose values it needs.
        texts: The texts that it holds between quotation marks.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        if len(text) > MAX_LENGTH:
            raise JaxcalError(f"The expression {text[:40]!r}... is over {MAX_LENGTH} characters long. Shorten it.")
        quoted = {name: f"_quoted_{i}_" for i, name in enumerate(re.findall("`(.+?)`", text))}
        try:
            self._tree = ast.parse(re.sub("`(.+?)`", lambda m: quoted[m[1]], text).strip(), mode="eval").body
        except (SyntaxError, ValueError):
            raise JaxcalError(
                f"{text!r} is not an expression. Write it like 2 * mass, with backticks around a name like `R0 [Ohm]`."
            ) from None
        nodes = list(ast.walk(self._tree))
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        for node in nodes:
            if not isinstance(node, _ALLOWED) or not isinstance(getattr(node, "value", 0), int | float | str | ast.AST):
                raise JaxcalError(
                    f"{text!r} holds more than an expression may. Use + - * / **, comparisons, and, or, and functions "
                    "such as min. Put backticks around a name like `car.mass`."
                )
        for name in map(ast.unparse, called):
            if name not in FUNCTIONS:
                raise JaxcalError(f"{text!r} calls {name!r}, which is not a known function. {suggest(name, FUNCTIONS)}")
        written = {alias: name for name, alias in quoted.items()}
        variables = [node for node in nodes if isinstance(node, ast.Name) and node not in called]
        for node in variables:
            node.id = written.get(node.id, node.id)
        self.names = list(dict.fromkeys(node.id for node in variables if node.id != "pi"))
        self.texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]

    def __repr__(self) -> str:
        return self.text

    def check(self, known: Collection[str]) -> None:
        """Refuse a name that is not among ``known``."""
        for name in self.names:
            if name not in known:
                raise JaxcalError(f"{self.text!r} uses the unknown name {name!r}. {suggest(name, known)}")

    def __call__(self, values: Mapping[str, Any]) -> Any:
        """Its value, elementwise where the values are arrays."""
        self.check(values.keys())
        used = {name: values[name] for name in (*self.names, "pi") if name in values}
        names = {name: one if np.isscalar(one) else np.asarray(one) for name, one in used.items()}
        try:
            with np.errstate(all="ignore"):
                return _Elementwise(_OPERATORS, FUNCTIONS, {"pi": np.pi} | names).eval(self.text, self._tree)
        except (InvalidExpression, ArithmeticError, LookupError, TypeError, ValueError, RecursionError) as error:
            raise JaxcalError(f"{self.text!r} cannot be evaluated: {error}.") from None
