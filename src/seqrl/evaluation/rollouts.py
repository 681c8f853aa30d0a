"""Many episodes side by side, each just as it would go alone."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import gymnasium
import loky
import numpy as np

from seqrl.data.masks import flat_mask
from seqrl.data.spaces import Space
from seqrl.data.task import Task
from seqrl.data.trees import Tree
from seqrl.errors import SeqrlError
from seqrl.evaluation.agents import Agent, RandomRuntime, Rule, RuleAgent, RuntimeAgent
from seqrl.evaluation.d4rl import D4rlRules
from seqrl.evaluation.environments import Environment
from seqrl.evaluation.info import InfoLog
from seqrl.policy.commands import Commands
from seqrl.policy.request import Request
from seqrl.policy.runtimes import Runtime
from seqrl.policy.view import TaskView

SLOTS = 12  # by here the model is a small part of a step, and more simulators crowd the cache
DEFAULT_STEP_CAP = 1000  # where neither the environment nor any data gives one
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
    info: InfoLog | None = None
    """It is given the `info` of every step."""
    on_step: Callable[[gymnasium.Env, int, bool], None] | None = None
    """It is given the environment, the steps so far and whether they are all, from the reset on."""


@dataclass(frozen=True)
class Rollouts:
    """It holds all that playing episodes takes, and can be sent to another process."""

    make_env: Callable[[], gymnasium.Env]
    make_agent: Callable[[int], Agent]
    task: Task
    spaces: tuple[Space, Space]
    choices: list[int]
    """The policy's categories stand at these places in the environment's action mask."""
    horizon: int
    commands: Commands = field(default_factory=dict)
    rules: D4rlRules | None = None
    record: bool = False
    reset_options: dict[str, Any] | None = None
    most_slots: int = SLOTS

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
        spaces = environment.spaces_for(task.observation_space, task.action_space)
        return cls(
            make_env=environment.make,
            make_agent=partial(RuntimeAgent, make_runtime, task, spaces),
            task=task,
            spaces=spaces,
            choices=environment.choices_of(task.action_space),
            horizon=horizon,
            commands=commands,
            rules=D4rlRules.of(environment, horizon),
        )

    @classmethod
    def of_rule(cls, rule: Rule | None, environment: Environment, max_steps: int | None) -> Self:
        """With no rule, actions are random."""
        horizon = environment.step_cap(max_steps) or DEFAULT_STEP_CAP
        spaces = environment.observation_space, environment.action_space
        task, make_runtime = Task.unseen(*spaces, horizon), partial(RandomRuntime, *spaces)
        random = cls.of_runtime(task, make_runtime, environment, {}, horizon)
        if rule is None:
            return random
        return replace(random, make_agent=partial(RuleAgent, rule, spaces[1]), most_slots=1)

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
        slots = math.ceil(count / math.ceil(count / self.most_slots))  # no near-empty last round
        with ExitStack() as stack:
            envs = [stack.enter_context(self.make_env()) for _ in range(slots)]
            if len({id(env.unwrapped) for env in envs}) < slots:
                envs = envs[:1]  # the factory hands out one environment, so take turns on it
            agent = self.make_agent(len(envs))
            players = [self._play(env, agent, slot, waiting) for slot, env in enumerate(envs)]
            while players := [player for player in players if next(player)]:
                agent.step()
        return episodes

    def _play(
        self, env: gymnasium.Env, agent: Agent, slot: int, waiting: Iterator[Episode]
    ) -> Iterator[bool]:
        """Play waiting episodes. Yield True to wait for the agent's step, and False when done."""
        action_space = Space.from_gymnasium(env.action_space)
        for episode in waiting:
            observation, info = self._reset(env, episode.seed % SEED_LIMIT)
            rng = np.random.default_rng([episode.seed, 1])  # not the environment's stream
            agent.reset(slot, rng, self.commands | episode.commands)
            if episode.on_step:
                episode.on_step(env, 0, False)
            logged, ended, counting = None, False, True
            while not ended:
                masked = self.choices and "action_mask" in info
                legal = flat_mask(action_space, info["action_mask"]) if masked else None
                if self.record:  # a rule may change its observation in place
                    shown = deepcopy(observation)
                agent.observe(
                    slot, observation, logged, None if legal is None else legal[self.choices]
                )
                yield True
                action = agent.action(slot)
                if self.record:
                    kept = (shown, *deepcopy((action, legal)))
                observation, reward, terminated, truncated, info = env.step(action)
                logged = reward = float(reward)
                episode.total_reward += reward
                episode.steps += 1
                ended = terminated or truncated or episode.steps >= self.horizon
                if (success := info.get("success", info.get("is_success"))) is not None:
                    episode.succeeded = bool(episode.succeeded or success)
                if episode.info:
                    episode.info.add(info)
                if episode.on_step:
                    episode.on_step(env, episode.steps, ended)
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

    def _reset(self, env: gymnasium.Env, seed: int) -> tuple[Tree, dict[str, Any]]:
        if (options := self.reset_options) is None:  # some wrappers take none
            return env.reset(seed=seed)
        try:
            return env.reset(seed=seed, options=deepcopy(options))  # some consume theirs
        except (AssertionError, KeyError, TypeError, ValueError) as error:
            raise SeqrlError(f"reset(options={options}) raised {error!r}. Correct them.") from error


def step_cap(task: Task) -> int:
    """Return a cap for an environment that has no time limit, and may never end an episode."""
    if task.continuing:
        return DEFAULT_STEP_CAP
    return task.horizon if task.time_limited else max(DEFAULT_STEP_CAP, 2 * task.longest_episode)
