"""A group of arrays in any layout: flat, stacked, or with a group for each episode."""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.fields import flags_among
from seqrl.data.formats.episodes import join_episodes
from seqrl.data.formats.flat import length, split_rows
from seqrl.data.formats.members import Fields, find_fields, has_actions, in_order
from seqrl.data.formats.source import Source
from seqrl.data.formats.stacked import unstacked

DEEPEST = 2  # as in episodes/0, which also bounds a file whose groups hold each other


def read_group(source: Source, group: Mapping[str, Any]) -> Dataset:
    if has_actions(group) or not (found := _episode_groups(group, DEEPEST)):
        return read_fields(source, find_fields(source, group))
    # Each is opened twice, since HDF5 takes kilobytes of memory for every open array.
    lengths = [length(find_fields(source, x)["actions"]) for x in found]
    episodes = (find_fields(source, _with_attributes(x)) for x in found)
    return split_rows(source, *join_episodes(source, lengths, episodes))


def read_fields(source: Source, fields: Fields) -> Dataset:
    episodes = unstacked(source, fields)
    return read_episodes(source, episodes) if episodes else split_rows(source, fields)


def read_episodes(source: Source, episodes: Sequence[Fields]) -> Dataset:
    lengths = [length(x["actions"]) for x in episodes]
    return split_rows(source, *join_episodes(source, lengths, episodes))


def _episode_groups(group: Mapping[str, Any], depth: int) -> list[Mapping[str, Any]]:
    found = []
    for name in in_order(group):
        if has_actions(member := group[name]):
            found.append(member)
        elif isinstance(member, Mapping) and depth > 1:
            found += _episode_groups(member, depth - 1)
    return found


def _with_attributes(group: Any) -> Mapping[str, Any]:
    """An HDF5 group may say in an attribute how its episode ended."""
    attributes = getattr(group, "attributes", {})
    flags = {x: np.asarray(attributes[x]) for x in flags_among(attributes, loosely=False)}
    return ChainMap(group, flags)
