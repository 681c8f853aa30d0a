"""One pass over the tables, which streams the chosen columns into arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from seqrl.data.dataset import LARGEST_VALUE, chunks
from seqrl.data.naming import listed
from seqrl.data.spaces import MAX_CATEGORIES
from seqrl.data.storage import allocate
from seqrl.data.tables.cells import NO_VALUE, decimal_mark, flag_sql, looks_numeric, number_sql
from seqrl.data.tables.sql import refusing_damage
from seqrl.data.tables.table import Table
from seqrl.data.tables.times import seconds_sql
from seqrl.errors import SeqrlError

BATCH_CELLS = 2**18


@dataclass(eq=False)
class Block:
    """Columns that are read into one array of floats, in which NaN marks an unreadable cell."""

    names: list[str]
    kind: Literal["number", "flag", "date", "id", "category", "words", "label"]
    """The last four are stored as codes. Words must not look like numbers; labels are verbatim."""
    dtype: type = np.float32
    values: np.ndarray = field(init=False)
    """[N, width]"""
    codes: dict[str, int] = field(default_factory=dict)
    complete: bool = True
    """No cell was unreadable."""

    @property
    def coded(self) -> bool:
        return self.kind not in ("number", "flag", "date")

    @property
    def width(self) -> int:
        return 1 if self.coded else 2 if self.kind == "date" else len(self.names)


class NumberAmongWords(Exception):
    """A column that began with words holds numbers after all. Its name is the argument."""


@dataclass
class Rows:
    """Blocks whose rows move together, and remember where in the files they came from."""

    tables: Sequence[Table]
    blocks: list[Block]
    origins: np.ndarray
    """[N] Each row's index among the rows of all tables."""
    offsets: np.ndarray
    """[tables] The origin of each table's first row."""

    def __len__(self) -> int:
        return len(self.origins)

    def take(self, index: np.ndarray) -> None:
        for block in self.blocks:
            block.values = gather(block.values, index)
        self.origins = self.origins[index]

    def exchange(self, old: Sequence[Block], new: Sequence[Block]) -> None:
        self.blocks = [*(block for block in self.blocks if block not in old), *new]

    def files(self) -> np.ndarray:
        """[N] Each row's table."""
        return np.searchsorted(self.offsets, self.origins, side="right") - 1

    def locate(self, row: int) -> str:
        table, index = self._find(row)
        return table.locate(index)

    def cell(self, name: str, row: int) -> str:
        table, index = self._find(row)
        return table.cell(table.column(name), index)[:80]

    def _find(self, row: int) -> tuple[Table, int]:
        file = int(np.searchsorted(self.offsets, self.origins[row], side="right")) - 1
        return self.tables[file], int(self.origins[row] - self.offsets[file])


