"""Scoring a policy in an environment."""

import os
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import loky
import numpy as np

from seqrl.evaluation.environments import Environment, EnvSource
from seqrl.evaluation.rollouts import Episodes, Rollouts
from seqrl.policy.actor import Request
from seqrl.policy.policy import Policy, load_policy
from seqrl.records import Record

PHYSICS = ("gymnasium.envs.mujoco", "gymnasium.envs.box2d", "gymnasium_robotics")
STEPS_FOR_A_WORKER = 8000  # fewer would not repay the half second that a process takes to start


class Evaluation(Record):
    """A score, with all that is needed to compare it with another."""

    mean_return: float
    normalized_score: float | None
    """D4RL's: 0 is random and 100 expert, never clipped. None where D4RL has no references."""
    returns: list[float]
    """Of each episode, in the environment's own rewards."""
    lengths: list[int]
    env: str
    horizon: int
    """The step cap."""
    target_return: float | None
    target_reward: float | None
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
    target_return: float | None = None,
    target_reward: float | None = None,
    seed: int = 0,
    max_steps: int | None = None,
    workers: int | None = None,
) -> Evaluation:
    """Play episodes side by side. Episode i starts from `reset(seed=seed + i)`.

    Args:
        policy: A policy, or the folder of one.
        env: A Gymnasium id, or a function that returns a new environment.
        episodes: How many to play.
        target_return: The total to aim for. By default, the data's best within the horizon.
        target_reward: For a task that never ends, the reward per step to aim for.
        seed: Of the first episode.
        max_steps: The step cap. By default, the environment's time limit.
        workers: Processes to use. By default, all cores for a long run of a physics task.
    """
    policy = policy if isinstance(policy, Policy) else load_policy(policy)
    plan = Episodes(episodes=episodes, seed=seed, max_steps=max_steps, workers=workers)
    environment = Environment.of(env)
    request = Request(target_return=target_return, target_reward=target_reward)
    rollouts = Rollouts.of(policy, environment, request, plan.max_steps)
    workers = plan.workers or _workers(policy, environment, plan.episodes * rollouts.horizon)
    played = rollouts.run(plan.seeds, min(workers, plan.episodes))
    returns, rules = [episode.total_reward for episode in played], rollouts.rules
    return Evaluation(
        mean_return=float(np.mean(returns)),
        normalized_score=rules.score([x.d4rl_return for x in played]) if rules else None,
        returns=returns,
        lengths=[episode.steps for episode in played],
        env=environment.name,
        horizon=rollouts.horizon,
        target_return=rollouts.commands.get("target_return"),
        target_reward=target_reward,
        references=rules.references if rules else None,
        seed=plan.seed,
        data=policy.config.provenance.get("data"),
        versions=_versions(),
    )


def _workers(policy: Policy, environment: Environment, steps: int) -> int:
    entry_point = environment.spec and environment.spec.entry_point
    if environment.by_id and str(entry_point).startswith(PHYSICS) and policy.graph is not None:
        return max(1, min(loky.cpu_count(), steps // STEPS_FOR_A_WORKER))
    return 1


def _versions() -> dict[str, str]:
    versions = {}
    for package in ("seqrl", "gymnasium", "gymnasium-robotics", "mujoco", "onnxruntime"):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions
