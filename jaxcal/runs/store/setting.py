"""What a store's runs were made with, and the refusal of anything else."""

import json
import numbers
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from jaxcal.errors import JaxcalError
from jaxcal.runs.simulators.base import Adapter
from jaxcal.runs.store.fingerprint import fingerprint
from jaxcal.runs.store.identity import changed_parts, digest

_MAX_LISTED = 5
_MANUAL = "manual"


@dataclass
class Setting:
    """The simulator, parameter names and conditions behind some runs. All of it is JSON."""

    names: list[str]
    conditions: list[dict[str, Any]]
    version: str
    parts: dict[str, str]
    python: str
    state: list[str] = field(default_factory=list)  # parts that runs were seen to change
    watched: bool = False  # whether a good run has been watched for such parts

    @classmethod
    def of(cls, simulator: Adapter | None, names: Sequence[str], conditions: list[dict[str, Any]]) -> "Setting":
        parts = {} if simulator is None else {"kind of simulator": type(simulator).__name__, **simulator.identity}
        version = _MANUAL if simulator is None else simulator.version or "auto-" + digest(json.dumps(parts))[1:]
        python = ".".join(platform.python_version_tuple()[:2])
        return cls(list(names), conditions, version, parts, python)

    @property
    def told(self) -> bool:
        """Whether the runs are made elsewhere, by a simulator that cannot be inspected."""
        return not self.parts

    def continued_by(self, new: "Setting") -> "Setting":
        """The setting to keep once ``new`` is accepted. The version stays, so that naming it keeps working."""
        if new.told:
            return self
        watched = self.watched and not changed_parts(self.parts, new.parts, self.state)
        return replace(self, parts=new.parts, python=new.python, watched=watched)

    def refusal(self, new: "Setting", *, named: bool, path: Path) -> JaxcalError | None:
        """Why these runs cannot serve the ``new`` setting. ``named``: the user gave its simulator a version."""
        remedy = "Use another folder for the new study"
        if set(self.names) != set(new.names):
            cause = f"the parameters {', '.join(self.names)}, not {', '.join(new.names)}"
        elif _unordered(self.conditions) != _unordered(new.conditions):
            cause = f"other conditions: {_condition_changes(self.conditions, new.conditions):.600}"
        elif changes := self._simulator_changes(new, named):
            cause = f"another simulator: {changes}"
            remedy += f', or, if it gives the same outputs, say so by giving the simulator version="{self.version}"'
        else:
            return None
        return JaxcalError(f"The runs in {path} were made with {cause}. {remedy}.")

    def _simulator_changes(self, new: "Setting", named: bool) -> str:
        if new.told or (named and new.version == self.version):
            return ""
        if self.told:
            return "they were told by hand"
        if named:
            return f"its version was {self.version!r} and is now {new.version!r}"
        changed = changed_parts(self.parts, new.parts, self.state)
        changes = [_change(part, self.parts[part], new.parts[part]) for part in changed[:_MAX_LISTED]]
        if len(changed) > _MAX_LISTED:
            changes.append(f"{len(changed) - _MAX_LISTED} more parts changed")
        if changes and self.python != new.python:
            changes.append(f"Python went from {self.python} to {new.python}")
        return "; ".join(changes)


def describe_conditions(conditions: Mapping[str, Any]) -> dict[str, Any]:
    """Conditions as JSON that can be compared: numbers and text as they are, and a digest for anything else."""
    return {str(name): _describe(value) for name, value in conditions.items()}


def _describe(value: Any) -> Any:
    if isinstance(value, bool | str | None):
        return value
    if isinstance(value, numbers.Real) and float(value) == float(value):
        return float(value)
    return digest(json.dumps(fingerprint(value)))


def _unordered(conditions: list[dict[str, Any]]) -> set[str]:
    return {json.dumps(each, sort_keys=True) for each in conditions}


def _condition_changes(old: list[dict[str, Any]], new: list[dict[str, Any]]) -> str:
    gone, added = sorted(_unordered(old) - _unordered(new)), sorted(_unordered(new) - _unordered(old))
    if len(gone) != len(added):
        return (
            f"they had {len(_unordered(old))} different sets of conditions, and this study has {len(_unordered(new))}"
        )
    changes = [
        _change(name, str(before.get(name, "not given")), str(after.get(name, "not given")))
        for before, after in zip(map(json.loads, gone), map(json.loads, added), strict=True)
        for name in before | after
        if name not in before or name not in after or before[name] != after[name]
    ]
    return "; ".join(dict.fromkeys(changes))


def _change(part: str, old: str, new: str) -> str:
    part = part.removeprefix("simulator.").removesuffix("[]").removesuffix("{}")
    return f"{part} changed" if "#" in old + new else f"{part} was {old} and is now {new}"
