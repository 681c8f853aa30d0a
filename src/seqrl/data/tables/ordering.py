"""Rows put in order: episode by episode, and in time within each. A log is never shuffled."""

import re
from functools import reduce

import numpy as np

from seqrl.data import fields
from seqrl.data.boundaries import ends_of
from seqrl.data.chunking import last_of
from seqrl.data.naming import listed
from seqrl.data.tables.intervals import regular_interval, usual_interval
from seqrl.data.tables.log import Log
from seqrl.data.tables.options import TableOptions
from seqrl.data.tables.order_columns import TIME_NAME
from seqrl.data.tables.several_files import across_files
from seqrl.data.tables.streams import CALENDAR, refined, split_streams
from seqrl.data.tables.times import DAY, YEAR, days_exchanged
from seqrl.errors import SeqrlError

MOSTLY = 0.9
RESET = 20  # usual intervals
# Ids that count, unlike a patient's, which names the same patient whenever it returns.
NUMBERED = re.compile(r"(^|_)(episodes?|eps?|traj|trajectory|run|trial|batch|cycle|game)(_|$)")


def arrange(log: Log, options: TableOptions) -> np.ndarray:
    """Sort the rows. Returns [N] a number for each row's episode, as far as its place tells."""
    episodic = log.episode is not None or (log.flags is not None and not options.continuing)
    ids = episode_ids(log)
    groups, machines = split_streams(
        log.rows, log.streams, ids, log.times, log.observations, episodic
    )
    streams = reduce(refined, machines, np.zeros(len(ids), np.int32))
    log.rows.exchange(log.streams, [])
    if machines:
        log.notes.append(f"Each {listed([x.names[0] for x in machines])} is a stream of its own.")
    if log.roles.order.guessed and _only_a_label(log, groups, options.continuing):
        log.forget_time()
    if len(log.rows.tables) > 1:
        groups = across_files(log, groups, options)
    if log.episode is not None and NUMBERED.search(fields.plain(log.episode.names[-1])):
        groups = _returning_ids(log, groups, streams)
    return sort_rows(log, groups, episodic=not options.continuing)


def episode_ids(log: Log) -> np.ndarray:
    """[N] With times, episodes go in the order of their ids, so that of the rows has no effect."""
    if log.episode is None:
        return np.zeros(len(log.rows), np.int32)
    ids = log.episode.values[:, 0].astype(np.int32) if log.time is None else log.episode.ranks() - 1
    log.rows.exchange([log.episode], [])
    log.episode.values = np.zeros((0, 1))
    return ids


def sort_rows(
    log: Log, groups: np.ndarray, restarts: bool = True, episodic: bool = False
) -> np.ndarray:
    """With `restarts`, a clock that starts again begins an episode: where its times overlap, after
    an end flag or, in an `episodic` log without ids, anywhere."""
    kept = _by_group(groups)  # the file's order, within each group
    if log.times is not None and not _rising(log.times[kept], groups[kept]):
        kept = _oldest_first(log.times, groups, np.arange(len(groups))[kept])
        if log.dated:
            _unfold(log, groups, kept)
            _check_dates(log, groups, kept)
        order = _by_time(log, groups, kept)
        tangle = _repeat(log, groups, order) or _overlap(log, groups, kept, order, episodic)
        calendar = log.dated and log.times.min() > YEAR  # which does not start again
        late = calendar and (np.diff(log.times[kept]) < 0).mean() < 1 - MOSTLY
        restarted = None
        if restarts and (tangle or (log.episode is None and not late)):
            restarted = _restarts(log, groups, kept, bool(tangle or episodic) and not calendar)
        unexplained = restarts and restarted is None and not tangle
        if unexplained and _overlap(log, groups, kept, order, True):
            restarted = _restarts(log, groups, kept, anywhere=True)  # the clock was reset
        if restarted is not None:
            groups, order = restarted, _by_time(log, restarted, kept)
        elif tangle:
            raise tangle
        if repeated := len(kept) - len(order):
            log.notes.append(f"{repeated:,} rows that repeat another exactly are left out.")
        kept = order
    if isinstance(kept, np.ndarray):
        log.rows.take(kept)
        if (np.diff(kept) < 0).any():
            by = "" if log.time is None else f" and ordered by {', '.join(log.time.names)}"
            log.notes.append(f"Rows were grouped by episode{by}.")
    return groups[kept]


def _by_group(groups: np.ndarray) -> np.ndarray | slice:
    return slice(None) if (groups[1:] >= groups[:-1]).all() else np.argsort(groups, kind="stable")


def _rising(times: np.ndarray, groups: np.ndarray) -> bool:
    return bool(((times[1:] > times[:-1]) | (groups[1:] != groups[:-1])).all())


