"""Rows put in order: episode by episode, and in time within each."""

import numpy as np

from seqrl.data.naming import natural_order
from seqrl.data.tables.log import Log
from seqrl.data.tables.options import TableOptions
from seqrl.data.tables.times import DAY, unfold, zone_of
from seqrl.errors import SeqrlError

GAP = 1.5  # in usual intervals: halfway between jitter and a lost row
FILE_REMEDY = (
    "Give --file-episodes separate if each file has its own episodes, or --file-episodes shared "
    "if they go on from file to file."
)


def arrange(log: Log, options: TableOptions) -> np.ndarray:
    """Sort the rows. Returns [N] which of them end an episode or a stretch."""
    groups = _ids(log)
    if len(log.rows.tables) > 1:
        groups = _across_files(log, groups, options)
    times = log.times
    if times is not None and log.dated:
        if options.time_zone:
            unfold(times, groups, zone_of(options.time_zone))
        if times.min() >= 0 and times.max() < DAY:
            _check_midnight(log, times, groups)
    if times is not None and log.episode is None and log.flags:
        groups = _between_flags(log, times, groups)
    if (order := _order(groups, times)) is not None:
        log.rows.take(order)
        groups = groups[order]
        by = "" if log.time is None else f" and ordered by {', '.join(log.time.names)}"
        log.notes.append(f"Rows were grouped by episode{by}.")
    last, flagged = np.append(groups[1:] != groups[:-1], True), log.flagged()
    _check_repeats(log, last)
    if log.episode is not None and (inside := flagged & ~last).any():
        if (twice := inside[:-1] & flagged[1:]).any():
            raise SeqrlError(
                f"{log.rows.locate(int(twice.argmax()))}: this row and the next of its episode "
                "both carry an end flag. Flag only an episode's last row."
            )
        log.notes.append(f"{inside.sum():,} end flags inside an episode id start a new episode.")
    return last | flagged


