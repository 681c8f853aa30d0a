"""Logs kept as tables: CSV, TSV, Parquet, JSON Lines and data frames.

DuckDB parses the files and streams the chosen columns into arrays. NumPy does all that follows.
"""

from seqrl.data.tables.options import TableOptions
from seqrl.data.tables.parquet import write_parquet
from seqrl.data.tables.reader import read_table
from seqrl.data.tables.sources import is_table

__all__ = ["TableOptions", "is_table", "read_table", "write_parquet"]
