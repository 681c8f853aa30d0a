"""Rows put in order: episode by episode, and in time within each. A log is never shuffled."""

import numpy as np

from seqrl.data.boundaries import ends_of
from seqrl.data.naming import listed
from seqrl.data.tables.intervals import last_of, regular_interval, usual_interval
from seqrl.data.tables.log import Log
from seqrl.data.tables.options import TableOptions
from seqrl.data.tables.several_files import across_files
from seqrl.data.tables.streams import split_streams
from seqrl.data.tables.times import DAY, YEAR, days_exchanged
from seqrl.errors import SeqrlError

MOSTLY = 0.9


def arrange(log: Log, options: TableOptions) -> np.ndarray:
    """Sort the rows. Returns [N] a number for each row's episode, as far as its place tells."""
    episodic = log.episode is not None or (log.flags is not None and not options.continuing)
    groups, names = split_streams(
        log.rows, log.streams, episode_ids(log), log.times, log.observations, episodic
    )
    log.rows.exchange(log.streams, [])
    if names:
        log.notes.append(f"Each {listed(names)} is a stream of its own.")
    if log.roles.order.guessed and _only_a_label(log, groups):
        log.forget_time()
    if len(log.rows.tables) > 1:
        groups = across_files(log, groups, options)
    if log.episode is not None and all(map(str.isdigit, log.episode.codes)):
        groups = _returning_ids(log, groups)
    return sort_rows(log, groups, apart=log.episode is None and not options.continuing)


def episode_ids(log: Log) -> np.ndarray:
    """[N] With times, episodes go in the order of their ids, so that of the rows has no effect."""
    if log.episode is None:
        return np.zeros(len(log.rows), np.int32)
    ids = log.episode.values[:, 0].astype(np.int32) if log.time is None else log.episode.ranks() - 1
    log.rows.exchange([log.episode], [])
    log.episode.values = np.zeros((0, 1))
    return ids


def sort_rows(
    log: Log, groups: np.ndarray, restarts: bool = True, apart: bool = False
) -> np.ndarray:
    """With `restarts`, a clock that starts again begins an episode: where its times overlap, after
    an end flag or, with `apart`, anywhere."""
    kept = _by_group(groups)  # the file's order, within each group
    if log.times is not None and not _rising(log.times[kept], groups[kept]):
        kept = _oldest_first(log.times, groups, np.arange(len(groups))[kept])
        if log.dated:
            _unfold(log, groups, kept)
            _check_dates(log, groups, kept)
        order = _by_time(log, groups, kept)
        tangle = _repeat(log, groups, order) or _overlap(log, groups, kept, order)
        restarted = None
        if restarts and (tangle or log.episode is None):
            restarted = _restarts(log, groups, kept, only_flagged=not (tangle or apart))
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


def _only_a_label(log: Log, groups: np.ndarray) -> bool:
    """Whether a column of dates is too coarse to order rows that something else orders."""
    assert log.times is not None
    rows = _by_group(groups)
    steps = np.diff(log.times[rows])[np.diff(groups[rows]) == 0]
    if log.dated and log.times.max() < DAY:  # times of day, which may pass midnight
        return bool((steps < -DAY / 2).any())
    coarse = (steps == 0).sum() > (1 - MOSTLY) * len(steps)
    # Several machines that share each time would give as many rows to every one.
    return bool(coarse and (log.counter is not None or (steps >= 0).all()))


def _returning_ids(log: Log, groups: np.ndarray) -> np.ndarray:
    """An episode counter that starts again, as on the next day, numbers new episodes."""
    last = last_of(groups)
    if log.times is None:
        order = np.arange(len(groups))
    else:
        starts = ends_of(last)[0]
        begins, ends = (f.reduceat(log.times, starts) for f in (np.minimum, np.maximum))
        grouped = len(starts) == groups.max() + 1
        if grouped and (np.ptp(begins) == 0 or (np.sort(begins)[1:] > np.sort(ends)[:-1]).all()):
            return groups
        order = np.argsort(log.times, kind="stable")
    starts, ends = ends_of(last_of(groups[order]))
    if len(starts) == groups.max() + 1 or (ends - starts > 1).mean() < MOSTLY:
        return groups  # the rows of several episodes take turns
    ids = groups[order][starts]
    counting = (np.diff(ids) > 0) | (ids[1:] == ids.min()) | (ids[1:] == ids[:-1].min())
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
    log: Log, groups: np.ndarray, rows: np.ndarray, only_flagged: bool
) -> np.ndarray | None:
    """[N] Finer groups, if time only goes back after an end flag or to where it began."""
    assert log.times is not None
    times, seams = log.times[rows], last_of(groups[rows])
    steps = np.diff(times)
    back = np.flatnonzero((steps <= 0) & ~seams[:-1])
    flagged = log.evidence(rows).flagged()[back]
    back = back[
        keep := (steps[back] < 0) | flagged | ~log.rows.alike(rows[back], rows[back + 1], log.time)
    ]
    explained = flagged[keep]
    seams[back] = True
    if not (only_flagged or (log.dated and times.min() > YEAR)) and (steps[back] < 0).any():
        explained |= times[back + 1] < times.min() + usual_interval(times, seams)
    if not (len(back) and explained.all()) or (seams.all() and (steps < 0).any()):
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
    log: Log, groups: np.ndarray, rows: np.ndarray, order: np.ndarray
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
    # Rows that arrive late fill a hole, and cost at most three switches between runs.
    if (
        switches.sum() <= 3 * back.sum()
        and (np.diff(log.times[order])[switches] > 0.75 * usual).all()
    ):
        return None
    return _tangle(log, rows[back.argmax() + 1], "goes back to times that the log has covered")


def _tangle(log: Log, row: int, cause: str) -> SeqrlError:
    assert log.time is not None
    clocks = "If the clocks went back then, give --time-zone. " if log.dated else ""
    return SeqrlError(
        f"{log.rows.locate(row)} ({log.rows.cell(log.time.names, row)}) {cause}, so the order is "
        f"unknown. {clocks}If the rows are of several machines or episodes, name the column that "
        "tells them apart in --episode-column. If the file's own order is right, give "
        "--time-column ''."
    )
