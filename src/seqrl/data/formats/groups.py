"""A group of arrays in any layout: flat, stacked, or with a group for each episode."""

import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.fields import flags_among, name_of
from seqrl.data.formats.episodes import join_episodes
from seqrl.data.formats.flat import length, row_fields, split_rows
from seqrl.data.formats.members import Fields, find_fields, has_actions
from seqrl.data.formats.source import Source
from seqrl.data.formats.stacked import ENDING, unstacked
from seqrl.data.naming import natural_order
from seqrl.data.trees import mapped, walk

DEEPEST = 2  # as in episodes/0, which also bounds a file whose groups hold each other


def read_group(source: Source, group: Mapping[str, Any]) -> Dataset:
    if has_actions(group) or not (found := _episode_groups(source, group, DEEPEST)):
        return read_fields(source, find_fields(source, group))
    if len(found) == 1 and (stack := unstacked(source, find_fields(source, found[0]), listed=True)):
        return read_episodes(source, stack)  # the group only wraps the whole log
    # Each is opened twice, since HDF5 takes kilobytes of memory for every open array.
    lengths = [length(find_fields(source, x)["actions"]) for x in found]
    episodes = (find_fields(source, _with_attributes(x)) for x in found)
    return split_rows(source, *join_episodes(source, lengths, episodes))


def read_fields(source: Source, fields: Fields) -> Dataset:
    if episodes := unstacked(source, fields):
        return read_episodes(source, episodes)
    return split_rows(source, _filled_part(source, fields))


def read_episodes(source: Source, episodes: Sequence[Fields]) -> Dataset:
    lengths = [length(x["actions"]) for x in episodes]
    return split_rows(source, *join_episodes(source, lengths, episodes))


def _filled_part(source: Source, fields: Fields) -> Fields:
    """Without the rows of zeros that a replay buffer was allocated with, and never filled."""
    rows = length(fields["actions"])
    fields = fields | source.load_all(row_fields(fields, rows))
    by_row = [x for _, x in walk(row_fields(fields, rows)) if x.shape[:1] == (rows,)]
    numbers = [x for x in by_row if x.dtype.kind in "biuf"]
    seen = next(walk(fields["observations"]))[1]
    numeric_rows = seen.shape[:1] == (rows,) and seen.dtype.kind not in "SU"
    if source.options.continuing or rows < 3 or not numeric_rows:
        return fields
    if any(x[-2:].any() for x in numbers):
        return fields
    used = seen.reshape(rows, -1).any(1)
    count = rows - int(used[::-1].argmax())
    if not used[:count].all():  # zero is a state like any other here
        return fields
    fields = source.load_all(fields)
    flags = (x for kind in ENDING for _, x in walk(fields.get(kind, ())))
    if any(x.shape[:1] == (rows,) and x[count:].any() for x in (*flags, *numbers)):
        return fields
    source.note(f"The last {rows - count:,} rows hold only zeros, and are no steps.")
    return mapped(lambda x: x[:count] if x.shape[:1] == (rows,) else x, fields)


def _columns(source: Source, member: Any) -> Any:
    """An array of records as a group of its fields."""
    dtype = getattr(member, "dtype", None)
    if dtype is None or dtype.hasobject or not name_of("actions", dtype.names or ()):
        return member
    source.spend(math.prod(member.shape) * dtype.itemsize)
    member.read_into(records := np.empty(member.shape, dtype))
    return {name: np.ascontiguousarray(records[name]) for name in dtype.names}


def _episode_groups(
    source: Source, group: Mapping[str, Any], depth: int
) -> list[Mapping[str, Any]]:
    found = []
    for name in sorted(group, key=natural_order):
        if has_actions(member := _columns(source, group[name])):
            found.append(member)
        elif isinstance(member, Mapping) and depth > 1:
            found += _episode_groups(source, member, depth - 1)
    return found


def _with_attributes(group: Any) -> Mapping[str, Any]:
    """An HDF5 group may say in an attribute how its episode ended."""
    attributes = getattr(group, "attributes", {})
    flags = {x: np.asarray(attributes[x]) for x in flags_among(attributes, loosely=False)}
    return ChainMap(group, flags)
