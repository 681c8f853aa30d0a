"""From what the user gave, a path, a folder, a glob or a data frame, to tables."""

import codecs
import glob
import itertools
import os
import re
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqrl.data.naming import listed, natural_order
from seqrl.data.tables.options import TableOptions
from seqrl.data.tables.sql import LONGEST_LINE, file_literal, literal, refusing_damage
from seqrl.data.tables.table import Table
from seqrl.data.tables.text import SEPARATORS, find_layout, line_of, plain_text
from seqrl.errors import SeqrlError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".jsonl", ".ndjson")
METADATA_KEY = "seqrl"
MAX_CELLS = 10**11


def is_table(source: Any) -> bool:
    if isinstance(source, list):
        return bool(source) and all(
            isinstance(x, str | os.PathLike) and is_table(x) for x in source
        )
    if not isinstance(source, str | os.PathLike):
        columned = hasattr(source, "columns") or hasattr(source, "schema")  # unlike a Series
        return columned and hasattr(source, "__arrow_c_stream__")
    # A table's suffix is enough, so that a damaged file is told what is wrong with it.
    return any(x.suffix.lower() in SUFFIXES or _format_of(x) for x in _files(source)[0])


def source_name(source: Any) -> str:
    if isinstance(source, list):
        return listed(list(map(source_name, source)))
    if isinstance(source, str | os.PathLike):
        return Path(source).absolute().name
    return "data frame"


def open_tables(
    source: Any, options: TableOptions, connection: "DuckDBPyConnection", scratch: Path
) -> tuple[list[Table], list[str]]:
    """The tables that hold rows, and notes on files that were left out."""
    if isinstance(source, str | os.PathLike | list):
        files, others = _files(source)
        if not files:
            raise SeqrlError(f"{source} holds no table. Give files of: {', '.join(SUFFIXES)}.")
        root = os.path.commonpath([path.absolute().parent for path in files])
        tables = []
        for i, path in enumerate(files):
            name = str(path.absolute().relative_to(root))
            with refusing_damage(name):
                tables.append(_open_file(connection, path, name, options, scratch / str(i)))
    else:
        with refusing_damage("The data frame"):
            tables, others = [_open_frame(connection, source)], []
    if (cells := sum(table.most_rows * len(table.header) for table in tables)) > MAX_CELLS:
        raise SeqrlError(
            f"{source_name(source)} has {cells:,} cells; the limit is {MAX_CELLS:,}. Read a part."
        )
    names = [path.name for path in others]
    return tables, [f"Files that were not read as tables: {listed(names)}."] if names else []


def _files(source: Any) -> tuple[list[Path], list[Path]]:
    """The files to read, and the other files of a folder."""
    if isinstance(source, list):
        each = [_files(item) for item in source]
        tables = sorted(
            {x for files, _ in each for x in files}, key=lambda x: natural_order(str(x))
        )
        return tables, [x for _, others in each for x in others]
    path = Path(source).expanduser()
    if path.is_file():
        return [path], []
    folder = path.is_dir()
    pattern = f"{glob.escape(str(path))}/**" if folder else str(path)
    names = sorted(glob.glob(pattern, recursive=True), key=natural_order)  # noqa: PTH207
    found = [file for file in map(Path, names) if file.is_file()]
    others = [file for file in found if folder and file.suffix.lower() not in SUFFIXES]
    return [file for file in found if not folder or file.suffix.lower() in SUFFIXES], others


def _format_of(path: Path) -> str | None:
    with path.open("rb") as file:
        head = file.read(2**14)
    if head.startswith(b"PAR1"):
        return "parquet"
    if re.match(rb'\s*(\[\s*)?\{\s*"', head.removeprefix(codecs.BOM_UTF8)):
        return "json"
    text = not re.search(rb"[\0-\x08]", head) and any(x in head for x in SEPARATORS.encode())
    return "csv" if text else None


def _open_file(
    connection: "DuckDBPyConnection", path: Path, name: str, options: TableOptions, copy: Path
) -> Table:
    if path.stat().st_size == 0:
        raise SeqrlError(f"{name} is empty. Remove it, or export it again.")
    if _format_of(path) == "parquet" or path.suffix.lower() == ".parquet":
        return _open_parquet(connection, path, name)
    json_lines = path.suffix.lower() in (".jsonl", ".ndjson")
    path, lines = plain_text(path, copy, options.encoding, name)
    if json_lines or _format_of(path) == "json":
        return _open_json(connection, path, name)
    layout = find_layout(path, options, name)
    # Cells are read as text and converted by us, so that no guess of DuckDB's changes a value.
    columns = ", ".join(f"c{i}: 'VARCHAR'" for i in range(len(layout.names)))
    source = (
        f"read_csv({file_literal(path)}, auto_detect = false, header = false, "
        f"skip = {layout.header_line}, delim = {literal(layout.separator)}, quote = '\"', "
        f"escape = '\"', columns = {{{columns}}}, max_line_size = {LONGEST_LINE}, "
        f"buffer_size = {4 * LONGEST_LINE}, compression = 'none', hive_partitioning = false)"
    )
    header = [(column, connection.type("VARCHAR")) for column in layout.names]
    place = partial(line_of, path, skip=layout.header_line, quotes=True)
    return Table(connection, name, source, header, lines, place, layout.separator)


