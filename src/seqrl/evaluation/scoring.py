"""Scoring a policy in an environment."""

import os
from typing import Any

import loky
import numpy as np

from seqrl.evaluation.environments import Environment, EnvSource
from seqrl.evaluation.options import EvaluateOptions
from seqrl.evaluation.rollouts import Rollouts
from seqrl.policy.commands import target_of
from seqrl.policy.policy import Policy, as_policy
from seqrl.policy.request import Request
from seqrl.records import Record, keywords_of
from seqrl.version import versions

PHYSICS = ("gymnasium.envs.mujoco", "gymnasium.envs.box2d", "gymnasium_robotics")
STEPS_FOR_A_WORKER = 8000  # fewer would not repay the half second that a process takes to start


class Evaluation(Record):
    """An evaluation is a score, with all that is needed to compare it with another."""

    mean_return: float
    normalized_score: float | None
    """On D4RL's scale 0 is random and 100 expert. It is None where D4RL has no references."""
    success_rate: float | None
    """The environment reported success in this share of the episodes, if it ever says."""
    returns: list[float]
    """Each episode has one, in the environment's own rewards."""
    logged_returns: list[float]
    """These count rewards as the policy's data did, which differs only for D4RL's Adroit files."""
    lengths: list[int]
    env: str
    task: str
    horizon: int
    """Episodes were cut off after this many steps."""
    target_return: float | None
    target_reward: float | None
    default_request: bool
    """It is true if the policy was left to choose its own target."""
    references: dict[str, float] | None
    """These are the random and expert returns behind the score, and the steps that it counts."""
    seed: int
    data: dict[str, Any] | None
    """The policy was trained on this."""
    versions: dict[str, str]


class EvaluateKeywords(EvaluateOptions, Request): ...


@keywords_of(EvaluateKeywords)
def evaluate(
    policy: Policy | str | os.PathLike[str], env: EnvSource, **keywords: Any
) -> Evaluation:
    """Play episodes side by side, and score them.

    Args:
        policy: This is a policy, or the folder of one.
        env: This is a Gymnasium id, or a function that returns a new environment.
    """
    options, environment = EvaluateKeywords(**keywords), Environment.of(env)
    policy = environment.task_of(as_policy(policy), options.task, options.prompt)
    rollouts = Rollouts.of(policy, environment, options, options.max_steps)
    workers = options.workers or workers_for(
        policy, environment, options.episodes * rollouts.horizon
    )
    played = rollouts.run(options.seeds, workers)
    returns, rules = [episode.total_reward for episode in played], rollouts.rules
    successes = [episode.succeeded for episode in played]
    return Evaluation(
        mean_return=float(np.mean(returns)),
        normalized_score=rules.score([x.d4rl_return for x in played]) if rules else None,
        success_rate=None if {*successes} == {None} else successes.count(True) / len(played),
        returns=returns,
        logged_returns=[episode.logged_return for episode in played],
        lengths=[episode.steps for episode in played],
        env=environment.name,
        task=policy.task.name,
        horizon=rollouts.horizon,
        target_return=target_of(rollouts.commands),
        target_reward=options.target_reward,
        default_request=options.is_default,
        references=rules.references if rules else None,
        seed=options.seed,
        data=policy.config.provenance.get("data"),
        versions=versions(),
    )


def workers_for(policy: Policy, environment: Environment, steps: int) -> int:
    entry_point = environment.spec and environment.spec.entry_point
    if environment.by_id and str(entry_point).startswith(PHYSICS) and policy.graph is not None:
        return max(1, min(loky.cpu_count(), steps // STEPS_FOR_A_WORKER))
    return 1
