"""Many episodes side by side, each just as it would go alone."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import gymnasium
import loky
import numpy as np

from seqrl.data.masks import flat_mask
from seqrl.data.spaces import Space, Tree
from seqrl.data.task import Task
from seqrl.evaluation.d4rl import D4rlRules
from seqrl.evaluation.environments import Environment
from seqrl.policy.commands import Commands
from seqrl.policy.episode_buffer import EpisodeBuffer
from seqrl.policy.request import Request
from seqrl.policy.runtimes import Runtime
from seqrl.policy.view import TaskView

SLOTS = 12  # by here the model is a small part of a step, and more simulators crowd the cache
SEED_LIMIT = 2**32  # many environments hand their seed to np.random.seed, or to C


class Transition(NamedTuple):
    observation: Tree
    action: Tree
    legal: Any
    reward: float
    logged_reward: float
    """It follows the definition of rewards in the policy's data."""


@dataclass
class Episode:
    seed: int
    commands: Commands = field(default_factory=dict)
    """This episode asks for these, where it differs from the others."""
    total_reward: float = 0.0
    logged_return: float = 0.0
    """It follows the definition of rewards in the policy's data."""
    d4rl_return: float = 0.0
    steps: int = 0
    terminated: bool = False
    succeeded: bool | None = None
    """It says whether the environment reported success at any step, if it ever says."""
    transitions: list[Transition] = field(default_factory=list)
    """They are kept only if the rollouts record."""
    final_observation: Tree = None


@dataclass(frozen=True)
class Rollouts:
    """It holds all that playing episodes takes, and can be sent to another process."""

    make_env: Callable[[], gymnasium.Env]
    make_runtime: Callable[[int], Runtime]
    task: Task
    spaces: tuple[Space, Space]
    choices: list[int]
    """The policy's categories stand at these places in the environment's action mask."""
    horizon: int
    commands: Commands = field(default_factory=dict)
    rules: D4rlRules | None = None
    record: bool = False

    @classmethod
    def of(
        cls, policy: TaskView, environment: Environment, request: Request, max_steps: int | None
    ) -> Self:
        horizon = environment.step_cap(max_steps) or step_cap(policy.task)
        commands = policy.commands(request, horizon)
        return cls.of_runtime(policy.task, policy.runtime_factory(), environment, commands, horizon)

    @classmethod
    def of_runtime(
        cls,
        task: Task,
        make_runtime: Callable[[int], Runtime],
        environment: Environment,
        commands: Commands,
        horizon: int,
    ) -> Self:
        return cls(
            make_env=environment.make,
            make_runtime=make_runtime,
            task=task,
            spaces=environment.spaces_for(task.observation_space, task.action_space),
            choices=environment.choices_of(task.action_space),
            horizon=horizon,
            commands=commands,
            rules=D4rlRules.of(environment, horizon),
        )

    def run(self, seeds: Sequence[int], workers: int = 1) -> list[Episode]:
        """Play one episode for each seed, in order."""
        return self.play([Episode(seed) for seed in seeds], workers)

    def play(self, episodes: list[Episode], workers: int = 1) -> list[Episode]:
        """This process is one of the `workers`."""
        if (workers := min(workers, len(episodes))) == 1:
            return self._run_here(episodes)
        with loky.ProcessPoolExecutor(workers - 1) as pool:
            shares = {
                i: pool.submit(self._run_here, episodes[i::workers]) for i in range(1, workers)
            }
            self._run_here(episodes[::workers])
            for i, share in shares.items():
                episodes[i::workers] = share.result()
        return episodes

    def _run_here(self, episodes: list[Episode]) -> list[Episode]:
        waiting, count = iter(episodes), len(episodes)
        slots = math.ceil(count / math.ceil(count / SLOTS))  # no near-empty last round
        with ExitStack() as stack:
            envs = [stack.enter_context(self.make_env()) for _ in range(slots)]
            if len({id(env.unwrapped) for env in envs}) < slots:
                envs = envs[:1]  # the factory hands out one environment, so take turns on it
            runtime = self.make_runtime(len(envs))
            buffers = [EpisodeBuffer(runtime, i, self.task, self.spaces) for i in range(len(envs))]
            players = [self._play(*pair, waiting) for pair in zip(envs, buffers, strict=True)]
            players = [player for player in players if next(player)]
            while players:
                actions = runtime.step()
                players = [player for player in players if player.send(actions)]
        return episodes

    def _play(
        self, env: gymnasium.Env, buffer: EpisodeBuffer, waiting: Iterator[Episode]
    ) -> Generator[bool, np.ndarray, None]:
        """Play waiting episodes. Yield True to be sent the batch's actions, and False when done."""
        action_space = Space.from_gymnasium(env.action_space)
        for episode in waiting:
            observation, info = env.reset(seed=episode.seed % SEED_LIMIT)
            buffer.command(self.commands | episode.commands)
            buffer.reset(np.random.default_rng([episode.seed, 1]))  # a stream of its own
            logged, ended, counting = None, False, True
            while not ended:
                masked = self.choices and "action_mask" in info
                legal = flat_mask(action_space, info["action_mask"]) if masked else None
                own_legal = None if legal is None else legal[self.choices]
                buffer.observe(observation, logged, None, own_legal)
                buffer.draw_noise()
                action = buffer.action_space.unpack(buffer.advance((yield True)))
                if self.record:
                    kept = deepcopy((observation, action, legal))
                observation, reward, terminated, truncated, info = env.step(action)
                logged = reward = float(reward)
                episode.total_reward += reward
                episode.steps += 1
                ended = terminated or truncated or episode.steps >= self.horizon
                if (success := info.get("success", info.get("is_success"))) is not None:
                    episode.succeeded = bool(episode.succeeded or success)
                if self.rules:
                    original = self.rules.reward(reward, observation)
                    logged = original if self.task.d4rl_rewards else reward
                    episode.d4rl_return += original * counting
                    counting = counting and not self.rules.ends(episode.steps, observation)
                episode.logged_return += logged
                if self.record:
                    episode.transitions.append(Transition(*kept, reward, logged))
            episode.terminated = bool(terminated)
            episode.final_observation = deepcopy(observation) if self.record else None
        yield False


def step_cap(task: Task) -> int:
    """Return a cap for an environment that has no time limit, and may never end an episode."""
    if task.continuing:
        return 1000
    return task.horizon if task.time_limited else max(1000, 2 * task.longest_episode)
