"""Errors that users can act on."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType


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
