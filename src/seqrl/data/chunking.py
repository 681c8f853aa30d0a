"""Rows of long arrays: picking them, and passing over them in little memory."""

from collections.abc import Iterator

import numpy as np

CHUNK_VALUES = 2**20


def flags_at(rows: np.ndarray, count: int) -> np.ndarray:
    flags = np.zeros(count, bool)
    flags[rows] = True
    return flags


def last_of(groups: np.ndarray) -> np.ndarray:
    """[N] The rows after which the group changes."""
    return np.append(groups[1:] != groups[:-1], True)


def rows_of(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """All rows of some stretches, one stretch after another."""
    return np.arange(lengths.sum()) + np.repeat(starts - (lengths.cumsum() - lengths), lengths)


def chunks(array: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Blocks [rows, size] of `array` with their first row, so that a pass needs little memory."""
    rows = max(1, CHUNK_VALUES // max(1, array[:1].size))
    for first in range(0, len(array), rows):
        chunk = array[first : first + rows]
        yield first, chunk.reshape(len(chunk), -1)
