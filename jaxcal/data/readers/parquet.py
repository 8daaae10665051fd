"""Parquet files."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from jaxcal.data.axis import split_unit
from jaxcal.data.readers.cells import DecimalMarks
from jaxcal.data.readers.table import Hints, RawTable, check_limits
from jaxcal.errors import import_extra


def tables(path: Path, hints: Hints) -> Iterator[list[RawTable]]:
    """The one table of a file. An index that pandas saved is a column like the others."""
    with import_extra("pyarrow.parquet", "parquet").ParquetFile(path) as file:
        schema = file.schema_arrow
        check_limits(path, columns=len(schema.names))
        # pandas saves an evenly spaced index as its start and its step, and not as a column.
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        ranges = {index["name"]: index for index in indexes if isinstance(index, dict) and index["name"]}
        stored = [*schema.names, *(name for name in ranges if name not in schema.names)]

        def load(positions: list[int]) -> pd.DataFrame:
            check_limits(path, rows=(n_rows := file.metadata.num_rows), columns=len(positions))
            chosen = [stored[position] for position in positions]
            frame = file.read([name for name in chosen if name in schema.names]).to_pandas(ignore_metadata=True)
            for name in set(chosen) - set(schema.names):
                frame[name] = pd.RangeIndex(ranges[name]["start"], ranges[name]["stop"], ranges[name]["step"])
            return frame[chosen].set_axis(positions, axis=1).set_axis(pd.RangeIndex(1, n_rows + 1))

        names = [_name(field.name, str(field.type)) for field in schema] + list(map(str, stored[len(schema) :]))
        yield [RawTable(names, [split_unit(name)[1] for name in names], load, marks=DecimalMarks(hints.decimal))]


def _name(name: str, kind: str) -> str:
    """An index without a name is the time if it holds date-times, and else no channel."""
    if name.startswith("__index_level_"):
        return "datetime" if kind.startswith(("timestamp", "duration")) else ""
    return name
