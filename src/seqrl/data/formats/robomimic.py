"""robomimic and Isaac Lab: a group for each demonstration."""

from typing import Any

from seqrl.data.dataset import Dataset
from seqrl.data.formats import hdf5, keys
from seqrl.data.formats.episodes import join_episodes, length, noted
from seqrl.data.formats.source import Source
from seqrl.errors import SeqrlError


def recognises(source: Source) -> bool:
    demos = hdf5.root(source).get("data") if hdf5.is_hdf5(source) else None
    return isinstance(demos, hdf5.Group) and bool(demos.numbered("demo_"))


def read(source: Source) -> Dataset:
    file = hdf5.root(source)
    demos = file["data"]
    names = demos.numbered("demo_")
    lengths = [length(demos[name]["actions"]) for name in names]
    data = join_episodes(source, lengths, (_episode(source, demos[name]) for name in names))
    if "mask" in file:
        data = noted(data, f"All demos are read, whatever their split ({', '.join(file['mask'])}).")
    return data


def _episode(source: Source, demo: hdf5.Group) -> dict[str, Any]:
    if "obs" not in demo:
        raise SeqrlError(
            "Its demos have no 'obs', and 'states' is the simulator's state, not an observation. "
            "Extract observations first, with robomimic's dataset_states_to_obs.py."
        )
    fields = keys.fields(demo)
    if "success" in demo.attributes:
        fields["terminations"] = demo.attributes["success"].reshape(1)
    elif "endings" in fields and "rewards" in fields:
        # `dones` may be set on every demo's last step. Only with a reward does it mean success.
        last = [source.load(fields[field], field)[-1:] for field in ("endings", "rewards")]
        fields["terminations"] = (last[0] != 0) & (last[1] > 0)
    return fields
