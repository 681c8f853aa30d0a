"""One pass over the tables, which streams the chosen columns into arrays."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqrl.data.leaves import LARGEST_VALUE, MAX_CATEGORIES
from seqrl.data.naming import listed, natural_order
from seqrl.data.storage import allocate, gather
from seqrl.data.tables import cells
from seqrl.data.tables.table import (
    Column,
    Finding,
    Part,
    Table,
    Types,
    UnevenList,
    blank_rows,
    refusing_damage,
)
from seqrl.errors import SeqrlError

THREADS = min(8, os.cpu_count() or 1)
TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


@dataclass(eq=False)
class Block:
    """Columns that are read into one array of floats, in which NaN marks an unreadable cell."""

    names: list[str]
    kind: Literal["number", "flag", "date", "id", "category", "words", "label", "remark"]
    """The last five are stored as codes. Words must not look like numbers, labels are verbatim,
    and a remark is what stands in a cell in place of a number."""
    dtype: type = np.float32
    values: np.ndarray = field(init=False)
    """[N, width] A date has its seconds, and then 1 if it states no offset from UTC."""
    codes: dict[str, int] = field(default_factory=dict)
    whole: bool = False
    """They are counts."""
    extremes: np.ndarray = field(init=False)
    """[2, width] Of the values that were readable."""
    gappy: np.ndarray = field(init=False)
    """[width] The columns in which some cell was not."""
    sentinels: set[float] = field(default_factory=set)
    texts: list[tuple[slice, pa.Array]] = field(default_factory=list)
    """Dates that are still to be read, with their rows."""

    def __post_init__(self) -> None:
        self.extremes = np.repeat([[np.inf], [-np.inf]], self.width, axis=1)
        self.gappy = np.zeros(self.width, bool)

    def ranks(self) -> np.ndarray:
        """[N] Of each row's label, in natural order from 1. A missing one has 0."""
        keys = [natural_order(label) for label in self.codes]
        ranks = np.append(np.argsort(sorted(range(len(keys)), key=keys.__getitem__)) + 1, 0)
        codes = np.nan_to_num(self.values[:, 0], nan=-1) if self.gappy[0] else self.values[:, 0]
        return ranks.astype(np.int32)[codes.astype(np.int32)]

    @property
    def coded(self) -> bool:
        return self.kind not in ("number", "flag", "date")

    @property
    def width(self) -> int:
        return 1 if self.coded else 2 if self.kind == "date" else len(self.names)


class NumberAmongWords(Finding):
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
    decimal: str | None
    """The decimal mark, if the numbers proved one."""

    def __len__(self) -> int:
        return len(self.origins)

    def take(self, index: np.ndarray) -> None:
        for block in self.blocks:
            block.values = gather(block.values, index)
        self.origins = self.origins[index]

    def exchange(self, old: Sequence[Block], new: Sequence[Block]) -> None:
        gone = set(old)
        self.blocks = [*(block for block in self.blocks if block not in gone), *new]

    def alike(self, these: np.ndarray, those: np.ndarray, but: Block | None) -> np.ndarray:
        """Which pairs of rows hold the same values."""
        same = np.ones(len(these), bool)
        for block in (block for block in self.blocks if block is not but):
            one, other = block.values[these[same]], block.values[those[same]]
            same[same] = ((one == other) | (np.isnan(one) & np.isnan(other))).all(1)
        return same

    def files(self) -> np.ndarray:
        """[N] Each row's table."""
        return np.searchsorted(self.offsets, self.origins, side="right") - 1

    def locate(self, row: int) -> str:
        table, index = self._find(row)
        return table.locate(index)

    def cell(self, names: Sequence[str], row: int) -> str:
        table, index = self._find(row)
        return " ".join(table.cell(name, index)[:80] for name in names).strip()

    def _find(self, row: int) -> tuple[Table, int]:
        file = int(np.searchsorted(self.offsets, self.origins[row], side="right")) - 1
        return self.tables[file], int(self.origins[row] - self.offsets[file])


