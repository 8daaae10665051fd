"""Parquet files."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from jaxcal.data.readers.names import split_unit
from jaxcal.data.readers.table import Hints, Table, check_limits
from jaxcal.errors import import_extra


def tables(path: Path, hints: Hints) -> Iterator[list[Table]]:
    """The one table of a file. An index that pandas saved is a column like the others."""
    with import_extra("pyarrow.parquet", "parquet").ParquetFile(path) as file:
        stored = file.schema_arrow.names
        check_limits(path, columns=len(stored))

        def load(positions: list[int]) -> pd.DataFrame:
            check_limits(path, rows=file.metadata.num_rows, columns=len(positions))
            chosen = [stored[position] for position in positions]
            frame = file.read(chosen).to_pandas(ignore_metadata=True)[chosen]
            return frame.set_axis(positions, axis=1).set_axis(pd.RangeIndex(1, len(frame) + 1))

        names = [_name(field.name, str(field.type)) for field in file.schema_arrow]
        yield [Table(names, [split_unit(name)[1] for name in names], load, decimal=hints.decimal)]


def _name(name: str, kind: str) -> str:
    """An index without a name is the time if it holds date-times, and else no channel."""
    if name.startswith("__index_level_"):
        return "datetime" if kind.startswith(("timestamp", "duration")) else ""
    return name
