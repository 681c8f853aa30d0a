"""Spikes: the few cells of a log that are faults of measurement, and would set every scale.

Distance alone does not tell a spike from a crash penalty or a bolus. A real value leaves other
marks: it recurs, it ends an episode, or the rest of its row is unusual too.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from seqrl.data.chunking import chunks
from seqrl.data.dataset import Dataset
from seqrl.data.spaces import Space
from seqrl.data.storage import allocate

FEWEST_ROWS, SAMPLE_ROWS = 30, 2000
SHARE, FEW = 0.01, 3  # spikes are at most this share of a column, or this many cells
GAP = 5.0  # the nearest spike is this many times as far from the median as any other value
FAR = 10.0  # and the typical one this many times, for each spike that there is
FLAKY = 30  # a sensor can fail often, so more spikes than this need be no further out
LASTING = 5  # steps in a row, past which high or low rewards show how an episode went
BONUS = 1000  # the most that a task is taken to pay, again and again, for some event
CHANCE = 1e-3  # of taking spikes for real values because of the rest of their rows


class Spikes(NamedTuple):
    """Those of one column."""

    role: str
    """"observation", "action" or "reward"."""
    element: int
    """Its place in the packed vector."""
    rows: np.ndarray
    heeded: bool = False
    """Of an observation: whether the action or the reward answered to them."""


def without_spikes(data: Dataset) -> Dataset:
    """The data that models learn from. If it has no spikes, it is returned as it is.

    An observation or an action holds its last sound value. A reading that was heeded must still
    stand out, so it comes to one range beyond the others. A reward belongs to its own row, and
    comes to the nearer end of the other rewards' range.
    """
    found = find_spikes(data)
    if not found:
        return data
    rewards = data.rewards
    for rows in (x.rows for x in found if x.role == "reward"):
        assert rewards is not None
        sound, rewards = np.delete(_ordinary(data, rewards), rows), rewards.copy()
        rewards[rows] = rewards[rows].clip(sound.min(), sound.max())
    return data.replace(
        observations=data.observation_space.join(_mended(data, "observation", found)),
        actions=data.action_space.join(_mended(data, "action", found)),
        rewards=rewards,
    )


def find_spikes(data: Dataset) -> list[Spikes]:
    if data.steps < FEWEST_ROWS or not (suspects := list(_suspects(data))):
        return []
    witnesses, found = Witnesses(data, [groups[0] for groups in suspects]), list[Spikes]()
    for groups in suspects:
        for group in groups:  # a real value may stand between the spikes and the rest
            if group.role == "reward" and _follows(group, found):
                found.append(group)
                break
            in_the_state, elsewhere = witnesses.marks(group)
            if not (in_the_state or (elsewhere and group.role != "observation")):
                found.append(group._replace(heeded=elsewhere))
                break
    return found


class Witnesses:
    """The rest of each row: its values, how the observation then changed, and whether it ended."""

    def __init__(self, data: Dataset, suspects: list[Spikes]) -> None:
        self.data, self.suspects = data, suspects
        self.usual = self._of(_sample(data.steps))
        self.usual.sort(0)
        self._final_rows = data.ends[data.lengths > 1] - 1

    def marks(self, group: Spikes) -> tuple[bool, bool]:
        """Whether the rows of `group` stand out in the state, and whether in the action or the
        reward. Each column is tested by Fisher's method on their ranks in it."""
        from scipy.special import gammaincc

        # Steps in a row are alike, so each run of them is one piece of evidence.
        runs = group.rows[np.diff(group.rows, prepend=-2) > 1]
        closing = len(runs) > 1 and np.isin(group.rows, self._final_rows).all()
        if group.role == "reward" and (closing or len(group.rows) > LASTING * len(runs)):
            return False, True
        own = self._of(runs[:: -(-len(runs) // SAMPLE_ROWS)])
        chances = np.ones(own.shape[1])
        for i, (usual, values) in enumerate(zip(self.usual.T, own.T, strict=True)):
            if count := len(values := values[~np.isnan(values)]):
                below = np.searchsorted(usual, values, "right")
                above = len(usual) - np.searchsorted(usual, values, "left")
                sums = -np.log((np.stack([below, above]) + 1) / (len(usual) + 1)).sum(1)
                chances[i] = 2 * gammaincc(count, sums.max())
        unusual = np.split(chances * len(chances) < CHANCE, [-1 - self.data.action_space.size])
        return bool(unusual[0].any()), bool(unusual[1].any())

    def _of(self, rows: np.ndarray) -> np.ndarray:
        """[n, ·] With NaN for every suspect: one fault can strike several columns at once."""
        data = self.data
        last = data.ends[data.episodes_of(rows)] - 1
        now, then = (self._values("observation", x) for x in (rows, np.minimum(rows + 1, last)))
        others = [self._values(role, rows) for role in ("action", "reward")]
        return np.hstack([now, then - now, (rows == last)[:, None], *others], dtype=np.float32)

    def _values(self, role: str, rows: np.ndarray) -> np.ndarray:
        data = self.data
        if role == "reward":
            rewards = np.zeros(len(rows)) if data.rewards is None else data.rewards[rows]
            values = rewards.astype(float)[:, None]
        else:
            values = (data.packed_actions if role == "action" else data.packed_observations)(rows)
        for suspect in self.suspects:
            if suspect.role == role:
                values[np.isin(rows, suspect.rows), suspect.element] = np.nan
        return values


def _follows(rewards: Spikes, others: list[Spikes]) -> bool:
    """Whether each was computed from a spike, in its own row or the next."""
    rows = np.concatenate([np.zeros(0, int), *(x.rows for x in others)])
    return bool(np.isin(rewards.rows, [rows, rows - 1]).all())


def _suspects(data: Dataset) -> Iterator[list[Spikes]]:
    """For each column that has any, the groups of rows that may be spikes, the largest first."""
    for role, most in (("observation", FLAKY), ("action", np.inf)):
        space, arrays = _part(data, role)
        for (leaf, place), array in zip(space.packed, space.vectors(arrays), strict=True):
            for column, groups in _far_groups(array, most) if leaf.kind == "box" else ():
                yield [Spikes(role, place.start + column, rows) for rows in groups]
    if data.rewards is not None:
        # Where only terminations are rewarded, they alone show what size a reward has.
        views = (_ordinary(data, data.rewards), data.rewards)[: 1 + data.terminated.any()]
        groups = [rows for x in views for _, far in _far_groups(x, np.inf) for rows in far]
        groups = [np.setdiff1d(rows, _terminations(data)) for rows in groups]
        groups = [rows for rows in groups if len(rows) and not _is_bonus(views[0], rows)]
        if groups:
            yield [Spikes("reward", 0, rows) for rows in groups]


def _is_bonus(rewards: np.ndarray, rows: np.ndarray) -> bool:
    """Whether one amount of a usual size is paid on several occasions. Faults differ."""
    own, others = rewards[rows].astype(float), np.delete(rewards, rows).astype(float)
    occasions = np.count_nonzero(np.diff(rows, prepend=-2) > 1)
    alike = np.ptp(own) <= 2 * np.ptp(others)
    return bool(occasions >= FEW and alike and abs(own).min() <= BONUS + abs(others).max())


def _terminations(data: Dataset) -> np.ndarray:
    """The rows whose reward may be of any size: a crash or a success, after other steps."""
    return data.ends[data.terminated & (data.lengths > 1)] - 1


def _ordinary(data: Dataset, rewards: np.ndarray) -> np.ndarray:
    """[N] With the median in place of what terminations earned."""
    rewards = rewards.copy()
    rewards[_terminations(data)] = _median(rewards[_sample(data.steps)])
    return rewards


def _far_groups(array: np.ndarray, most: float) -> Iterator[tuple[int, list[np.ndarray]]]:
    """Each column with groups of rows that lie far from all others, the largest group first."""
    sample = array[_sample(len(array))].reshape(-1, array[0].size).astype(float)
    medians = _median(sample)
    # Nine values in ten are this near the median. Most columns are cleared by that alone.
    reaches = np.sort(np.abs(sample - medians), axis=0)[len(sample) * 9 // 10 - 1]
    low, high, doubtful = medians - FAR * reaches, medians + FAR * reaches, np.zeros(len(medians))
    for _, chunk in chunks(array):
        columns = np.ascontiguousarray(chunk.T)  # NumPy reduces fastest along rows
        doubtful += (columns.min(1) < low) | (columns.max(1) > high)
    for i in np.flatnonzero(doubtful).tolist():
        if groups := _beyond_gaps(_column(array, i), medians[i], reaches[i], most):
            yield i, groups


def _beyond_gaps(values: np.ndarray, median: float, reach: float, most: float) -> list[np.ndarray]:
    distances = np.abs(values - median)
    rows, varied = np.flatnonzero(distances > reach), int(np.count_nonzero(distances))
    # In a column that is mostly one value, all others are far. Spikes are few among those too.
    limit = min(max(FEW, int(SHARE * len(values))), varied // 4)
    if varied <= FEW and median and (values[rows] % 1).all():
        # A constant has only its own size to go by. Whole numbers beside it are a program's.
        limit, reach = varied, abs(median)
    rows = rows[np.argsort(-distances[rows])[: limit + 1]]
    far = np.append(distances[rows], reach)[: limit + 1]
    counts = np.arange(1, len(far))
    apart = far[:-1] > GAP * far[1:]
    apart &= far[(counts - 1) // 2] > FAR * np.minimum(counts, most) * far[1:]
    return [np.sort(rows[:count]) for count in counts[apart][::-1]]


def _mended(data: Dataset, role: str, found: list[Spikes]) -> list[np.ndarray]:
    """The arrays of `role`. Only those with spikes are copied."""
    space, logged = _part(data, role)
    vectors = space.vectors(range(len(logged)))
    arrays, firsts = list(logged), np.array([place.start for _, place in space.packed])
    for _, element, rows, heeded in (x for x in found if x.role == role):
        owner = int(np.searchsorted(firsts, element, "right")) - 1
        if arrays[i := vectors[owner]] is logged[i]:
            arrays[i] = allocate(logged[i].shape, logged[i].dtype)
            arrays[i][:] = logged[i]
        column = _column(arrays[i], element - firsts[owner])
        readings = column[rows].astype(float)
        column[rows] = column[_sound_rows(data, rows)]
        if heeded:
            low, high = float(column.min()), float(column.max())
            column[rows] = readings.clip(2 * low - high, 2 * high - low)
    return arrays


def _sound_rows(data: Dataset, rows: np.ndarray) -> np.ndarray:
    """For each of `rows`, the last that is not one of them or, as an episode starts, the next."""
    runs = rows - np.arange(len(rows))  # the same along a run, and rising from run to run
    before = rows[np.searchsorted(runs, runs, "left")] - 1
    after = rows[np.searchsorted(runs, runs, "right") - 1] + 1
    held = (before >= data.starts[data.episodes_of(rows)]) | (after == data.steps)
    return np.where(held, before, after)


def _part(data: Dataset, role: str) -> tuple[Space, list[np.ndarray]]:
    if role == "action":
        return data.action_space, data.action_arrays
    return data.observation_space, data.observation_arrays


def _column(array: np.ndarray, element: int) -> np.ndarray:
    """[N] A view of one element of every row."""
    place: Any = (slice(None), *np.unravel_index(element, array.shape[1:]))
    return array[place]


def _median(sample: np.ndarray) -> np.ndarray:
    """A value that occurs, so that a column that is mostly one value has distances of zero."""
    return np.sort(sample, axis=0)[len(sample) // 2]


def _sample(steps: int) -> np.ndarray:
    """Random rows, since even strides could fall in step with the episodes."""
    if steps <= SAMPLE_ROWS:
        return np.arange(steps)
    return np.sort(np.random.default_rng(0).integers(steps, size=SAMPLE_ROWS))
