"""The columns that give each row its place: its episode, its time and its step."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqrl.data import fields
from seqrl.data.naming import key_of
from seqrl.data.tables.cells import to_floats
from seqrl.data.tables.finder import Finder
from seqrl.data.tables.table import Table
from seqrl.data.tables.times import is_clock, looks_like_time

TIME_NAME = re.compile(
    r"((unix|epoch|elapsed|sim|log|run|test|local|utc)_?)?(ts?|time|time_?stamp|date(_?time)?|unix|"
    r"elapsed)(_(s|secs?|seconds|ms|us|ns|mins?|minutes|h|hrs?|hours|utc|local))?|"
    r"seconds|secs|millis|minutes|hours"
)
UNIX_TIME = re.compile(r"[12]\d{9}(\d{3}){0,3}(\.\d*)?")


@dataclass
class Order:
    episode: list[str]
    time: list[str]
    guessed: bool
    """`time` has none of the default names, so the order of the rows must bear it out."""
    counter: list[str]
    counted: bool = False
    """`time` only numbers the steps."""


def find_order(table: Table, finder: Finder) -> Order:
    if (episode := finder.given("episode_column")) is None:
        episode = finder.usual("ids")[:1]
    names = [x for x in finder.keys if x in finder.free and table.has(x) and x not in episode]
    names = [x for x in names if x not in ("T", "Ts")]  # temperatures
    counters = [x for x in names if key_of(x) != "time" and fields.name_of("counters", [x])]
    counters = [x for x in counters if _counts(table, x)]
    counter = finder.named(fields.name_of("counters", counters) or "")
    if (time := finder.given("time_column", most=2)) is not None:
        return Order(episode, time, False, [] if counter == time else counter, counter == time)
    time = named = finder.first(["time", "timestamp"], finder.ignored)
    filled = 0.9 * len(table.head[0])  # unlike the date of a last repair
    dates = [x for x in names if holds_dates(table, [x]) and len(table.sample(x)) >= filled]
    days = [
        x for x in dates if not any(":" in y.removesuffix(" 00:00:00") for y in table.sample(x))
    ]
    clocks = [x for x in dates if all(map(is_clock, table.sample(x)))]
    full = [x for x in dates if x not in clocks and not (clocks and x in days)]
    time = time or most_telling(table, full) or clocks[:1]
    time = time or [x for x in names if x not in counter and _tells_time(table, x)][:1]
    if len(time) == 1 and _times_of_day(table, time[0]):
        time = [*most_telling(table, [x for x in days if x not in time]), *time]
    if time:
        return Order(episode, time, not named, counter)
    return Order(episode, counter, [*map(key_of, counter)] not in ([], ["step"]), [], True)


def holds_dates(table: Table, names: Sequence[str]) -> bool:
    if len(names) > 1 or table.column(names[0]).type == "time":
        return True
    cells = table.sample(names[0], 5) or table.sample(names[0])
    return 2 * sum(map(looks_like_time, cells)) > len(cells)


def most_telling(table: Table, names: list[str]) -> list[str]:
    """Of those with many different values, the first that is named like a time, else the first."""
    counts = {name: len(set(table.sample(name))) for name in names if table.has(name)}
    varied = [name for name, count in counts.items() if 2 * count > max(counts.values())]
    return sorted(varied, key=lambda name: not TIME_NAME.fullmatch(fields.plain(name)))[:1]


def _times_of_day(table: Table, name: str) -> bool:
    dotted = re.compile(r"\d\d?\.[0-5]\d\.[0-5]\d")
    return all(is_clock(x) or dotted.fullmatch(x) for x in table.sample(name))


def _counts(table: Table, name: str) -> bool:
    values = to_floats(table.sample(name))
    # Under a vague name, the numbers must count from row to row.
    steps = np.abs(np.diff(values if key_of(name) == "steps" else np.unique(values)))
    return key_of(name) == "step" or 2 * (steps == 1).sum() > len(steps)


def _tells_time(table: Table, name: str) -> bool:
    """Whether numbers run one way under the name of a time, or as seconds since 1970."""
    named = TIME_NAME.fullmatch(fields.plain(name)) is not None
    unix = UNIX_TIME.fullmatch("".join(table.sample(name, 1))) is not None
    if not (named or unix) or not len(steps := np.diff(to_floats(table.sample(name)))):
        return False
    return (named and unix) or max((steps > 0).sum(), (steps < 0).sum()) > 0.8 * len(steps)
