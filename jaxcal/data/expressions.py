"""Formulas that users write as text, in study files and templates. They reach only the values that they are given."""

import ast
import inspect
import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from copy import deepcopy
from typing import Any
from unicodedata import normalize

import numpy as np

from jaxcal.data.arithmetic import FUNCTIONS, calculate, compare, is_nan, is_true, nan_where, numbers, plain
from jaxcal.errors import JaxcalError, suggest

MAX_LENGTH = 500  # without loops or huge powers, this also bounds the work

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.USub: operator.neg, ast.UAdd: operator.pos,
}  # fmt: skip
_SYNTAX = (ast.Name, ast.Load, ast.Constant, ast.UnaryOp, ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call)
_ALLOWED = (*_SYNTAX, ast.Subscript, ast.Slice, ast.And, ast.Or, ast.Not, *_OPERATORS)
_TEXT_OR_NAME = re.compile(r"""'[^']*'|"[^"]*"|`(.+?)`""")


class Expression:
    """A formula in Python's syntax, of numbers or of arrays. Write a name such as ```R0 [Ohm]``` between backticks.

    It may hold arithmetic, comparisons, ``and``, ``or``, ``not``, ``a if test else b``, indices such as ``x[-1]`` and
    ``x[time > 5]``, ``pi``, and the ``FUNCTIONS``. Anything else is refused here, before it is evaluated.

    Attributes:
        names: The names whose values it needs, as they are written.
        texts: The texts that it holds between quotation marks.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        if len(text) > MAX_LENGTH:
            raise JaxcalError(f"The expression {text[:40]!r}... is over {MAX_LENGTH} characters long. Shorten it.")
        quoted = {name: f"_quoted_{i}_" for i, name in enumerate(_TEXT_OR_NAME.findall(text))}
        source = _TEXT_OR_NAME.sub(lambda match: f" {quoted[match[1]]} " if match[1] else match[0], text).strip()
        try:
            self._tree = ast.parse(source, mode="eval").body
        except (SyntaxError, ValueError):
            raise JaxcalError(
                f"{text!r} is not an expression. Write it like 2 * mass, with backticks around a name like "
                "`R0 [Ohm]` or `lambda`."
            ) from None
        nodes = list(ast.walk(self._tree))
        indices = [
            node.slice for node in nodes if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Tuple)
        ]
        for node in (node for node in nodes if node not in indices):
            if not isinstance(node, _ALLOWED) or not isinstance(getattr(node, "value", 0), int | float | str | ast.AST):
                raise JaxcalError(
                    f"{text!r} holds more than an expression may. Use + - * /, ** for a power, comparisons, and, or, "
                    "and functions such as min. Put backticks around a name like `car.mass`."
                )
        called = [self._function_of(node) for node in nodes if isinstance(node, ast.Call)]
        written = {alias: name for name, alias in quoted.items()}
        variables = [node for node in nodes if isinstance(node, ast.Name) and node not in called]
        for node in variables:  # the parser has respelt letters such as the micro sign
            node.id = written.get(node.id) or ast.get_source_segment(source, node) or node.id
        self._variables = list(dict.fromkeys(node.id for node in variables))
        self.names = [name for name in self._variables if name != "pi"]
        self.texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]

    def __repr__(self) -> str:
        return self.text

    def with_numbers(self, numbers: Mapping[str, float]) -> "Expression":
        """A copy in which these texts stand for numbers, as a date does for a time."""
        copy = deepcopy(self) if numbers else self
        for node in ast.walk(copy._tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value in numbers:
                node.value = numbers[node.value]
        return copy

    def among(self, known: Collection[str]) -> dict[str, str]:
        """The known name that each of its names stands for, if any. As in Python, the micro sign is a Greek mu."""
        found = {name: name for name in self._variables if name in known}
        respelt = {normalize("NFKC", name): name for name in self._variables if not name.isascii()}
        if not respelt:
            return found
        return {respelt[key]: other for other in known if (key := normalize("NFKC", other)) in respelt} | found

    def check(self, known: Collection[str]) -> None:
        """Refuse a name that is not among ``known``."""
        found = self.among(known)
        for name in (name for name in self.names if name not in found):
            raise JaxcalError(f"{self.text!r} uses the unknown name {name!r}. {suggest(name, known)}")

    def __call__(self, values: Mapping[str, Any]) -> Any:
        """Its value, element by element where the values are arrays. A comparison with NaN gives NaN."""
        self.check(values.keys())
        try:
            used = {name: plain(values[other]) for name, other in self.among(values.keys()).items()}
            with np.errstate(all="ignore"):
                return _evaluate(self._tree, {"pi": np.pi} | used)
        except (ArithmeticError, LookupError, TypeError, ValueError, RecursionError) as error:
            raise JaxcalError(f"{self.text!r} cannot be evaluated: {error}.") from None

    def holds(self, values: Mapping[str, Any]) -> Any:
        """Where a condition is true, with NaN counted as false. Any other formula gives its value."""
        return is_true(self(values)) if _is_test(self._tree) else self(values)

    def _function_of(self, call: ast.Call) -> ast.expr:
        if (name := ast.unparse(call.func)) not in FUNCTIONS:
            raise JaxcalError(
                f"{self.text!r} calls {name!r}, which is not a known function. {suggest(name, FUNCTIONS)}"
            )
        try:
            (signature := inspect.signature(FUNCTIONS[name])).bind(*call.args)
        except TypeError:
            usage = f"{name}({', '.join(signature.parameters).replace('more', '...')})"
            raise JaxcalError(f"{self.text!r} cannot be evaluated. Call {name} like {usage}.") from None
        return call.func


def _is_test(node: ast.expr) -> bool:
    if isinstance(node, ast.IfExp):
        return _is_test(node.body) or _is_test(node.orelse)
    return isinstance(node, ast.Compare | ast.BoolOp) or isinstance(getattr(node, "op", None), ast.Not)


def _evaluate(node: Any, values: Mapping[str, Any]) -> Any:
    def of(part: ast.expr | None) -> Any:
        return part and _evaluate(part, values)

    def place(part: ast.expr) -> Any:
        return slice(of(part.lower), of(part.upper), of(part.step)) if isinstance(part, ast.Slice) else of(part)

    def comparisons() -> Iterator[Any]:
        left = of(node.left)
        for op, part in zip(node.ops, node.comparators, strict=True):
            yield compare(_OPERATORS[type(op)], left, left := of(part))

    match node:
        case ast.Constant():
            result = node.value
        case ast.Name():
            result = values[node.id]
        case ast.UnaryOp(op=ast.Not()):
            result = nan_where(is_nan(operand := of(node.operand)), ~is_true(operand))
        case ast.UnaryOp():
            result = _OPERATORS[type(node.op)](numbers(of(node.operand)))
        case ast.BinOp():
            result = calculate(_OPERATORS[type(node.op)], of(node.left), of(node.right))
        case ast.BoolOp():
            result = _short_circuit(isinstance(node.op, ast.Or), map(of, node.values))
        case ast.Compare():
            result = _short_circuit(False, comparisons())
        case ast.IfExp():
            test = of(node.test)
            result = nan_where(is_nan(test), _choose(is_true(test), lambda: of(node.body), lambda: of(node.orelse)))
        case ast.Call(func=ast.Name(id=name)):
            result = FUNCTIONS[name](*map(of, node.args))
        case ast.Subscript(slice=ast.Slice() | ast.Tuple() as index):
            result = of(node.value)[tuple(map(place, getattr(index, "elts", [index])))]
        case _:
            result = _indexed(of(node.value), of(node.slice), _is_test(node.slice))
    return plain(result)


def _choose(test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    """``np.where`` with lazy branches: one that no element needs is not evaluated."""
    if test.any() and not test.all():
        a, b = np.asarray(if_true()), np.asarray(if_false())
        has_text = "U" in (a.dtype.kind, b.dtype.kind)  # NumPy would turn the numbers into texts too
        return np.where(test, a.astype(object) if has_text else a, b)
    value = if_true() if test.all() else if_false()
    return np.broadcast_arrays(value, test)[0] if test.ndim else value


def _short_circuit(wanted: bool, operands: Iterator[Any]) -> Any:
    """Python's ``or`` if true is wanted, and otherwise its ``and``. It evaluates only the operands that it needs."""
    result = plain(next(operands))
    while True:
        blank = is_nan(result)
        decided = (is_true(result) == wanted) & np.logical_not(blank)
        if (decided.size and decided.all()) or (operand := next(operands, None)) is None:
            return result
        # "Unknown or true" is true, and "unknown and false" is false.
        kept = decided | (blank & np.logical_not(operand == wanted))
        result = plain(_choose(np.asarray(kept), lambda: result, lambda: operand))  # noqa: B023


def _indexed(series: Any, index: Any, is_test: bool) -> Any:
    """An element of a series, or the elements that an array of indices or a mask selects."""
    if not np.ndim(index):
        return np.nan if is_nan(index) else series[numbers(index)]
    if np.shape(index) != np.shape(series) and not is_test:
        return series[index]
    if not is_test and not (np.isin(index, [0, 1]) | is_nan(index)).all():
        raise ValueError("the series between its brackets is not true or false")
    return series[is_true(index)]
