"""What a function's compiled code says about it.

Compiled code is what runs: the source may be missing, or edited since it was imported.
"""

import dis
import functools
import itertools
from collections.abc import Iterator, Mapping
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
    plain_reads: set[str]  # the variables, attributes and keys that are read outside tests
    tests: list[tuple[set[str], set[str]]]  # for each test, what it reads and what it leads to

    def reads(self, scope: Mapping[str, object]) -> tuple[set[str], set[str]]:
        """What the work reads, and what is read to decide whether to interrupt the study."""
        used, switches = set(self.plain_reads), set[str]()
        for tested, following in self.tests:
            interrupts = any(name in _EXITS or _is_interrupt(scope.get(name)) for name in following)
            (switches if interrupts else used).update(tested)
        return used, switches


@functools.lru_cache(maxsize=4096)
def read_code(code: CodeType) -> Reading:
    """Read a code object."""
    blocks = [[step for step in dis.get_instructions(block) if step.opname not in _LAYOUT] for block in _nested(code)]
    steps = list(itertools.chain.from_iterable(blocks))
    plain_reads, tests = set(), []
    for block in blocks:
        lines = [list(line) for _, line in itertools.groupby(block, lambda step: getattr(step.positions, "lineno", 0))]
        for line, following in itertools.pairwise([*lines, []]):
            if any("JUMP" in step.opname for step in line):
                tests.append((_reads(line), _reads(line + following)))
            else:
                plain_reads.update(_reads(line))
    return Reading(
        text=repr([[(step.opname, _argument(step)) for step in block] for block in blocks]),
        global_names={step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")},
        imports={step.argval for step in steps if step.opname == "IMPORT_NAME"},
        strings={step.argval for step in steps if step.opname == "LOAD_CONST" and isinstance(step.argval, str)},
        plain_reads=plain_reads,
        tests=tests,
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


def _is_interrupt(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException) and not issubclass(value, Exception)
