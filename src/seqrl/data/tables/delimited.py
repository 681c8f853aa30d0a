"""CSV and its kin, which Arrow parses. It guesses no types, so no guess changes a value."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, pairwise

import pyarrow as pa
import pyarrow.csv

from seqrl.data.naming import key_of, listed
from seqrl.data.tables.layout import HEAD_LINES, Layout, filled, find_layout, split
from seqrl.data.tables.options import TableOptions
from seqrl.data.tables.table import Part, Table, Types, check_width
from seqrl.data.tables.text import REMARKS
from seqrl.errors import SeqrlError

PIECE = 2**20  # characters
Pieces = Callable[[int], Iterator[str]]  # the text, in pieces of about that many characters


def open_delimited(name: str, pieces: Pieces, most_rows: int, options: TableOptions) -> Table:
    lines = (line for piece in pieces(2**16) for line in io.StringIO(piece))
    head = list(islice(lines, HEAD_LINES + (options.header_line or 0)))
    layout = find_layout(head, options, name)
    check_width(name, layout.width)
    again = [x.removesuffix("\n") for x in head[layout.header.start : layout.header.stop]]

    def body() -> Iterator[str]:
        skip = layout.header.stop
        for piece in pieces(max(PIECE, 2**13 * layout.width)):
            *skipped, piece = piece.split("\n", skip)
            skip -= len(skipped)
            for text in filter(str.strip, again):  # joined exports repeat their header
                if text in piece:
                    piece = re.sub(rf"(?m)^\ufeff?{re.escape(text)}$", "", piece)
            if max(layout.names, key=len) in piece and layout.header:
                _check_headers(name, layout, piece)
            yield "" if skip else piece

    def line_of(number: int, line: int) -> str:
        """That line of the piece with that number, as an editor counts."""
        before = sum(piece.count("\n") for piece in islice(body(), number))
        return f"line {layout.header.stop + before + line}"

    def parts() -> Iterator[Part]:
        for number, piece in enumerate(body()):
            if piece and not piece.isspace():
                yield partial(_parse, name, layout, piece, partial(line_of, number))

    def place(row: int) -> str:
        for number, piece in enumerate(body()):
            count = len(_parse(name, layout, piece, str, {})[0]) if piece.strip() else 0
            if row < count:
                rows = split(io.StringIO(piece).readlines(), layout.separator)
                starts = [a for (a, _), (_, x) in pairwise([(0, []), *rows]) if x]
                return line_of(number, starts[row] + 1)
            row -= count
        return "near the end"

    return Table(name, layout.names, parts, most_rows, place, layout.separator, layout.units)


def _check_headers(name: str, layout: Layout, piece: str) -> None:
    names = {key_of(x) for x in layout.names if x}
    lines = [x for x in piece.split("\n") if max(layout.names, key=len) in x][:1000]
    for _, row in split(lines, layout.separator):
        is_header = 2 * len(names & {*map(key_of, row)}) > len(names)
        if is_header and row[: len(layout.names)] != layout.names:
            raise SeqrlError(
                f"{name} has a second header, with other columns or another order: {listed(row)}. "
                "Save each export as a file of its own, and give them together."
            )


def _parse(
    name: str, layout: Layout, piece: str, line_of: Callable[[int], str], types: Types
) -> list[pa.Array]:
    separator = layout.separator
    if '"' in piece and piece.count('"') % 2 and piece[piece.rindex('"') - 1] in f"{separator}\n":
        line = line_of(piece.count("\n", 0, piece.rindex('"')) + 1)
        raise SeqrlError(
            f"{name} cannot be read: {line} has a quote that is not closed. Close it, or "
            "export the file again."
        )
    padded = '"' in piece and f'{separator} "' in piece
    if separator != " " and not padded and not ("#" in piece and "\n# " in f"\n{piece}"):
        for attempt in (types, {}) if types else [types]:
            with suppress(pa.ArrowInvalid):
                return _arrow(piece, layout, attempt)
    # Rows may differ in their trailing empty cells and their spaces, which Arrow does not allow.
    csv.writer(even := io.StringIO(), delimiter=separator, lineterminator="\n").writerows(
        _even(name, layout, partial(line_of, line), row)
        for line, row in split(io.StringIO(piece).readlines(), separator)
        if row
    )
    return _arrow(even.getvalue(), layout, {})


def _even(name: str, layout: Layout, line: Callable[[], str], row: list[str]) -> list[str]:
    used, named = filled(row), len(layout.names)
    if row[0].startswith(REMARKS if len(row) < named else "# "):
        return [""] * layout.width
    if used > layout.width or (used and len(row) < named):
        raise SeqrlError(
            f"{name} cannot be read: the table has {named} columns, but {line()} has "
            f"{len(row)}. If the file was cut short or ends in a footer, remove that line. "
            "Otherwise quote values that contain the separator, or give --separator or "
            "--header-line."
        )
    return row[:used] + [""] * (layout.width - used)


def _arrow(piece: str, layout: Layout, types: Types) -> list[pa.Array]:
    names, content = [str(i) for i in range(layout.width)], piece.encode()
    table = pyarrow.csv.read_csv(
        pa.py_buffer(content),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
        pyarrow.csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types={x: types.get(i, pa.string()) for i, x in enumerate(names)},
            null_values=[""],
            strings_can_be_null=True,
            include_columns=names[: len(layout.names)],
        ),
    )
    return [x.chunk(0) if x.num_chunks == 1 else x.combine_chunks() for x in table.columns]
