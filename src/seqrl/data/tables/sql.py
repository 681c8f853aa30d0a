"""The DuckDB connection, and the only ways in which outside text enters a query."""

import glob
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from seqrl.errors import SeqrlError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

LONGEST_LINE = 2**21


def connect(time_zone: str | None) -> "DuckDBPyConnection":
    """Without extensions DuckDB has no way to the network."""
    import duckdb

    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "enable_external_file_cache": False,
            "temp_directory": "",
        }
    )
    connection.execute("SET enable_progress_bar = false")
    connection.execute(f"SET TimeZone = {literal(time_zone or 'UTC')}")
    return connection


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def file_literal(path: Path) -> str:
    """DuckDB takes every path for a pattern, and a relative one perhaps for a URL."""
    return literal(glob.escape(str(path.absolute())))


@contextmanager
def refusing_damage(name: str) -> Iterator[None]:
    """Turn what the parsers raise about the table `name` into a refusal."""
    import duckdb

    try:
        yield
    except SeqrlError:
        raise
    except (duckdb.Error, OSError, ValueError) as error:  # Arrow streams raise the last two
        raise SeqrlError(f"{name} cannot be read: {_explain(str(error))}") from None


def _explain(message: str) -> str:
    line = re.search(r"CSV Error on Line: (\d+)", message)
    where = f"line {line[1]}" if line else "a line"
    if cells := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
        found = cells[2] if int(cells[2]) < int(cells[1]) else "more"
        return (
            f"the header names {cells[1]} columns, but {where} has {found}. If the file was cut "
            "short or ends in a footer, remove that line. Otherwise quote values that contain "
            "the separator, or give --separator or --header-line."
        )
    if "unterminated quote" in message:
        return f"{where} has a quote that is not closed. Close it, or export the file again."
    if "not utf-8 encoded" in message:
        return f"{where} is not UTF-8. Save it as UTF-8, or give --encoding, such as cp1252."
    cause = message.partition("\n")[0].partition("Error: ")[2] or message
    if message.startswith(("Not implemented", "Invalid Input Error: Unsupported")):
        return f"{cause[:300].rstrip('. ')}. Convert that column to numbers or text, or drop it."
    return f"{cause[:300].rstrip('. ')}. It is damaged or cut short: copy or export it again."
