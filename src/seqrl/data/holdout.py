"""Holding episodes out of training, and telling later which ones a policy has seen."""

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.returns import ReturnExtrapolator, running_total
from seqrl.data.sketches import RUN, recognised
from seqrl.errors import SeqrlError

BLOCKS = 50  # that a continuing log is cut into
SHORTEST_BLOCK, LONGEST_BLOCK = 20, 2000
FOLDS = 10


def pieces(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Starts and ends of the episodes or, in a log that never ends, of blocks of time."""
    if not data.continuing:
        return data.starts, data.ends
    block = np.clip(data.steps // BLOCKS, SHORTEST_BLOCK, LONGEST_BLOCK)
    starts = np.union1d(data.starts, np.arange(0, data.steps, block))
    return starts, np.append(starts[1:], data.steps)


def piece_outcomes(data: Dataset, horizon: int) -> np.ndarray:
    """Each piece's return within the horizon or, if the task never ends, its mean reward."""
    if not data.continuing:
        return ReturnExtrapolator(data, horizon).returns
    assert data.rewards is not None
    (starts, ends), totals = pieces(data), running_total(data.rewards)
    return (totals[ends] - totals[starts]) / (ends - starts)


def folds_of(data: Dataset) -> np.ndarray:
    """[N] Each row's fold. The `pieces` take turns."""
    starts, ends = pieces(data)
    return np.repeat((np.arange(len(starts)) % FOLDS).astype(np.int8), ends - starts)


def fold_rows(data: Dataset, fold: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of one fold, and those of all others. Where either has none, it gets every row."""
    inside = folds_of(data) == fold % FOLDS
    return np.flatnonzero(inside | ~inside.any()), np.flatnonzero(~inside | inside.all())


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


def provenance_of(data: Dataset, stored: str) -> tuple[np.ndarray, np.ndarray]:
    """Which of `pieces(data)` were trained on, and which were not. Of some, neither is known."""
    starts, ends = pieces(data)
    seen, unseen = np.zeros(len(starts), bool), np.full(len(starts), bool(stored))
    for one in stored.split():
        rows, found = recognised(data, one)
        owners = np.searchsorted(starts, rows, side="right") - 1
        if data.continuing:  # a run into the next block speaks for neither
            whole = rows + RUN <= ends[owners]
            owners, found = owners[whole], found[whole]
        hits, probes = (np.bincount(x, minlength=len(starts)) for x in (owners[found], owners))
        seen |= 2 * hits > probes  # a log that repeats itself has a few old rows in any new block
        unseen &= probes > 0
    return seen, unseen & ~seen
