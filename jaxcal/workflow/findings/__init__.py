"""What a study found, as records that programs can test and people can read."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jaxcal.data.arrays import owners
from jaxcal.data.files import to_json
from jaxcal.workflow.findings.wording import NOTES, OF_ELEMENTS, WORDING
from jaxcal.workflow.large_arrays import large_arrays, phrases
from jaxcal.workflow.sentences import listed


@dataclass(frozen=True)
class Finding:
    """One thing that a study found.

    Attributes:
        kind: What programs test for, such as ``"model_error"``.
        text: The same in words, as it appears in the verdict.
        details: The names and numbers behind it, as JSON values.
    """

    kind: str
    text: str
    details: dict[str, Any] = field(default_factory=dict)


def finding(kind: str, **details: Any) -> Finding:
    """The worded record of a kind in ``WORDING``. A template shows a list of names as "a, b and c"."""
    details, wording = json.loads(to_json(details)), WORDING[kind]
    wording = wording[details["reason"]] if isinstance(wording, dict) else wording
    if callable(wording):
        return Finding(kind, wording(**details), details)
    shown = {key: listed(value) if _is_names(value) else value for key, value in details.items()}
    return Finding(kind, wording.format_map(shown), details)


def of_kind(findings: Iterable[Finding], *kinds: str) -> list[Finding]:
    return [one for one in findings if one.kind in kinds]


def parameters_in(findings: Iterable[Finding], kind: str) -> list[str]:
    """The parameters that the findings of one kind name."""
    return [name for one in of_kind(findings, kind) for name in one.details["parameters"]]


def of_whole_arrays(findings: Sequence[Finding], settings: Mapping[str, Any]) -> list[Finding]:
    """The findings with a large array's elements counted and not named. Those on single elements are merged."""
    owner, groups = owners(large_arrays(settings)), dict[Any, list[Finding]]()
    for i, one in enumerate(findings):
        is_single = one.kind in OF_ELEMENTS and all(name in owner for name in one.details["parameters"])
        groups.setdefault((one.kind, one.details.get("side")) if is_single else i, []).append(one)
    found = []
    for key, (first, *others) in groups.items():
        labels = [name for one in (first, *others) for name in one.details.get("parameters", ())]
        details, shown = first.details | {"parameters": labels}, phrases(labels, settings)
        if isinstance(key, tuple):
            text = OF_ELEMENTS[first.kind].format_map(details | {"parameters": listed(shown)})
            first = Finding(first.kind, text, details)
        elif shown != labels:
            text = finding(first.kind, **details | {"parameters": shown}).text
            first = Finding(first.kind, text[0].upper() + text[1:] if text.startswith("all ") else text, details)
        found.append(first)
    return found


def parameter_notes(findings: Sequence[Finding]) -> Mapping[str, str]:
    """A few words for the parameter table, from the first finding about each parameter."""
    noted = (one for one in reversed(findings) if one.kind in NOTES)
    notes = (
        (one, "narrowed, in this model" if one.details.get("reason") == "missed" else NOTES[one.kind]) for one in noted
    )
    return {name: note.format_map(one.details) for one, note in notes for name in one.details["parameters"]}


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, str) for item in value)
