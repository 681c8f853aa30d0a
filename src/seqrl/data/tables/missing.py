"""Missing and non-numeric values: refused, filled or dropped."""

import numpy as np

from seqrl.data.dataset import chunks
from seqrl.data.tables.log import Log
from seqrl.data.tables.options import TableOptions
from seqrl.data.tables.ordering import ends_of
from seqrl.data.tables.scan import Block

REMEDY = (
    "Correct it, or say what to do with such values: --missing previous, --missing drop, or "
    "--missing with a number."
)


def settle_missing(log: Log, last: np.ndarray, options: TableOptions) -> np.ndarray:
    """Refuse or fill the unreadable cells. Returns [N] the steps that are to be dropped."""
    dropped = np.zeros(len(last), bool)
    first, refusals = np.append(True, last[:-1]), []
    for block in (*log.observations, *log.actions, *log.rewards):
        if block.complete:
            continue
        lost = np.concatenate([np.isnan(chunk).any(1) for _, chunk in chunks(block.values)])
        late = options.reward_next_row and block in log.rewards
        # With late rewards, an episode's first reward and last action belong to no step.
        spare = first if late else last & (options.reward_next_row and block in log.actions)
        if not len(rows := np.flatnonzero(lost & ~spare)):
            continue
        if options.missing == "refuse":
            refusals.append((block, int(rows[log.rows.origins[rows].argmin()])))
        elif options.missing == "drop":
            dropped[rows - late] = True
        else:
            _fill(log, block, last, spare, options.missing)
    if refusals:
        raise log.unreadable(*min(refusals, key=lambda x: log.rows.origins[x[1]]), REMEDY)
    return dropped


def rest_of_episode(dropped: np.ndarray, last: np.ndarray) -> np.ndarray:
    """[N] The dropped steps and all after them, which would pass for a whole episode."""
    starts, ends = ends_of(last)
    counts = np.cumsum(dropped)
    return counts > np.repeat(counts[starts] - dropped[starts], ends - starts)


def _fill(log: Log, block: Block, last: np.ndarray, spare: np.ndarray, fill: str | float) -> None:
    starts, ends = ends_of(last)
    for name, values in zip(block.names, block.values.T, strict=True):
        unknown = np.isnan(values)
        if not len(rows := np.flatnonzero(unknown & ~spare)):
            continue
        if unknown.all():
            raise log.unreadable(block, rows[0], "No value in it is usable. Leave the column out.")
        if fill == "previous":
            known, episodes = (
                np.flatnonzero(~unknown & ~spare),
                np.searchsorted(ends, rows, "right"),
            )
            known = np.concatenate([[-1], known, [len(values)]])
            after = np.searchsorted(known, rows)
            sources = np.where(known[after - 1] >= starts[episodes], known[after - 1], known[after])
            if (alone := sources >= ends[episodes]).any():
                remedy = "Its episode has no value to fill it from. Use --missing drop."
                raise log.unreadable(block, rows[alone.argmax()], remedy)
            values[rows], how = values[sources], "the episode's previous value, else its first"
        elif block.coded:
            remedy = "A number cannot stand in for a category. Use --missing previous or drop."
            raise log.unreadable(block, rows[0], remedy)
        else:
            values[rows], how = fill, f"{fill:g}"
        log.notes.append(f"Filled {len(rows):,} values of {name!r} with {how}.")
