"""The placeholders in a program's command and input files."""

import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from jaxcal.data.expressions import Expression
from jaxcal.errors import JaxcalError

_PLACEHOLDER = re.compile(r"\{([^{}\n]+?)(?::([-+ #<>\d.]*[eEfgGds]))?\}")


class Placeholders:
    """What stands between braces in some texts. Only a known name, or an expression of known names, is filled."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._formats: dict[str, list[str]] = {}
        for text in texts:
            for content, form in _PLACEHOLDER.findall(text):
                self._formats.setdefault(content, []).append(form)
        self._expressions: dict[str, Expression] = {}
        for content in self._formats:
            with suppress(JaxcalError):  # braces of the program's own
                if (expression := Expression(content)).names and not content.strip().isidentifier():
                    self._expressions[content] = expression

    def used(self, known: Collection[str] | None = None) -> set[str]:
        """The names that get filled in if these are known, or if all are."""
        filled = (one for one in self._expressions.values() if known is None or set(one.names) <= set(known))
        return {*self._formats, *(name for one in filled for name in one.names)}

    def check(self, known: Collection[str]) -> None:
        """Refuse a format that Python does not have."""
        try:
            for content, forms in self._formats.items():
                for form in set(forms) if content in known or self._is_expression(content, known) else ():
                    _formatted(1.0, form)
        except ValueError as error:
            raise JaxcalError(f"A placeholder has a wrong format ({error}). Write it like {{mass:12.4e}}.") from None

    def rounded(self, inputs: Mapping[str, Any]) -> dict[str, float]:
        """Each real input that has placeholders of its own, as the coarsest of them prints it."""
        values = {}
        for name, exact in inputs.items():
            if isinstance(exact, float) and name in self._formats:
                printed = np.array([float(_formatted(exact, form)) for form in self._formats[name]])
                values[name] = float(printed[np.abs(printed - exact).argmax()])
        return values

    def fill(self, text: str, values: Mapping[str, Any]) -> str:
        def filled(match: re.Match[str]) -> str:
            if match[1] not in values and not self._is_expression(match[1], values.keys()):
                return match[0]
            value = values[match[1]] if match[1] in values else self._expressions[match[1]](values)
            return " ".join(_formatted(item, match[2] or "") for item in np.ravel(value).tolist())

        return _PLACEHOLDER.sub(filled, text)

    def _is_expression(self, content: str, known: Collection[str]) -> bool:
        return content in self._expressions and all(name in known for name in self._expressions[content].names)


def _formatted(value: Any, form: str) -> str:
    return format(round(value) if form.endswith("d") else str(value) if form.endswith("s") else value, form)
