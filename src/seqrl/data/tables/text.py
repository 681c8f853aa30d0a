"""Text files as people save them: where the lines are, and which of them is the header."""

import codecs
import csv
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from seqrl.data.tables.cells import looks_numeric
from seqrl.data.tables.options import TableOptions
from seqrl.data.tables.sql import LONGEST_LINE
from seqrl.errors import SeqrlError

SEPARATORS = "\t;|,"  # the comma last, since it also turns up in names and numbers
HEAD_LINES = 200


class Layout(NamedTuple):
    separator: str
    header_line: int
    """The header's last line, from 1."""
    names: list[str]
    fits: bool
    """Whether most rows are as wide as the header."""


def plain_text(path: Path, copy: Path, encoding: str | None, name: str) -> tuple[Path, int]:
    """The file, or a copy with the same line numbers that DuckDB can parse, and its lines."""
    lines, plain = _survey(path, name)
    if plain and encoding is None:
        return path, lines
    try:
        with path.open(encoding=encoding or "utf-8") as text, copy.open("wb") as out:
            for lines, line in enumerate(text, 1):
                content = line.removeprefix("\ufeff") if lines == 1 else line
                out.write(content.rstrip(" \n\x1a").encode() + b"\n")
    except UnicodeError:
        raise _not_text(name, encoding) from None
    except LookupError:
        raise SeqrlError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from None
    return copy, lines


def find_layout(path: Path, options: TableOptions, name: str) -> Layout:
    given = {"tab": "\t", "\\t": "\t"}.get(options.separator or "", options.separator)
    if given is not None and (len(given) != 1 or given in '"\r\n'):
        raise SeqrlError(f"--separator is {given!r}. Give one character, or the word tab.")
    try:
        with path.open(encoding="utf-8-sig") as text:
            lines = list(islice(text, HEAD_LINES + (options.header_line or 0)))
        layouts = [_layout(lines, x, options.header_line) for x in given or SEPARATORS]
    except UnicodeError:
        raise _not_text(name, None) from None
    except csv.Error as error:
        raise SeqrlError(f"{name} cannot be read: {error}. Look for an unclosed quote.") from None
    fitting = {x.header_line: x for x in reversed(layouts) if x.fits}  # the first for each line
    layout = max(fitting.values() or layouts, key=lambda x: len(x.names))
    if len(layout.names) < 2 or "\0" in "".join(layout.names):
        raise SeqrlError(
            f"{name} has no header: a line of column names, separated by commas, semicolons, tabs "
            "or bars. Add one, or give --separator, --header-line or --encoding."
        )
    return layout


def line_of(path: Path, row: int, skip: int = 0, quotes: bool = False) -> str:
    """The line on which a row starts. Empty lines are no rows, and quotes may span lines."""
    quoted = False
    with path.open("rb") as file:
        for number, line in enumerate(islice(file, skip, None), skip + 1):
            if not quoted and line not in (b"\n", b"\r\n"):
                if row == 0:
                    return f"line {number}"
                row -= 1
            if quotes and b'"' in line:
                quoted ^= line.count(b'"') % 2 == 1
    return "near the end"


def _survey(path: Path, name: str) -> tuple[int, bool]:
    """At least as many lines as the file has, and whether all end alike and without padding."""
    lines, windows_lines, plain = 0, 0, True
    with path.open("rb") as file:
        while block := file.read(LONGEST_LINE):
            if len(block) == LONGEST_LINE and b"\n" not in block and b"\r" not in block:
                raise SeqrlError(
                    f"{name} has a line of more than {LONGEST_LINE >> 20} MB, so it is damaged or "
                    "no table. Give a file with one line a step."
                )
            marked = lines == 0 and block.startswith(codecs.BOM_UTF8) and b"{" in block[:8]
            octets = np.frombuffer(block, np.uint8)
            ends = np.flatnonzero(octets == ord("\n"))
            windows = octets[ends - 1] == ord("\r")
            padded = (octets[ends - 1 - windows] == ord(" ")).any() or block[-1:] == b"\x1a"
            plain &= not (padded or marked)
            lines, windows_lines = lines + len(ends), windows_lines + int(windows.sum())
    return lines + 1, plain and lines > 0 and windows_lines in (0, lines)


def _layout(lines: list[str], separator: str, header_line: int | None) -> Layout:
    skip = (header_line or 1) - 1
    reader = csv.reader(lines[skip:], delimiter=separator, skipinitialspace=separator != " ")
    rows = [(skip + reader.line_num, row) for row in reader if "".join(row).strip()]
    if not rows:
        return Layout(separator, 0, [], False)
    words = [sum(bool(x.strip()) and not looks_numeric(x) for x in row) for _, row in rows]
    body = [row for _, row in rows[len(rows) // 2 :]]
    width = Counter(map(len, body)).most_common(1)[0][0]
    filled = max(map(_filled, body))
    fitting = [min(filled, width) <= len(row) and _filled(row) <= width for _, row in rows]
    # A title has fewer words than the header, or another width. So do rows of data.
    ranks = [(fits and count > 1, count) for fits, count in zip(fitting, words, strict=True)]
    best = 0 if header_line else ranks.index(max(ranks))
    line, names = rows[best]
    names = [names[0].removeprefix("# "), *names[1 : max(filled, _filled(names))]]
    return Layout(separator, line, names, width > 1 and ranks[best][0])


def _filled(row: list[str]) -> int:
    """The width of a row without its trailing empty cells."""
    return max(i for i, cell in enumerate(row, 1) if cell.strip())


def _not_text(name: str, encoding: str | None) -> SeqrlError:
    return SeqrlError(
        f"{name} is not {encoding or 'UTF-8'} text. Save it as UTF-8, or give its --encoding, "
        "such as cp1252 or utf-16."
    )
