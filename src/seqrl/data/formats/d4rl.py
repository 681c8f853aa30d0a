"""D4RL, and any other HDF5 file."""

import re

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.formats import hdf5
from seqrl.data.formats.evidence import gather_flags
from seqrl.data.formats.flat import length, split_rows
from seqrl.data.formats.groups import read_fields, read_group
from seqrl.data.formats.members import Fields, find_fields, has_actions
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
    if not has_actions(file):
        return read_group(source, file)
    fields = find_fields(source, file)
    infos = infos if isinstance(infos := file.get("infos"), hdf5.Group) else {}
    name = source.path.name.lower()
    shapes = [getattr(fields[x], "shape", ()) for x in ("observations", "actions")]
    sizes = tuple(n for shape in shapes for n in shape[1:])
    if re.match("ant_?maze", name) or ("goal" in infos and sizes == ANTMAZE_SIZES):
        return _antmaze(source, fields)
    if name.startswith("maze2d") or ("goal" in infos and sizes == MAZE2D_SIZES):
        return _maze2d(source, fields)
    # D4RL's own generators saved the simulator's state. Later recordings of its tasks do not.
    original = "qpos" in infos
    for task, (task_sizes, env_id) in TASKS.items():
        known = KNOWN_TASKS[task]
        if sizes == task_sizes and (name.startswith(task) or (known.adroit and original)):
            published = original or re.search(r"-v\d", name)
            return _limited(source, fields, known.horizon).replace(
                env_id=env_id if published else None, d4rl_rewards=known.adroit and original
            )
    return read_fields(source, fields)


def _limited(source: Source, fields: Fields, horizon: int) -> Dataset:
    """Where only terminations are marked, every `horizon`-th row since one is a time limit."""
    evidence = gather_flags(source, fields, length(fields["actions"]))
    unmarked = not fields.keys() & {"next_observations", "ids", "counters"}
    if unmarked and evidence.flags and evidence.flags.keys() <= {"terminations", "dones"}:
        rows = np.arange(evidence.rows)
        starts = np.maximum.accumulate(np.where(np.roll(evidence.flagged(), 1), rows, 0))
        evidence.add("truncations", "timeouts", (rows - starts + 1) % horizon == 0)
        source.note(f"Nothing marks time limits, so episodes are cut after {horizon:,} steps.")
    return split_rows(source, fields, evidence, horizon=horizon)


def _antmaze(source: Source, fields: Fields) -> Dataset:
    if "truncations" in fields:  # the first generator had none, and ended episodes with terminals
        fields.pop("terminations", None)
        source.note(
            "AntMaze: terminals only mean 'near the goal', so episodes are split on timeouts alone."
        )
    return read_fields(source, fields)


def _maze2d(source: Source, fields: Fields) -> Dataset:
    if "terminations" in fields:
        fields.setdefault("truncations", fields.pop("terminations"))
    if "rewards" in fields and not source.options.reward_next_row:
        rewards = source.load(fields["rewards"], "rewards")
        fields["rewards"] = np.concatenate([rewards[1:], rewards[-1:]])
    source.note(
        "Maze2D: one unbroken trajectory, cut where a goal was reached. Its rewards describe the "
        "current position, so each is moved back to the action that led there."
    )
    return split_rows(source, fields)
