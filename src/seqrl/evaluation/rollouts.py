"""Many episodes side by side, each just as it would go alone."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Self

import gymnasium
import loky
import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from seqrl.data.spaces import Space, Tree
from seqrl.data.task import Task
from seqrl.evaluation.d4rl import D4rlRules
from seqrl.evaluation.environments import Environment
from seqrl.policy.actor import Request, Slot, flat_mask, give
from seqrl.policy.policy import Policy
from seqrl.policy.steppers import Stepper
from seqrl.records import Record

SLOTS = 12  # by here the model is a small part of a step, and more simulators crowd the cache


class Episodes(Record):
    """Which episodes to play."""

    episodes: PositiveInt
    seed: NonNegativeInt
    max_steps: PositiveInt | None = None
    workers: PositiveInt | None = None

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.episodes)


@dataclass
class Episode:
    seed: int
    total_reward: float = 0.0
    d4rl_return: float = 0.0
    steps: int = 0
    terminated: bool = False
    transitions: list[tuple[Tree, Tree, float, Any]] = field(default_factory=list)
    """If recorded: each observation, the action on it, its reward, and the legal actions."""
    final_observation: Tree = None


@dataclass(frozen=True)
class Rollouts:
    """All that playing episodes takes, in a form that can be sent to another process."""

    make_env: Callable[[], gymnasium.Env]
    make_stepper: Callable[[int], Stepper]
    spaces: tuple[Space, Space]
    categories: list[int]
    choices: list[int]
    """The policy's categories, and where they stand in the environment's action mask."""
    horizon: int
    commands: dict[str, float] = field(default_factory=dict)
    rules: D4rlRules | None = None
    d4rl_rewards: bool = False
    record: bool = False

    @classmethod
    def of(
        cls, policy: Policy, environment: Environment, request: Request, max_steps: int | None
    ) -> Self:
        task = policy.task
        spaces = environment.spaces_for(task.observation_space, task.action_space)
        horizon = environment.step_cap(max_steps) or _step_cap(task)
        make_stepper = policy.stepper_factory()
        return cls(
            make_env=environment.make,
            make_stepper=make_stepper,
            spaces=spaces,
            categories=task.action_space.categories,
            choices=environment.choices_of(task.action_space),
            horizon=horizon,
            commands=request.replace(horizon=horizon).commands(task, make_stepper(1).inputs),
            rules=D4rlRules.of(environment, horizon),
            d4rl_rewards=task.d4rl_rewards,
        )

    def run(self, seeds: Sequence[int], workers: int = 1) -> list[Episode]:
        """One episode for each seed, in order. This process is one of the `workers`."""
        if workers == 1:
            return self._run_here(seeds)
        with loky.ProcessPoolExecutor(workers - 1) as pool:
            shares = [pool.submit(self._run_here, seeds[i::workers]) for i in range(1, workers)]
            episodes = self._run_here(seeds[::workers])
            episodes += [episode for share in shares for episode in share.result()]
        return sorted(episodes, key=lambda episode: episode.seed)

    def _run_here(self, seeds: Sequence[int]) -> list[Episode]:
        episodes = [Episode(seed) for seed in seeds]
        waiting = iter(episodes)
        slots = math.ceil(len(seeds) / math.ceil(len(seeds) / SLOTS))  # no near-empty last round
        with ExitStack() as stack:
            envs = [stack.enter_context(self.make_env()) for _ in range(slots)]
            if len({id(env.unwrapped) for env in envs}) < slots:
                envs = envs[:1]  # the factory hands out one environment, so take turns on it
            stepper = self.make_stepper(len(envs))
            give(stepper, self.commands)
            players = [
                self._play(env, Slot(stepper, index, *self.spaces, self.categories), waiting)
                for index, env in enumerate(envs)
            ]
            players = [player for player in players if next(player)]
            while players:
                actions = stepper.step()
                players = [player for player in players if player.send(actions)]
        return episodes

    def _play(
        self, env: gymnasium.Env, slot: Slot, waiting: Iterator[Episode]
    ) -> Generator[bool, np.ndarray, None]:
        """Play waiting episodes. Yields True when it needs the batch's actions, False when done."""
        for episode in waiting:
            observation, info = env.reset(seed=episode.seed)
            slot.start(np.random.default_rng([episode.seed, 1]))  # not the environment's stream
            told, ended, counting = None, False, True
            while not ended:
                masked = self.choices and "action_mask" in info
                legal = flat_mask(info["action_mask"]) if masked else None
                slot.observe(
                    observation, told, None, None if legal is None else legal[self.choices]
                )
                action = slot.take((yield True))
                if self.record:
                    kept = deepcopy((observation, action, legal))
                observation, reward, terminated, truncated, info = env.step(action)
                told = reward = float(reward)
                episode.total_reward += reward
                episode.steps += 1
                ended = terminated or truncated or episode.steps >= self.horizon
                if self.record:
                    episode.transitions.append((kept[0], kept[1], reward, kept[2]))
                if self.rules:
                    original = self.rules.reward(reward, observation)
                    told = original if self.d4rl_rewards else reward
                    episode.d4rl_return += original * counting
                    counting = counting and not self.rules.ends(episode.steps, observation)
            episode.terminated = bool(terminated)
            episode.final_observation = deepcopy(observation) if self.record else None
        yield False


def _step_cap(task: Task) -> int:
    """For an environment that declares no time limit, and may never end an episode."""
    if task.continuing:
        return 1000
    return task.horizon if task.time_limited else max(1000, 2 * task.longest_episode)
