"""robomimic and Isaac Lab: a group for each demonstration."""

from typing import Any

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.fields import name_of
from seqrl.data.formats import hdf5
from seqrl.data.formats.episodes import join_episodes
from seqrl.data.formats.flat import length, split_rows
from seqrl.data.formats.members import Fields, find_fields
from seqrl.data.formats.source import Source
from seqrl.data.trees import mapped
from seqrl.errors import SeqrlError


def recognises(source: Source) -> bool:
    demos = hdf5.root(source).get("data") if hdf5.is_hdf5(source) else None
    return isinstance(demos, hdf5.Group) and bool(demos.numbered("demo_"))


def read(source: Source) -> Dataset:
    file = hdf5.root(source)
    demos = file["data"]
    names = demos.numbered("demo_")
    lengths = [length(demos[name]["actions"]) for name in names]
    episodes = (_episode(source, demos[name]) for name in names)
    if "mask" in file:
        source.note(f"All demos are read, whatever their split ({', '.join(file['mask'])}).")
    return split_rows(source, *join_episodes(source, lengths, episodes, only_ids=True))


def _episode(source: Source, demo: hdf5.Group) -> Fields:
    if name_of("observations", set(demo) - {"states"}) is None:
        raise SeqrlError(
            "Its demos have no 'obs', and 'states' is the simulator's state, not an observation. "
            "Extract observations first, with robomimic's dataset_states_to_obs.py."
        )
    fields = find_fields(source, demo)

    def last(array: Any) -> np.ndarray:
        return source.load(array, "a demo")[-1:]

    if "next_observations" in fields:
        fields["final_observations"] = mapped(last, fields.pop("next_observations"))
    if "success" in demo.attributes:
        fields["terminations"] = {"success": np.asarray(demo.attributes["success"], bool)}
    elif "dones" in demo and "rewards" in fields:
        # `dones` may be set on every demo's last step. Only with a reward does it mean success.
        done, reward = (last(x).item() for x in (demo["dones"], fields["rewards"]))
        fields["terminations"] = {"dones": np.asarray(done != 0 and reward > 0)}
    return fields
