"""The intervals between rows."""

import numpy as np

GAP = 1.5  # in usual intervals: halfway between jitter and a lost row
SAMPLE = 200_000


def intervals_of(times: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Enough of those within episodes to tell what is usual."""
    count, rng = len(times) - 1, np.random.default_rng(0)
    rows = np.arange(count) if count <= SAMPLE else np.sort(rng.integers(count, size=SAMPLE))
    rows = rows[~last[rows]]
    return times[rows + 1] - times[rows]


def usual_interval(times: np.ndarray, last: np.ndarray) -> float:
    intervals = intervals_of(times, last)
    return float(np.quantile(intervals, 0.5, method="lower")) if len(intervals) else 0.0


def regular_interval(times: np.ndarray, last: np.ndarray) -> float | None:
    """The usual interval, if three quarters of all are near it."""
    intervals, usual = intervals_of(times, last), usual_interval(times, last)
    near = (intervals < GAP * usual) & (GAP * intervals > usual)
    return usual if len(near) and near.mean() >= 0.75 else None
