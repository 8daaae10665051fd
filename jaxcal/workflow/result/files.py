"""A result as a file that opens again, and as JSON or ArviZ data for other programs."""

import json
from dataclasses import asdict, fields
from functools import partial
from typing import Any, TypeVar
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from jaxcal.data.arrays import gathered
from jaxcal.data.axis import TIME
from jaxcal.data.files import PathName, replacing, to_json
from jaxcal.errors import JaxcalError, check_format, import_extra
from jaxcal.workflow.axes import axis_columns
from jaxcal.workflow.findings import Finding
from jaxcal.workflow.fitted import ON_AXES, CalibratedModel, FittedModel
from jaxcal.workflow.result.record_errors import errors_of_format_2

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
            if header["version"] == 1:
                _upgrade_format_1(saved)
            if header["version"] <= 2 and header["kind"] == "calibration":
                saved["errors"] = errors_of_format_2(saved["channels"])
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


def _upgrade_format_1(saved: dict[str, Any]) -> None:
    """Add the records and columns that came with format 2."""
    saved["findings"] = [{"kind": "note", "text": sentence} for sentence in saved["verdict"]]
    saved["parameters"]["kind"] = np.where(saved["parameters"]["fixed"], "fixed", "real")
    saved["series"]["outlier"] = False
    channels = saved["channels"]
    channels["output"], channels["residual"] = channels["channel"], ""
    if "noise" in channels:
        channels.loc[channels["noise"] == "slow", "residual"] = "more than noise"
        channels["noise_floor"], channels["noise_gain"], channels["noise_exponent"] = channels["noise_sd"], 0.0, 1.0


def to_arviz(result: CalibratedModel) -> Any:
    """The draws as one chain, the prior's draws and the data: ``InferenceData``, or a ``DataTree`` from ArviZ 1."""
    arviz, xarray = import_extra("arviz", "arviz"), import_extra("xarray", "arviz")
    is_tree = not arviz.__version__.startswith("0.")

    def allowed(name: str) -> str:
        name += "_" * (name.rstrip("_") in ("chain", "draw"))  # the names of ArviZ's dimensions
        return _without_slash(name) if is_tree else name

    def chain(draws: pd.DataFrame) -> Any:
        variables, columns = {}, {name: draws[name].to_numpy() for name in draws}
        for name, one in gathered(columns, result.settings.get("arrays", {})).items():
            axes = [f"{allowed(name)}_dim_{i}" for i in range(one.ndim - 1)]
            variables[allowed(name)] = ("chain", "draw", *axes), np.moveaxis(one, -1, 0)[None]
        data = xarray.Dataset(variables, coords={"chain": [0], "draw": range(len(draws))})
        # ArviZ computes with every variable, so a choice of texts labels the draws instead.
        return data.assign_coords({name: one.astype(str) for name, one in data.items() if one.dtype == object})

    observed, axes = {}, result.axes
    for (experiment, channel), part in result.series.groupby(["experiment", "channel"], sort=False):
        name = allowed(f"{channel}[{experiment}]" if len(set(result.channels["experiment"])) > 1 else channel)
        axis, time, dimension = axes.get(experiment, TIME), part["time"].to_numpy(), f"{name} time"
        labels = {"long_name": axis.name} | ({"units": axis.unit} if axis.unit else {})
        coordinates: dict[str, Any] = {dimension: (dimension, time, labels)}
        if axis.is_dated:  # netCDF has no zones, so its dates are in UTC
            zone = axis.dates(0).tz
            coordinates[f"{name} date"] = (dimension, axis.instants(time), {"time_zone": str(zone)} if zone else {})
        elif axis.column:
            coordinates[allowed(f"{name} {axis.name}")] = (dimension, time, labels)
        observed[name] = xarray.DataArray(part["measured"].to_numpy(), coordinates, dimension)
    groups = {
        "posterior": chain(result.draws),
        "prior": chain(result.prior_draws),
        "observed_data": xarray.Dataset(observed),
    }
    if is_tree:
        return xarray.DataTree.from_dict(groups)
    data = arviz.InferenceData(**groups)
    data.to_netcdf = partial(_to_netcdf, data)  # so that the names stay as they are until they are written
    return data


def _without_slash(name: str) -> str:
    """A tree and a netCDF file read "/" as a path."""
    return name.replace("/", "\N{DIVISION SLASH}")


def _to_netcdf(data: Any, *arguments: Any, **options: Any) -> Any:
    renamed = data.map(
        lambda group: group.rename({name: _without_slash(name) for name in group.variables if "/" in name})
    )
    return type(data).to_netcdf(renamed, *arguments, **options)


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
