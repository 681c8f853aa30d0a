"""Formats that store each episode apart: joining those end to end."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.formats.source import Source
from seqrl.data.spaces import Key, Tree, nest, walk
from seqrl.errors import SeqrlError

STEP_FIELDS = ("observations", "actions", "rewards", "legal_actions")
MAY_INCLUDE_THE_END = ("observations", "legal_actions")


def length(tree: Tree) -> int:
    """The number of rows in the first array of `tree`."""
    return int(next(walk(tree))[1].shape[0])


def join_episodes(
    source: Source, lengths: Sequence[int], episodes: Iterable[Mapping[str, Any]], **declared: Any
) -> Dataset:
    """Read one episode at a time into arrays that are allocated once.

    An episode maps the fields of `keys.SYNONYMS` to arrays, in memory or `Stored`. Its
    observations may have one row more than its actions, which is then the final observation.
    `declared` holds the spaces and the horizon, for `Dataset.from_arrays`.
    """
    if not any(lengths):
        raise SeqrlError("It holds no steps. Give a dataset with at least one episode.")
    ends = np.cumsum([x for x in lengths if x])
    steps, finals = _Rows(source, sum(lengths)), _Rows(source, len(ends))
    terminated = []
    for number, (count, episode) in enumerate(zip(lengths, episodes, strict=True)):
        if count:
            parts = {field: episode[field] for field in STEP_FIELDS if field in episode}
            last = steps.append(dict(walk(parts)), count, number)
            if "next_observations" in episode:
                after = walk(episode["next_observations"], ("observations",))
                last = {path: source.load(x, "next_observations")[-1:] for path, x in after}
            if last:
                finals.append(last, 1, number)
            terminated.append(_terminated(source, episode))
    flags = np.zeros((2, steps.filled), bool)
    flags[:, ends - 1] = terminated, np.logical_not(terminated)
    complete = finals.filled == len(ends)
    data = Dataset.from_arrays(
        **steps.tree(),
        terminations=flags[0],
        truncations=flags[1],
        final_observations=finals.tree()["observations"] if complete else None,
        continuing=source.continuing,
        **declared,
    )
    empty = len(lengths) - len(ends)
    return noted(data, f"Episodes with no steps are left out: {empty:,}.") if empty else data


def noted(data: Dataset, *notes: str) -> Dataset:
    return data.replace(notes=(*notes, *data.notes))


def _terminated(source: Source, episode: Mapping[str, Any]) -> bool:
    def last(field: str) -> bool:
        return field in episode and bool(source.load(episode[field], field).ravel()[-1])

    if "terminations" in episode:
        return last("terminations")
    return last("endings") and not last("truncations")


class _Rows:
    """Arrays that are filled from the top. A spare row lets T + 1 rows be read in one call."""

    def __init__(self, source: Source, rows: int) -> None:
        self.source, self.rows, self.filled = source, rows, 0
        self.arrays: dict[tuple[Key, ...], np.ndarray] = {}

    def append(
        self, parts: Mapping[tuple[Key, ...], Any], count: int, episode: int
    ) -> dict[tuple[Key, ...], np.ndarray]:
        """Add `count` rows to each array, and return the observations that came after them."""
        if self.arrays and (odd := parts.keys() ^ self.arrays.keys()):
            raise SeqrlError(
                f"Only one of episode {episode} and the first has {_title(odd.pop())}. Give every "
                "episode the same fields."
            )
        beyond = {}
        for path, part in parts.items():
            rows = part.shape[0] if part.shape else 0
            if rows != count and not (rows == count + 1 and path[0] in MAY_INCLUDE_THE_END):
                raise SeqrlError(
                    f"{_title(path)} has {rows} rows in episode {episode}, which has {count} "
                    "steps. Give each array one row a step."
                )
            out = self._fitting(path, part, episode)[self.filled : self.filled + rows]
            if isinstance(part, np.ndarray):
                out[...] = part
            else:
                part.read_into(out)
            if rows > count and path[0] == "observations":
                beyond[path] = out[count:]
        self.filled += count
        return beyond

    def tree(self) -> Tree:
        return nest({path: array[:-1] for path, array in self.arrays.items()})

    def _fitting(self, path: tuple[Key, ...], part: Any, episode: int) -> np.ndarray:
        array = self.arrays.get(path)
        if array is None:
            array = self.source.allocate((self.rows + 1, *part.shape[1:]), part.dtype, _title(path))
        elif array.shape[1:] != part.shape[1:]:
            raise SeqrlError(
                f"Rows of {_title(path)} have shape {part.shape[1:]} in episode {episode}, but "
                f"{array.shape[1:]} before it. Give every episode the same shapes."
            )
        elif not np.can_cast(part.dtype, array.dtype):
            # For instance, the first episode's rewards happened to be whole numbers.
            narrow, dtype = array, np.result_type(part.dtype, array.dtype)
            array = self.source.allocate(narrow.shape, dtype, _title(path))
            array[: self.filled] = narrow[: self.filled]
        self.arrays[path] = array
        return array


def _title(path: tuple[Key, ...]) -> str:
    return ".".join(map(str, path))
