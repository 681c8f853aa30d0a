"""Sentinels: numbers such as −9999, which loggers write where they have no reading."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from seqrl.errors import SeqrlError

# Runs of nines, and the limits of 16-bit and 32-bit registers.
CUSTOMARY = re.compile(r"9{3,}(\.9+|\.25)?|3276\.?[678]|6553\.?[45]|2147483\d{3}|4294967\d{3}")
ROUND = re.compile(r"[1-9]0{2,}|99(\.9+)?|([1-9])\2{3,}|\d9{3,}|9{3,}\d")
SMALLEST = 99
FAR = 10  # times the range of all other values
FEWEST_OTHERS = 5  # distinct values; a valve that is 0 or 100 has no sentinel
ENDS = 4  # distinct values to look at on each side, since a code or a spike can hide another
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

    def suspect(x: float) -> bool:
        return abs(x) >= SMALLEST and (customary(x) or (_is(ROUND, x) and not column.reward))

    values, extremes = column.values, (column.low, column.high)
    if not SMALLEST <= max(map(abs, extremes)) < np.inf:
        return []
    usual = np.nanquantile(np.append(values[:: 1 + len(values) // 1000], extremes), [0.1, 0.9])
    if not any(map(suspect, extremes)) and np.ptp(extremes) <= FAR * np.ptp(usual):
        return []
    distinct = np.unique(values[~np.isnan(values)]).astype(float)
    codes = [x for x in {*distinct[:ENDS].tolist(), *distinct[-ENDS:].tolist()} if suspect(x)]
    while codes and len(others := distinct[~np.isin(distinct, codes)]):
        if len(inner := others[ENDS - 1 : 1 - ENDS]) >= FEWEST_OTHERS:
            others = others[np.abs(others - np.median(inner)) <= FAR**2 * np.ptp(inner)]
        low, high = others[0], others[-1]
        apart = []
        for x in codes:
            far = max(high - low, abs(x) / 2) if customary(x) else FAR * (high - low)
            outside = x < 0 <= low or max(low - x, x - high) > far
            rare = len(others) >= FEWEST_OTHERS and (values == x).mean() < 0.25
            if outside and (customary(x) or rare):
                apart.append(x)
        if apart == codes:
            return codes
        codes = apart
    return []


def _is(pattern: re.Pattern[str], value: float) -> bool:
    digits = np.format_float_positional(np.float32(abs(value)), trim="-")
    return pattern.fullmatch(digits) is not None
