"""Scoring a policy in an environment."""

from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import loky
import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from seqrl.data.task import Task
from seqrl.evaluation.d4rl import D4rlRules
from seqrl.evaluation.environments import Environment, EnvSource
from seqrl.evaluation.rollouts import Rollouts
from seqrl.policy.actor import Request
from seqrl.policy.policy import Policy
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


class Episodes(Record):
    """Which episodes to play."""

    episodes: PositiveInt
    seed: NonNegativeInt
    max_steps: PositiveInt | None = None
    workers: PositiveInt | None = None

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.episodes)


def evaluate(
    policy: Policy,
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
        policy: From `train` or `load_policy`.
        env: A Gymnasium id, or a function that returns a new environment.
        episodes: How many to play.
        target_return: The total to aim for. By default, the data's best within the horizon.
        target_reward: For a task that never ends, the reward per step to aim for.
        seed: Of the first episode.
        max_steps: The step cap. By default, the environment's time limit.
        workers: Processes to use. By default, all cores for a long run of a physics task.
    """
    plan = Episodes(episodes=episodes, seed=seed, max_steps=max_steps, workers=workers)
    environment = Environment.of(env)
    rollouts = rollouts_of(policy, environment, plan.max_steps, target_return, target_reward)
    commands = rollouts.request.commands(policy.task, rollouts.make_stepper(1).inputs)
    workers = plan.workers or _workers(policy, environment, plan.episodes * rollouts.horizon)
    played = rollouts.run(plan.seeds, min(workers, plan.episodes))
    returns, rules = [episode.total_reward for episode in played], rollouts.rules
    return Evaluation(
        mean_return=np.mean(returns),
        normalized_score=rules and rules.score(float(np.mean([x.d4rl_return for x in played]))),
        returns=returns,
        lengths=[episode.steps for episode in played],
        env=environment.name,
        horizon=rollouts.horizon,
        target_return=commands.get("target_return"),
        target_reward=target_reward,
        references=rules and rules.references,
        seed=plan.seed,
        data=policy.config.provenance.get("data"),
        versions=_versions(),
    )


def rollouts_of(
    policy: Policy,
    environment: Environment,
    max_steps: int | None,
    target_return: float | None,
    target_reward: float | None,
) -> Rollouts:
    task = policy.task
    spaces = environment.spaces_for(task.observation_space, task.action_space)
    limits = [limit for limit in (max_steps, environment.horizon) if limit]
    horizon = min(limits) if limits else _step_cap(task)
    return Rollouts(
        make_env=environment.make,
        spaces=spaces,
        request=Request(target_return=target_return, target_reward=target_reward, horizon=horizon),
        make_stepper=policy.stepper_factory(),
        task=task,
        horizon=horizon,
        rules=D4rlRules.of(environment, horizon),
    )


def _step_cap(task: Task) -> int:
    """For an environment that declares no time limit, and may never end an episode."""
    if task.continuing:
        return 1000
    return task.horizon if task.time_limited else max(1000, 2 * task.longest_episode)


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
