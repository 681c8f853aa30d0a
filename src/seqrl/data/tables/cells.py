"""From a column of cells to numbers or flags. What cannot be read becomes NaN."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

NO_VALUE = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "<na>"})
# With the words that spreadsheets in other languages save.
FLAG_WORDS = dict.fromkeys("false f no n np.false_ falsch faux falso onwaar".split(), 0)  # noqa: SIM905
FLAG_WORDS |= dict.fromkeys("true t yes y np.true_ wahr vrai verdadero vero waar".split(), 1)  # noqa: SIM905
GROUP_MARKS = " \u2019'"
NUMBER_START = re.compile(r"[-+−(<>~$€£¥\s]*[.,]?\d")
MARKED_NUMBER = re.compile(r"[-+−(]?([\d.,\s]{0,60})([.,])(\d+)([eE][-+]?\d+)?[-)]?")
# As NumPy, PyTorch and Python print them: [1. 2.], array([1, 2]), tensor(1.), (1, 2), {'x': [1]}.
PRINTED = re.compile(r"[\[{]|\(?([aA]rray|tensor|np\.\w+)\(|\(.*,[ )]")
NOT_ELEMENTS = (
    r"(dtype|device|grad_fn)=[^,)]*|shape=\([^)]*\)|np\.\w+\(|[aA]rray|tensor|"
    r"['\"]\w+['\"]:|[\[\](){},]"
)


class Marks(NamedTuple):
    decimal: str = "."
    grouped: bool = False
    """The other mark is known to group thousands."""


def looks_numeric(cell: str) -> bool:
    """Also true of 21 °C and $5, which must not pass for categories."""
    return NUMBER_START.match(cell) is not None


def is_printed(cell: str) -> bool:
    """Whether it is an array of numbers, and not a label such as [70-80) or (0, 5]."""
    if not PRINTED.match(cell) or cell.count("[") != cell.count("]"):
        return False
    items = re.sub(NOT_ELEMENTS, " ", cell).split()[:50]
    numbers = to_floats(set(items) - {"nan", "...", "True", "False"})
    return bool(items) and not np.isnan(numbers).any()


def find_marks(cells: Iterable[str], separator: str | None) -> Marks | str:
    """The marks that these numbers prove, or else a cell that could be read either way."""
    proofs, doubts = {".": 0, ",": 0}, dict[str, str]()
    for number in filter(None, map(MARKED_NUMBER.fullmatch, cells)):
        whole, mark, fraction, exponent = number.groups()
        if len(fraction) == 3 and not exponent and re.fullmatch(r"[1-9]\d{0,2}", whole):
            doubts.setdefault(mark, number[0])
        elif mark not in whole:
            proofs[mark] += 1
    if any(proofs.values()):
        return Marks(max(proofs, key=proofs.__getitem__), not all(proofs.values()))
    return doubts.get(",") or (doubts.get(".") if separator == ";" else None) or Marks()


def is_text(kind: pa.DataType) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def to_numpy(cells: pa.Array, null: float = np.nan) -> np.ndarray:
    """Arrow's own method would import pandas, which takes longer than a small file."""
    if pa.types.is_boolean(cells.type):
        return to_numpy(cells.cast(pa.uint8()), 0).view(bool)
    if not cells.null_count:
        return np.from_dlpack(cells)
    bare = pa.Array.from_buffers(
        cells.type, len(cells), [None, cells.buffers()[1]], 0, cells.offset
    )
    return np.where(to_numpy(cells.is_valid()), np.from_dlpack(bare), null)


def to_arrow(values: np.ndarray) -> pa.Array:
    """As above, for numbers."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def to_numbers(cells: pa.Array, dtype: Any, marks: Marks) -> np.ndarray:
    kind = pa.from_numpy_dtype(dtype)
    if not is_text(cells.type):
        with suppress(pa.ArrowNotImplementedError):
            return to_numpy(cells.cast(kind, safe=False))
        return np.full(len(cells), np.nan, dtype)
    # Each attempt is several times slower than the one before.
    if marks.decimal == ".":
        with suppress(pa.ArrowInvalid):
            return to_numpy(cells.cast(kind))
    cells = pc.utf8_trim_whitespace(cells)
    if marks.decimal == "." or not pc.any(pc.match_substring(cells, ".")).as_py():
        with suppress(pa.ArrowInvalid):
            return to_numpy(pc.replace_substring(cells, marks.decimal, ".").cast(kind))
    cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "−", "-")
    cells = pc.replace_substring_regex(cells, r"^\((.*)\)$|^(.*)-$", r"-\1\2")  # as in accounts
    groups = GROUP_MARKS + ",.".replace(marks.decimal, "") * marks.grouped
    digits = (
        rf"(\d+|[1-9]\d{{0,2}}([{groups}]\d{{3}})+)([{marks.decimal}]\d*)?|[{marks.decimal}]\d+"
    )
    valid = pc.match_substring_regex(cells, rf"^[-+]?({digits})([eE][-+]?\d+)?$")
    cells = pc.replace_substring_regex(cells.filter(valid), f"[{groups}+]", "")
    cells = pc.replace_substring(cells, ",", ".")
    numbers = np.full(len(valid), np.nan, dtype)
    numbers[to_numpy(valid)] = to_numpy(cells.cast(kind))
    return numbers


def to_floats(texts: Iterable[str]) -> np.ndarray:
    """Of a few cells, with either decimal mark."""

    def number(text: str) -> float:
        with suppress(ValueError):
            return float(text.replace(",", ".").replace("−", "-"))
        return np.nan

    return np.array([*map(number, texts)])


def to_codes(cells: pa.Array) -> tuple[np.ndarray, list[str | None]]:
    """[n] An index into the distinct cells, and those as text."""
    encoded = cells.cast(pa.string()).dictionary_encode("encode")
    return to_numpy(encoded.indices), encoded.dictionary.to_pylist()


def to_flags(cells: pa.Array) -> np.ndarray:
    codes, texts = to_codes(cells)
    return np.array([flag_of(text or "") for text in texts], np.float32)[codes]


def flag_of(text: str) -> float:
    (number,) = to_floats([text])
    return number if number in (0, 1) else FLAG_WORDS.get(text.strip().lower(), np.nan)


def printed_to_lists(cells: pa.Array) -> pa.Array:
    for pattern, replacement in ((NOT_ELEMENTS, " "), ("True", "1"), ("False", "0")):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return pc.utf8_split_whitespace(pc.utf8_trim_whitespace(cells))
