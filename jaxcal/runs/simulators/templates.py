"""The placeholders in a program's command and input files."""

import keyword
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from jaxcal.data.expressions import Expression
from jaxcal.errors import JaxcalError

MAX_WIDTH = 1000  # of a format, and its most digits

_FORMAT = re.compile(r"[<>]?[-+ ]?#?(?P<width>\d*)(?:\.(?P<digits>\d+))?[eEfgGds]")
# Anything else after a colon is a mistaken format, unless a space makes it look like the entry of a mapping.
_PLACEHOLDER = re.compile(r"\{([^{}\n]+?)(?::([-+ #<>\d.]*[eEfgGds]|[^\s{}\]:]{1,40}))?\}")
_NO_NAMES = re.compile(rf"\b(?:\d\w*|\w+(?=\()|pi|{'|'.join(keyword.kwlist)})\b|[=!<>]=|`")
_OPERATOR = re.compile(r"[-+*/^%<>&|~(\[×·−²³]")


class Placeholders:
    """What stands between braces in some texts. Only a known name, or an expression of known names, is filled."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._formats: dict[str, set[str]] = {}
        for text in texts:
            for content, form in _PLACEHOLDER.findall(text):
                self._formats.setdefault(content, set()).add(form)
        self._expressions: dict[str, Expression] = {}
        self._faults: dict[str, str] = {}  # why it is no expression; most are braces of the program's own
        for content in (content for content in self._formats if not content.strip().isidentifier()):
            try:
                self._expressions[content] = Expression(content)
            except JaxcalError as error:
                self._faults[content] = str(error)

    def used(self, known: Collection[str]) -> set[str]:
        """Those of the known names that get filled in."""
        return {name for content in self._formats for name in self._names_in(content, known)}

    def mentions(self, name: str) -> bool:
        return name in self._formats or any(name in one.names for one in self._expressions.values())

    def check(self, known: Collection[str]) -> None:
        """Refuse a wrong format, and a formula of known names that cannot be filled."""
        names = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, sorted(known, key=len, reverse=True)))})(?!\w)")
        for content, forms in self._formats.items():
            if self._names_in(content, known):
                for form in forms - {""}:
                    _check_format(content, form)
                continue
            rest, count = names.subn("", content)
            signs = re.sub(r"[\s.,]", "", _NO_NAMES.sub("", rest)).replace(")", "(").replace("]", "[")
            if count and signs and not _OPERATOR.sub("", signs):
                fault = self._faults.get(content, "Put backticks around a name like `R0 [Ohm]`.")
                raise JaxcalError(
                    f"{{{content:.60}}} cannot be filled. {fault} If the program itself reads these braces, rename "
                    "the parameter or condition in them."
                )

    def check_values(self, values: Mapping[str, Any]) -> None:
        """Refuse values that do not fit their format. Placeholders that also need other names are not checked."""
        for content, forms in self._formats.items():
            for form in forms if self._names_in(content, values.keys()) else ():
                _text(content, form, self._value(content, values))

    def rounded(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Each real input that has placeholders of its own, as the coarsest of them prints it."""
        values = {}
        for name, exact in inputs.items():
            if name in self._formats and np.asarray(exact).dtype.kind == "f":
                forms, each = sorted(self._formats[name]), np.ravel(exact)
                printed = np.array([[float(_formatted(one, form)) for form in forms] for one in each.tolist()])
                coarsest = printed[range(len(each)), np.abs(printed - each[:, None]).argmax(1)]
                values[name] = coarsest.reshape(np.shape(exact)) if np.ndim(exact) else coarsest.item()
        return values

    def fill(self, text: str, values: Mapping[str, Any]) -> str:
        def filled(match: re.Match[str]) -> str:
            if not self._names_in(match[1], values.keys()):
                return match[0]
            value = self._value(match[1], values)
            if match[1] not in values and np.asarray(value).dtype.kind == "f" and not np.isfinite(value).all():
                raise JaxcalError(f"{match[0]} is infinite or has no value. Guard it, as in a / b if b else 0.")
            return _text(match[1], match[2] or "", value)

        return _PLACEHOLDER.sub(filled, text)

    def _names_in(self, content: str, known: Collection[str]) -> Collection[str]:
        """The known names that a placeholder is made of, and none if it holds any other."""
        if content in known:
            return [content]
        if (expression := self._expressions.get(content)) is None:
            return []
        found = expression.among(known)
        return found.values() if found.keys() >= set(expression.names) else []

    def _value(self, content: str, values: Mapping[str, Any]) -> Any:
        return values[content] if content in values else self._expressions[content](values)


def _text(content: str, form: str, value: Any) -> str:
    """A value in its format, whose width it must fit. An array's elements are separated by spaces."""
    width = int(match["width"] or 0) if (match := _FORMAT.fullmatch(form)) else 0
    try:
        texts = [_formatted(item, form) for item in np.ravel(value).tolist()]
    except (TypeError, ValueError, OverflowError):
        raise JaxcalError(f"{{{content}:{form}}} cannot print {value!r:.60}. Change its format.") from None
    for text in (text for text in texts if 0 < width < len(text)):
        raise JaxcalError(
            f"{{{content}:{form}}} has {width} columns, but {text:.60} needs {len(text)}. Give it fewer digits or a "
            "narrower range. If the program does not read fixed columns, leave the width out."
        )
    return " ".join(texts)


def _check_format(content: str, form: str) -> None:
    match = _FORMAT.fullmatch(form)
    if match and max(float(match["width"] or 0), float(match["digits"] or 0)) > MAX_WIDTH:
        raise JaxcalError(f"{{{content}:{form:.40}}} is over {MAX_WIDTH:,} places wide. Narrow it.")
    if not match or (form.endswith("d") and match["digits"]):
        raise JaxcalError(f"{{{content}:{form:.40}}} has a wrong format. Write it like {{mass:12.4e}} or {{cells:4d}}.")


def _formatted(value: Any, form: str) -> str:
    return format(round(value) if form.endswith("d") else str(value) if form.endswith("s") else value, form)
