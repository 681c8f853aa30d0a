"""d3rlpy 2.x, with arrays for each episode, and 1.x, which is flat."""

from itertools import count, takewhile
from typing import Any

import numpy as np

from seqrl.data.chunking import chunks
from seqrl.data.dataset import Dataset
from seqrl.data.formats import hdf5
from seqrl.data.formats.episodes import join_episodes
from seqrl.data.formats.evidence import gather_flags
from seqrl.data.formats.flat import length, split_rows
from seqrl.data.formats.members import find_fields
from seqrl.data.formats.source import Source
from seqrl.data.leaves import MAX_CATEGORIES


def recognises(source: Source) -> bool:
    if not hdf5.is_hdf5(source):
        return False
    file = hdf5.root(source)
    return "discrete_action" in file or ("columns" in file and "num_episodes" in file)


def read(source: Source) -> Dataset:
    file = hdf5.root(source)
    if "discrete_action" in file:
        return _first_version(source, file)
    numbers = range(int(file["num_episodes"].value()))
    lengths = [length(_member(file, f"actions_{i}")) for i in numbers]
    episodes = (
        {
            "observations": _member(file, f"observations_{i}"),
            "actions": _member(file, f"actions_{i}"),
            "rewards": file[f"rewards_{i}"],
            "terminations": {"terminated": file[f"terminated_{i}"]},
        }
        for i in numbers
    )
    fields, evidence = join_episodes(source, lengths, episodes, only_ids=True)
    if _are_categories(fields["actions"]):
        fields["actions"] = fields["actions"].astype(np.int64)
    return split_rows(source, fields, evidence)


def _are_categories(actions: Any) -> bool:
    """The file does not say. As in d3rlpy's `detect_action_space`, whole values decide."""
    floats = isinstance(actions, np.ndarray) and actions.dtype.kind == "f"
    whole = floats and all((x == np.floor(x)).all() for _, x in chunks(actions))
    return bool(whole and np.ptp(actions) < MAX_CATEGORIES)


def _first_version(source: Source, file: hdf5.Group) -> Dataset:
    fields = find_fields(source, file)
    actions = source.load(fields["actions"], "actions")
    dtype = np.dtype(np.int64 if file["discrete_action"].value() else np.float32)
    fields["actions"] = actions if actions.dtype.kind == dtype.kind else actions.astype(dtype)
    evidence = gather_flags(source, fields, len(actions))
    if (last := evidence.flags.get("endings")) is not None:  # `terminals` may also be set earlier
        evidence.ids, evidence.only_ids = np.cumsum(last) - last, True
    return split_rows(source, fields, evidence)


def _member(file: hdf5.Group, name: str) -> Any:
    """An array, or the tuple whose items are `name`_0, `name`_1, ..."""
    if f"{name}_0" not in file:
        return file[name]
    return tuple(file[x] for x in takewhile(file.__contains__, (f"{name}_{j}" for j in count())))
