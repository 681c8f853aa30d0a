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
from seqrl.evaluation.rollouts import Episodes, Rollouts
from seqrl.policy.policy import Policy
from seqrl.policy.request import Request

RANDOM_STEP_CAP = 1000


def collect(
    env: EnvSource,
    policy: Policy | None = None,
    *,
    episodes: int = 100,
    seed: int = 0,
    max_steps: int | None = None,
    task: str | None = None,
    **wishes: Any,
) -> Dataset:
    """Play as `evaluate` does, and keep every step. With no policy, actions are random."""
    plan, environment = (
        Episodes(episodes=episodes, seed=seed, max_steps=max_steps),
        Environment.of(env),
    )
    seen, chosen = environment.observation_space, environment.action_space
    if policy is not None:
        policy = environment.task_of(policy, task)
        request, make_runtime = policy.request(**wishes), policy.runtime_factory()
        rollouts = Rollouts.of(policy.task, make_runtime, environment, request, plan.max_steps)
    elif any(wish is not None for wish in wishes.values()):
        raise SeqrlError("Random actions have no target. Give a policy, or leave the target out.")
    else:
        horizon = environment.step_cap(plan.max_steps) or RANDOM_STEP_CAP
        unseen = Task.unseen(seen, chosen, horizon)
        make_runtime = partial(RandomRuntime, seen, chosen)
        rollouts = Rollouts.of(unseen, make_runtime, environment, Request(), horizon)
    played = replace(rollouts, record=True).run(plan.seeds)

    steps = [step for episode in played for step in episode.transitions]
    observations, actions, masks, rewards, _ = zip(*steps, strict=True)
    lengths = [episode.steps for episode in played]
    last = np.isin(np.arange(len(steps)), np.cumsum(lengths) - 1)
    terminated = last & np.repeat([episode.terminated for episode in played], lengths)
    return Dataset.from_arrays(
        observations=_stacked(observations, seen),
        actions=_stacked(actions, chosen),
        rewards=np.array(rewards),
        terminations=terminated,
        truncations=last & ~terminated,
        final_observations=_stacked([episode.final_observation for episode in played], seen),
        legal_actions=None if masks[0] is None else np.array(masks),
        observation_space=seen,
        action_space=chosen,
        horizon=rollouts.horizon,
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
    """Uniform within bounds and among legal choices, and standard normal where unbounded."""

    def __init__(self, seen: Space, chosen: Space, batch: int) -> None:
        self.chosen, self.choices = chosen, sum(chosen.categories)
        self.state: dict[str, np.ndarray] = {}
        self.inputs: dict[str, np.ndarray] = {
            "observation": np.zeros((batch, seen.size), np.float32),
            "noise": np.zeros((batch, chosen.size + self.choices), np.float32),
            **{name: np.zeros((batch, *x.shape), np.uint8) for name, x in seen.media.items()},
            **({"legal": np.ones((batch, self.choices), bool)} if self.choices else {}),
        }

    def step(self) -> np.ndarray:
        from scipy.special import ndtr

        noise, preferences = np.hsplit(self.inputs["noise"], [self.chosen.size])
        uniform = ndtr(noise)
        actions, offset = np.empty_like(noise), 0
        elements = zip(self.chosen.categories, self.chosen.low, self.chosen.high, strict=True)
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
