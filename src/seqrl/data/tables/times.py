"""Dates and durations, as seconds.

DuckDB's `strptime` reads the dates. Its format comes from the first cell that is still unread, so
any punctuation will do, and a column may mix spellings.
"""

import calendar
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pyarrow as pa

from seqrl.data.tables.cells import to_arrow, to_numpy
from seqrl.data.tables.options import flag
from seqrl.data.tables.sql import connect, literal
from seqrl.errors import SeqrlError

DAY, YEAR = 86_400, 365 * 86_400
UNITS = {"ms": 1e-3, "s": 1, "sec": 1, "min": 60, "h": 3600, "d": DAY}
ORDERS = {"day-first": "dmy", "month-first": "mdy", "year-first": "ymd"}
MOST_SPELLINGS, SAMPLE = 60, 2000
MONTHS = "january february march april may june july august september october november december"
WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
WORDS = {x[:3]: "%b" for x in MONTHS.split()} | {x: "%B" for x in MONTHS.split() if x != "may"}
WORDS |= {x[:3]: "%a" for x in WEEKDAYS.split()} | dict.fromkeys(WEEKDAYS.split(), "%A")
CLOCK = re.compile(
    r"(?P<clock>(?<!\d)\d{1,3}:\d\d?(:\d\d?([.,:]\d+)?)?|(?<=\d[ T_])\d\d?([.-]\d\d){2}([.,]\d+)?$|"
    r"(?<=\d{8}[ T_])\d{4}(\d\d)?|(?<= )\d\d?(?=\s*[ap]\.?m))"
    r"(?P<half>\s*[ap]\.?m\b\.?)?"
    r"(?P<zone>(\s*[a-z_/]*\s*([-+]\d\d?:?(\d\d)?)?(?=( \d{4})?$))?)",
    re.IGNORECASE,
)
MONTH_NAMES = "|".join(word for word, code in WORDS.items() if code in ("%b", "%B"))
COMPACT = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d"
DATE = re.compile(
    rf"(?i)\d{{1,4}}([-/.]) ?\d\d?\1 ?\d{{1,4}}|^\d{{4}}(-\d\d$|年)|"
    rf"^{COMPACT}([ T_]\d|(\d{{4}}|\d{{6}})?$)|"
    rf"^(?=.*\d\D+\d|.*\d{{4}}).*(?<![a-z])({MONTH_NAMES})(?![a-z])"
)
LONG_NUMBERS = {4: "%Y", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


class BadTime(Exception):
    """Its arguments are the row, and what is wrong with its cell, or None if that is no date."""


class Times(NamedTuple):
    seconds: np.ndarray
    local: np.ndarray
    """[N] The rows that state no offset from UTC."""
    examples: list[str]
    """A cell of each spelling."""


def looks_like_time(cell: str) -> bool:
    letters = len(re.findall(r"[^\W\d]", cell))
    dated = len(cell) < 80 and DATE.search(cell) is not None
    return (dated and 2 * letters < len(cell) + 8) or is_clock(cell)


def is_clock(cell: str) -> bool:
    """Whether it is a time of day without a date."""
    return re.fullmatch(r"(?i)\d+:\d\d?(:\d\d?([.,]\d+)?)?\s*([ap]\.?m\.?)?", cell) is not None


def read_times(
    cells: pa.ChunkedArray, order: str | None, hint: str | None, zone: ZoneInfo | None
) -> tuple[Times, str | None]:
    """The times, and the order of day, month and year if the cells prove one.

    The order of an earlier log, `hint`, decides where they do not.
    """
    orders = [order] if order else list(ORDERS)
    with connect() as connection:
        if len(cells) > SAMPLE:  # a sample rules out most orders
            places = np.linspace(0, len(cells) - 1, SAMPLE).astype(int).tolist()
            picked = pa.chunked_array([x for i in places for x in cells[i : i + 1].chunks])
            sample = pa.chunked_array([picked.combine_chunks()])
            with suppress(BadTime):
                orders = list(_readings(connection, sample, orders, zone))
        readings = _readings(connection, cells, orders, zone)
    if hint in readings:
        return readings[hint], hint
    (order, times), *others = readings.items()
    shifts = others[0][1].seconds - times.seconds if others else np.zeros(1)
    if np.ptp(shifts) > 1e-3:  # within one day, both give the same order and intervals
        raise BadTime(
            int(np.flatnonzero(shifts)[0]),
            "may have the day or the month first, and no date in the column decides. Give "
            "--date-order day-first or --date-order month-first",
        )
    return times, None if others or _alike(times, "day-first", "month-first") else order


def _readings(
    connection: Any, cells: pa.ChunkedArray, orders: Sequence[str], zone: ZoneInfo | None
) -> dict[str, Times]:
    """In each order that reads all cells, and that is plausible."""
    readings, failures = dict[str, Times](), []
    for order in orders:
        try:
            same = [x for earlier, x in readings.items() if _alike(x, earlier, order)]
            readings[order] = same[0] if same else _read(connection, cells, order, zone)
        except BadTime as failure:
            failures.append(failure)
    if not readings:
        raise max(failures, key=lambda x: x.args[0])
    # With the year and the day exchanged, a log spans decades and jumps back every month.
    times = readings.pop("year-first", None) if len(readings) > 1 else None
    if times and _disorder(times.seconds, 2) < min(_disorder(x.seconds) for x in readings.values()):
        return {"year-first": times}
    return readings


def _alike(times: Times, one: str, other: str) -> bool:
    return all(_spelling(x, one) == _spelling(x, other) for x in times.examples)


def _disorder(seconds: np.ndarray, penalty: float = 1) -> tuple[bool, float]:
    steps = np.diff(seconds)
    return bool((steps < 0).any() and (steps > 0).any()), penalty * float(np.ptp(seconds))


def _read(connection: Any, cells: pa.ChunkedArray, order: str, zone: ZoneInfo | None) -> Times:
    times, rows = Times(np.empty(len(cells)), np.zeros(len(cells), bool), []), np.arange(len(cells))
    while len(times.examples) < MOST_SPELLINGS:
        times.examples.append((cells[0].as_py() or "")[:100])
        sql, stated = _spelling(times.examples[-1], order)
        read = connection.from_arrow(pa.table([cells], ["cell"])).project(f"({sql})::DOUBLE")
        found = np.concatenate([to_numpy(x.column(0)) for x in read.to_arrow_reader()])
        known = found > -1000 * YEAR  # %Y also takes a year of two digits
        if not known[0]:
            break
        offset = _offset(stated, found[known], zone, int(rows[0]))
        times.seconds[rows[known]] = found[known] - (0 if offset is None else offset)
        times.local[rows] = offset is None
        if known.all():
            return times
        rows, cells = rows[~known], cells.take(to_arrow(np.flatnonzero(~known)))
    raise BadTime(int(rows[0]), None)


def _spelling(cell: str, order: str) -> tuple[str, str]:
    """SQL for the seconds of the cells that are spelled like this one, and the zone it states."""
    if not (clock := CLOCK.search(cell)):
        form = _date_format(cell, order)
        return f"epoch(try_strptime(cell, {literal(form)}))" if "%" in form else "NULL", ""
    if clock["clock"] == cell:
        return "epoch(TRY_CAST(replace(cell, ',', '.') AS INTERVAL))", ""
    date = _date_format(cell[: clock.start()] + "\0" + cell[clock.end() :], order)
    shift = 0 if "%" in date else -calendar.timegm((1900, 1, 1, 0, 0, 0))
    text, hour, half = "cell", "%I" if clock["half"] else "%H", clock["half"] or ""
    if clock["clock"].startswith("24"):  # meters end their day at 24:00
        hour, shift = "24", shift + DAY
    if re.search(r"[.\u202f]", half):
        text, half = r"regexp_replace(cell, '(?i)\x{202f}?([ap])\.?m\.?', ' \1m')", " pm"
    fields = iter([hour, "%M", "%S", "%n" if re.search(r"\d{7}", clock["clock"]) else "%f"])
    time = re.sub(r"(?<=[.,:])\d+$|\d\d?", lambda _: next(fields, "?"), clock["clock"])
    form = date.replace("\0", time + re.sub(r"\w+", "%p", half) + clock["zone"])
    return f"epoch(try_strptime({text}, {literal(form)})) + {shift}", clock["zone"].strip()


def _date_format(date: str, order: str) -> str:
    parts = [
        LONG_NUMBERS.get(len(x), x) if x.isdecimal() else WORDS.get(x.lower(), x)
        for x in re.split(r"(\d+|[^\W\d_]+)", date.replace("%", "?"))
    ]
    open_parts = [i for i, x in enumerate(parts) if x.isdecimal()]
    if "%Y" in parts and open_parts:
        if parts.index("%Y") < open_parts[0]:
            order = "year-first"
        elif order == "year-first" and len(open_parts) > 1:
            return "?"
    known = "".join(parts).lower().replace("%b", "%m")
    fields = (f"%{x}" for x in ORDERS[order] if f"%{x}" not in known)
    for i in open_parts:
        parts[i] = next(fields, "?")
    return "".join(parts) if "%" in known or len(open_parts) in (0, 3) else "?"


def _offset(stated: str, seconds: np.ndarray, zone: ZoneInfo | None, row: int) -> Any:
    """From UTC, of times that end in `stated`. None if they are local times of `zone`."""
    if numeric := re.search(r"([-+])(\d\d?):?(\d\d)?$", stated):
        return int(f"{numeric[1]}1") * (3600 * int(numeric[2]) + 60 * int(numeric[3] or 0))
    if stated.upper() in ("Z", "UTC", "GMT"):
        return 0
    if stated == str(zone) or not (stated.isupper() or "/" in stated):  # or a word such as Uhr
        return None
    if "/" in stated:
        return offsets_of(seconds, zone_of(stated))[:, 0]
    # BST is also Bangladesh's, and CST China's, so only the zone can say.
    for months in (0, -3, 3, -6, 6) if zone else ():
        moment = datetime.fromtimestamp(max(0, seconds[0] + months * YEAR / 12), zone)
        if moment.tzname() == stated.upper():
            return _seconds_ahead(moment)
    cause = f"which is not a name of {zone}" if zone else "which may stand for several zones"
    raise BadTime(row, f"ends in {stated}, {cause}. Give its --time-zone, such as Europe/Berlin")


def _seconds_ahead(moment: datetime) -> float:
    return (moment.utcoffset() or timedelta()).total_seconds()


def days_exchanged(seconds: np.ndarray) -> np.ndarray:
    """With day and month changing places, in the dates where they can."""
    days = (seconds // DAY).astype("datetime64[D]")
    months, years = days.astype("datetime64[M]"), days.astype("datetime64[Y]")
    day, month = (days - months).astype(int), (months - years).astype(int)
    other = (years + day.astype("timedelta64[M]")).astype("datetime64[D]") + month
    return np.where(day < 12, seconds + (other - days).astype(int) * DAY, seconds)


def offsets_of(local: np.ndarray, zone: tzinfo) -> np.ndarray:
    """[N, 2] From UTC, on the first and second pass. Those differ in the hour that is repeated."""
    quarters = local // 900
    changes = np.flatnonzero(np.diff(quarters, prepend=np.nan))
    distinct, places = np.unique(quarters[changes], return_inverse=True)
    moments = (datetime(1970, 1, 1, tzinfo=zone) + timedelta(seconds=900 * x) for x in distinct)
    offsets = [(_seconds_ahead(x), _seconds_ahead(x.replace(fold=1))) for x in moments]
    return np.repeat(np.array(offsets)[places], np.diff(changes, append=len(local)), axis=0)


def zone_of(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise SeqrlError(f"There is no time zone {name!r}. Give one like Europe/Berlin.") from None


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
