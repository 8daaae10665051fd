"""A result as a file that opens again, and as JSON for other programs."""

import json
from dataclasses import asdict, fields
from typing import Any, TypeVar
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from jaxcal.data.files import PathName, replacing, to_json
from jaxcal.errors import JaxcalError, check_format
from jaxcal.workflow.axes import axis_columns
from jaxcal.workflow.findings import Finding
from jaxcal.workflow.fitted import ON_AXES, FittedModel
from jaxcal.workflow.result.migrations import migrate

Result = TypeVar("Result", bound=FittedModel)
FORMAT, VERSION = "jaxcal result", 3
TARGET_COLUMNS = ["experiment", "channel", "measured", "best", "low", "high"]
# The user's objects, which only pickle could bring back, and a path on this computer.
_UNSAVED = ("simulator", "conditions", "experiments", "noise_models", "store", "recalibrate")


def result_json(result: FittedModel) -> dict[str, Any]:
    """The content of ``result.json``."""
    return {
        "version": VERSION,
        "kind": result.kind,
        "best": json.loads(to_json(result.best)),
        "loss": result.loss,
        "n_runs": result.n_runs,
        "n_failed": result.n_failed,
        "converged": result.converged,
        "verdict": result.verdict,
        "findings": [asdict(finding) for finding in result.findings],
        **{name: getattr(result, name, None) for name in ("log_evidence", "log_evidence_error")},
        "outliers": result.outliers.to_dict("records"),
        "targets": result.series[result.series["time"].isna()].filter(TARGET_COLUMNS).to_dict("records"),
        "parameters": result.parameters.to_dict("index"),
        "probabilities": {name: one.to_dict() for name, one in getattr(result, "probabilities", {}).items()},
        "channels": result.channels.to_dict("records"),
        "settings": result.settings,
    }


def save(result: FittedModel, path: PathName) -> None:
    """Write a result as a NumPy archive: a JSON header, and one array per column."""
    arrays: list[np.ndarray] = []
    header: dict[str, Any] = {"format": FORMAT, "version": VERSION, "kind": result.kind, "values": {}, "tables": {}}
    for name in (field.name for field in fields(result) if field.name not in _UNSAVED):
        value = getattr(result, name)
        if isinstance(value, pd.DataFrame):
            value = value.drop(columns=axis_columns(result.axes.values()) if name in ON_AXES else [])
            columns = [_pack(column, arrays) for _, column in value.items()]
            header["tables"][name] = {"index": _pack(value.index, arrays), "columns": columns}
        else:
            header["values"][name] = list(map(asdict, value)) if name == "findings" else value
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, *arrays, header=np.frombuffer(to_json(header).encode(), np.uint8))


def load(path: PathName, kinds: dict[str, type[Result]]) -> Result:
    """Read what :func:`save` wrote, as the class of its kind."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            header = json.loads(archive["header"].tobytes())
            check_format(path, header["version"], VERSION)
            saved = header["values"] | {name: _unpack_table(one, archive) for name, one in header["tables"].items()}
            migrate(saved, header["version"], header["kind"])
            saved["findings"] = [Finding(**finding) for finding in saved["findings"]]
            saved["best"] |= {name: np.array(saved["best"][name]) for name in saved["settings"].get("arrays", ())}
            # A field with a default may be added without a new version, so unknown ones are passed over.
            kind = kinds[header["kind"]]
            return kind(**{field.name: saved[field.name] for field in fields(kind) if field.name in saved})
    except JaxcalError:
        raise
    except OSError as error:
        raise JaxcalError(f"Cannot read {path}: {error.strerror}. Give the file that result.save wrote.") from error
    except (BadZipFile, EOFError, LookupError, TypeError, ValueError) as error:
        raise JaxcalError(
            f"{path} is not a saved result, or is damaged. Give a file that result.save wrote."
        ) from error


def _pack(column: pd.Series | pd.Index, arrays: list[np.ndarray]) -> dict[str, Any]:
    """Append a column to ``arrays``, and describe it. Text is stored as codes into a list of its distinct values."""
    entry = {"name": column.name, "array": f"arr_{len(arrays)}"}
    values = column.to_numpy()
    if values.dtype.kind not in "biuf":
        values, labels = pd.factorize(column, use_na_sentinel=False)
        values, entry["labels"] = values.astype(np.min_scalar_type(len(labels))), labels.tolist()
    arrays.append(values)
    return entry


def _unpack(entry: dict[str, Any], archive: Any) -> pd.Index:
    values = archive[entry["array"]]
    if "labels" not in entry:
        return pd.Index(values).rename(entry["name"])
    return pd.Index(entry["labels"], dtype=None if entry["labels"] else str).take(values).rename(entry["name"])


def _unpack_table(table: dict[str, Any], archive: Any) -> pd.DataFrame:
    columns = {entry["name"]: _unpack(entry, archive).array for entry in table["columns"]}
    index = _unpack(table["index"], archive)
    counting = pd.RangeIndex(len(index), name=index.name)
    counts = index.equals(counting) and index.dtype.kind == "i"
    return pd.DataFrame(columns, index=counting if counts else index)
