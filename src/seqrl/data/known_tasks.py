"""Facts about the D4RL tasks, used for normalised scores and the paper presets only."""

import re
from typing import NamedTuple

from seqrl.errors import SeqrlError


class KnownTask(NamedTuple):
    name: str
    env_pattern: str
    random_return: float
    expert_return: float
    horizon: int
    paper_target: float | None = None
    """The return that the SlimDT paper asks for, from its Table 4."""

    @property
    def adroit(self) -> bool:
        return self.env_pattern.startswith("Adroit")


# Gymnasium's mazes and kitchen are absent on purpose: their physics and goals are not D4RL's.
KNOWN_TASKS = {
    task.name: task
    for task in (
        KnownTask("hopper", r"Hopper-v\d", -20.272305, 3234.3, 1000, 7200),
        KnownTask("walker2d", r"Walker2d-v\d", 1.629008, 4592.3, 1000, 5000),
        KnownTask("halfcheetah", r"HalfCheetah-v\d", -280.178953, 12135.0, 1000, 12000),
        KnownTask("ant", r"Ant-v\d", -325.6, 3879.7, 1000),
        KnownTask("pen", r"AdroitHandPen-v\d", 96.262799, 3076.833102, 100, 10000),
        KnownTask("door", r"AdroitHandDoor-v\d", -56.512833, 2880.569309, 200, 6000),
        KnownTask("hammer", r"AdroitHandHammer-v\d", -274.856578, 12794.134825, 200, 30000),
        KnownTask("relocate", r"AdroitHandRelocate-v\d", -6.425911, 4233.877798, 200),
    )
}


def task_of_env(env_id: str) -> KnownTask | None:
    return next((t for t in KNOWN_TASKS.values() if re.fullmatch(t.env_pattern, env_id)), None)


def check_known(task: str | None) -> None:
    if task is not None and task not in KNOWN_TASKS:
        raise SeqrlError(f"The paper has no task '{task}'. Choose from {', '.join(KNOWN_TASKS)}.")
