"""Holding episodes out of training, and telling later which ones a policy has seen."""

import base64
from collections.abc import Iterable

import numpy as np

from seqrl.data.dataset import Dataset, chunks
from seqrl.errors import SeqrlError

BLOCKS = 50  # that a continuing log is cut into
SHORTEST_BLOCK, LONGEST_BLOCK = 20, 2000
SKETCH_SIZE, RUN = 2048, 12


def pieces(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Starts and ends of the episodes or, in a log that never ends, of blocks of time."""
    if not data.continuing:
        return data.starts, data.ends
    block = np.clip(data.steps // BLOCKS, SHORTEST_BLOCK, LONGEST_BLOCK)
    starts = np.union1d(data.starts, np.arange(0, data.steps, block))
    return starts, np.append(starts[1:], data.steps)


def without_held_out(data: Dataset, share: float) -> Dataset:
    """Held-out pieces are spread evenly over time or over the returns. The best episode stays."""
    starts, ends = pieces(data)
    if len(starts) < 2:
        raise SeqrlError("This data is one episode, so none can be held out. Leave out hold_out.")
    count = int(np.clip(round(share * len(starts)), 1, len(starts) - 1))
    order = np.arange(len(starts))
    if data.returns is not None and not data.continuing:
        order = np.argsort(data.returns, kind="stable")
    kept = np.ones(len(starts), bool)
    kept[order[((np.arange(count) + 0.5) * (len(starts) - 1) / count).astype(int)]] = False
    joined = np.append(False, kept[:-1] & kept[1:]) & ~np.isin(starts, data.starts)
    return data.stretches(starts[kept & ~joined], ends[kept & ~np.append(joined[1:], False)])


def sketch(data: Dataset, earlier: Iterable[str] = ()) -> str:
    """The smallest hashes of the data and of `earlier` sketches: a fair sample, which any other
    file can be checked against."""
    marks, _ = _marks(data)
    marks = np.sort(np.concatenate([marks, *map(_opened, earlier)]))
    marks = marks[np.append(True, marks[1:] != marks[:-1])][:SKETCH_SIZE]  # np.unique is far slower
    return base64.b64encode(marks.astype("<u8").tobytes()).decode()


def provenance_of(data: Dataset, stored: str) -> tuple[np.ndarray, np.ndarray]:
    """Which of `pieces(data)` were trained on, and which were not. Of some, neither is known."""
    known, (marks, rows), (starts, ends) = _opened(stored), _marks(data), pieces(data)
    checked = marks <= known[-1] if len(known) == SKETCH_SIZE else np.full(len(marks), bool(stored))
    if data.continuing:  # a run into the next block speaks for neither
        checked &= rows + RUN <= np.repeat(ends, ends - starts)
    owners = np.searchsorted(starts, rows[checked], side="right") - 1
    found = np.isin(marks[checked], known)
    hits, probes = (np.bincount(x, minlength=len(starts)) for x in (owners[found], owners))
    seen = 2 * hits > probes  # a log that repeats itself has a few old rows in any new block
    return seen, (probes > 0) & ~seen


def _opened(stored: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(stored), "<u8")


def _marks(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Hashes of the `RUN` rows from each episode's start, or from any row of a continuing log; and
    those first rows. Values are rounded, so that a log that was exported again is still known."""
    rows = np.arange(data.steps) if data.continuing else data.starts
    last, marks = (
        data.steps - 1 if data.continuing else data.ends - 1,
        np.zeros(len(rows), np.uint64),
    )
    every = _row_hashes(data, slice(None)) if RUN * len(rows) > data.steps else None
    for offset, factor in enumerate(np.random.PCG64(0).random_raw(RUN) | np.uint64(1)):
        places = np.minimum(rows + offset, last)
        marks += factor * (_row_hashes(data, places) if every is None else every[places])
    return marks, rows


def _row_hashes(data: Dataset, rows: slice | np.ndarray) -> np.ndarray:
    rng, hashes = np.random.PCG64(1), np.zeros(len(data.action_arrays[0][rows]), np.uint64)
    for array in (*data.observation_arrays, *data.action_arrays):
        factors = rng.random_raw(array[0].size) | np.uint64(1)
        for first, chunk in chunks(array[rows]):
            bits = (chunk.astype(np.float32) + np.float32(0)).view(np.uint32)  # −0 becomes 0
            hashes[first : first + len(chunk)] += np.einsum(
                "ij,j->i", (bits + 2**18) >> 19, factors
            )
    return hashes ^ (hashes >> np.uint64(29))
