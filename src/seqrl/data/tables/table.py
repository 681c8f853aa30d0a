"""One file, sheet or data frame, as named columns of single values."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqrl.data.naming import key_of, listed
from seqrl.data.tables.cells import (
    is_list,
    is_printed,
    is_text,
    printed_to_lists,
    to_arrow,
    to_numpy,
)
from seqrl.errors import SeqrlError

SAMPLE_ROWS = 500
MAX_COLUMNS = 10_000
PART_CELLS = 2**18

Types = Mapping[int, pa.DataType]
# Reads some rows, perhaps on another thread. A parser is quicker if it is told which are numbers.
Part = Callable[[Types], Sequence[pa.Array]]


class Column(NamedTuple):
    name: str
    parent: str
    """The list or struct that it is part of, else its own name."""
    place: tuple[int, int] = (0, 0)
    """Which of the file's columns that is, and which of its elements."""
    type: Literal["text", "boolean", "time", "number"] = "text"


class Finding(Exception):
    """Something in the cells that the caller must act on."""


class UnevenList(Finding):
    """Its arguments are the row within a part, and what is wrong there."""


@dataclass
class Table:
    name: str
    header: Sequence[str]
    parts: Callable[[], Iterator[Part]]
    most_rows: int
    place: Callable[[int], str]
    """Where a person finds the row with this index."""
    separator: str | None = None
    units: Sequence[str] = ()
    metadata: bytes | None = None
    """What `write_table` stored."""
    verbatim: Collection[str] = ()
    """Keys of the columns that are labels even if they look like printed arrays."""
    _lengths: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, content: pa.Table, place: Callable[[int], str]) -> Self:
        batches = content.combine_chunks().to_batches(part_rows(content.num_columns))
        return cls(name, content.column_names, lambda: map(part_of, batches), len(content), place)

    def locate(self, row: int) -> str:
        return f"{self.name}, {self.place(row)}"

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

    def unit(self, name: str) -> str:
        return "".join(self.units[self.column(name).place[0] :][:1]).strip(" []()")

    def has(self, name: str) -> bool:
        return key_of(name) in self._by_key

    def select(self, arrays: Sequence[pa.Array], columns: Sequence[Column]) -> list[pa.Array]:
        """The cells of `columns`, from the file's own `arrays`."""
        spread = {i: [*self._elements(i, arrays[i])] for i in {x.place[0] for x in columns}}
        return [spread[i][j][1] for _, _, (i, j), _ in columns]

    def as_lists(self, index: int, cells: pa.Array) -> pa.Array:
        """Cells of the file's column `index`, with printed arrays as lists."""
        return printed_to_lists(_plain(cells)) if index in self._printed else cells

    def cell(self, name: str, row: int) -> str:
        for part in self.parts():
            if row < len((arrays := part({}))[0]):
                (cells,) = self.select([x[row : row + 1] for x in arrays], [self.column(name)])
                return "".join(_texts(cells))
            row -= len(arrays[0])
        return ""

    def sample(self, name: str, rows: int = SAMPLE_ROWS) -> list[str]:
        """The first values of a column, as text. Empty cells are left out."""
        i, j = self.column(name).place
        return _texts(self._head_elements[i][j][1][:rows])

    @cached_property
    def head(self) -> list[pa.Array]:
        """The first rows that are not blank."""
        with refusing_damage(self.name):
            for part in self.parts():
                if not (blank := blank_rows(arrays := part({}))).all():
                    kept = to_arrow(np.flatnonzero(~blank)[:SAMPLE_ROWS])
                    return [x.take(kept) for x in map(_plain, arrays)]
        return [pa.nulls(0, pa.string())] * len(self.header)

    @cached_property
    def columns(self) -> list[Column]:
        """Lists and structs are spread out, as `name_0` and `name.field`."""
        return [
            Column(name, self._name(i), (i, j), _type_of(cells.type))
            for i, elements in enumerate(self._head_elements)
            for j, (name, cells) in enumerate(elements)
        ]

    @cached_property
    def _head_elements(self) -> list[list[tuple[str, pa.Array]]]:
        check_width(self.name, len(self.header))
        columns, width = [], 0
        for i, cells in enumerate(self.head):
            columns.append(list[tuple[str, pa.Array]]())
            for element in self._elements(i, cells, strict=False):
                columns[-1].append(element)
                check_width(self.name, width := width + 1)
        return columns

    @cached_property
    def _by_key(self) -> dict[str, list[Column]]:
        found: dict[str, list[Column]] = {}
        for column in self.columns:
            found.setdefault(key_of(column.name), []).append(column)
        return found

    @cached_property
    def _printed(self) -> set[int]:
        firsts = ((i, _texts(x[:3])) for i, x in enumerate(self.head) if is_text(x.type))
        printed = {i for i, cells in firsts if any(map(is_printed, cells))}
        return {i for i in printed if key_of(self._name(i)) not in self.verbatim}

    def _name(self, index: int) -> str:
        return self.header[index].strip() or f"column {index + 1}"

    def _elements(
        self, index: int, cells: pa.Array, strict: bool = True
    ) -> Iterator[tuple[str, pa.Array]]:
        return self._spread(self._name(index), self.as_lists(index, cells), strict)

    def _spread(self, name: str, cells: pa.Array, strict: bool) -> Iterator[tuple[str, pa.Array]]:
        cells = _plain(cells)
        if pa.types.is_struct(cells.type):
            for child, values in zip(cells.type, cells.flatten(), strict=True):
                yield from self._spread(f"{name}.{child.name.strip()}", values, strict)
        elif is_list(cells.type) and 0 < (length := self._length(name, cells)) <= MAX_COLUMNS:
            lengths = to_numpy(cells.value_lengths(), length)
            if (uneven := lengths != length).any():
                found = f"has {lengths[uneven.argmax()]} values, but the first has {length}"
                if strict:
                    raise UnevenList(int(uneven.argmax()), f"the list in column {name!r} {found}")
                cells = cells[: uneven.argmax()]
            for i, index in enumerate(to_arrow(np.arange(length))):
                yield from self._spread(f"{name}_{i}", pc.list_element(cells, index), strict)
        else:
            yield name, cells

    def _length(self, name: str, lists: pa.Array) -> int:
        if name not in self._lengths:
            self._lengths[name] = next(filter(None, lists.value_lengths().to_pylist()), 0)
        return self._lengths[name]