def _oldest_first(times: np.ndarray, groups: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`rows`, with each group turned round if the log runs backwards."""
    if np.sign(np.diff(times[rows])[np.diff(groups[rows]) == 0]).sum() >= 0:
        return rows
    return rows[::-1][np.argsort(groups[rows[::-1]], kind="stable")]


def _by_time(log: Log, groups: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`rows` by group and time, without exact repeats. A stable sort is quick on long runs."""
    assert log.times is not None
    rows = rows[np.argsort(log.times[rows], kind="stable")]
    rows = rows[np.argsort(groups[rows], kind="stable")]
    ties = np.flatnonzero((np.diff(log.times[rows]) == 0) & (np.diff(groups[rows]) == 0))
    return np.delete(rows, ties[log.rows.alike(rows[ties], rows[ties + 1], log.time)] + 1)


def _only_a_label(log: Log, groups: np.ndarray, continuing: bool) -> bool:
    """Whether what looks like the time cannot be what orders the rows."""
    assert log.time is not None and log.times is not None
    rows = np.arange(len(groups))[_by_group(groups)]
    inside = np.flatnonzero(np.diff(groups[rows]) == 0)
    before, after = rows[inside], rows[inside + 1]
    steps, few = log.times[after] - log.times[before], (1 - MOSTLY) * len(inside)
    if log.counter is not None:
        counted = log.counter.values[after, 0] - log.counter.values[before, 0]
        if ((np.abs(counted) == 1) & (np.sign(steps) != counted)).sum() > few / 2:
            return True
    if log.dated and log.times.max() < DAY and (steps < -DAY / 2).any():
        return True  # times of day that pass midnight
    if (~log.rows.alike(before[steps == 0], after[steps == 0], log.time)).sum() > few:
        # In a log that never ends, rows that share a date may be those of several machines.
        finer = any(CALENDAR.fullmatch(fields.plain(x)) for x in log.roles.unused)
        return bool((steps >= 0).all() and (finer or not continuing))
    named = log.roles.order.counted or TIME_NAME.fullmatch(fields.plain(log.time.names[0]))
    both_ways = min((steps > 0).sum(), (steps < 0).sum()) > 2 * few + 1
    if both_ways and not named and log.counter is None:
        raise SeqrlError(
            f"The rows are not in the order of {listed(log.time.names)}. If that is their time, "
            "name it in --time-column. If the file's own order is right, give --time-column ''."
        )
    return False


def _returning_ids(log: Log, groups: np.ndarray, streams: np.ndarray) -> np.ndarray:
    """An episode counter that starts again, as on the next day, numbers new episodes."""
    last = last_of(groups)
    if log.times is None:
        order = np.argsort(streams, kind="stable")
    else:
        starts = ends_of(last)[0]
        begins, ends = (f.reduceat(log.times, starts) for f in (np.minimum, np.maximum))
        grouped = len(starts) == groups.max() + 1
        if grouped and (np.ptp(begins) == 0 or (np.sort(begins)[1:] > np.sort(ends)[:-1]).all()):
            return groups
        order = np.lexsort((log.times, streams))
    starts, ends = ends_of(last_of(groups[order]))
    if len(starts) == groups.max() + 1 or (ends - starts > 1).mean() < 0.75:
        return groups  # the rows of several episodes take turns
    ids = groups[order][starts]
    owners = streams[order][starts]
    lowest = np.full(owners.max() + 1, ids.max())
    np.minimum.at(lowest, owners, ids)
    counting = (np.diff(ids) > 0) | (ids == lowest[owners])[1:] | (np.diff(owners) != 0)
    if log.counter is not None:
        steps = log.counter.values[order[starts[1:]], 0]
        counting &= steps <= np.nanmin(log.counter.values)
    if not counting.all():
        return groups
    log.notes.append("The episode ids start again, so an id that returns is a new episode.")
    runs = np.empty(len(groups), np.int32)
    runs[order] = np.repeat(np.arange(len(starts)), ends - starts)
    return runs


def _restarts(
    log: Log, groups: np.ndarray, rows: np.ndarray, at_start: bool = False, anywhere: bool = False
) -> np.ndarray | None:
    """[N] Finer groups, if time only goes back after an end flag or where else it may."""
    assert log.times is not None
    times, seams = log.times[rows], last_of(groups[rows])
    steps = np.diff(times)
    back = np.flatnonzero((steps <= 0) & ~seams[:-1])
    flagged = log.evidence(rows).flagged()[back]
    # A row that comes twice is no new episode, unless that is all that an episode is.
    twice = log.rows.alike(rows[back], rows[back + 1], log.time) & (steps[back] == 0)
    fresh = ~twice | (flagged & (times[back] == times.min()))
    back, explained = back[fresh], flagged[fresh]
    seams[back] = True
    if at_start and (steps[back] < 0).any():
        explained |= times[back + 1] < times.min() + usual_interval(times, seams)
    if not (len(back) and (anywhere or explained.all())) or (seams.all() and (steps < 0).any()):
        return None
    finer = np.empty(len(groups), np.int32)
    runs = np.cumsum(seams) - seams
    # Episodes keep the order in which they were logged.
    firsts = rows[ends_of(seams)[0]] * (1 if 2 * (np.diff(rows) > 0).sum() >= len(rows) - 1 else -1)
    finer[rows] = np.argsort(np.argsort(firsts))[runs]
    return finer


def _unfold(log: Log, groups: np.ndarray, rows: np.ndarray) -> None:
    """Move the second pass through the hour that clocks repeat. Only the order of the rows tells
    the passes apart: the clock jumps back once between them."""
    assert log.time is not None
    times, shifts = log.time.values.T
    if not len(folded := np.flatnonzero(shifts[rows])):
        return
    usual = usual_interval(times[rows], last_of(groups[rows]))
    apart = (np.diff(groups[rows[folded]]) != 0) | (np.abs(np.diff(times[rows[folded]])) > DAY)
    for hour in np.split(rows[folded], np.flatnonzero(apart) + 1):
        steps = np.diff(times[hour])
        if (steps < 0).sum() == 1 or (len(hour) == 2 and steps[0] < usual / 2):
            times[hour[steps.argmin() + 1 :]] += shifts[hour[0]]
        elif (steps < 0).any() or (steps < usual * 0.75).sum() > max(1, len(steps) / 2):
            raise SeqrlError(
                f"{log.rows.locate(hour[0])}: the clocks repeat this hour, and the order of the "
                "rows does not tell its two passes apart. Export the log in UTC, or with offsets."
            )


def _check_dates(log: Log, groups: np.ndarray, rows: np.ndarray) -> None:
    assert log.times is not None
    if log.times.min() >= 0 and log.times.max() < DAY:
        jumps = (np.abs(np.diff(log.times[rows])) > DAY / 2) & (np.diff(groups[rows]) == 0)
        if jumps.any():
            raise SeqrlError(
                f"{log.rows.locate(rows[jumps.argmax() + 1])}: the time seems to pass midnight, "
                "but has no date. Name both columns, as in --time-column date,time."
            )
    inside = np.diff(groups[rows]) == 0
    if (back := (np.diff(log.times[rows]) < -DAY) & inside).any():
        mended = days_exchanged(log.times[rows])
        if (np.diff(mended) >= 0)[inside].all() and np.ptp(mended) < np.ptp(log.times):
            raise SeqrlError(
                f"{log.rows.locate(rows[back.argmax() + 1])}: the dates jump back, and would not "
                "if day and month changed places up to the 12th. A spreadsheet may have misread "
                "them. Export them again, or give --time-column '' to keep the file's order."
            )


def _repeat(log: Log, groups: np.ndarray, order: np.ndarray) -> SeqrlError | None:
    assert log.times is not None
    if not (repeats := (np.diff(log.times[order]) == 0) & (np.diff(groups[order]) == 0)).any():
        return None
    first, second = sorted(order[repeats.argmax() :][:2])
    return _tangle(log, second, f"repeats the time of {log.rows.locate(first)}")


def _overlap(
    log: Log, groups: np.ndarray, rows: np.ndarray, order: np.ndarray, episodic: bool
) -> SeqrlError | None:
    """The refusal of a log that runs on, jumps back, and covers the same times again."""
    assert log.times is not None
    inside = np.diff(groups[rows]) == 0
    back = (np.diff(log.times[rows]) < 0) & inside
    if not back.any() or back.sum() > (1 - MOSTLY) * inside.sum():
        return None  # rows in no order at all can only be sorted
    runs = np.empty(len(rows), np.int64)
    runs[rows] = np.append(0, np.cumsum(back))
    last = last_of(groups[order])
    switches = (np.diff(runs[order]) != 0) & ~last[:-1]
    usual = regular_interval(log.times[order], last) or 0
    # Rows that arrive late fill a hole, and cost at most three switches between runs. A clock that
    # was reset leaves a gap instead, where a continuing log can be cut.
    seams = np.diff(log.times[order])[switches]
    fitting = (seams > 0.75 * usual) & ~((seams > RESET * usual) & bool(episodic and usual))
    if switches.sum() <= 3 * back.sum() and fitting.all():
        return None
    return _tangle(log, rows[back.argmax() + 1], "goes back in time, and fills no hole in the log")


def _tangle(log: Log, row: int, cause: str) -> SeqrlError:
    assert log.time is not None
    clocks = "If the clocks went back then, give --time-zone. " if log.dated else ""
    return SeqrlError(
        f"{log.rows.locate(row)} ({log.rows.cell(log.time.names, row)}) {cause}, so the order is "
        f"unknown. {clocks}If the rows are of several machines or episodes, name the column that "
        "tells them apart in --episode-column. If the file's own order is right, give "
        "--time-column ''."
    )
