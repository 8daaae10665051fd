"""What a store's runs were made with, and the refusal of anything else."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from jaxcal.errors import JaxcalError
from jaxcal.runs.simulators.base import Adapter
from jaxcal.runs.store.identity import changed_parts, digest

_MAX_LISTED = 5
_MANUAL = "manual"


class AnotherSimulator(JaxcalError):
    """The simulator is not the one that made a store's runs."""


@dataclass
class Setting:
    """The simulator, parameter names and conditions behind some runs. All of it is JSON.

    Attributes:
        names: The parameters of the latest study.
        own: Those of them that belong to single experiments, and so come and go with these.
        conditions: Every set of conditions so far. Jobs refer to them by index, so the list only grows.
        current: The indices of the latest study's conditions.
        version: The user's name for the simulator, or one made from its first parts.
        parts: The simulator's identity: a digest or a short value for each part, such as a file or an option.
        written: The parts that are files which the runs themselves write, such as a log.
    """

    names: list[str]
    own: list[str]
    conditions: list[dict[str, Any]]
    current: list[int]
    version: str
    parts: dict[str, str]
    written: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls, simulator: Adapter | None, names: Sequence[str], own: Collection[str], conditions: list[dict[str, Any]]
    ) -> "Setting":
        parts = {} if simulator is None else {"kind of simulator": type(simulator).__name__, **simulator.identity}
        version = _MANUAL if simulator is None else simulator.version or "auto-" + digest(json.dumps(parts))[1:]
        current = sorted({conditions.index(each) for each in conditions})
        return cls(list(names), list(own), conditions, current, version, parts)

    @property
    def told(self) -> bool:
        """Whether the runs are made elsewhere, by a simulator that cannot be inspected."""
        return not self.parts

    def continued_by(self, new: "Setting", *, is_study: bool) -> "Setting":
        """The setting to store once ``new`` is accepted. The version stays, since the user may have named it."""
        conditions = [*self.conditions, *(each for each in new.conditions if each not in self.conditions)]
        setting = replace(self, conditions=conditions, parts=new.parts or self.parts)
        if not is_study:
            return setting
        current = sorted({conditions.index(each) for each in new.conditions})
        return replace(setting, names=new.names, own=new.own, current=current)

    def refusal(self, new: "Setting", *, named: bool, is_study: bool, path: Path) -> JaxcalError | None:
        """The error if these runs cannot serve the ``new`` setting. ``named`` says that the user gave a version."""
        if is_study and set(self.names).symmetric_difference(new.names).difference(self.own, new.own):
            cause = f"the parameters {', '.join(self.names):.600}, not {', '.join(new.names):.600}"
        elif is_study and not any(each in self.conditions for each in new.conditions):
            cause = f"other conditions: {_condition_changes(self.conditions[self.current[0]], new.conditions[0]):.600}"
        elif changes := self._simulator_changes(new, named):
            return self.another_simulator(changes, path)
        else:
            return None
        return JaxcalError(f"The runs in {path} were made with {cause}. Use another folder for the new study.")

    def another_simulator(self, changes: str, path: Path | None) -> JaxcalError:
        return AnotherSimulator(
            f"The runs in {path} were made with another simulator: {changes}. Use another folder for the new study, "
            f'or, if it gives the same outputs, say so by giving the simulator version="{self.version}".'
        )

    def _simulator_changes(self, new: "Setting", named: bool) -> str:
        if new.told or (named and new.version == self.version):
            return ""
        if self.told:
            return "they were told by hand"
        if named:
            return f"its version was {self.version!r} and is now {new.version!r}"
        changed = changed_parts(self.parts, new.parts, self.written)
        changes = [_change(part, self.parts[part], new.parts[part]) for part in changed[:_MAX_LISTED]]
        if len(changed) > _MAX_LISTED:
            changes.append(f"{len(changed) - _MAX_LISTED} more parts changed")
        return "; ".join(changes)


def _condition_changes(before: dict[str, Any], after: dict[str, Any]) -> str:
    pairs = {name: (before.get(name, "not given"), after.get(name, "not given")) for name in before | after}
    return "; ".join(_change(name, str(old), str(new)) for name, (old, new) in pairs.items() if old != new)


def _change(part: str, old: str, new: str) -> str:
    return f"{part} changed" if "#" in old + new else f"{part} was {old} and is now {new}"
