"""How episodes ended, when the table does not say.

The return of a terminated episode is taken as it is. That of a truncated one is completed from
the other episodes, so a wrong guess makes a failure look good, or a fragment look cheap.
"""

import math

import numpy as np

from seqrl.data.tables.log import Log
from seqrl.data.tables.ordering import GAP, ends_of, usual_interval


def infer_terminated(
    log: Log, last: np.ndarray, rewards: np.ndarray | None, choice: str | None
) -> np.ndarray:
    """[E] Which episodes ended by themselves. `rewards` lacks each episode's last."""
    starts, ends = ends_of(last)
    lengths, unfinished = ends - starts, _unfinished(log, last)
    counts = np.bincount(lengths if unfinished.all() else lengths[~unfinished])
    usual, longest = int(counts.argmax()), int(lengths.max())
    fixed = 2 * counts[usual] > counts.sum() and usual >= 0.9 * longest
    often_reached = (lengths == longest).sum() >= max(3, len(lengths) / 10)
    limit = usual if fixed else longest if often_reached else longest + 1
    short = (lengths < limit) & ~unfinished
    alike = fixed or 2 * counts[math.ceil(0.9 * longest) :].sum() > counts.sum()  # loggers jitter
    cut_short = choice == "truncated" or (not choice and alike and _stopping_pays(rewards))
    assumed = []
    if full := (lengths >= limit).sum():
        assumed.append(f"{full:,} reached a time limit of {limit:,} steps")
    if short.any():
        how = "were cut short" if cut_short else "ended by themselves"
        other = "terminated" if cut_short else "truncated"
        assumed.append(f"{short.sum():,} {how} (if not, give --short-episodes {other})")
    if fragments := (unfinished & (lengths < limit)).sum():
        assumed.append(f"{fragments:,} at the end of the log may be unfinished, so truncated")
    log.notes.append(f"No end flags. Assumed of the episodes: {'; '.join(assumed)}.")
    return short & (not cut_short)


def _stopping_pays(rewards: np.ndarray | None) -> bool:
    """Whether short episodes would look best just for being short.

    That is so with costs, unless every step costs the same: then ending early is the task.
    """
    if rewards is None:
        return True
    known = rewards[np.isfinite(rewards)]
    return bool(len(known) and known.mean() < 0 and np.ptp(known) > 0)


def _unfinished(log: Log, last: np.ndarray) -> np.ndarray:
    """[E] Which episodes were still running when the log stopped."""
    starts, ends = ends_of(last)
    times, origins = log.times, log.rows.origins
    if times is not None:
        interval = usual_interval(times, last)
        # One clock runs through all episodes, unless most start at the same reading.
        if np.median(times[starts]) - times[starts].min() > GAP * interval:
            return times[ends - 1] >= times.max() - interval / 2
    numbered = log.episode is not None and all(map(str.isdigit, log.episode.codes))
    if times is not None and numbered:
        latest = len(ends) - 1
    elif (origins[starts] > origins[ends - 1]).any():  # newest first
        latest = int(origins[ends - 1].argmin())
    else:
        latest = int(origins[ends - 1].argmax())
    return np.arange(len(ends)) == latest
