"""JSON records, which DuckDB parses. Every value is read as text, as in a CSV."""

import glob
import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from seqrl.data.tables.sql import connect, literal
from seqrl.data.tables.table import Part, Table, part_of, part_rows
from seqrl.data.tables.text import REMARKS
from seqrl.errors import SeqrlError

LONGEST_RECORD = 2**26
START = re.compile(r'\s*(\[\s*)?\{\s*"')
REMARK = re.compile(f"\n({'|'.join(REMARKS)}).*")


def without_remarks(piece: str) -> str:
    return REMARK.sub("\n", f"\n{piece}")[1:]


def open_json(name: str, pieces: Iterator[str], copy: Path) -> Table:
    import duckdb

    pieces = map(without_remarks, pieces)
    with copy.open("w", encoding="utf-8", newline="") as file:
        file.write(start := next(pieces))
        file.writelines(pieces)
    first = start.lstrip().partition("\n")[0].rstrip()
    lined = first.startswith("{") and first.endswith("}")
    form = "newline_delimited" if lined else "array" if first.startswith("[") else "unstructured"
    if lined:
        _check_keys(name, first)
    read = (
        f"FROM read_json({literal(glob.escape(str(copy)))}, format = '{form}', records = true, "
        "compression = 'uncompressed', hive_partitioning = false, "
        f"maximum_object_size = {min(LONGEST_RECORD, max(2**24, copy.stat().st_size))}"
    )
    # Every record is looked at, since a key such as an end flag may first turn up late.
    with connect() as connection:
        try:
            found = connection.sql(
                f"{read}, sample_size = -1, maximum_depth = 8, map_inference_threshold = -1, "
                "field_appearance_threshold = 0)"
            )
        except duckdb.Error as error:
            if not (malformed := re.search(r"Malformed JSON .* in line (\d+)", str(error))):
                raise
            # DuckDB's line skips blank ones, and is one too high.
            raise SeqrlError(
                f"{name}, {_line_of(copy, int(malformed[1]) - 2)} is not JSON, so the file is "
                "damaged or cut short. Correct or remove that line."
            ) from None
        header = found.columns
        kinds = (literal(str(_as_text(connection, x))) for x in found.types)
        columns = ", ".join(f"{literal(x)}: {y}" for x, y in zip(header, kinds, strict=True))
        query = f"{read}, columns = {{{columns}}})"
        rows = connection.execute(f"SELECT count(*) {query}").fetchall()[0][0]

    def parts() -> Iterator[Part]:
        with connect() as connection:
            batches = connection.sql(query).to_arrow_reader(part_rows(len(header)))
            yield from map(part_of, batches)

    place = partial(_line_of, copy) if lined else lambda row: f"record {row + 1}"
    return Table(name, header, parts, rows, place)


def _check_keys(name: str, line: str) -> None:
    """DuckDB would merge keys that differ only in case."""
    keys = [key.lower() for key in json.loads(line)]
    if len(set(keys)) < len(keys):
        twin = next(key for key in keys if keys.count(key) > 1)
        raise SeqrlError(f"{name} has {twin!r} in two letter cases. Rename one.")


def _as_text(connection: Any, kind: Any) -> Any:
    if kind.id == "struct":
        return connection.struct_type({k: _as_text(connection, x) for k, x in kind.children})
    if kind.id == "list":
        return connection.list_type(_as_text(connection, kind.children[0][1]))
    return connection.type("VARCHAR")


def _line_of(path: Path, row: int) -> str:
    with path.open("rb") as file:
        lines = (number for number, line in enumerate(file, 1) if line.strip())
        return next((f"line {x}" for i, x in enumerate(lines) if i == row), "near the end")
