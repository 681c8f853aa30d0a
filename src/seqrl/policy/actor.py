"""Acting in raw units, one step at a time."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from seqrl.data.trees import Tree
from seqrl.errors import SeqrlError
from seqrl.policy.commands import Commands, target_of
from seqrl.policy.episode_buffer import EpisodeBuffer
from seqrl.policy.view import TaskView

OVERLAP = (
    "Another thread is acting with this actor, which follows its own episodes. Give each thread "
    "its own, from policy.actor()."
)


class Plan(NamedTuple):
    """A plan is the future that a planner intends, in raw units."""

    steps: np.ndarray
    """[H] Each row is this many steps ahead. The present is 0."""
    observations: Tree
    """[H, ...] They are laid out as in a dataset."""
    actions: Tree | None
    """[H, ...] Each row has an action, unless the method plans states alone."""


class BaseActor:
    """It holds a runtime with one slot for each of `commands`. Slot i has the seed `seed + i`."""

    def __init__(self, policy: TaskView, commands: Sequence[Commands], seed: int | None) -> None:
        slots, task = range(len(commands)), policy.task
        try:
            self._rngs = [
                np.random.default_rng(seed + i if i and seed is not None else seed) for i in slots
            ]
        except (TypeError, ValueError):
            raise SeqrlError(f"seed is {seed!r:.80}. Give a whole number, 0 or more.") from None
        self._task, self._runtime = task, policy.runtime_factory()(len(commands))
        self._policy = policy
        spaces = task.observation_space, task.action_space
        self._buffers = [EpisodeBuffer(self._runtime, i, task, spaces) for i in slots]
        for buffer, own, rng in zip(self._buffers, commands, self._rngs, strict=True):
            buffer.command(own)
            buffer.reset(rng)
        # All calls share the runtime's arrays, and ONNX Runtime lets other threads run meanwhile.
        self._lock, self._acting = threading.Lock(), False


class Actor(BaseActor):
    """An actor follows one episode at a time. Get one from `Policy.actor`."""

    def __init__(self, policy: TaskView, commands: Commands, seed: int | None) -> None:
        super().__init__(policy, [commands], seed)
        self.target_return = target_of(commands)
        """It aims for this total, if it has a target."""
        self._buffer = self._buffers[0]

    def act(
        self,
        observation: Tree,
        reward: float | None = None,
        *,
        applied_action: Tree = None,
        legal: Any = None,
    ) -> Tree:
        """Return the action for `observation`. A call that is refused changes nothing.

        Args:
            observation: It is laid out as in the data. A policy from a table also takes a dict.
            reward: The previous action earned this. It is ignored on an episode's first step.
            applied_action: The previous action was carried out like this, if it was changed.
            legal: It has one flag for each choice of a discrete action.
        """
        if self._acting:  # waiting would be safe for the arrays, but mix two episodes' histories
            raise SeqrlError(OVERLAP)
        with self._lock:
            try:
                self._acting, buffer = True, self._buffer
                buffer.observe(observation, reward, applied_action, legal)
                buffer.draw_noise()
                return buffer.action_space.unpack(buffer.advance(self._runtime.step()))
            finally:
                self._acting = False

    def value(self, observation: Tree, action: Tree = None) -> float:
        """Return the critic's V(s) or, given an action, its Q(s, a). The episode is not affected.

        Values are discounted returns, in the rewards' own units. They are computed in PyTorch.
        """
        from seqrl.policy.values import critic_values

        actions = None if action is None else [action]
        return float(critic_values(self._policy, [observation], actions)[0])

    def set_goal(self, goal: Tree) -> None:
        """Aim for another goal from the next step on, in this episode and later ones."""
        with self._lock:
            self._buffer.set_goal(goal)

    def plan(self) -> Plan:
        """Return the plan behind the latest action."""
        with self._lock:
            state = {name: x.copy() for name, x in self._runtime.state.items()}
            task, steps = self._task, self._buffer.steps
        if "plan_steps" not in state:
            raise SeqrlError(
                "This policy makes no plans. The planners are diffuser, decision-diffuser and "
                "trajectory-transformer."
            )
        if not steps:
            raise SeqrlError("There is no plan before an episode's first action. Call act first.")
        space, actions = task.observation_space, state.get("plan_actions")
        return Plan(
            steps=state["plan_steps"][0].astype(int),
            observations=space.unpack_rows(
                state["plan_observations"][0].clip(space.low, space.high)
            ),
            actions=None if actions is None else task.action_space.unpack_rows(actions[0]),
        )

    def reset(self) -> None:
        """Forget the episode so far, and restore the whole target."""
        with self._lock:
            self._buffer.reset(self._rngs[0])
