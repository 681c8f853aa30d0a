"""Acting in raw units: one episode at a time for users, or many side by side for rollouts."""

import math
from collections.abc import Container
from typing import Any

import numpy as np
from pydantic import FiniteFloat, PositiveInt

from seqrl.data.spaces import LARGEST_VALUE, Space, Tree
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.policy.steppers import Stepper
from seqrl.records import Record


class Request(Record):
    """What the user asks of a policy."""

    target_return: FiniteFloat | None = None
    target_reward: FiniteFloat | None = None
    horizon: PositiveInt | None = None

    def commands(self, task: Task, accepted: Container[str]) -> dict[str, float]:
        """The value of each input among `accepted` that stays the same over an episode."""
        hints = {
            "target_return": "It learned a task with episodes, so give target_return, a total.",
            "target_reward": "It learned a task that never ends, so give target_reward, per step.",
        }
        for name in hints:
            if getattr(self, name) is not None and name not in accepted:
                hint = next((hints[x] for x in hints if x in accepted), "It has no target at all.")
                raise SeqrlError(f"This policy takes no {name}. {hint}")
        horizon = self.horizon or task.horizon
        target = task.target_return if self.target_return is None else self.target_return
        automatic = target is None and self.target_reward is None
        if target is None and "target_return" in accepted:
            if not task.best_returns:
                raise SeqrlError("This policy has no default target. Give target_return.")
            target = task.best_return(horizon)
        commands = {
            "target_return": target,
            "target_reward": self.target_reward,
            "horizon": task.deadline(horizon),
            "automatic": automatic,
        }
        return {name: float(x or 0) for name, x in commands.items() if name in accepted}


class Slot:
    """One episode's place in a stepper's batch. It checks and copies all that goes in."""

    def __init__(
        self, stepper: Stepper, index: int, seen: Space, chosen: Space, categories: list[int]
    ) -> None:
        """`categories` are those of the policy's actions, of which `chosen` may have more."""
        self.stepper, self.index, self.seen, self.chosen = stepper, index, seen, chosen
        self._first_choices = np.cumsum([0, *filter(None, categories)])[:-1]
        rows = {name: array[index] for name, array in stepper.inputs.items()}
        self._observation = rows["observation"]
        self._images = [rows[f"image_{i}"] for i in range(len(seen.images))]
        self._previous = rows.get("previous_action", np.zeros(chosen.size, np.float32))
        self._reward, self._legal, self._noise = map(rows.get, ("reward", "legal", "noise"))

    def start(self, rng: np.random.Generator) -> None:
        self.stepper.reset(self.index)
        self._previous[:] = 0
        self._rng, self._first = rng, True

    def observe(self, observation: Tree, reward: Any, applied_action: Tree, legal: Any) -> None:
        self.seen.pack(observation, self._observation, self._images, "observation")
        if self._reward is not None:
            self._reward[0] = 0 if self._first else _checked_reward(reward)
        if legal is not None:
            self._set_legal(flat_mask(legal))
        elif self._legal is not None:
            self._legal[:] = True
        if applied_action is not None and not self._first:
            applied = np.empty_like(self._previous)
            self.chosen.pack(applied_action, applied, (), "action")
            self._previous[:] = applied
        if self._noise is not None:
            self._rng.standard_normal(dtype=np.float32, out=self._noise)

    def take(self, actions: np.ndarray) -> Tree:
        """This slot's action, out of the batch that the stepper returned."""
        self._previous[:] = action = actions[self.index]
        self._first = False
        return self.chosen.unpack(action)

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

    def __init__(self, task: Task, stepper: Stepper, request: Request, seed: int | None) -> None:
        commands = request.commands(task, stepper.inputs)
        give(stepper, commands)
        self.target_return = commands.get("target_return")
        """The total that it aims for, if it has one."""
        self._slot = Slot(
            stepper, 0, task.observation_space, task.action_space, task.action_space.categories
        )
        self._step, self._rng = stepper.step, np.random.default_rng(seed)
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
        self._slot.observe(observation, reward, applied_action, legal)
        return self._slot.take(self._step())

    def reset(self) -> None:
        """Forget the episode so far, and restore the whole target."""
        self._slot.start(self._rng)


def give(stepper: Stepper, commands: dict[str, float]) -> None:
    for name, value in commands.items():
        stepper.inputs[name][:] = value


def flat_mask(flags: Any) -> np.ndarray:
    """Gymnasium gives the masks of several actions as a tuple of arrays."""
    return np.hstack(flags) if isinstance(flags, tuple | list) and flags else np.ravel(flags)


def _checked_reward(reward: Any) -> float:
    if reward is None:
        raise SeqrlError(
            "This policy tracks its return, so after the first step it needs reward=, what the "
            "previous action earned. To start a new episode, call reset()."
        )
    try:
        value = reward if isinstance(reward, float) else float(np.asarray(reward).item())
    except (TypeError, ValueError):
        value = math.nan
    if not abs(value) < LARGEST_VALUE:
        raise SeqrlError(f"reward is {reward!r:.80}. Pass one finite number.")
    return value
