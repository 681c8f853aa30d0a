"""d3rlpy 2.x, with arrays for each episode, and 1.x, which is flat."""

from itertools import count, takewhile
from typing import Any

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.formats import hdf5
from seqrl.data.formats.episodes import join_episodes, length
from seqrl.data.formats.flat import load_fields, split_rows
from seqrl.data.formats.source import Source


def recognises(source: Source) -> bool:
    if not hdf5.is_hdf5(source):
        return False
    file = hdf5.root(source)
    return "discrete_action" in file or ("columns" in file and "num_episodes" in file)


def read(source: Source) -> Dataset:
    file = hdf5.root(source)
    if "discrete_action" in file:
        fields = load_fields(source, file)
        dtype = np.int64 if file["discrete_action"].value() else np.float32
        if fields["actions"].dtype.kind != np.dtype(dtype).kind:
            fields["actions"] = fields["actions"].astype(dtype)
        return split_rows(source, fields)
    numbers = range(int(file["num_episodes"].value()))
    lengths = [length(_member(file, f"actions_{i}")) for i in numbers]
    episodes = (
        {
            "observations": _member(file, f"observations_{i}"),
            "actions": _member(file, f"actions_{i}"),
            "rewards": file[f"rewards_{i}"],
            "terminations": file[f"terminated_{i}"],
        }
        for i in numbers
    )
    return join_episodes(source, lengths, episodes)


def _member(file: hdf5.Group, name: str) -> Any:
    """An array, or the tuple whose items are `name`_0, `name`_1, ..."""
    if f"{name}_0" not in file:
        return file[name]
    return tuple(file[x] for x in takewhile(file.__contains__, (f"{name}_{j}" for j in count())))
