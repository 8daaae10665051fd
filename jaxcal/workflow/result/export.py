"""Write the best values back, in the files that the simulator reads."""

import itertools
import json
import warnings
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from jaxcal.data.arrays import gathered
from jaxcal.data.files import replacing, to_json
from jaxcal.errors import JaxcalError
from jaxcal.runs.simulators.base import Adapter
from jaxcal.runs.simulators.function import as_simulator
from jaxcal.runs.store.identity import file_digest
from jaxcal.workflow.file_lists import Files, is_edited, read_list, write_list
from jaxcal.workflow.fitted import FittedModel
from jaxcal.workflow.fitted.cautions import cautions_of
from jaxcal.workflow.fitted.inputs import (
    best_of_unit,
    chosen_experiments,
    conditions_of,
    inputs_of,
    shared_names,
    unit_of,
)

NOT_PHYSICAL = "The values may make up for that, and so differ from the physical ones."
_LIST, _VALUES, _CAUTIONS = ".jaxcal-export.json", "parameters.json", "cautions.txt"


def export(result: FittedModel, folder: Path, simulator: Any) -> list[Path]:
    """See :meth:`FitResult.export`."""
    files = written = _filled(result, simulator)
    if cautions := cautions_of(result, NOT_PHYSICAL):
        written = {_CAUTIONS: "".join(f"{one.text}\n" for one in cautions).encode()} | files
    replaced = [name for name in written if (folder / name).is_file() and (folder / name).read_bytes() != written[name]]
    for path in (folder / name for name in replaced):
        if path.read_bytes().decode(errors="surrogateescape") in getattr(simulator, "templates", {}).values():
            raise JaxcalError(f"{path} is the simulator's template, and is left as it is. Export to another folder.")
    _withdraw(folder, read_list(folder / _LIST) or {}, kept=written)
    for name, content in written.items():
        if name in replaced:
            _back_up(folder / name)
        with replacing(folder / name) as draft:
            draft.write_bytes(content)
    write_list(folder / _LIST, {name: file_digest(folder / name) for name in written})
    return [folder / name for name in files]


def withdraw_export(result: FittedModel, folder: Path, simulator: Any) -> None:
    """In a folder that only exports are written to, turn those from before this result into backups."""
    if (listed := read_list(folder / _LIST)) is None and (folder / _VALUES).is_file():
        listed = {_VALUES: None}  # an export that kept no list is known by the names that this one would have
        with suppress(JaxcalError):
            names = {Path(name).name for name in _filled(result, simulator)}
            listed = {path.relative_to(folder).as_posix(): None for path in folder.rglob("*") if path.name in names}
    _withdraw(folder, listed or {}, kept=())


def _withdraw(folder: Path, listed: Files, kept: Collection[str]) -> None:
    """Make backups of an earlier export's files, except those to be ``kept`` and those that the user has changed."""
    for name, digest in listed.items():
        if name in kept or not (path := folder / name).is_file():
            continue
        if not is_edited(path, digest):
            _back_up(path)
        else:
            warnings.warn(f"{path} holds earlier values. It was edited since, so it is left as it is.", stacklevel=4)


def _back_up(path: Path) -> None:
    backups = (path.with_name(f"{path.name}.bak{number}") for number in itertools.count(1))
    path.rename(next(backup for backup in backups if not backup.exists()))


def _filled(result: FittedModel, simulator: Any) -> dict[str, bytes]:
    """The files that hold the best values, by their paths within the folder."""
    if simulator is None and result.settings["simulator"] in ("Executable", "FMU"):
        raise JaxcalError("A saved result holds no simulator. Pass it: result.export(folder, simulator).")
    adapter = None if simulator is None else as_simulator(simulator)
    files = {_VALUES: _as_json(result.best)} | _input_files(result, adapter, None)
    for number, unit in enumerate(dict.fromkeys(unit_of(result).values()), start=1):
        best = best_of_unit(result, unit)
        values = gathered({name: best[name] for name in shared_names(result)}, result.settings.get("arrays", {}))
        own = {_VALUES: _as_json(values)} | _input_files(result, adapter, unit)
        files |= {f"units/{_folder(number, unit)}/{name}": content for name, content in own.items()}
    return files


def _input_files(result: FittedModel, adapter: Adapter | None, unit: str | None) -> dict[str, bytes]:
    """For one unit's experiments, or for all of them at the centres."""
    files, each, best = {}, {}, best_of_unit(result, unit)
    for one in chosen_experiments(result, None, unit):
        if adapter and adapter.reads_files:
            inputs = gathered(inputs_of(result, [one], [best])[0], result.settings.get("input_arrays", {}))
            each[one["name"]] = adapter.input_files(inputs, conditions_of(result, [one]))
    for number, (experiment, filled) in enumerate(each.items(), start=1):
        for name, content in filled.items():
            is_shared = all(other[name] == content for other in each.values())
            files[name if is_shared else f"{_folder(number, experiment)}/{name}"] = content
    return files


def _as_json(values: Any) -> bytes:
    return (json.dumps(json.loads(to_json(values)), indent=2) + "\n").encode()


def _folder(number: int, name: str) -> str:
    plain = "".join(letter if letter.isalnum() or letter in "-_ " else "_" for letter in name)[:80]
    return f"{number}-{plain.strip()}"
