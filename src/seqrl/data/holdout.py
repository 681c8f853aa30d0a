"""Holding episodes out of training, and telling later which ones a policy has seen."""

import base64

import numpy as np

from seqrl.data.dataset import Dataset, chunks
from seqrl.errors import SeqrlError

BLOCKS = 50  # that a continuing log is cut into
SHORTEST_BLOCK, LONGEST_BLOCK = 20, 2000
SKETCH_SIZE = 2048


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


def sketch(data: Dataset) -> str:
    """The smallest hashes of the episodes, or of a continuing log's rows: a fair sample of them
    that any other file can be checked against, and from which no value can be read."""
    marks, _ = _marks(data)
    if len(marks) > SKETCH_SIZE:
        marks = np.partition(marks, SKETCH_SIZE - 1)[:SKETCH_SIZE]
    return base64.b64encode(np.sort(marks).astype("<u8").tobytes()).decode()


def provenance_of(data: Dataset, stored: str) -> tuple[np.ndarray, np.ndarray]:
    """Which of `pieces(data)` were trained on, and which were not. Of some, neither is known."""
    known = np.frombuffer(base64.b64decode(stored), "<u8")
    (marks, rows), (starts, _) = _marks(data), pieces(data)
    checked = marks <= known[-1] if len(known) == SKETCH_SIZE else np.full(len(marks), bool(stored))
    owners = np.searchsorted(starts, rows[checked], side="right") - 1
    found = np.isin(marks[checked], known)
    hits, probes = (np.bincount(x, minlength=len(starts)) for x in (owners[found], owners))
    seen = 2 * hits > probes  # a log that repeats itself has a few old rows in any new block
    return seen, (probes > 0) & ~seen


def _marks(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Hashes, and the row at which each begins."""
    hashes, rng = np.zeros(data.steps, np.uint64), np.random.PCG64(0)
    for array in (*data.observation_arrays, *data.action_arrays):
        factors = rng.random_raw(array[0].size) | np.uint64(1)
        for first, chunk in chunks(array):
            bits = np.ascontiguousarray(chunk, np.float32).view(np.uint32)
            hashes[first : first + len(chunk)] += np.einsum("ij,j->i", bits, factors)
    hashes ^= hashes >> np.uint64(29)
    hashes *= np.uint64(0xBF58476D1CE4E5B9)
    if data.continuing:
        return hashes, np.arange(data.steps)
    return np.add.reduceat(hashes, data.starts), data.starts
