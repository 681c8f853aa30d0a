"""Acting in raw units: one episode at a time for users, or many side by side for rollouts."""

import math
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from seqrl.data.columns import DESIRED
from seqrl.data.masks import flat_mask
from seqrl.data.spaces import LARGEST_VALUE, Space, Tree
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.policy.request import Commands, packed_goal
from seqrl.policy.runtimes import Runtime


class Plan(NamedTuple):
    """The future that a planner intends, in raw units."""

    steps: np.ndarray
    """[H] How many steps ahead each row is. The present is 0."""
    observations: Tree
    """[H, ...] Laid out as in a dataset."""
    actions: Tree | None
    """[H, ...] The action at each row. None for a method that plans states alone."""


class Slot:
    """One episode's place in a runtime's batch. It checks and copies all that goes in."""

    def __init__(
        self,
        runtime: Runtime,
        index: int,
        task: Task,
        spaces: tuple[Space, Space],
        commands: Commands,
    ) -> None:
        """`spaces` are those that values arrive and leave in, which may be an environment's."""
        self.runtime, self.index, self.task, (self.seen, self.chosen) = runtime, index, task, spaces
        self._first_choices = np.cumsum([0, *filter(None, task.action_space.categories)])[:-1]
        rows = {name: array[index] for name, array in runtime.inputs.items()}
        self._observation = rows["observation"]
        self._media = [rows[name] for name in self.seen.media]
        self._previous = rows.get("previous_action", np.zeros(self.chosen.size, np.float32))
        self._reward, self._legal, self._noise = map(rows.get, ("reward", "legal", "noise"))
        self._goal, self._targeted = rows.get("goal"), rows.get("targeted")
        self.ask(commands)

    def ask(self, commands: Commands) -> None:
        self._goals: np.ndarray | None = commands.get("goal")
        for name in commands.keys() - {"goal"}:
            self.runtime.inputs[name][self.index] = commands[name]
        self._needs_reward = self._reward is not None and (
            commands.get("targeted", True) or "rewards" in self.runtime.state
        )

    def aim_at(self, goal: Tree) -> None:
        self._goals = packed_goal(self.task, goal)[None]
        if self._targeted is not None:
            self._targeted[:] = 1

    def start(self, rng: np.random.Generator) -> None:
        self.runtime.reset(self.index)
        self._previous[:] = 0
        self._rng, self.steps = rng, 0

    def observe(self, observation: Tree, reward: Any, applied_action: Tree, legal: Any) -> None:
        self.seen.pack(observation, self._observation, self._media, "observation")
        if self._reward is not None:
            self._reward[0] = _checked_reward(reward) if self.steps and self._needs_reward else 0
        if self._goal is not None:
            self._goal[:] = self._goal_for(observation)
        if legal is not None:
            self._set_legal(flat_mask(self.chosen, legal))
        elif self._legal is not None:
            self._legal[:] = True
        if applied_action is not None and self.steps:
            applied = np.empty_like(self._previous)
            self.chosen.pack(applied_action, applied, (), "action")
            self._previous[:] = applied
        if self._noise is not None:
            self._rng.standard_normal(dtype=np.float32, out=self._noise)

    def take(self, actions: np.ndarray) -> Tree:
        """This slot's action, out of the batch that the runtime returned."""
        self._previous[:] = action = actions[self.index]
        self.steps += 1
        return self.chosen.unpack(action)

    def _goal_for(self, observation: Tree) -> np.ndarray | float:
        if self._goals is not None:
            return self._goals[min(self.steps, len(self._goals) - 1)]
        if self._targeted is not None:
            return 0.0
        if isinstance(observation, Mapping) and DESIRED in observation:
            return packed_goal(self.task, observation[DESIRED])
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


class Actor:
    """Acts for one episode at a time. Get one from `Policy.actor`."""

    def __init__(self, task: Task, runtime: Runtime, commands: Commands, seed: int | None) -> None:
        self.target_return = commands.get("target_return") if commands.get("targeted", 1) else None
        """The total that it aims for, if it has one."""
        self._slot = Slot(runtime, 0, task, (task.observation_space, task.action_space), commands)
        try:
            self._rng = np.random.default_rng(seed)
        except (TypeError, ValueError):
            raise SeqrlError(f"seed is {seed!r:.80}. Give a whole number, 0 or more.") from None
        # All calls share the runtime's arrays, and ONNX Runtime lets other threads run meanwhile.
        self._step, self._lock, self._acting = runtime.step, threading.Lock(), False
        self.reset()

    def act(
        self,
        observation: Tree,
        reward: float | None = None,
        *,
        applied_action: Tree = None,
        legal: Any = None,
    ) -> Tree:
        """The action for `observation`. A call that is refused changes nothing.

        Args:
            observation: Laid out as in the data. A policy from a table also takes a dict by name.
            reward: What the previous action earned. It is ignored on an episode's first step.
            applied_action: The previous action as it was carried out, if it was changed.
            legal: One flag for each choice of a discrete action.
        """
        if self._acting:  # waiting would be safe for the arrays, but mix two episodes' histories
            raise SeqrlError(
                "Another thread is acting with this actor, which follows one episode. Give each "
                "thread its own, from policy.actor()."
            )
        with self._lock:
            try:
                self._acting = True
                self._slot.observe(observation, reward, applied_action, legal)
                return self._slot.take(self._step())
            finally:
                self._acting = False

    def set_goal(self, goal: Tree) -> None:
        """Aim for another goal from the next step on, in this episode and later ones."""
        with self._lock:
            self._slot.aim_at(goal)

    def plan(self) -> Plan:
        """The plan behind the latest action."""
        with self._lock:
            state = {name: x.copy() for name, x in self._slot.runtime.state.items()}
            task, steps = self._slot.task, self._slot.steps
        if "plan_steps" not in state:
            raise SeqrlError(
                "This policy makes no plans. The planners are diffuser, decision-diffuser and "
                "trajectory-transformer."
            )
        if not steps:
            raise SeqrlError("There is no plan before an episode's first action. Call act first.")
        seen, actions = task.observation_space, state.get("plan_actions")
        return Plan(
            steps=state["plan_steps"][0].astype(int),
            observations=seen.unpack_rows(state["plan_observations"][0].clip(seen.low, seen.high)),
            actions=None if actions is None else task.action_space.unpack_rows(actions[0]),
        )

    def reset(self) -> None:
        """Forget the episode so far, and restore the whole target."""
        with self._lock:
            self._slot.start(self._rng)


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
