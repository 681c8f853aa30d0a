"""Scoring a policy in an environment."""

import os
from typing import Any

import loky
import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.evaluation.environments import Environment, EnvSource
from seqrl.evaluation.rollouts import Episodes, Rollouts
from seqrl.policy.policy import Policy, as_policy
from seqrl.records import Record
from seqrl.version import versions

PHYSICS = ("gymnasium.envs.mujoco", "gymnasium.envs.box2d", "gymnasium_robotics")
STEPS_FOR_A_WORKER = 8000  # fewer would not repay the half second that a process takes to start


class Evaluation(Record):
    """A score, with all that is needed to compare it with another."""

    mean_return: float
    normalized_score: float | None
    """D4RL's: 0 is random and 100 expert, never clipped. None where D4RL has no references."""
    success_rate: float | None
    """The share of episodes in which the environment reported success. None if it never says."""
    returns: list[float]
    """Of each episode, in the environment's own rewards."""
    logged_returns: list[float]
    """As the policy's data defined rewards, which differs only for D4RL's Adroit files."""
    lengths: list[int]
    env: str
    task: str
    horizon: int
    """The step cap."""
    target_return: float | None
    target_reward: float | None
    default_request: bool
    """Whether the policy was left to choose its own target."""
    references: dict[str, float] | None
    """The random and expert returns behind the score, and the steps that it counts."""
    seed: int
    data: dict[str, Any] | None
    """What the policy was trained on."""
    versions: dict[str, str]


def evaluate(
    policy: Policy | str | os.PathLike[str],
    env: EnvSource,
    *,
    episodes: int = 10,
    seed: int = 0,
    max_steps: int | None = None,
    workers: int | None = None,
    task: str | None = None,
    prompt: Dataset | None = None,
    **wishes: Any,
) -> Evaluation:
    """Play episodes side by side. Episode i starts from `reset(seed=(seed + i) % 2**32)`.

    Args:
        policy: A policy, or the folder of one.
        env: A Gymnasium id, or a function that returns a new environment.
        episodes: How many to play.
        seed: Of the first episode.
        max_steps: The step cap. By default, the environment's time limit.
        workers: Processes to use. By default, all cores for a long run of a physics task.
        task: For a policy of several tasks. By default, the only one that fits `env`.
        prompt: Or an episode of the task.
        wishes: target_return, target_reward, horizon, goal, demonstration and skills, as for
            `Policy.actor`. With no goal, it is the environment's own.
    """
    plan = Episodes(episodes=episodes, seed=seed, max_steps=max_steps, workers=workers)
    environment = Environment.of(env)
    policy = environment.task_of(as_policy(policy), task, prompt)
    request, make_runtime = policy.request(**wishes), policy.runtime_factory()
    rollouts = Rollouts.of(policy.task, make_runtime, environment, request, plan.max_steps)
    workers = plan.workers or workers_for(policy, environment, plan.episodes * rollouts.horizon)
    played = rollouts.run(plan.seeds, workers)
    returns, rules = [episode.total_reward for episode in played], rollouts.rules
    successes, commands = [episode.succeeded for episode in played], rollouts.commands
    return Evaluation(
        mean_return=float(np.mean(returns)),
        normalized_score=rules.score([x.d4rl_return for x in played]) if rules else None,
        success_rate=None if {*successes} == {None} else successes.count(True) / len(played),
        returns=returns,
        logged_returns=[episode.told_return for episode in played],
        lengths=[episode.steps for episode in played],
        env=environment.name,
        task=policy.task.name,
        horizon=rollouts.horizon,
        target_return=commands.get("target_return") if commands.get("targeted", 1) else None,
        target_reward=request.target_reward,
        default_request=request.is_default,
        references=rules.references if rules else None,
        seed=plan.seed,
        data=policy.config.provenance.get("data"),
        versions=versions(),
    )


def workers_for(policy: Policy, environment: Environment, steps: int) -> int:
    entry_point = environment.spec and environment.spec.entry_point
    if environment.by_id and str(entry_point).startswith(PHYSICS) and policy.graph is not None:
        return max(1, min(loky.cpu_count(), steps // STEPS_FOR_A_WORKER))
    return 1
