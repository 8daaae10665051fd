"""``result.json``, which studies and sensitivity analyses may write to the same folder."""

from pathlib import Path
from typing import Any

from jaxcal.cli.own_files import own_file, own_path, take_away
from jaxcal.cli.standing import unlink_pages
from jaxcal.cli.terminal import say
from jaxcal.data.files import read_json, write_json

_STUDY_FILES = ("result.json", "report.html", "result.npz", "draws.csv")
_FILES = {
    "fit": _STUDY_FILES,
    "calibration": _STUDY_FILES,
    "sensitivity": ("result.json", "report.html", "indices.csv"),
}


def write_result(content: dict[str, Any], out: Path) -> Path:
    """Write ``result.json``. The files of an earlier result that answers another question move to a subfolder."""
    kind = str(read_json(own_path(out, "result.json")).get("kind"))
    if kind in _FILES and _FILES[kind] != _FILES[content["kind"]]:
        unlink_pages(out)
        for name in _FILES[kind]:
            take_away(out, name, to=out / kind)
        say(f"The earlier {kind} result has moved to {out / kind}.")
    with own_file(out, "result.json") as path:
        write_json(content, path)
    return path
