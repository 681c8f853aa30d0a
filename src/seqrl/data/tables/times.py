"""Dates and durations, as seconds."""

import re
from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from seqrl.data.tables.options import flag
from seqrl.data.tables.table import Column, Table
from seqrl.errors import SeqrlError

DAY = 86_400
UNREADABLE = 1e18  # a date that has no reading with the month first
UNITS = {"ms": 1e-3, "s": 1, "sec": 1, "min": 60, "h": 3600, "d": DAY}
CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%n", " %I:%M %p", " %I:%M:%S %p", " %I %p")
NAMED_MONTHS = ("%d %b %y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %m %d")
# Rewrite the many spellings of a date as words and numbers with single spaces between them.
REWRITES = (
    (r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", ""),
    (r"(?i)(\d)(st|nd|rd|th)\b", r"\1"),
    (r"^(\d{4})(\d\d)(\d\d)[T_ ](\d\d):?(\d\d):?(\d\d)", r"\1 \2 \3 \4:\5:\6"),
    (r"^\W*(\w+)\W+(\w+)\W+(\d+)(T|\W+(at )?|$)", r"\1 \2 \3 "),
    (r"(:\d\d),(\d)", r"\1.\2"),
    (r"(?i)\s*(Z|UTC|GMT)$", "+00"),
    (r"(?i)\s*(UTC|GMT)?([-+]\d\d)", r"\2"),
    (r"(?i)[\s\x{202f}]*([ap])\.?m\.?", r" \1m"),
)


def holds_dates(table: Table, columns: Sequence[Column]) -> bool:
    if len(columns) > 1 or columns[0].type != "text":
        return len(columns) > 1 or columns[0].type in ("time", "duration")
    cells = table.sample(columns[0])
    dates = sum(bool(re.search(r"\d:\d|\w+[-/. ]+\w+[-/., ]+\d|\dT\d", x)) for x in cells)
    return 2 * dates > len(cells)


def seconds_sql(columns: Sequence[Column]) -> tuple[str, str]:
    """The time with the day read first, and where that matters, with the month read first."""
    if len(columns) == 1 and columns[0].type != "text":
        zoned = "::TIMESTAMPTZ" if columns[0].type == "time" else ""
        return f"epoch({columns[0].sql}{zoned})", "NULL::DOUBLE"
    cell = words = "trim(" + " || ' ' || ".join(f"{x.sql}::VARCHAR" for x in columns) + ")"
    for pattern, replacement in REWRITES:
        words = f"regexp_replace({words}, '{pattern}', '{replacement}')"

    def parsed(*dates: str) -> str:
        readings = []
        for zone in ("", "%z"):
            formats = [date + clock + zone for clock in CLOCKS for date in dates]
            readings.append(f"epoch(try_strptime(trim({words}), {formats})::TIMESTAMPTZ)")
        return f"coalesce({', '.join(readings)})"

    # DuckDB would take BST for Bangladesh, so a zone's abbreviation is left unreadable.
    zoned = f"{cell}[-1] < 'A' OR regexp_matches({cell}, '(?i)(\\dZ| Z|UTC|GMT|/\\w+)$')"
    iso = f"CASE WHEN {cell} LIKE '____-__-__%' AND ({zoned}) "
    iso += f"THEN epoch(TRY_CAST({cell} AS TIMESTAMPTZ)) END"
    clock = rf"regexp_full_match({cell}, '\d+:\d\d:\d\d(\.\d+)?|\d+:\d\d')"
    numeric = rf"regexp_matches({cell}, '^\D*\d\d?[-/.] ?\d\d?[-/.] ?\d')"
    return (
        f"coalesce({iso}, CASE WHEN {clock} THEN epoch(TRY_CAST({cell} AS INTERVAL)) "
        f"WHEN {numeric} THEN {parsed('%d %m %y', '%d %m %Y')} ELSE {parsed(*NAMED_MONTHS)} END)",
        f"CASE WHEN {numeric} THEN coalesce({parsed('%m %d %y', '%m %d %Y')}, {UNREADABLE}) END",
    )


def choose_reading(readings: np.ndarray, order: str | None) -> tuple[np.ndarray, int | None]:
    """The times [N] from `seconds_sql` [N, 2], and a row that is ambiguous if none decides."""
    day_first, swapped = readings.T
    if np.isnan(swapped).all() and order != "month-first":
        return day_first.copy(), None
    month_first = np.where(swapped == UNREADABLE, np.nan, swapped)
    month_first = np.where(np.isnan(swapped), day_first, month_first)
    failures = np.isnan(day_first).sum() - np.isnan(month_first).sum()
    if order == "month-first" or (order is None and failures > 0):
        return month_first, None
    if order or failures:
        return day_first.copy(), None
    shifts = np.nan_to_num(month_first - day_first)
    # Within one day both readings give the same order and the same intervals.
    return day_first.copy(), int(np.flatnonzero(shifts)[0]) if np.ptp(shifts) > 1e-3 else None


def zone_of(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise SeqrlError(f"There is no time zone {name!r}. Give one like Europe/Berlin.") from None


def unfold(times: np.ndarray, groups: np.ndarray, zone: ZoneInfo) -> None:
    """Move the first pass through the hour that clocks repeat, which DuckDB took for the second.

    Only the order of the rows tells the passes apart: the clock jumps back once between them.
    """
    quarters = times // 900
    folded = [x for x in np.unique(quarters) if datetime.fromtimestamp(max(0, x * 900), zone).fold]
    rows = np.flatnonzero(np.isin(quarters, folded))
    nights = np.stack([groups[rows], (times[rows] - times[rows[:1]].sum() + DAY) // (30 * DAY)], 1)
    for night in np.unique(nights, axis=0):
        hour = rows[(nights == night).all(1)]
        direction = 1 if np.sign(np.diff(times[groups == night[0]])).sum() >= 0 else -1
        hour = hour[::direction]
        if len(jumps := np.flatnonzero(np.diff(times[hour]) <= 0)) == 1:
            second = datetime.fromtimestamp(times[hour[0]], zone)
            times[hour[: jumps[0] + 1]] -= second.timestamp() - second.replace(fold=0).timestamp()


def duration(value: float | str, field: str, dates: bool) -> float:
    """An option such as 5min or 300, in the units of the time column."""
    parts = re.fullmatch(rf"\s*([\d.]*\d(?:e[-+]?\d+)?)\s*({'|'.join(UNITS)})?\s*", str(value))
    if not parts or parts[1].count(".") > 1 or not 0 < float(parts[1]) < np.inf:
        raise SeqrlError(
            f"{flag(field)} is {value!r}. Give a positive number, with one of the units "
            f"{', '.join(UNITS)} if the times are dates."
        )
    if parts[2] and not dates:
        raise SeqrlError(
            f"{flag(field)} is {value!r}, but the times are plain numbers of unknown unit. Give "
            "a plain number in that unit."
        )
    return float(parts[1]) * UNITS[parts[2] or "s"]
