"""Logs and tables from files: delimited text, xlsx, Parquet, MDF, MATLAB and VBOX."""

from jaxcal.data.readers.log import read_series
from jaxcal.data.readers.plain import read_table

__all__ = ["read_series", "read_table"]
