"""``result.json``, which studies and sensitivity analyses may write to the same folder."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxcal.cli.terminal import say
from jaxcal.data.files import write_json

_STUDY_FILES = ("result.json", "report.html", "result.npz", "draws.csv")
_FILES = {
    "fit": _STUDY_FILES,
    "calibration": _STUDY_FILES,
    "sensitivity": ("result.json", "report.html", "indices.csv"),
}


def write_result(content: dict[str, Any], out: Path) -> None:
    """Write ``result.json``. The files of an earlier result that answers another question move to a subfolder."""
    kind = _kind_in(out)
    if kind in _FILES and _FILES[kind] != _FILES[content["kind"]]:
        (out / kind).mkdir(exist_ok=True)
        for name in _FILES[kind]:
            with suppress(FileNotFoundError):
                (out / name).replace(out / kind / name)
        say(f"The earlier {kind} result has moved to {out / kind}.")
    write_json(content, out / "result.json")


def _kind_in(out: Path) -> str:
    try:
        return str(json.loads((out / "result.json").read_bytes())["kind"])
    except (OSError, ValueError, LookupError, TypeError):
        return ""
