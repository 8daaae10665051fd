"""Logs and tables from files: delimited text, xlsx, Parquet, MDF, TDMS, MATLAB, Modelica results and VBOX."""

from jaxcal.data.readers.formats import read_table
from jaxcal.data.readers.log import read_output, read_series

__all__ = ["read_output", "read_series", "read_table"]