def scan(
    tables: Sequence[Table], blocks: list[Block], decimal: str | None, hint: str | None = None
) -> Rows:
    """`hint` is the decimal mark to assume where the numbers prove none."""
    most = sum(table.most_rows for table in tables)
    for block in blocks:
        block.values = allocate((most, block.width), np.dtype(block.dtype))
    origins = allocate((most,), np.dtype(np.int64))
    count, seen, offsets, marks = 0, 0, [], cells.Marks()
    for table in tables:
        offsets.append(seen)
        columns = [table.column(name) for block in blocks for name in block.names]
        marks = cells.Marks(decimal, True) if decimal else _marks_of(table, blocks, hint)
        types = _plain_numbers(blocks, columns) if marks.decimal == "." else {}
        try:
            with refusing_damage(table.name):
                work = partial(_converted, table, blocks, columns, marks, types)
                for length, real, results in _side_by_side(work, table.parts()):
                    place = slice(count, count + len(real))
                    for block, result in zip(blocks, results, strict=False):
                        _store(block, result, place, table)
                    origins[place] = seen + real
                    count, seen = place.stop, seen + length
        except UnevenList as uneven:
            where = table.locate(seen - offsets[-1] + uneven.args[0])
            raise SeqrlError(f"{where}: {uneven.args[1]}. Give every row as many.") from None
    if count == 0:
        names = listed([table.name for table in tables])
        raise SeqrlError(f"{names} has no rows. A dataset needs at least one step.")
    for block in blocks:
        block.values = block.values[:count]
    proved = marks.decimal if marks.grouped else None
    return Rows(tables, blocks, origins[:count], np.array(offsets), proved)


def _marks_of(table: Table, blocks: list[Block], hint: str | None) -> cells.Marks:
    names = [name for x in blocks if x.kind == "number" for name in x.names]
    texts = [name for name in names if table.column(name).type == "text"]
    marks = cells.find_marks((x for name in texts for x in table.sample(name)), table.separator)
    if isinstance(marks, str) and hint:
        return cells.Marks(hint, True)
    if isinstance(marks, str):
        name = next(name for name in texts if marks in table.sample(name))
        raise SeqrlError(
            f"{table.name} has {marks!r} in column {name!r}, and no column that is read shows "
            "whether that mark is for decimals or for thousands. Give --decimal '.' or ','."
        )
    return marks


def _plain_numbers(blocks: list[Block], columns: list[Column]) -> Types:
    """The columns of the file that are only wanted as numbers, each with its widest type."""
    uses: dict[int, list[Any]] = {}
    for block, column in zip((x for x in blocks for _ in x.names), columns, strict=True):
        plain = block.kind == "number" and column.name == column.parent
        uses.setdefault(column.place[0], []).append(block.dtype if plain else None)
    return {i: pa.from_numpy_dtype(np.result_type(*x)) for i, x in uses.items() if None not in x}


def _side_by_side(work: Callable[[Part], Any], parts: Iterable[Part]) -> Iterator[Any]:
    """`map` on threads. Unlike an executor's own, it reads only a few parts ahead."""
    with ThreadPoolExecutor(THREADS) as pool:
        waiting: deque[Future[Any]] = deque()
        for part in parts:
            waiting.append(pool.submit(work, part))
            if len(waiting) > THREADS:
                yield waiting.popleft().result()
        yield from (x.result() for x in waiting)


def _converted(
    table: Table,
    blocks: list[Block],
    columns: list[Column],
    marks: cells.Marks,
    types: Types,
    part: Part,
) -> tuple[int, np.ndarray, list[Any]]:
    """The length of a part, its rows that are not blank, and their cells for each block."""
    real = np.flatnonzero(~blank_rows(arrays := part(types)))
    selected = iter(table.select(arrays, columns))
    if len(real) < len(arrays[0]):
        selected = (x.take(cells.to_arrow(real)) for x in selected)
    own = ((block, [next(selected) for _ in block.names]) for block in blocks if len(real))
    return len(arrays[0]), real, [_convert(block, x, marks) for block, x in own]


