"""What a function's compiled code says about it.

Compiled code is what runs: the source may be missing, or edited since it was imported.
"""

import dis
import itertools
from collections.abc import Callable, Iterator
from types import CodeType
from typing import NamedTuple

_LAYOUT = {"NOP", "EXTENDED_ARG"}
_EXITS = {"kill", "killpg", "_exit", "exit", "raise_signal"}


class Reading(NamedTuple):
    """The contents of a function and of those nested in it."""

    text: str  # the same for any comments, docstring and place in the file
    global_names: set[str]
    imports: set[str]
    strings: set[str]
    used: set[str]  # variables, attributes and keys that the work reads
    switches: set[str]  # those read to decide whether to interrupt the study


def read_code(code: CodeType, is_interrupt: Callable[[str], bool]) -> Reading:
    """Read a code object. ``is_interrupt`` says whether a name is an exception such as ``KeyboardInterrupt``."""
    blocks = [[step for step in dis.get_instructions(block) if step.opname not in _LAYOUT] for block in _nested(code)]
    steps = list(itertools.chain.from_iterable(blocks))
    used: set[str] = set()
    switches: set[str] = set()
    for block in blocks:
        lines = [list(line) for _, line in itertools.groupby(block, lambda step: getattr(step.positions, "lineno", 0))]
        for line, following in itertools.pairwise([*lines, []]):
            tests = any("JUMP" in step.opname for step in line)
            guards = tests and any(name in _EXITS or is_interrupt(name) for name in _reads(line + following))
            (switches if guards else used).update(_reads(line))
    return Reading(
        text=repr([[(step.opname, _argument(step)) for step in block] for block in blocks]),
        global_names={step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")},
        imports={step.argval for step in steps if step.opname == "IMPORT_NAME"},
        strings={step.argval for step in steps if step.opname == "LOAD_CONST" and isinstance(step.argval, str)},
        used=used,
        switches=switches,
    )


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _reads(line: list[dis.Instruction]) -> set[str]:
    loads = (step for step in line if step.opname.startswith("LOAD_") and not step.opname.startswith("LOAD_FAST"))
    return {step.argval for step in loads if isinstance(step.argval, str)}


def _argument(step: dis.Instruction) -> object:
    if isinstance(step.argval, CodeType):
        return None
    if isinstance(step.argval, frozenset):
        return sorted(map(repr, step.argval))
    if step.opname == "KW_NAMES":
        return step.argrepr
    return step.argval
