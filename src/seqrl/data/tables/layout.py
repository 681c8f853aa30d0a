"""Which line of delimited text names the columns, and what separates them.

DuckDB's and Python's sniffers take a title for the header, and decimal commas for separators.
"""

import csv
import re
from fnmatch import fnmatchcase
from statistics import mode
from typing import NamedTuple

from seqrl.data.naming import key_of
from seqrl.data.tables.cells import NO_VALUE, is_printed
from seqrl.data.tables.options import TableOptions, names_in
from seqrl.data.tables.times import looks_like_time
from seqrl.errors import SeqrlError

SEPARATORS = "\t;|,"  # the comma last, since it also turns up in names and numbers
HEAD_LINES = 200
NUMBER = re.compile(r"[-+−(]?[.,]?\d[\d.,' \u00a0\u202f\u2019]*([eE][-+]?\d+)?[-)]?")


class Layout(NamedTuple):
    separator: str
    names: list[str]
    """Empty texts, if there is no header."""
    units: list[str]
    width: int
    """Of most rows, which may end in empty cells that have no name."""
    header: range
    """The lines of the names and units, from 0. The data follows."""


def find_layout(lines: list[str], options: TableOptions, name: str) -> Layout:
    given = {"tab": "\t", "\\t": "\t", "space": " "}.get(options.separator or "", options.separator)
    if given is not None and (len(given) != 1 or given in '"\r\n'):
        raise SeqrlError(f"--separator is {given!r}. Give one character, or the word tab.")
    for separators in [given] if given else [SEPARATORS, " "]:
        layouts = [x for mark in separators if (x := _layout(lines, mark, options))]
        headed = {x.header.start: x for x in reversed(layouts) if x.header}  # the first for each
        if layouts:
            return max(headed.values(), key=lambda x: len(x.names), default=layouts[0])
    raise SeqrlError(
        f"{name} is no table: its lines have no cells that commas, semicolons, tabs, bars or "
        "spaces separate. Give its --separator, --header-line or --encoding."
    )


def split(lines: list[str], separator: str) -> list[tuple[int, list[str]]]:
    """Each row with the line after it. A space stands for any run of spaces and tabs."""
    lines = [" ".join(x.split()) + "\n" for x in lines] if separator == " " else lines
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    return [(reader.line_num, row) for row in reader]


def filled(row: list[str]) -> int:
    """The width of a row without its trailing empty cells."""
    return next((i for i in range(len(row), 0, -1) if row[i - 1].strip(" \t\x1a")), 0)


def _layout(lines: list[str], separator: str, options: TableOptions) -> Layout | None:
    skip = ((header_line := options.header_line) or 1) - 1
    bare = [re.sub(r"^#( |(?=[a-z]))", "", x) for x in lines[skip : skip + HEAD_LINES]]
    rows = split(bare, separator)
    starts = [0, *(after for after, _ in rows)]
    spans = [(range(skip + a, skip + z), x) for a, (z, x) in zip(starts, rows, strict=False)]
    spans = [x for x in spans if filled(x[1])]
    body = [row for _, row in spans[len(spans) // 2 :]]
    if not body or (width := mode(map(len, body))) < 2:
        return None
    used = min(width, max(map(filled, body)))
    # A header may be lined up with its rows by more than one tab.
    spans = [
        (x, list(filter(None, y)) if separator == "\t" and len(y) - y.count("") == width else y)
        for x, y in spans
    ]
    one_short = len(first := spans[0][1]) == used - 1 > 1
    if one_short and all(map(_is_word, first)) and any(map(_is_value, spans[1][1])):
        spans[0] = spans[0][0], ["", *first]  # R gives its row names no name
    if not header_line:  # a title has another width, or fewer words than the header
        spans = [x for x in spans if used <= len(x[1]) and filled(x[1]) <= width]
    body = [row for row in body if len(row) == width][-20:]
    words = [sum(map(_is_word, row)) for _, row in spans[: 1 if header_line else 60]]
    numeric = {i for x in body for i in range(width) if _is_value(x[i])}
    globs = list(map(key_of, names_in(options.action_columns or "action*")))[:5]
    acts = [any(fnmatchcase(key_of(x), y) for x in row for y in globs) for _, row in spans[:60]]
    best = max(range(len(words)), key=lambda i: (words[i], acts[i]))
    span, names = spans[best]
    # Names stand above numbers. In a file without them, a row with one bad reading is no header.
    above = sum(_is_word(x) for i, x in enumerate(names) if i in numeric)
    named = above > (sum(map(_is_value, names)) if best else 0) or (words[best] and not numeric)
    if not (named or header_line):
        if not numeric:
            return None
        span, names = next(x for x in spans if any(map(_is_value, x[1])))
        if names != list(map(str, range(width))):  # as pandas numbers them
            return Layout(separator, [""] * used, [], width, range(span.start, span.start))
        best = spans.index((span, names))
    notes = []
    for below, row in spans[best + 1 : best + 4]:
        above_numbers = {x.strip().lower() for i, x in enumerate(row) if i in numeric}
        values = {x for x in row if _is_value(x)} - ({"1"} if {"%", "-"} & {*row} else set())
        if values or not above_numbers - NO_VALUE or row == names:
            break
        notes.append(row)
        span = range(span.start, below.stop)
    names = names[: max(used, filled(names))]
    return Layout(separator, names, notes[0] if notes else [], max(width, len(names)), span)


def _is_value(cell: str) -> bool:
    cell = cell.strip()
    return bool(NUMBER.fullmatch(cell) or is_printed(cell) or looks_like_time(cell))


def _is_word(cell: str) -> bool:
    lettered = any(map(str.isalpha, cell))
    return lettered and cell.strip().lower() not in NO_VALUE and not _is_value(cell)