def gather(array: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`array[index]`, which may be larger than memory."""
    result = allocate((len(index), *array.shape[1:]), array.dtype)
    for first, chunk in chunks(result):
        chunk[:] = array.take(index[first : first + len(chunk)], axis=0).reshape(chunk.shape)
    return result


def scan(tables: Sequence[Table], blocks: list[Block], decimal: str | None) -> Rows:
    most = sum(table.most_rows for table in tables)
    for block in blocks:
        block.values = allocate((most, block.width), np.dtype(block.dtype))
    origins = allocate((most,), np.dtype(np.int64))
    count, seen, offsets = 0, 0, []
    for table in tables:
        offsets.append(seen)
        for filler, cells in _batches(table, blocks, decimal):
            real = np.flatnonzero(~filler)
            place = slice(count, count + len(real))
            kept = real if len(real) < len(filler) else slice(None)
            for block in blocks:
                _store(block, [next(cells) for _ in range(block.width)], kept, place, table)
            origins[place] = seen + real
            count, seen = place.stop, seen + len(filler)
    if count == 0:
        names = listed([table.name for table in tables])
        raise SeqrlError(f"{names} has no rows. A dataset needs at least one step.")
    for block in blocks:
        block.values = block.values[:count]
    return Rows(tables, blocks, origins[:count], np.array(offsets))


def _batches(
    table: Table, blocks: list[Block], decimal: str | None
) -> Iterator[tuple[np.ndarray, Iterator[Any]]]:
    """Which rows of each batch are no data, and its Arrow columns."""
    numbers = [table.column(name) for x in blocks if x.kind == "number" for name in x.names]
    spelling = (decimal, True) if decimal else decimal_mark(table, numbers)
    selected = [sql for block in blocks for sql in _select(table, block, spelling)]
    ragged = " OR ".join(f"len({sql}) != {length}" for sql, length, _ in _lists(table, blocks))
    status = f"CASE WHEN {table.filler} THEN 1 WHEN {ragged or 'false'} THEN 2 ELSE 0 END"
    query = f"SELECT {status}, {', '.join(selected)} FROM {table.source}"
    rows = max(2048, BATCH_CELLS // len(selected))
    seen, wrong = 0, None
    with refusing_damage(table.name), table.connection.sql(query).to_arrow_reader(rows) as reader:
        for batch in reader:
            # Arrow's own to_numpy would import pandas, which takes longer than a small file.
            statuses = np.from_dlpack(batch.column(0))
            if statuses.max(initial=0) > 1:
                wrong = seen + int(statuses.argmax())
                break
            yield statuses == 1, iter(batch.columns[1:])
            seen += len(batch)
    if wrong is not None:
        raise _ragged(table, blocks, wrong)


def _select(table: Table, block: Block, spelling: tuple[str, bool]) -> list[str]:
    columns = [table.column(name) for name in block.names]
    if block.kind == "id" and len(columns) > 1:
        parts = [f"nullif(trim({column.sql}::VARCHAR), '')" for column in columns]
        return ["coalesce(" + " || chr(31) || ".join(parts) + ", '')"]
    if block.coded:
        return [f"coalesce({columns[0].sql}::VARCHAR, '')"]
    sql_type = "FLOAT" if block.dtype is np.float32 else "DOUBLE"
    if block.kind == "date":
        cells = list(seconds_sql(columns))
    elif block.kind == "flag":
        cells = [flag_sql(column) for column in columns]
    else:
        cells = [number_sql(column, sql_type, *spelling) for column in columns]
    return [f"coalesce({cell}, 'NaN'::{sql_type})" for cell in cells]


def _store(block: Block, cells: list[Any], kept: Any, place: slice, table: Table) -> None:
    values = block.values[place]
    if block.coded:
        encoded = cells[0].dictionary_encode()
        indices, texts = np.from_dlpack(encoded.indices)[kept], encoded.dictionary.to_pylist()
        codes = np.full(len(texts), np.nan)
        for i in np.flatnonzero(np.bincount(indices)).tolist():
            codes[i] = _code(block, texts[i], table)
        values[:, 0] = codes[indices]
    else:
        values[:] = np.stack([np.from_dlpack(cell)[kept] for cell in cells]).T
    if len(values) and not -LARGEST_VALUE < values.min() <= values.max() < LARGEST_VALUE:
        values[~(np.abs(values) < LARGEST_VALUE)] = np.nan
        block.complete = False


def _code(block: Block, text: str, table: Table) -> float:
    if block.kind != "label":
        text = text.strip()
        # Only delimited text has no other way to say that a value is missing.
        if not text or (table.separator and text.lower() in NO_VALUE):
            return np.nan
    if block.kind == "words" and looks_numeric(text):
        raise NumberAmongWords(block.names[0])
    if block.kind != "id" and len(block.codes) >= MAX_CATEGORIES and text not in block.codes:
        raise SeqrlError(
            f"Column {block.names[0]!r} has more than {MAX_CATEGORIES:,} different values, too "
            "many for categories. Leave it out, or turn it into numbers."
        )
    return block.codes.setdefault(text, len(block.codes))


def _lists(table: Table, blocks: list[Block]) -> list[tuple[str, int, str]]:
    columns = [table.column(name) for block in blocks for name in block.names]
    return list(dict.fromkeys((*pair, x.parent) for x in columns for pair in x.lists))


def _ragged(table: Table, blocks: list[Block], row: int) -> SeqrlError:
    lists = _lists(table, blocks)
    lengths = table.query(", ".join(f"len({x[0]})" for x in lists), f"LIMIT 1 OFFSET {row}")[0]
    found, (_, length, name) = next(
        (n, x) for n, x in zip(lengths, lists, strict=True) if n not in (None, x[1])
    )
    return SeqrlError(
        f"{table.locate(row)}: the list in column {name!r} has {found} values, but the first has "
        f"{length}. Give every row the same number."
    )