def _convert(block: Block, arrays: list[pa.Array], marks: cells.Marks) -> Any:
    if block.kind == "date":
        return _dates(arrays)
    if block.kind == "remark":
        number = np.isfinite(cells.to_numbers(arrays[0], np.float64, marks))
        others = cells.to_arrow(np.flatnonzero(~number))
        codes, (indices, texts) = np.full(len(number), -1), cells.to_codes(arrays[0].take(others))
        codes[~number] = indices
        return codes, [*texts, None]
    if block.coded:
        return cells.to_codes(arrays[0] if len(arrays) == 1 else _joined(arrays, "\x1f"))
    numbers = partial(cells.to_numbers, dtype=block.dtype, marks=marks)
    values = np.stack([*map(cells.to_flags if block.kind == "flag" else numbers, arrays)])
    extremes = np.stack([values.min(1), values.max(1)])
    gappy = ~(np.abs(extremes) < LARGEST_VALUE).all(0)  # NaN spreads to the extremes
    if gappy.any():
        values[~(np.abs(values) < LARGEST_VALUE)] = np.nan
        extremes = np.stack([np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)])
    return np.ascontiguousarray(values.T), extremes, gappy


def _joined(arrays: list[pa.Array], separator: str) -> pa.Array:
    texts = [pc.utf8_trim_whitespace(x.cast(pa.string())) for x in arrays]
    return reduce(lambda x, y: pc.binary_join_element_wise(x, y, separator), texts)


def _dates(arrays: list[pa.Array]) -> Any:
    """Text that is still to be read, or [n, 2] as the block holds it."""
    if len(arrays) > 1:  # a spreadsheet gives a date the time of midnight
        day = pc.replace_substring_regex(arrays[0].cast(pa.string()), r"[ T]00:00(:00[.0]*)?$", "")
        return _joined([day, arrays[1]], " ")
    if not pa.types.is_temporal((dates := arrays[0]).type):
        return _joined(arrays, "")
    dates = dates.cast(pa.timestamp("s")) if pa.types.is_date(dates.type) else dates
    seconds = cells.to_numpy(dates.cast(pa.int64())) / TICKS[dates.type.unit]
    return np.column_stack([seconds, np.full(len(dates), getattr(dates.type, "tz", "") is None)])


def _store(block: Block, result: Any, place: slice, table: Table) -> None:
    if isinstance(result, pa.Array):
        block.texts.append((place, result))
    elif block.kind == "date":
        block.values[place] = result
    elif block.coded:
        codes = np.array([_code(block, text, table) for text in result[1]], float)
        block.values[place, 0] = codes[result[0]]
        block.gappy |= np.isnan(codes).any()
    else:
        block.values[place], (low, high), gappy = result
        block.extremes[0] = np.fmin(block.extremes[0], low)
        block.extremes[1] = np.fmax(block.extremes[1], high)
        block.gappy |= gappy


def _code(block: Block, text: str | None, table: Table) -> float:
    if text is not None and block.kind != "label":
        text = text.strip()
        # Only delimited text has no other way to say that a value is missing.
        text = None if not text or (table.separator and text.lower() in cells.NO_VALUE) else text
    if text is None:
        return np.nan
    if block.kind == "words" and cells.looks_numeric(text):
        raise NumberAmongWords(block.names[0])
    if block.kind != "id" and len(block.codes) >= MAX_CATEGORIES and text not in block.codes:
        raise SeqrlError(
            f"Column {block.names[0]!r} has more than {MAX_CATEGORIES:,} different values, too "
            "many for categories. Leave it out, or turn it into numbers."
        )
    return block.codes.setdefault(text, len(block.codes))
