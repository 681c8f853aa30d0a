"""Whether rows of different files belong to one episode."""

import numpy as np

from seqrl.data.boundaries import ends_of
from seqrl.data.chunking import last_of
from seqrl.data.tables.intervals import GAP
from seqrl.data.tables.log import Log
from seqrl.data.tables.options import TableOptions
from seqrl.errors import SeqrlError

FILE_REMEDY = (
    "Give --file-episodes separate if each file has its own episodes, or --file-episodes shared "
    "if they go on from file to file."
)


def across_files(log: Log, ids: np.ndarray, options: TableOptions) -> np.ndarray:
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
    if not (restarts or continuing) and len(unended := seams[~log.evidence().flagged()[seams]]):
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
    times, last = times[order], last_of(piece_of[order])
    starts, ends = ends_of(last)
    pause = np.inf if continuing else GAP * np.diff(times)[~last[:-1]].max(initial=0)
    firsts = np.arange(len(piece_ids))
    chain = np.lexsort((times[starts], piece_ids))
    for i in np.flatnonzero(np.diff(piece_ids[chain]) == 0):
        a, b = chain[i], chain[i + 1]
        wait = times[starts[b]] - times[ends[a] - 1]
        earlier = order[starts[a] : ends[a]]
        twin = earlier[times[starts[a] : ends[a]] == times[starts[b]]][:1]
        # An export may begin with the rows that ended the one before.
        repeats = len(twin) and log.rows.alike(twin, order[starts[b : b + 1]], None)[0]
        if 0 < wait <= pause or (repeats and (log.dated or times[starts[a]] != times[starts[b]])):
            firsts[b] = firsts[a]
        elif wait <= 0 and (log.dated or times[starts[a]] != times[starts[b]]):
            # Clocks that start again are separate episodes. Other overlaps may be a shuffle of
            # one episode's rows, or the logs of several machines.
            raise SeqrlError(
                f"{log.rows.locate(order[starts[b]])} falls within the times of the same episode "
                f"in another file ({log.rows.locate(order[starts[a]])} and after). {FILE_REMEDY}"
            )
    return firsts