def ends_of(last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[E] The first row of each episode, and the row after its last."""
    ends = np.flatnonzero(last) + 1
    return np.append(0, ends[:-1]), ends


def usual_interval(times: np.ndarray, last: np.ndarray) -> float:
    intervals = np.diff(times)[~last[:-1]]
    return float(np.quantile(intervals, 0.5, method="lower")) if len(intervals) else 0.0


def _ids(log: Log) -> np.ndarray:
    """[N] With times, episodes go in the order of their ids, so that of the rows has no effect."""
    if log.episode is None:
        return np.zeros(len(log.rows), np.int32)
    codes = log.episode.values[:, 0].astype(np.int32)
    log.rows.exchange([log.episode], [])
    log.episode.values = np.zeros((0, 1))
    if log.time is None:
        return codes
    keys = [natural_order(label) for label in log.episode.codes]
    ranks = np.argsort(sorted(range(len(keys)), key=keys.__getitem__))
    return ranks.astype(np.int32)[codes]


def _order(groups: np.ndarray, times: np.ndarray | None) -> np.ndarray | None:
    """None if the rows are in order already."""
    if (groups[1:] >= groups[:-1]).all() and (
        times is None or ((times[1:] >= times[:-1]) | (groups[1:] != groups[:-1])).all()
    ):
        return None
    order = np.argsort(groups, kind="stable")
    if times is None:
        return order
    # A stable sort is quick on runs that rise or fall, which is how most logs come.
    order = order[np.argsort(times[order], kind="stable")]
    return order[np.argsort(groups[order], kind="stable")]


def _across_files(log: Log, ids: np.ndarray, options: TableOptions) -> np.ndarray:
    """[N] Groups in which rows of different files meet only if they are one episode."""
    if options.file_episodes == "shared":
        return ids
    count = int(ids.max()) + 1
    pieces, piece_of = np.unique(log.rows.files() * count + ids, return_inverse=True)
    if len(pieces) == count:
        return ids
    if options.file_episodes == "separate":
        return piece_of
    if log.times is None:
        firsts = _unordered_pieces(log, ids, pieces % count, piece_of, options.continuing)
    else:
        firsts = _timed_pieces(log, log.times, pieces % count, piece_of, options.continuing)
    if joined := len(pieces) - len(np.unique(firsts)):
        log.notes.append(f"{joined:,} times, an episode goes on in another file. {FILE_REMEDY}")
    if joined < len(pieces) - count:
        log.notes.append(f"Rows of different files count as different episodes. {FILE_REMEDY}")
    return firsts[piece_of] if joined < len(pieces) - count else ids


def _unordered_pieces(
    log: Log, ids: np.ndarray, piece_ids: np.ndarray, piece_of: np.ndarray, continuing: bool
) -> np.ndarray:
    """Without times, only ids that start again show that the files are separate."""
    seams = np.flatnonzero((np.diff(piece_of) != 0) & (ids[1:] == ids[:-1]))
    restarts = len(piece_ids) - (ids.max() + 1) > len(seams)
    if not (restarts or continuing) and len(unended := seams[~log.flagged()[seams]]):
        raise SeqrlError(
            f"{log.rows.locate(int(unended[0]) + 1)} may go on with the last episode of the file "
            f"before it, or start a new one, and no time column tells. {FILE_REMEDY}"
        )
    return np.arange(len(piece_ids))


def _timed_pieces(
    log: Log, times: np.ndarray, piece_ids: np.ndarray, piece_of: np.ndarray, continuing: bool
) -> np.ndarray:
    """The first piece of each piece's episode. One goes on with another that ends just before."""
    order = np.lexsort((times, piece_of))
    times, last = times[order], np.append(np.diff(piece_of[order]) != 0, True)
    starts, ends = ends_of(last)
    pause = np.inf if continuing else GAP * np.diff(times)[~last[:-1]].max(initial=0)
    firsts = np.arange(len(piece_ids))
    chain = np.lexsort((times[starts], piece_ids))
    for i in np.flatnonzero(np.diff(piece_ids[chain]) == 0):
        a, b = chain[i], chain[i + 1]
        wait = times[starts[b]] - times[ends[a] - 1]
        if 0 < wait <= pause:
            firsts[b] = firsts[a]
        elif wait <= 0 and (log.dated or times[starts[a]] != times[starts[b]]):
            # Clocks that start again are separate episodes. Other overlaps may be a shuffle of
            # one episode's rows, or a file that repeats the end of another.
            raise SeqrlError(
                f"{log.rows.locate(order[starts[b]])} falls within the times of the same episode "
                f"in another file ({log.rows.locate(order[starts[a]])} and after). {FILE_REMEDY}"
            )
    return firsts


def _between_flags(log: Log, times: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """If time starts again after end flags, they and the file's order mark the episodes."""
    flagged, changes = log.flagged(), groups[1:] != groups[:-1]
    for seams, steps in ((flagged[:-1], np.diff(times)), (flagged[1:], -np.diff(times))):
        backward = (steps <= 0) & ~changes
        if backward.any() and not (backward & ~seams).any() and not (seams | changes).all():
            episodes = np.append(0, np.cumsum(seams | changes))
            newest_first = (times[1:] < times[:-1])[~(seams | changes)].all()
            return episodes[-1] - episodes if newest_first else episodes
    return groups


def _check_repeats(log: Log, last: np.ndarray) -> None:
    if log.time is None or log.times is None:
        return
    if (repeats := (log.times[1:] == log.times[:-1]) & ~last[:-1]).any():
        row = int(repeats.argmax())
        clocks = " If the clocks went back then, give --time-zone." if log.dated else ""
        raise SeqrlError(
            f"{log.rows.locate(row + 1)} repeats the time of {log.rows.locate(row)} "
            f"({log.rows.cell(log.time.names[-1], row)}), so their order is unknown. Remove one, "
            f"tell them apart with --episode-column, or give a finer --time-column.{clocks}"
        )


def _check_midnight(log: Log, times: np.ndarray, groups: np.ndarray) -> None:
    order = np.argsort(groups, kind="stable")
    jumps = (np.abs(np.diff(times[order])) > DAY / 2) & (np.diff(groups[order]) == 0)
    if jumps.any():
        raise SeqrlError(
            f"{log.rows.locate(order[jumps.argmax() + 1])}: the time seems to pass midnight, but "
            "has no date. Name both columns, as in --time-column date,time."
        )
