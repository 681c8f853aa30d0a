"""D4RL, and any other HDF5 file of flat arrays."""

import re
from typing import Any

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.formats import hdf5
from seqrl.data.formats.episodes import noted
from seqrl.data.formats.flat import load_fields, split_rows
from seqrl.data.formats.source import Source
from seqrl.data.known_tasks import KNOWN_TASKS

# Each task's numbers of observations and actions, and the environment that stands in for it.
TASKS = {
    "hopper": ((11, 3), "Hopper-v4"),
    "walker2d": ((17, 6), "Walker2d-v4"),
    "halfcheetah": ((17, 6), "HalfCheetah-v4"),
    "ant": ((111, 8), None),
    "pen": ((45, 24), "AdroitHandPen-v1"),
    "door": ((39, 28), "AdroitHandDoor-v1"),
    "hammer": ((46, 26), "AdroitHandHammer-v1"),
    "relocate": ((39, 30), "AdroitHandRelocate-v1"),
}
ANTMAZE_SIZES = (29, 8)
MAZE2D_SIZES = (4, 2)

recognises = hdf5.is_hdf5


def read(source: Source) -> Dataset:
    file = hdf5.root(source)
    fields = load_fields(source, file)
    infos = infos if isinstance(infos := file.get("infos"), hdf5.Group) else {}
    name = source.path.name.lower()
    sizes = tuple(n for x in ("observations", "actions") for n in np.shape(fields[x])[1:])
    if re.match("ant_?maze", name) or ("goal" in infos and sizes == ANTMAZE_SIZES):
        return _antmaze(source, fields)
    if name.startswith("maze2d") or ("goal" in infos and sizes == MAZE2D_SIZES):
        return _maze2d(source, fields)
    # D4RL's own generators saved the simulator's state. Later recordings of its tasks do not.
    original = "qpos" in infos
    for task, (task_sizes, env_id) in TASKS.items():
        known = KNOWN_TASKS[task]
        if sizes == task_sizes and (name.startswith(task) or (known.adroit and original)):
            data = split_rows(source, fields, known.horizon)
            published = original or re.search(r"-v\d", name)
            return data.replace(
                env_id=env_id if published else None, d4rl_rewards=known.adroit and original
            )
    return split_rows(source, fields)


def _antmaze(source: Source, fields: dict[str, Any]) -> Dataset:
    if "truncations" not in fields:
        return split_rows(source, fields)  # the first generator ended episodes with terminals
    fields.pop("terminations", None)
    return noted(
        split_rows(source, fields),
        "AntMaze: terminals only mean 'near the goal', so episodes are split on timeouts alone.",
    )


def _maze2d(source: Source, fields: dict[str, Any]) -> Dataset:
    if "terminations" in fields:
        fields.setdefault("truncations", fields.pop("terminations"))
    if "rewards" in fields:
        fields["rewards"] = np.concatenate([fields["rewards"][1:], fields["rewards"][-1:]])
    return noted(
        split_rows(source, fields),
        "Maze2D: one unbroken trajectory, cut where a goal was reached. Its rewards describe the "
        "current position, so each is moved back to the action that led there.",
    )
