"""The status of a study's steps. Each command records what it did, and rewrites the head of every page."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxcal.cli.options import EXPORTED
from jaxcal.cli.own_files import amend, own_path
from jaxcal.data.files import read_json, write_json
from jaxcal.errors import JaxcalError, check_format
from jaxcal.runs.store.setting import AnotherSimulator
from jaxcal.workflow.sentences import listed

if TYPE_CHECKING:
    from jaxcal.cli.study_file import StudySetup

_RECORD, _VERSION = ".jaxcal-standing.json", 1
_HEAD = re.compile(r"(?s)(?<=<!--study-->).*?(?=<!--/study-->)")

CALIBRATION = "Calibration"
_FILES = {
    CALIBRATION: "report.html",
    "Validation": "validation.html",
    "Predictions": "predictions.html",
    "Export": f"{EXPORTED}/parameters.json",
}

Steps = dict[str, dict[str, Any]]
"""For each step taken: its ``outcome``, that outcome's ``level``, its ``identity``, and what is ``stale``."""


def completed(step: str, outcome: str, level: str, setup: "StudySetup", out: Path) -> None:
    """Record that a step was done. It has just checked the simulator, so an earlier doubt about that is cleared."""
    steps = _read(out) | {step: {"outcome": outcome, "level": level, "identity": _identity(step, setup)}}
    steps.get(CALIBRATION, {}).pop("other_simulator", None)
    _publish(steps, setup, out)


def superseded(out: Path) -> None:
    """Record that a new result has replaced the one on which the later steps rested."""
    if steps := _read(out):
        _write({step: {"superseded": True} for step in steps if step != CALIBRATION}, out)


def refresh(setup: "StudySetup", out: Path, other_simulator: bool = False) -> None:
    """Compare each step with the study file as it is now, and mark those that are out of date."""
    steps = _read(out)
    if other_simulator:
        steps.setdefault(CALIBRATION, {})["other_simulator"] = True
    _publish(steps, setup, out)


@contextmanager
def watching(setup: "StudySetup", out: Path) -> Iterator[None]:
    """If the command fails, bring the pages up to date first: the cause may be a change to the study."""
    try:
        yield
    except JaxcalError as error:
        with suppress(JaxcalError):  # the command's own error matters more
            refresh(setup, out, isinstance(error, AnotherSimulator))
        raise


def unlink_pages(out: Path) -> None:
    """Turn the links between the pages into plain text, before the first of them moves away."""
    for name in _FILES.values():
        _change_head(out, name, partial(re.sub, r"</?a\b.*?>", ""))


def summary(out: Path) -> list[dict[str, str]]:
    """For each step: its name, its ``state`` in words, that state's ``level``, and the ``file`` to open, if any."""
    rows, steps = [], _read(out)
    for step, name in _FILES.items() if _has_result(out) else ():
        known, path = steps.get(step, {}), out / name if step == "Export" else own_path(out, name)
        if known.get("superseded"):
            state, level = "Out of date, and withdrawn: it rested on an earlier result.", "caution"
        elif not path.is_file():
            state, level = "Not done.", "plain"
        elif known.get("stale"):
            state, level = f"Out of date: {known['stale']}.", "bad"
        else:
            state, level = known.get("outcome", "Done."), known.get("level", "plain")
        file = path.relative_to(out).as_posix() if path.is_file() and not known.get("superseded") else ""
        rows.append({"step": step, "state": state, "level": level, "file": file})
    return rows


def _publish(steps: Steps, setup: "StudySetup", out: Path) -> None:
    """Mark the steps that are out of date, save the record, and rewrite the head of each page."""
    from jaxcal.problem.identity import changes
    from jaxcal.report.page import render_standing
    from jaxcal.workflow.result import load_result

    if not _has_result(out):
        return
    shared = setup.changes_since(load_result(own_path(out, "result.npz")))
    shared += ["the simulator"] * steps.get(CALIBRATION, {}).get("other_simulator", False)
    for step in _FILES:
        known = steps.get(step, {})
        changed = shared + (changes(known["identity"], _identity(step, setup)) if "identity" in known else [])
        if known or (changed and (out / _FILES[step]).exists()):
            steps[step] = known | {"stale": changed and f"{listed(changed)} changed afterwards"}
    _write(steps, out)
    rows = summary(out)
    for row in rows:
        _change_head(out, _FILES[row["step"]], lambda _: render_standing(rows, row))  # noqa: B023


def _identity(step: str, setup: "StudySetup") -> dict[str, Any]:
    """What a step depends on besides the result."""
    from jaxcal.problem.identity import identity_of

    parts: Steps = {
        "Validation": {"the held-out tests": setup.held_out, "the limits": setup.accept},
        "Predictions": {"the scenarios": setup.scenarios, "the quantities": setup.quantities},
    }
    return identity_of(parts.get(step, {}))


def _has_result(out: Path) -> bool:
    return own_path(out, "result.npz").is_file()


def _change_head(out: Path, name: str, change: Callable[[str], str]) -> None:
    if name.endswith(".html"):
        amend(out, name, lambda page: _HEAD.sub(lambda head: change(head[0]), page, count=1))


def _read(out: Path) -> Steps:
    record = read_json(out / _RECORD)
    check_format(out / _RECORD, record.get("version", _VERSION), _VERSION)
    return dict(record.get("steps", {}))


def _write(steps: Steps, out: Path) -> None:
    write_json({"version": _VERSION, "steps": steps}, out / _RECORD)
