"""One episode's rows in the arrays of a runtime."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from seqrl.data.columns import DESIRED
from seqrl.data.leaves import LARGEST_VALUE
from seqrl.data.masks import flat_mask
from seqrl.data.spaces import Space
from seqrl.data.task import Task
from seqrl.data.trees import Tree
from seqrl.errors import SeqrlError
from seqrl.policy.commands import Commands, packed_goal
from seqrl.policy.runtimes import Runtime


class EpisodeBuffer:
    """It checks and copies one episode's inputs into one row of a runtime's batch.

    A step is `observe`, `draw_noise`, the runtime's own step, and then `advance`.
    """

    def __init__(
        self, runtime: Runtime, index: int, task: Task, spaces: tuple[Space, Space]
    ) -> None:
        """`spaces` are those that values arrive and leave in, which may be an environment's."""
        self.runtime, self.index, self.task = runtime, index, task
        self.observation_space, self.action_space = spaces
        self._first_choices = np.cumsum([0, *filter(None, task.action_space.categories)])[:-1]
        rows = {name: array[index] for name, array in runtime.inputs.items()}
        self._observation = rows["observation"]
        self._media = [rows[name] for name in self.observation_space.media]
        self._previous = rows.get("previous_action", np.zeros(self.action_space.size, np.float32))
        self._reward, self._legal, self._noise = map(rows.get, ("reward", "legal", "noise"))
        self._goal, self._targeted = rows.get("goal"), rows.get("targeted")

    def command(self, commands: Commands) -> None:
        self._goals: np.ndarray | None = commands.get("goal")
        for name in commands.keys() - {"goal"}:
            self.runtime.inputs[name][self.index] = commands[name]
        self._needs_reward = commands.get("targeted", True) or self.runtime.always_reads_rewards

    def set_goal(self, goal: Tree) -> None:
        self._goals = packed_goal(self.task, goal)[None]
        if self._targeted is not None:
            self._targeted[:] = 1

    def reset(self, rng: np.random.Generator) -> None:
        self.runtime.reset(self.index)
        self._previous[:] = 0
        if self._legal is not None:
            self._legal[:] = True
        self._rng, self.steps = rng, 0

    def observe(self, observation: Tree, reward: Any, applied_action: Tree, legal: Any) -> None:
        self.observation_space.pack(observation, self._observation, self._media, "observation")
        if self._reward is not None:
            self._reward[0] = _checked_reward(reward) if self.steps and self._needs_reward else 0
        self.update_goal(observation)
        if legal is not None:
            self._set_legal(flat_mask(self.action_space, legal))
        elif self._legal is not None:
            self._legal[:] = True
        if applied_action is not None and self.steps:
            applied = np.empty_like(self._previous)
            self.action_space.pack(applied_action, applied, (), "action")
            self._previous[:] = applied

    def draw_noise(self) -> None:
        if self._noise is not None:
            self._rng.standard_normal(dtype=np.float32, out=self._noise)

    def advance(self, actions: np.ndarray) -> np.ndarray:
        """Return this episode's packed action, out of the batch that the runtime gave."""
        self._previous[:] = action = actions[self.index]
        self.steps += 1
        return action

    def update_goal(self, observation: Tree) -> None:
        if self._goal is None:
            return
        if self._goals is not None:
            self._goal[:] = self._goals[min(self.steps, len(self._goals) - 1)]
        elif self._targeted is not None:
            self._goal[:] = 0
        elif isinstance(observation, Mapping) and DESIRED in observation:
            self._goal[:] = packed_goal(self.task, observation[DESIRED])
        else:
            raise SeqrlError(
                f"This policy needs a goal. Give goal= (--goal), or observations with '{DESIRED}'."
            )

    def _set_legal(self, flags: np.ndarray) -> None:
        if self._legal is None:
            raise SeqrlError("This policy has no discrete actions, so it takes no legal mask.")
        if len(flags) != len(self._legal) or not ((flags == 0) | (flags == 1)).all():
            raise SeqrlError(
                f"legal is {flags}. Give {len(self._legal)} flags, one for each choice."
            )
        if not np.logical_or.reduceat(flags, self._first_choices).all():
            raise SeqrlError("legal allows no choice that the policy knows. Allow at least one.")
        self._legal[:] = flags


def _checked_reward(reward: Any) -> float:
    if reward is None:
        raise SeqrlError(
            "This policy tracks rewards, so after the first step it needs reward=, what the "
            "previous action earned. To start a new episode, call reset()."
        )
    try:
        value = reward if isinstance(reward, float) else float(np.asarray(reward).item())
    except (TypeError, ValueError):
        value = math.nan
    if not abs(value) < LARGEST_VALUE:
        raise SeqrlError(f"reward is {reward!r:.80}. Pass one finite number.")
    return value
