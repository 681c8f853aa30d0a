"""One file or data frame, as named columns of single values that a query can select."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from seqrl.data.naming import key_of, listed
from seqrl.data.tables.sql import literal, refusing_damage
from seqrl.errors import SeqrlError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

SAMPLE_ROWS = 500
MAX_COLUMNS = 10_000


@dataclass(frozen=True)
class Column:
    name: str
    sql: str
    type: Literal["text", "number", "boolean", "time", "duration", "other"]
    parent: str
    """The list or struct that it is part of, else its own name."""
    lists: tuple[tuple[str, int], ...] = ()
    """The SQL of each list around it, and the length that this list must have."""


@dataclass
class Table:
    connection: "DuckDBPyConnection"
    name: str
    source: str
    """What follows FROM. Its columns are called c0, c1, ..."""
    header: Sequence[tuple[str, Any]]
    """Each column's name and DuckDB type."""
    most_rows: int
    place: Callable[[int], str]
    """Where a person finds the row with this index."""
    separator: str | None = None
    metadata: bytes | None = None
    """What `write_parquet` stored."""

    def query(self, selected: str, rest: str = "") -> list[Any]:
        with refusing_damage(self.name):
            sql = f"SELECT {selected} FROM {self.source} {rest}"
            return self.connection.execute(sql).fetchall()

    def locate(self, row: int) -> str:
        return f"{self.name}, {self.place(row)}"

    def cell(self, column: Column, row: int) -> str:
        return self.query(f"{column.sql}::VARCHAR", f"LIMIT 1 OFFSET {row}")[0][0] or ""

    def sample(self, column: Column) -> list[str]:
        """The first values of a column, as text."""
        if column.sql not in self._head:
            first = self.query(f"{column.sql}::VARCHAR", f"LIMIT {SAMPLE_ROWS}")
            self._head[column.sql] = [cell.strip() for (cell,) in first if cell]
        return self._head[column.sql]

    def column(self, name: str) -> Column:
        found = self._by_key.get(key_of(name), [])
        if len(found) > 1 and len(exact := [x for x in found if x.name == name]) == 1:
            return exact[0]
        if len(found) > 1:
            raise SeqrlError(f"{self.name} has {len(found)} columns called {name!r}. Rename one.")
        if not found:
            raise SeqrlError(
                f"{self.name} lacks the column {name!r}. It has: "
                f"{listed([x.name for x in self.columns])}. Give files with the same columns."
            )
        return found[0]

    @cached_property
    def columns(self) -> list[Column]:
        """Lists and structs are spread out, as `name_0` and `name.field`."""
        self._check_width(len(self.header))
        columns: list[Column] = []
        for i, (name, kind) in enumerate(self.header):
            name, sql = name.strip() or f"column {i + 1}", f"c{i}"
            if any(re.fullmatch(r"\[[-+\d\s.,eE]+\]", x) for x in self._head.get(sql, [])[:3]):
                sql, kind = f"TRY_CAST({sql} AS VARCHAR[])", self.connection.list_type(kind)
            for column in self._spread(name, sql, kind, name, ()):
                columns.append(column)
                self._check_width(len(columns))
        return columns

    @property
    def filler(self) -> str:
        """SQL for whether a row is no data: blank, or the header again."""
        cells = [f"c{i}" for i in range(len(self.header))]
        blank = f"coalesce({', '.join(f'{cell}::VARCHAR' for cell in cells)}) IS NULL"
        if self.separator is None:
            return blank
        names = [f"c{i} = {literal(name)}" for i, (name, _) in enumerate(self.header) if name]
        return f"{blank} OR coalesce({' AND '.join(names[:4])}, false)"

    @cached_property
    def _head(self) -> dict[str, list[str]]:
        cells = [f"c{i}" for i, (_, kind) in enumerate(self.header) if kind.id == "varchar"]
        rest = f"WHERE NOT ({self.filler}) LIMIT {SAMPLE_ROWS}"
        rows = self.query(", ".join(cells), rest) if cells else []
        return {sql: [x[i].strip() for x in rows if x[i]] for i, sql in enumerate(cells)}

    @cached_property
    def _by_key(self) -> dict[str, list[Column]]:
        found: dict[str, list[Column]] = {}
        for column in self.columns:
            found.setdefault(key_of(column.name), []).append(column)
        return found

    def _spread(
        self, name: str, sql: str, kind: Any, parent: str, lists: tuple[tuple[str, int], ...]
    ) -> Iterator[Column]:
        if kind.id == "struct":
            for field, child in kind.children:
                part = f"struct_extract({sql}, {literal(field)})"
                yield from self._spread(f"{name}.{field.strip()}", part, child, parent, lists)
        elif kind.id in ("list", "array"):
            first = self.query(f"len({sql})", f"WHERE len({sql}) > 0 LIMIT 1")
            length = first[0][0] if first else 0
            if not 0 < length <= MAX_COLUMNS:
                yield Column(name, sql, "other", parent)
                return
            lists, child = (*lists, (sql, length)), kind.children[0][1]
            for i in range(length):
                yield from self._spread(f"{name}_{i}", f"{sql}[{i + 1}]", child, parent, lists)
        else:
            yield Column(name, sql, _type_of(kind.id), parent, lists)

    def _check_width(self, width: int) -> None:
        if width > MAX_COLUMNS:
            raise SeqrlError(
                f"{self.name} has more than {MAX_COLUMNS:,} columns, counting the elements of "
                "lists. Leave some out, or pass arrays to Dataset.from_arrays."
            )


def _type_of(duckdb_type: str) -> Any:
    for kind, pattern in (
        ("text", "varchar|enum|uuid|time(_ns)?$"),
        ("boolean", "boolean"),
        ("time", "timestamp|date"),
        ("duration", "interval"),
        ("number", ".*int|float|double|decimal"),
    ):
        if re.match(pattern, duckdb_type):
            return kind
    return "other"
