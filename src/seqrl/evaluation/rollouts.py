"""Many episodes side by side, each just as it would go alone."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import loky
import numpy as np

from seqrl.data.spaces import Space, Tree
from seqrl.data.task import Task
from seqrl.evaluation.d4rl import D4rlRules
from seqrl.policy.actor import Request, Slot, command
from seqrl.policy.steppers import Stepper

SLOTS = 12  # by here the model is a small part of a step, and more simulators only crowd the cache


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
    task: Task
    spaces: tuple[Space, Space]
    request: Request
    horizon: int
    rules: D4rlRules | None = None
    record: bool = False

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
        rounds = -(-len(episodes) // SLOTS)
        with ExitStack() as stack:
            envs = [
                stack.enter_context(self.make_env()) for _ in range(-(-len(episodes) // rounds))
            ]
            if len({id(env.unwrapped) for env in envs}) < len(envs):
                envs = envs[:1]  # the factory hands out one environment, so take turns on it
            stepper = self.make_stepper(len(envs))
            command(stepper, self.task, self.request)
            players = [
                self._play(env, Slot(stepper, index, *self.spaces), waiting)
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
            slot.start(np.random.default_rng(episode.seed))
            told, ended, counting = None, False, True
            while not ended:
                legal = info.get("action_mask") if any(self.task.action_space.categories) else None
                slot.observe(observation, told, None, legal)
                action = slot.take((yield True))
                seen = deepcopy((observation, action, legal)) if self.record else None
                observation, reward, terminated, truncated, info = env.step(action)
                told = reward = float(reward)
                episode.total_reward += reward
                episode.steps += 1
                episode.terminated = bool(terminated)
                ended = terminated or truncated or episode.steps >= self.horizon
                if seen:
                    episode.transitions.append((seen[0], seen[1], reward, seen[2]))
                if self.rules:
                    original = self.rules.reward(reward, observation)
                    told = original if self.task.d4rl_rewards else reward
                    episode.d4rl_return += original * counting
                    counting = counting and not self.rules.ends(episode.steps, observation)
            episode.final_observation = deepcopy(observation) if self.record else None
        yield False
