"""Write the best values back, in the files that the simulator reads."""

import itertools
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxcal.data.files import replacing, to_json
from jaxcal.errors import JaxcalError
from jaxcal.runs.simulators.function import as_simulator
from jaxcal.workflow.predictive.draws import conditions_of, inputs_of

if TYPE_CHECKING:
    from jaxcal.workflow.result import FitResult


def export(result: "FitResult", folder: Path, simulator: Any) -> list[Path]:
    """See :meth:`FitResult.export`."""
    files = {"parameters.json": (json.dumps(json.loads(to_json(result.best)), indent=2) + "\n").encode()}
    if simulator is None and result.settings["simulator"] in ("Executable", "FMU"):
        raise JaxcalError("A saved result holds no simulator. Pass it: result.export(folder, simulator).")
    adapter = None if simulator is None else as_simulator(simulator)
    if adapter and adapter.reads_files:
        each = {
            one["name"]: adapter.input_files(inputs_of(result, [one], [result.best])[0], conditions_of(result, [one]))
            for one in result.settings["experiments"]
        }
        for number, (experiment, filled) in enumerate(each.items(), start=1):
            plain = "".join(letter if letter.isalnum() or letter in "-_ " else "_" for letter in experiment)[:80]
            for name, content in filled.items():
                is_shared = all(other[name] == content for other in each.values())
                files[name if is_shared else f"{number}-{plain.strip()}/{name}"] = content
    replaced = [folder / name for name in files if (folder / name).is_file()]
    replaced = [path for path in replaced if path.read_bytes() != files[path.relative_to(folder).as_posix()]]
    for path in replaced:
        if path.read_bytes().decode(errors="surrogateescape") in getattr(adapter, "templates", {}).values():
            raise JaxcalError(f"{path} is the simulator's template, and is left as it is. Export to another folder.")
    for path in replaced:
        backups = (path.with_name(f"{path.name}.bak{number}") for number in itertools.count(1))
        path.rename(next(backup for backup in backups if not backup.exists()))
    for name, content in files.items():
        with replacing(folder / name) as draft:
            draft.write_bytes(content)
    return [folder / name for name in files]
