"""From what the user gave, a path, a folder, a glob or a data frame, to tables."""

import glob
import os
from pathlib import Path
from typing import Any

import pyarrow as pa

from seqrl.data.formats.source import Source
from seqrl.data.naming import listed, natural_order
from seqrl.data.tables import json_lines, sheets
from seqrl.data.tables.delimited import open_delimited
from seqrl.data.tables.options import TableOptions
from seqrl.data.tables.table import Table, part_of, part_rows, refusing_damage
from seqrl.data.tables.text import COMPRESSED, TextFile, suffix_of
from seqrl.errors import SeqrlError
from seqrl.files import user_path

SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".jsonl", ".ndjson")
SECOND_CHOICES = (*sheets.SUFFIXES, ".json", ".txt")  # beside other tables, these are notes
METADATA_KEY = b"seqrl"
MAX_CELLS = 10**11


def is_table(source: Any) -> bool:
    if isinstance(source, list):
        paths = all(isinstance(x, str | os.PathLike) for x in source)
        return bool(source) and paths and all(map(is_table, source))
    if not isinstance(source, str | os.PathLike):
        columned = hasattr(source, "columns") or hasattr(source, "schema")  # unlike a Series
        return columned and hasattr(source, "__arrow_c_stream__")
    return any(map(_may_be_table, find_files(source)[0]))


def source_name(source: Any) -> str:
    if isinstance(source, list):
        return listed(list(map(source_name, source)))
    if isinstance(source, str | os.PathLike):
        return Path(source).absolute().name
    return "data frame"


def open_tables(source: Any, options: TableOptions, scratch: Path) -> tuple[list[Table], list[str]]:
    """The tables, and notes on what was left out."""
    tables, left_out = list[Table](), list[str]()
    if isinstance(source, str | os.PathLike | list):
        files, others = find_files(source)
        root = os.path.commonpath([path.absolute().parent for path in files])
        left_out += [path.name for path in others]
        for i, path in enumerate(files):
            name = str(path.absolute().relative_to(root))
            with refusing_damage(name):
                if path.suffix.lower() in sheets.SUFFIXES:
                    found, unread = sheets.open_sheets(Source(path, options), name, options)
                    tables, left_out = tables + found, left_out + unread
                else:
                    tables.append(_open_file(path, name, options, scratch / str(i)))
    else:
        with refusing_damage("The data frame"):
            tables = [Table.of("The data frame", _arrow(source), "row {} (from 0)".format)]
    if (cells := sum(table.most_rows * len(table.header) for table in tables)) > MAX_CELLS:
        raise SeqrlError(
            f"{source_name(source)} has {cells:,} cells; the limit is {MAX_CELLS:,}. Read a part."
        )
    return tables, [f"Not read as tables: {listed(left_out)}."] if left_out else []


def find_files(source: Any) -> tuple[list[Path], list[Path]]:
    """The files to read, and the other files of a folder."""
    if isinstance(source, list):
        each = [find_files(item) for item in source]
        tables = {x for files, _ in each for x in files}
        return sorted(tables, key=natural_order), [x for _, others in each for x in others]
    path = user_path(source)
    if path.is_file():
        return [path], []
    pattern = f"{glob.escape(str(path))}/**" if path.is_dir() else str(path)
    names = sorted(glob.glob(pattern, recursive=True), key=natural_order)  # noqa: PTH207
    found = [file for file in map(Path, names) if file.is_file()]
    if not path.is_dir():
        return found, []
    present = set(map(suffix_of, found))
    kinds = present & set(SUFFIXES) or [x for x in SECOND_CHOICES if x in present][:1]
    others = [x for x in found if suffix_of(x) not in kinds]
    return [x for x in found if suffix_of(x) in kinds], others


def _may_be_table(path: Path) -> bool:
    """A table's suffix is enough, so that a damaged file is told what is wrong with it."""
    if path.suffix.lower() in (*SUFFIXES, *SECOND_CHOICES, *COMPRESSED):
        return True
    start = _start(path)
    return start.startswith((b"PAR1", b"\xff\xfe")) or (b"\n" in start and b"\0" not in start)


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(2**16).replace(b"\r", b"\n")


def _open_file(path: Path, name: str, options: TableOptions, copy: Path) -> Table:
    if not (start := _start(path)):
        raise SeqrlError(f"{name} is empty. Remove it, or export it again.")
    if start.startswith(b"PAR1") or path.suffix.lower() == ".parquet":
        return _open_parquet(path, name)
    text = TextFile(path, name, options)
    lines, first = text.most_lines(), next(text.pieces(2**12, json_lines.LONGEST_RECORD), "")
    if json_lines.START.match(json_lines.without_remarks(first)):
        return json_lines.open_json(name, text.pieces(2**20, json_lines.LONGEST_RECORD), copy)
    return open_delimited(name, text.pieces, lines, options)


def _open_parquet(path: Path, name: str) -> Table:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        schema, rows = file.schema_arrow, file.metadata.num_rows

    def parts() -> Any:
        with ParquetFile(path) as file:
            yield from map(part_of, file.iter_batches(part_rows(len(file.schema))))

    stored = (schema.metadata or {}).get(METADATA_KEY)
    return Table(name, schema.names, parts, rows, lambda row: f"row {row + 1}", metadata=stored)


def _arrow(frame: Any) -> pa.Table:
    if not hasattr(frame, "reset_index"):
        return pa.table(frame)
    if frame.index.name is None and frame.index.dtype.kind == "M":
        frame = frame.rename_axis("timestamp")
    named = [x for x in frame.index.names if x is not None and x not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    return pa.table([_cells(x) for _, x in frame.items()], list(map(str, frame.columns)))


def _cells(column: Any) -> pa.Array:
    """Of a pandas column. Arrow has no mixed types, periods or intervals, so those become text."""
    try:
        cells = pa.array(column, from_pandas=True)
        kind = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
        if not isinstance(kind, pa.BaseExtensionType):
            return cells
    except (pa.ArrowException, OverflowError):
        column = column.map(lambda x: x.tolist() if hasattr(x, "tolist") else x)
    return pa.array(column.map(str, na_action="ignore"), from_pandas=True).cast(pa.string())
