"""Formats that store each episode apart: joining those end to end."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from seqrl.data.boundaries import Evidence
from seqrl.data.formats.evidence import gather_flags
from seqrl.data.formats.flat import SEEN, row_fields
from seqrl.data.formats.members import OPTIONAL, Fields
from seqrl.data.formats.source import Source
from seqrl.data.trees import Key, Tree, dotted, nest, walk
from seqrl.errors import SeqrlError


def join_episodes(
    source: Source, lengths: Sequence[int], episodes: Iterable[Fields], only_ids: bool = False
) -> tuple[Fields, Evidence]:
    """Read one episode at a time into arrays that are allocated once, for `flat.split_rows`.

    An episode's observations may have one row more than its actions, which is then the final
    observation. `only_ids` says that flags inside an episode do not end it.
    """
    if not any(lengths):
        raise SeqrlError("It holds no steps. Give a dataset with at least one episode.")
    if empty := sum(not x for x in lengths):
        source.note(f"Episodes with no steps are left out: {empty:,}.")
    steps, finals = _Rows(source, sum(lengths)), _Rows(source, len(lengths) - empty)
    evidence = Evidence(steps.rows, only_ids=only_ids)
    for number, (count, episode) in enumerate(zip(lengths, episodes, strict=True)):
        if count:
            last = steps.append(dict(walk(row_fields(episode, count))), count, number)
            if last := last or dict(walk(episode.get("final_observations", ()), ("observations",))):
                finals.append(last, 1, number)
            own = gather_flags(source, episode, count, number)
            evidence.padded |= own.padded
            for kind, flags in own.flags.items():
                if kind not in evidence.flags:
                    evidence.flags[kind] = np.full(steps.rows, kind == "continues")
                evidence.flags[kind][steps.filled - count : steps.filled] = flags
    evidence.ids = ids = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    evidence.locate = lambda row: f"episode {ids[row]}, step {row - ids.searchsorted(ids[row])}"
    fields = steps.tree()
    if finals.filled == finals.rows:
        fields["final_observations"] = finals.tree()["observations"]
    return fields, evidence


class _Rows:
    """Arrays that are filled from the top. A spare row lets T + 1 rows be read in one call."""

    def __init__(self, source: Source, rows: int) -> None:
        self.source, self.rows, self.filled = source, rows, 0
        self.arrays: dict[tuple[Key, ...], np.ndarray] = {}

    def append(
        self, parts: dict[tuple[Key, ...], Any], count: int, episode: int
    ) -> dict[tuple[Key, ...], np.ndarray]:
        """Add `count` rows to each array, and return the observations that came after them."""
        for path in parts.keys() ^ self.arrays.keys() if self.arrays else ():
            if path[0] in OPTIONAL:  # of no use unless every episode has it
                parts.pop(path, None)
                self.arrays.pop(path, None)
        if self.arrays and (odd := parts.keys() ^ self.arrays.keys()):
            raise SeqrlError(
                f"Only one of episode {episode} and the first has {dotted(*odd.pop())}. Give every "
                "episode the same fields."
            )
        beyond = {}
        for path, part in parts.items():
            rows = part.shape[0] if part.shape else 0
            if rows != count and not (rows == count + 1 and path[0] in SEEN):
                raise SeqrlError(
                    f"{dotted(*path)} has {rows} rows in episode {episode}, which has {count} "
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
        array, name = self.arrays.get(path), dotted(*path)
        if array is None:
            array = self.source.allocate((self.rows + 1, *part.shape[1:]), part.dtype, name)
        elif array.shape[1:] != part.shape[1:]:
            raise SeqrlError(
                f"Rows of {name} have shape {part.shape[1:]} in episode {episode}, but "
                f"{array.shape[1:]} before it. Give every episode the same shapes."
            )
        elif not np.can_cast(part.dtype, array.dtype):
            # For instance, the first episode's rewards happened to be whole numbers.
            narrow, dtype = array, np.result_type(part.dtype, array.dtype)
            array = self.source.allocate(narrow.shape, dtype, name)
            array[: self.filled] = narrow[: self.filled]
        self.arrays[path] = array
        return array
