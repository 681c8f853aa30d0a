"""A historian's export, with one reading a row: time, tag and value.

The tag that is logged most often sets the steps. Each other tag gives a step its latest reading.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqrl.data import fields
from seqrl.data.chunking import last_of
from seqrl.data.naming import key_of
from seqrl.data.tables.finder import Finder
from seqrl.data.tables.intervals import GAP, regular_interval, usual_interval
from seqrl.data.tables.log import UNPLACED, Log, read_log, with_rows
from seqrl.data.tables.options import TableOptions
from seqrl.data.tables.order_columns import find_order, most_telling
from seqrl.data.tables.ordering import episode_ids, sort_rows
from seqrl.data.tables.roles import ACTIONS, FLAG_OPTIONS, Roles, find_choices, find_flags
from seqrl.data.tables.scan import Block
from seqrl.data.tables.streams import may_name_machines, refined
from seqrl.data.tables.table import Column, Table
from seqrl.errors import SeqrlError

TAGS = re.compile(
    r"(tag|sensor|signal|variable|point|metric|parameter|channel|item|field|measurement|entity|"
    r"series|topic)(_?(name|id|path))?|name|key|code"
)
VALUES = re.compile(r"(tag_?|sensor_?)?(value|val|reading)|state|v")
SCAN = 0.25  # readings within this share of a step after its start belong to the same scan
EARLY = 0.1  # and so do actions within this share before it
TIME, GROUP = "time of the step", "episode of the step"
PLACING = {"episode_column", "time_column", "tag_column", "value_column", "ignore_columns"}


class Series(NamedTuple):
    """The readings of one tag, by group and time."""

    rows: np.ndarray
    groups: np.ndarray
    times: np.ndarray
    """On one axis for all groups, on which those lie far apart."""


def widened(
    tables: Sequence[Table], options: TableOptions
) -> tuple[Table, TableOptions, Log] | None:
    """A table with a column for each tag in use, its options, and the long log. None if the
    tables are not in long form."""
    own = Finder.of(tables, TableOptions(**{x: getattr(options, x) for x in PLACING}))
    if (found := _tag_and_value(with_rows(tables), own, options)) is None:
        return None
    log, tags, groups, values = _read(tables, own, options, *found)
    unplaced = options.replace(**dict.fromkeys(PLACING))
    finder = Finder([Column(x, x) for x in tags.codes], unplaced, own.source)
    flags = {*fields.flags_among(finder.keys, loosely=False)}
    flags |= {y for x in FLAG_OPTIONS for y in finder.given(x) or ()}
    find_choices(finder, roles := Roles(log.roles.order), flags)
    used = [*roles.observations, *roles.actions, *roles.reward, *flags]
    series = _series(log, tags, groups, used)
    fastest = max(series, key=lambda name: len(series[name].rows))
    clock = series[fastest]
    step = usual_interval(clock.times, last_of(clock.groups)) or 1
    summed = [] if roles.expression or options.resample_reward == "mean" else roles.reward
    columns, covered = {}, np.ones(len(clock.rows), bool)
    for name, tag in series.items():
        latest, lost, logged = _latest(tag, clock, step, during=name not in roles.observations)
        numbers, remarks = (np.where(lost, np.nan, x.values[tag.rows[latest], 0]) for x in values)
        if name in summed or name in flags:
            # Each counts once, in its own step. Only a tag as fast as the steps can lose one.
            steps = np.searchsorted(clock.times - SCAN * step, tag.times, "right")
            own_values = values[0].values[tag.rows, 0]
            sums, counts = (np.bincount(steps, x, len(lost) + 1)[1:] for x in (own_values, None))
            slow = name in flags or (_period(tag) or np.inf) > GAP * step
            numbers = np.where((counts > 0) | slow, sums, np.nan)
            remarks[counts == 0] = np.nan
        else:
            covered &= logged
        columns[name] = _cells(numbers, remarks, values[1])
    if not len(kept := np.flatnonzero(covered)):
        raise SeqrlError(f"At no time in {own.source} does every tag in use have a reading.")
    log.notes.append(
        f"Read as one reading a row. The steps follow {fastest!r}, and slower tags hold their "
        f"value. {(~covered).sum():,} steps before or after another tag's readings are left out."
    )
    assert log.times is not None
    stamps = log.times[clock.rows]
    if log.dated:
        stamps = pa.array((stamps * 1e6).round().astype(np.int64), pa.timestamp("us", "UTC"))
    places = {TIME: stamps} | ({GROUP: clock.groups} if log.episode or groups.any() else {})
    if log.flags:
        columns |= dict(zip(log.flags.names, log.flags.values[clock.rows].T, strict=True))

    def place(row: int) -> str:
        reading = log.rows.locate(clock.rows[kept[row]])
        return "the step of " + reading.removeprefix(f"{own.source}, ")

    table = Table.of(own.source, pa.table(places | columns).take(kept), place)
    episode = [*places][1:]
    return table, unplaced.replace(time_column=TIME, episode_column=episode, decimal="."), log


def _tag_and_value(
    table: Table, own: Finder, options: TableOptions
) -> tuple[list[str], list[str]] | None:
    tag, value = (
        own.given(option, most=1)
        or most_telling(table, [x for x in own.keys if names.fullmatch(fields.plain(x))])
        for option, names in (("tag_column", TAGS), ("value_column", VALUES))
    )
    if options.tag_column or options.value_column:
        if not (tag and value):
            raise own.absent("no tag or no value column", "Give --tag-column and --value-column")
        return tag, value
    actions = options.action_columns or ACTIONS
    wide = own.first([actions, *actions.split(",")] if isinstance(actions, str) else actions, ())
    return (tag, value) if tag and value and not wide else None


def _read(
    tables: Sequence[Table], own: Finder, options: TableOptions, tag: list[str], value: list[str]
) -> tuple[Log, Block, np.ndarray, tuple[Block, Block]]:
    """The log, its tags, [N] each row's episode or machine, and its numbers and other values."""
    roles = Roles(find_order(with_rows(tables), own))
    if not roles.order.time:
        raise own.absent("tags and values, but no time", "Name the --time-column")
    taken = {*tag, *value, *roles.order.episode}
    others = [x for x in own.keys if x in own.free and x not in taken]
    roles.streams = [x for x in others if may_name_machines(x)]
    roles.flags = find_flags(with_rows(tables), own, loosely=False)
    quality = Block([x for x in others if key_of(x) in ("quality", "status")][:1], "id")
    tags = Block(tag, "category")
    numbers, remarks = Block(value, "number", np.float64), Block(value, "remark")
    log = read_log(tables, roles, options, [tags, numbers, remarks, quality])
    if (nameless := np.isnan(tags.values[:, 0])).any():
        raise log.unreadable(tags, 0, int(nameless.argmax()), UNPLACED)
    for word, code in quality.codes.items():
        # Historians number their qualities differently, but most readings are good.
        rows = quality.values == code
        odd = key_of(quality.names[0]) == "quality" and rows.mean() < 0.25
        if word.lower().startswith("bad") or (odd and not word.lower().startswith("good")):
            numbers.values[rows], remarks.values[rows] = np.nan, np.nan
    groups = episode_ids(log)
    for block in log.streams:  # a device may also just be where a tag is measured
        finer = refined(groups, block)
        if refined(groups, tags).max() < refined(finer, tags).max() < len(groups) / 2:
            groups = finer
    return log, tags, groups, (numbers, remarks)


