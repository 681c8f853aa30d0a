"""Recording episodes of a policy, of a rule or of random actions, as a dataset."""

from dataclasses import replace
from typing import Any

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.evaluation.environments import Environment, EnvSource
from seqrl.evaluation.options import CollectOptions
from seqrl.evaluation.players import Player, rollouts_for
from seqrl.policy.request import Request
from seqrl.policy.trees import stack
from seqrl.records import keywords_of


class CollectKeywords(CollectOptions, Request): ...


@keywords_of(CollectKeywords)
def collect(env: EnvSource, policy: Player | None = None, **keywords: Any) -> Dataset:
    """Play as `evaluate` does, and keep every step.

    Args:
        env: This is a Gymnasium id, or a function that returns a new environment.
        policy: This is anything that `evaluate` takes. With none, actions are random.
    """
    options, environment = CollectKeywords(**keywords), Environment.of(env)
    spaces = environment.observation_space, environment.action_space
    rollouts, _ = rollouts_for(policy, environment, options, options)
    played = replace(rollouts, record=True).run(options.seeds)

    steps = [step for episode in played for step in episode.transitions]
    observations, actions, masks, rewards, _ = zip(*steps, strict=True)
    lengths = [episode.steps for episode in played]
    last = np.isin(np.arange(len(steps)), np.cumsum(lengths) - 1)
    terminated = last & np.repeat([episode.terminated for episode in played], lengths)
    return Dataset.from_arrays(
        observations=stack(observations, spaces[0]),
        actions=stack(actions, spaces[1]),
        rewards=np.array(rewards),
        terminations=terminated,
        truncations=last & ~terminated,
        final_observations=stack([x.final_observation for x in played], spaces[0]),
        legal_actions=None if masks[0] is None else np.array(masks),
        observation_space=environment.observation_space,
        action_space=environment.action_space,
        horizon=rollouts.horizon,
        sentinels=(),  # an environment's values are all real
    ).replace(env_id=environment.name if environment.spec else None, source=environment.name)
