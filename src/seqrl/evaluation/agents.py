"""What chooses the actions in a rollout: a policy's runtime, a user's callable, or chance."""

import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from seqrl.data.spaces import Space
from seqrl.data.task import Task
from seqrl.data.trees import Tree
from seqrl.errors import SeqrlError
from seqrl.policy.commands import Commands
from seqrl.policy.episode_buffer import EpisodeBuffer
from seqrl.policy.runtimes import Runtime

Rule = Callable[[Any], Any]  # from an observation to an action


class Agent(Protocol):
    """An agent acts for episodes that run side by side, each in a slot of its own."""

    def reset(self, slot: int, rng: np.random.Generator, commands: Commands) -> None: ...

    def observe(self, slot: int, observation: Tree, reward: float | None, legal: Any) -> None: ...

    def step(self) -> None:
        """Do the work that the slots share, once all have observed."""

    def action(self, slot: int) -> Tree: ...


class RuntimeAgent:
    """It runs a policy with the same checks as the actor."""

    def __init__(
        self,
        make_runtime: Callable[[int], Runtime],
        task: Task,
        spaces: tuple[Space, Space],
        slots: int,
    ) -> None:
        self._runtime, self._action_space = make_runtime(slots), spaces[1]
        self._buffers = [EpisodeBuffer(self._runtime, i, task, spaces) for i in range(slots)]

    def reset(self, slot: int, rng: np.random.Generator, commands: Commands) -> None:
        self._buffers[slot].command(commands)
        self._buffers[slot].reset(rng)

    def observe(self, slot: int, observation: Tree, reward: float | None, legal: Any) -> None:
        self._buffers[slot].observe(observation, reward, None, legal)
        self._buffers[slot].draw_noise()

    def step(self) -> None:
        self._actions = self._runtime.step()

    def action(self, slot: int) -> Tree:
        return self._action_space.unpack(self._buffers[slot].advance(self._actions))


class RuleAgent:
    """It calls a user's rule, which may have a memory and so gets only one slot."""

    def __init__(self, rule: Rule, action_space: Space, slots: int) -> None:
        assert slots == 1
        self._rule, self._space = rule, action_space

    def reset(self, slot: int, rng: np.random.Generator, commands: Commands) -> None:
        if callable(reset := getattr(self._rule, "reset", None)):
            reset()

    def observe(self, slot: int, observation: Tree, reward: float | None, legal: Any) -> None:
        self._observation = observation

    def step(self) -> None:
        self._action = self._rule(self._observation)

    def action(self, slot: int) -> Tree:
        """A bool, a list or a bare number takes the dtype and shape that the environment needs."""
        space = self._space
        try:
            space.pack(self._action, np.empty(space.size, np.float32), (), "action")
        except SeqrlError:
            raise SeqrlError(
                f"{name_of(self._rule)} returned {self._action!r:.80}, which is no action of this "
                f"environment. Return finite values that fit {space}."
            ) from None
        parts = zip(space.leaves, space.split(self._action, "action"), strict=True)
        return space.join([np.array(x, leaf.dtype).reshape(leaf.shape)[()] for leaf, x in parts])


class RandomRuntime:
    """Actions are uniform within bounds and among legal choices, and else standard normal."""

    always_reads_rewards = False

    def __init__(self, observation_space: Space, action_space: Space, batch: int) -> None:
        self.space, self.choices = action_space, sum(action_space.categories)
        self.state: dict[str, np.ndarray] = {}
        media = observation_space.media.items()
        self.inputs: dict[str, np.ndarray] = {
            "observation": np.zeros((batch, observation_space.size), np.float32),
            "noise": np.zeros((batch, action_space.size + self.choices), np.float32),
            **{name: np.zeros((batch, *x.shape), np.uint8) for name, x in media},
            **({"legal": np.ones((batch, self.choices), bool)} if self.choices else {}),
        }

    def step(self) -> np.ndarray:
        from scipy.special import ndtr

        noise, preferences = np.hsplit(self.inputs["noise"], [self.space.size])
        uniform = ndtr(noise)
        actions, offset = np.empty_like(noise), 0
        elements = zip(self.space.categories, self.space.low, self.space.high, strict=True)
        for i, (count, low, high) in enumerate(elements):
            if count:
                own, offset = slice(offset, offset + count), offset + count
                legal = np.where(self.inputs["legal"][:, own], preferences[:, own], -np.inf)
                actions[:, i] = low + legal.argmax(1)
            elif math.isfinite(high - low):
                actions[:, i] = low + uniform[:, i] * (high - low)
            else:
                actions[:, i] = noise[:, i].clip(low, high)
        return actions

    def reset(self, slot: int) -> None:
        """There is no state."""


def name_of(rule: Rule) -> str:
    return getattr(rule, "__name__", type(rule).__name__)