def part_rows(width: int) -> int:
    return max(2048, PART_CELLS // max(1, width))


def part_of(batch: pa.RecordBatch) -> Part:
    return lambda _: batch.columns


def blank_rows(arrays: Sequence[pa.Array]) -> np.ndarray:
    blank = np.ones(len(arrays[0]), bool)
    for cells in arrays:
        empty = to_numpy(cells.is_null())
        if is_text(cells.type):
            empty = empty | to_numpy(pc.ascii_is_space(cells))
        if not (blank := blank & empty).any():
            break
    return blank


def check_width(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise SeqrlError(
            f"{name} has more than {MAX_COLUMNS:,} columns, counting the elements of lists. Leave "
            "some out, or pass arrays to Dataset.from_arrays."
        )


@contextmanager
def refusing_damage(name: str) -> Iterator[None]:
    """Parsers and decompressors meet damage with errors of every type."""
    try:
        yield
    except (SeqrlError, MemoryError, PermissionError, Finding):
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:300].rstrip(". ")
        remedy = "It is damaged or cut short: copy or export it again."
        if isinstance(error, NotImplementedError):
            remedy = "Convert that column to numbers or text, or drop it."
        raise SeqrlError(f"{name} cannot be read: {cause}. {remedy}") from None


def _plain(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if isinstance(cells, pa.ExtensionArray):
        return cells.storage
    wordy = pa.types.is_string_view(cells.type) or pa.types.is_time(cells.type)
    return cells.cast(pa.string()) if wordy else cells


def _texts(cells: pa.Array) -> list[str]:
    if not (is_text(cells.type) or pa.types.is_primitive(cells.type)):
        return [str(x)[:80] for x in cells.to_pylist() if x is not None]
    return [x for x in pc.utf8_trim_whitespace(cells.cast(pa.string())).to_pylist() if x]


def _type_of(kind: pa.DataType) -> Literal["text", "boolean", "time", "number"]:
    if is_text(kind) or pa.types.is_boolean(kind):
        return "text" if is_text(kind) else "boolean"
    return "time" if pa.types.is_temporal(kind) else "number"
