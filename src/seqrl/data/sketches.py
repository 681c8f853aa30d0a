"""A small sample of a log, by which it is known again in any other file.

A run is the `RUN` rows from an episode's start, or from any row of a continuing log. Its mark is a
few random projections of those rows, with each column standardised, so offsets and units do not
matter. Rounding moves a mark only a little, and a log that was exported again is still known.
"""

import base64
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from seqrl.data.chunking import CHUNK_VALUES, chunks
from seqrl.data.dataset import Dataset

SKETCH_SIZE, RUN, PROJECTIONS = 2048, 12, 6
EXACT = 1e-5  # marks this close differ only by float32 arithmetic
ANY_KEY = 2**32


class Sketch(NamedTuple):
    centre: np.ndarray
    """[C] Of each column."""
    scale: np.ndarray
    """[C] Such that marks have a deviation of about 1."""
    marks: np.ndarray
    """[n, PROJECTIONS] Of all runs whose key is below `limit`: a sample that depends on content
    alone, so that the same one can be drawn from another file."""
    cell: float
    """The side of the cubes within which marks share a key."""
    limit: float
    rounding: float
    """How far apart the logged values lie, in the units of a mark."""

    @classmethod
    def of(cls, data: Dataset) -> Self:
        sample = _columns(data, _some_rows(data))
        centre, varies = sample.mean(0), np.ptp(sample, axis=0) > 0
        # A column that is constant in the sample may still tell the other rows apart.
        spread = np.where(varies, sample.std(0), np.maximum(1, np.abs(centre)))
        scale = 1 / (spread * max(1, varies.sum()) ** 0.5)
        marks = _marks(data, centre, scale)
        cell, limit = 1.0, ANY_KEY
        if len(marks) > SKETCH_SIZE:
            some = np.random.default_rng(0).choice(len(marks), SKETCH_SIZE, replace=False)
            # A cell must hold only a few runs, or the sample would come from one part of the log.
            crowding = min(1.0, 4 * (SKETCH_SIZE / len(marks)) ** 0.5)
            cell = float(np.median(_spacings(marks[some]))) * crowding
            keys = _keys(marks, cell)
            if len(keys) > (enough := 16 * SKETCH_SIZE):
                limit = int(np.partition(keys, enough)[enough])
            marks = marks[keys < limit]
        marks = np.unique(marks, axis=0)
        if len(marks) > SKETCH_SIZE:
            keys = _keys(marks, cell)
            limit = int(np.partition(keys, SKETCH_SIZE)[SKETCH_SIZE])
            marks = marks[keys < limit]
        return cls(centre, scale, marks, cell, limit, _rounding(data, sample, scale))

    def __str__(self) -> str:
        facts = np.concatenate([[self.cell, self.limit, self.rounding], self.centre, self.scale])
        arrays = facts.astype("<f8"), self.marks.astype("<f4")
        return ":".join(base64.b64encode(x.tobytes()).decode() for x in arrays)

    @classmethod
    def parsed(cls, text: str) -> Self:
        facts, marks = map(base64.b64decode, text.split(":"))
        (cell, limit, rounding), columns = np.split(np.frombuffer(facts, "<f8"), [3])
        centre, scale = columns.reshape(2, -1)
        points = np.frombuffer(marks, "<f4").reshape(-1, PROJECTIONS)
        return cls(centre, scale, points, cell, limit, rounding)

    def check(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """The runs that this sample can speak of, and whether it holds each."""
        from scipy.spatial import KDTree

        marks = _marks(data, self.centre, self.scale)
        rounding = _rounding(data, _columns(data, _some_rows(data)), self.scale)
        # As far as rounding can move a mark, but well short of how close different runs come.
        closest = np.quantile(_spacings(self.marks), 0.01)
        radius = max(EXACT, min(3 * max(rounding, self.rounding), closest / 4))
        runs = np.flatnonzero(_keys(marks, self.cell) < self.limit)
        marks = marks[runs]
        reach = radius + 1e-6 * np.abs(marks).max(1, initial=0)
        distances, _ = KDTree(self.marks).query(marks, distance_upper_bound=reach.max(initial=0))
        found = distances <= reach
        if self.limit == ANY_KEY:
            return runs, found
        # Rounding may have brought a mark in from a cell that was not sampled.
        inside = (np.abs(marks / self.cell % 1 - 0.5) < 0.5 - radius / 2 / self.cell).all(1)
        return runs[found | inside], found[found | inside]


def sketch(data: Dataset, earlier: Iterable[str] = ()) -> str:
    """What a task keeps: a sketch of `data` and any `earlier` ones, with spaces between them."""
    return " ".join(dict.fromkeys([*" ".join(earlier).split(), str(Sketch.of(data))]))


def recognised(data: Dataset, stored: str) -> tuple[np.ndarray, np.ndarray]:
    """The first rows of the runs that one stored sketch can speak of, and whether it holds each."""
    runs, found = Sketch.parsed(stored).check(data) if ":" in stored else _hashed(data, stored)
    return _runs(data)[0][runs], found


def _runs(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each, and the row that it may not pass."""
    if data.continuing:
        return np.arange(data.steps), np.broadcast_to(data.steps - 1, data.steps)
    return data.starts, data.ends - 1


def _width(data: Dataset) -> int:
    return sum(x[0].size for x in (*data.observation_arrays, *data.action_arrays))


def _some_rows(data: Dataset) -> np.ndarray:
    rows = data.some_rows()
    return rows[:: max(1, len(rows) // max(64, CHUNK_VALUES // _width(data)))]


def _weights(seed: int, *shape: int) -> np.ndarray:
    """Uniform with unit variance, from raw bits, which stay the same in every release of NumPy."""
    bits = np.random.PCG64(seed).random_raw(int(np.prod(shape))).reshape(shape)
    return (bits / 2.0**63 - 1) * 3**0.5


def _columns(data: Dataset, rows: np.ndarray) -> np.ndarray:
    """[n, C] The observation and the action, then one number for each image or text."""
    media = [(x, _weights(2, x[0].size, 1)) for x in data.media_arrays.values()]
    # One frame at a time, since each is widened to float64.
    digests = [np.array([x[row].ravel() @ weights for row in rows]) for x, weights in media]
    return np.hstack([data.packed_observations(rows), data.packed_actions(rows), *digests])


def _marks(data: Dataset, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """[runs, PROJECTIONS]"""
    across = scale[:, None] * _weights(0, len(scale), PROJECTIONS)
    along = _weights(1, RUN, PROJECTIONS) / RUN**0.5
    firsts, lasts = _runs(data)
    marks = np.empty((len(firsts), PROJECTIONS), np.float32)
    size = max(1, CHUNK_VALUES // (_width(data) + PROJECTIONS) // (1 if data.continuing else RUN))
    for part in (slice(i, i + size) for i in range(0, len(firsts), size)):
        if data.continuing:  # runs overlap, so each row is projected once
            rows = np.arange(firsts[part][0], firsts[part][-1] + RUN).clip(max=data.steps - 1)
            points = (_columns(data, rows) - centre) @ across
            marks[part] = np.transpose(
                [np.correlate(x, w) for x, w in zip(points.T, along.T, strict=True)]
            )
        else:
            rows = np.minimum(firsts[part, None] + np.arange(RUN), lasts[part, None])
            points = (_columns(data, rows.ravel()) - centre) @ across
            marks[part] = (points.reshape(-1, RUN, PROJECTIONS) * along).sum(1)
    return marks


def _keys(marks: np.ndarray, cell: float) -> np.ndarray:
    """A hash of each mark's cell, below `ANY_KEY`."""
    factors, keys = np.random.PCG64(3).random_raw(PROJECTIONS + 1) | np.uint64(1), []
    for _, chunk in chunks(marks):
        cells = np.floor(chunk.astype(float) / cell).clip(-(2**60), 2**60).astype(np.int64)
        mixed = cells.view(np.uint64) @ factors[1:] + factors[0]
        keys.append(((mixed ^ (mixed >> np.uint64(29))) * factors[0]) >> np.uint64(32))
    return np.concatenate(keys).astype(np.int64)


def _spacings(marks: np.ndarray) -> np.ndarray:
    """From each distinct mark to its nearest neighbour, and at most 1."""
    from scipy.spatial import KDTree

    marks = np.unique(marks, axis=0)
    distances = KDTree(marks).query(marks, [2])[0][:, 0].clip(max=1)
    return distances[distances > EXACT] if (distances > EXACT).any() else np.ones(1)


def _rounding(data: Dataset, sample: np.ndarray, scale: np.ndarray) -> float:
    """The usual gaps between a column's values show how many digits were kept."""
    counts = [*data.observation_space.categories, *data.action_space.categories]
    gaps = np.zeros(len(scale))
    for i in np.flatnonzero(np.equal(counts, 0)):
        if len(steps := np.diff(np.unique(sample[:, i]))):
            gaps[i] = np.median(steps)
    return float(np.linalg.norm(gaps * scale))


def _hashed(data: Dataset, stored: str) -> tuple[np.ndarray, np.ndarray]:
    """Check a sketch of policy format 1: the smallest hashes of runs, rounded to 5 bits."""
    known, coarse = np.frombuffer(base64.b64decode(stored), "<u8"), _hashes(data, 19)
    runs = np.flatnonzero((coarse <= known[-1]) | (len(known) < SKETCH_SIZE))
    # Beside a large offset so few bits make different runs look alike, and then say nothing.
    pairs = np.unique(np.column_stack([coarse[runs], _hashes(data, 1)[runs]]), axis=0)
    hashes, counts = np.unique(pairs[:, 0], return_counts=True)
    found = np.isin(coarse[runs], known)
    clear = ~(found & np.isin(coarse[runs], hashes[counts > 1]))
    return runs[clear], found[clear]


def _hashes(data: Dataset, dropped: int) -> np.ndarray:
    """Of each run, without the last `dropped` bits of each float32."""
    rng, each = np.random.PCG64(1), np.zeros(data.steps, np.uint64)
    for array in (*data.observation_arrays, *data.action_arrays):
        factors = rng.random_raw(array[0].size) | np.uint64(1)
        for first, chunk in chunks(array):
            bits = (chunk.astype(np.float32) + np.float32(0)).view(np.uint32)  # −0 becomes 0
            rounded = (bits + 2 ** (dropped - 1)) >> dropped
            each[first : first + len(chunk)] += np.einsum("ij,j->i", rounded, factors)
    each ^= each >> np.uint64(29)
    firsts, lasts = _runs(data)
    hashes = np.zeros(len(firsts), np.uint64)
    for offset, factor in enumerate(np.random.PCG64(0).random_raw(RUN) | np.uint64(1)):
        hashes += factor * each[np.minimum(firsts + offset, lasts)]
    return hashes
