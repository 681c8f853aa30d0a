"""Recording episodes of a policy, or of random actions, as a dataset."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.spaces import Space, Tree
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.evaluation.environments import Environment, EnvSource
from seqrl.evaluation.options import CollectOptions
from seqrl.evaluation.rollouts import Rollouts
from seqrl.policy.policy import Policy
from seqrl.policy.request import Request
from seqrl.records import keywords_of

RANDOM_STEP_CAP = 1000


class CollectKeywords(CollectOptions, Request): ...


@keywords_of(CollectKeywords)
def collect(env: EnvSource, policy: Policy | None = None, **keywords: Any) -> Dataset:
    """Play as `evaluate` does, and keep every step. With no policy, actions are random."""
    options, environment = CollectKeywords(**keywords), Environment.of(env)
    spaces = environment.observation_space, environment.action_space
    if policy is not None:
        policy = environment.task_of(policy, options.task)
        rollouts = Rollouts.of(policy, environment, options, options.max_steps)
    elif not options.is_default:
        raise SeqrlError("Random actions have no target. Give a policy, or leave the target out.")
    else:
        horizon = environment.step_cap(options.max_steps) or RANDOM_STEP_CAP
        task, make_runtime = Task.unseen(*spaces, horizon), partial(RandomRuntime, *spaces)
        rollouts = Rollouts.of_runtime(task, make_runtime, environment, {}, horizon)
    played = replace(rollouts, record=True).run(options.seeds)

    steps = [step for episode in played for step in episode.transitions]
    observations, actions, masks, rewards, _ = zip(*steps, strict=True)
    lengths = [episode.steps for episode in played]
    last = np.isin(np.arange(len(steps)), np.cumsum(lengths) - 1)
    terminated = last & np.repeat([episode.terminated for episode in played], lengths)
    return Dataset.from_arrays(
        observations=_stacked(observations, spaces[0]),
        actions=_stacked(actions, spaces[1]),
        rewards=np.array(rewards),
        terminations=terminated,
        truncations=last & ~terminated,
        final_observations=_stacked([x.final_observation for x in played], spaces[0]),
        legal_actions=None if masks[0] is None else np.array(masks),
        observation_space=environment.observation_space,
        action_space=environment.action_space,
        horizon=rollouts.horizon,
        sentinels=(),  # an environment's values are all real
    ).replace(env_id=environment.name if environment.spec else None, source=environment.name)


def _stacked(values: Any, space: Space) -> Tree:
    columns = zip(*(space.split(value, "step") for value in values), strict=True)
    return space.join(
        [
            np.array(x, str if leaf.kind == "text" else leaf.dtype)
            for leaf, x in zip(space.leaves, columns, strict=True)
        ]
    )


class RandomRuntime:
    """Actions are uniform within bounds and among legal choices, and else standard normal."""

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
