"""Sentinels: numbers such as −9999, which loggers write where they have no reading."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from seqrl.errors import SeqrlError

# Runs of nines, and the limits of 16-bit and 32-bit registers.
CUSTOMARY = re.compile(
    r"9{3,}(\.9+|\.25)?|99\.9+|3276\.?[678]|6553\.?[45]|2147483\d{3}|4294967\d{3}"
)
ROUND = re.compile(r"[1-9]0{2,}|99")
SMALLEST = 99
FAR = 10  # times the range of all other values
FEWEST_OTHERS = 5  # distinct values; a valve that is 0 or 100 has no sentinel
REMEDY = "If it is a real value, give --sentinels none."


class Suspect(NamedTuple):
    """A column, with its extremes."""

    values: np.ndarray
    low: float
    high: float
    reward: bool = False


def parse_sentinels(given: Any) -> tuple[float, ...] | None:
    """From numbers, text such as -9999,-200, or the word none."""
    items = given
    if isinstance(given, str):
        items = [] if given.strip().lower() == "none" else given.split(",")
    try:
        return None if given is None else tuple(map(float, np.ravel(items)))
    except (TypeError, ValueError):
        raise SeqrlError(f"--sentinels is {given!r}. Give numbers, or none.") from None


def find_sentinels(columns: Sequence[Suspect], given: Sequence[float] | None) -> list[list[float]]:
    """The sentinels of each column: those that are `given`, else those that stand out."""
    if given is not None:
        return [[x for x in given if (column.values == x).any()] for column in columns]
    found = [_standing_out(column, ()) for column in columns]
    # A logger uses one code for all its columns, also where that is nearer to the readings.
    known = {x for sentinels in found for x in sentinels}
    return [
        x or (_standing_out(y, known) if known else []) for x, y in zip(found, columns, strict=True)
    ]


def _standing_out(column: Suspect, known: Collection[float]) -> list[float]:
    """A customary code must lie further from the other values than their range. Any other round
    number must lie `FAR` ranges away, and in a reward it is taken for a penalty or a prize. Either
    also stands out as the only negative value."""

    def customary(x: float) -> bool:
        return _is(CUSTOMARY, x) or x in known

    extremes = [x for x in {column.low, column.high} if abs(x) >= SMALLEST]
    suspects = [x for x in extremes if customary(x) or (_is(ROUND, x) and not column.reward)]
    for group in [suspects, *([x] for x in suspects if len(suspects) > 1)] if suspects else ():
        others = column.values[~np.isin(column.values, group) & ~np.isnan(column.values)]
        if not len(others):
            continue
        rest = Suspect(others, float(others.min()), float(others.max()), column.reward)
        hidden = _standing_out(rest, known) if _is_code(rest) else []
        others = others[~np.isin(others, hidden)] if hidden else others
        low, high = float(others.min()), float(others.max())
        gaps = [max(low - x, x - high) for x in group]
        if all(
            x < 0 <= low or gap > max(high - low, abs(x) / 2)
            if customary(x)
            else (x < 0 <= low or gap > FAR * (high - low)) and _varied(others)
            for x, gap in zip(group, gaps, strict=True)
        ):
            return [*group, *hidden]
    return []


def _is_code(column: Suspect) -> bool:
    """One code may hide another, as −9999 does −999."""
    return _is(CUSTOMARY, column.low) or _is(CUSTOMARY, column.high)


def _varied(values: np.ndarray) -> bool:
    return len(np.unique(values)) >= FEWEST_OTHERS


def _is(pattern: re.Pattern[str], value: float) -> bool:
    digits = np.format_float_positional(np.float32(abs(value)), trim="-")
    return pattern.fullmatch(digits) is not None
