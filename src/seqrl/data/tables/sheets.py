"""Spreadsheets. A sheet is read as the CSV that it would be saved as."""

import csv
import io
import re
import zipfile
from contextlib import suppress
from typing import Any

from seqrl.data.formats.source import Source
from seqrl.data.naming import key_of, listed
from seqrl.data.tables.delimited import open_delimited
from seqrl.data.tables.options import TableOptions
from seqrl.data.tables.table import Table
from seqrl.errors import SeqrlError, missing_extra

SUFFIXES = (".xlsx", ".xlsm")
MAX_CELLS = 3 * 10**7  # each takes about 100 bytes while it is read


def open_sheets(source: Source, name: str, options: TableOptions) -> tuple[list[Table], list[str]]:
    """The largest table with every other that has most of its columns, and the sheets left out."""
    try:
        from python_calamine import CalamineWorkbook
    except ImportError:
        raise missing_extra("Reading a spreadsheet", "excel") from None
    _check_size(source, name)
    options = options.replace(separator=",")
    with CalamineWorkbook.from_path(source.path) as book:
        titles = [x for x in book.sheet_names if key_of(options.sheet or x) == key_of(x)]
        tables = {}
        for title in titles:
            sheet = book.get_sheet_by_name(title, load_merged_cells=False)
            rows = sheet.to_python(skip_empty_area=False)
            csv.writer(text := io.StringIO(), lineterminator="\n").writerows(
                map(_shown, row) for row in rows
            )
            with suppress(*() if options.sheet else [SeqrlError]):  # a sheet of notes
                tables[title] = _table(f"{name}, sheet {title}", text.getvalue(), options)
        if not tables:
            raise SeqrlError(
                f"{name} has no table{f' called {options.sheet!r}' * bool(options.sheet)}. Its "
                f"sheets are: {listed(book.sheet_names)}. Name one with --sheet."
            )
    largest = max(tables.values(), key=lambda x: x.most_rows * len(x.header))
    names = {key_of(x) for x in largest.header if x}
    shared = {x: len(names & {*map(key_of, table.header)}) for x, table in tables.items()}
    kept = [x for x, count in shared.items() if 2 * count > len(names) or tables[x] is largest]
    return [tables[x] for x in kept], [f"sheet {x}" for x in titles if x not in kept]


def _table(name: str, text: str, options: TableOptions) -> Table:
    return open_delimited(name, lambda _: iter([text]), text.count("\n"), options)


def _shown(cell: Any) -> Any:
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _check_size(source: Source, name: str) -> None:
    """A sheet takes memory for every cell up to its last, even if they are empty."""
    cells = 0
    with zipfile.ZipFile(source.file(source.path)) as archive:
        for entry in archive.infolist():
            source.spend(entry.file_size)
            with archive.open(entry) as file:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', file.read(4096))
            if corner:
                columns = sum((x - 64) * 26**i for i, x in enumerate(corner[1][::-1]))
                cells += columns * int(corner[2])
    if cells > MAX_CELLS:
        raise SeqrlError(
            f"{name} spans {cells:,} cells; the limit is {MAX_CELLS:,}. Save the log as CSV."
        )