def _open_parquet(connection: "DuckDBPyConnection", path: Path, name: str) -> Table:
    file = file_literal(path)
    read = f"read_parquet({file}, hive_partitioning = false)"  # or a folder a=1 would replace a
    table = _typed_table(connection, name, read, lambda row: f"row {row + 1}")
    stored = connection.execute(f"SELECT key, value FROM parquet_kv_metadata({file})").fetchall()
    table.metadata = dict(stored).get(METADATA_KEY.encode())
    return table


def _open_json(connection: "DuckDBPyConnection", path: Path, name: str) -> Table:
    import duckdb

    with path.open("rb") as file:
        array = file.read(2**14).lstrip().startswith(b"[")
    read = (
        f"read_json({file_literal(path)}, format = '{'array' if array else 'newline_delimited'}', "
        "records = true, compression = 'uncompressed', hive_partitioning = false"
    )
    # Every record is looked at, since a key such as an end flag may first turn up late.
    try:
        found = connection.sql(
            f"FROM {read}, sample_size = -1, maximum_depth = 8, map_inference_threshold = -1, "
            "field_appearance_threshold = 0)"
        )
    except duckdb.Error as error:
        if not (malformed := re.search(r"Malformed JSON .* in line (\d+)", str(error))):
            raise
        # DuckDB's line skips blank ones, and is one too high.
        raise SeqrlError(
            f"{name}, {line_of(path, int(malformed[1]) - 2)} is not JSON, so the file is damaged "
            "or cut short. Correct or remove that line."
        ) from None
    columns = ", ".join(
        f"{literal(column)}: {literal(str(_as_text(connection, kind)))}"
        for column, kind in zip(found.columns, found.types, strict=True)
    )
    records = f"FROM read_json_objects({file_literal(path)}) LIMIT 100"
    keys = f"SELECT DISTINCT unnest(json_keys(json)) FROM ({records})"
    names = sorted(key for (key,) in connection.execute(keys).fetchall())
    if twins := [
        x for x, y in itertools.pairwise(sorted(names, key=str.lower)) if x.lower() == y.lower()
    ]:
        raise SeqrlError(f"{name} has {twins[0]!r} in two letter cases. Rename one.")
    place = (lambda row: f"record {row + 1}") if array else partial(line_of, path)
    return _typed_table(connection, name, f"{read}, columns = {{{columns}}})", place)


def _as_text(connection: "DuckDBPyConnection", kind: Any) -> Any:
    if kind.id == "struct":
        return connection.struct_type({k: _as_text(connection, x) for k, x in kind.children})
    if kind.id == "list":
        return connection.list_type(_as_text(connection, kind.children[0][1]))
    return connection.type("VARCHAR")


def _open_frame(connection: "DuckDBPyConnection", frame: Any) -> Table:
    import pyarrow

    if hasattr(frame, "reset_index"):  # pandas, whose columns of mixed types Arrow refuses
        if frame.index.name is None and frame.index.dtype.kind == "M":
            frame = frame.rename_axis("timestamp")
        named = [x for x in frame.index.names if x is not None and x not in frame.columns]
        frame = frame.reset_index(named) if named else frame
        names, frame = list(map(str, frame.columns)), frame.copy(deep=False)
        for i, dtype in enumerate(frame.dtypes):  # DuckDB has no periods or intervals
            if str(getattr(getattr(dtype, "categories", dtype), "dtype", dtype)).startswith(
                ("period", "interval")
            ):
                frame.isetitem(i, frame.iloc[:, i].astype("string"))
        connection.execute(f"SET pandas_analyze_sample = {max(1, len(frame))}")
    else:
        frame = pyarrow.table(frame)
        names = frame.column_names
    connection.register("frame", frame)
    table = _typed_table(connection, "The data frame", "frame", lambda row: f"row {row} (from 0)")
    table.header = [(x, kind) for x, (_, kind) in zip(names, table.header, strict=True)]
    return table


def _typed_table(connection: "DuckDBPyConnection", name: str, read: str, place: Any) -> Table:
    found = connection.sql(f"FROM {read}")
    header = list(zip(found.columns, found.types, strict=True))
    source = f"{read} AS t({', '.join(f'c{i}' for i in range(len(header)))})"
    rows = connection.execute(f"SELECT count(*) FROM {read}").fetchall()[0][0]
    return Table(connection, name, source, header, rows, place)
