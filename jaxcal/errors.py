"""Errors that users can act on."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral
from types import ModuleType
from typing import Any


class JaxcalError(ValueError):
    """Bad input. The message names the cause and the remedy, and the CLI shows it without a traceback."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise JaxcalError(
            f'This needs {module}, which is not installed. In the jaxcal folder, run: pip install ".[{extra}]"'
        ) from error


def check_choice(kind: str, name: str, known: Collection[str]) -> None:
    """Refuse an unknown name, and offer the nearest known ones."""
    if name not in known:
        raise JaxcalError(f"There is no {kind} {name!r}. {suggest(name, known)}")


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names nearest to a wrong one."""
    by_lower = {str(option).lower(): option for option in known}
    if near := get_close_matches(str(name).lower(), by_lower, n=3):
        return f"Did you mean {' or '.join(repr(by_lower[option]) for option in near)}?"
    shown = [repr(option) for option in by_lower.values()]
    return f"Choose from {', '.join(shown[:20])}{', ...' * (len(shown) > 20)}."


def checked_count(name: str, count: Any, least: int = 1) -> int:
    """A whole number of at least ``least``, as an int."""
    if not (isinstance(count, Integral) or (isinstance(count, float) and count.is_integer())) or int(count) < least:
        raise JaxcalError(f"{name} is {count!r}. Give a whole number, at least {least}.")
    return int(count)


def check_level(level: float) -> None:
    """Refuse an interval's level that is no probability."""
    if not 0 < level < 1:
        raise JaxcalError(f"The level is {level!r}. Give a probability between 0 and 1, such as 0.9.")


def check_format(path: object, version: int, newest: int) -> None:
    """Refuse a file from a later release."""
    if version > newest:
        raise JaxcalError(f"{path} has format {version}, and this jaxcal reads up to {newest}. Upgrade jaxcal.")