def _series(log: Log, tags: Block, groups: np.ndarray, names: list[str]) -> dict[str, Series]:
    codes, count = tags.values[:, 0].astype(np.int64), int(groups.max()) + 1
    log.rows.take(wanted := np.flatnonzero(np.isin(codes, [tags.codes[x] for x in names])))
    pairs = sort_rows(log, codes[wanted] * count + groups[wanted], restarts=False)
    codes, groups = np.divmod(pairs, count)
    assert log.times is not None
    axis = log.times - log.times.min() + (4 * np.ptp(log.times) + 1) * groups
    spans = {
        x: np.arange(*np.searchsorted(codes, [tags.codes[x], tags.codes[x] + 1])) for x in names
    }
    return {name: Series(rows, groups[rows], axis[rows]) for name, rows in spans.items()}


def _period(tag: Series) -> float | None:
    return regular_interval(tag.times, last_of(tag.groups)) if len(tag.rows) > 4 else None


def _latest(tag: Series, clock: Series, step: float, during: bool) -> tuple[np.ndarray, ...]:
    """For each step: the latest reading, whether none holds, and whether the tag is being logged.

    An observation must precede its step. An action may be taken `during` it.
    """
    until = clock.times + SCAN * step
    if during:
        ends = np.minimum(np.append(clock.times[1:], np.inf), clock.times + step)
        until = np.maximum(until, ends - EARLY * step)
    latest = np.searchsorted(tag.times, until, "right") - 1
    begun = (latest >= 0) & (tag.groups[latest] == clock.groups)
    # A tag with a regular rate has lost a reading once the next is due. Others log changes.
    overdue = clock.times - tag.times[latest] > (_period(tag) or np.inf) - SCAN * step
    return latest, ~begun | overdue, begun & ~(overdue & last_of(tag.groups)[latest])


def _cells(numbers: np.ndarray, remarks: np.ndarray, block: Block) -> pa.Array:
    cells = pa.array(numbers, from_pandas=True)
    if np.isnan(remarks).all():
        return cells
    words = pa.array(list(block.codes)).take(pa.array(remarks, from_pandas=True).cast(pa.int64()))
    return pc.coalesce(words, cells.cast(pa.string()))
