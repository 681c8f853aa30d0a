"""Scoring a policy in an environment."""

from typing import Any

import loky
import numpy as np
from pydantic_core import to_jsonable_python

from seqrl.errors import SeqrlError
from seqrl.evaluation.environments import Environment, EnvSource
from seqrl.evaluation.info import InfoLog, InfoMetric, info_metrics
from seqrl.evaluation.options import EvaluateOptions
from seqrl.evaluation.players import Player, rollouts_for
from seqrl.evaluation.rollouts import Episode
from seqrl.files import user_path
from seqrl.policy.commands import target_of
from seqrl.policy.policy import Policy, paths_of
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
    info: dict[str, InfoMetric] = {}  # noqa: RUF012
    """Each of `info_keys` has the sum, mean and last value of every episode."""
    env: str
    options: dict[str, Any] | None = None
    """Episodes started from these reset options."""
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
    """The policy was trained on this. A callable has none."""
    versions: dict[str, str]


class EvaluateKeywords(EvaluateOptions, Request): ...


@keywords_of(EvaluateKeywords)
def evaluate(policy: Player, env: EnvSource, **keywords: Any) -> Evaluation:
    """Play episodes side by side, and score them.

    Args:
        policy: This is a policy, the folder of one, or any callable from an observation to an
            action. A callable plays one episode at a time, and if it has a `reset()`, that is
            called before each.
        env: This is a Gymnasium id, or a function that returns a new environment.
    """
    options, environment = EvaluateKeywords(**keywords), Environment.of(env)
    if policy is None:
        raise SeqrlError("The policy is None. Give a Policy, the folder of one, or a callable.")
    if options.video:
        from seqrl.evaluation import video

        environment = video.with_rendering(environment)
    rollouts, trained = rollouts_for(policy, environment, options, options, options.prompt)
    keys = options.info_keys
    episodes = [Episode(seed, info=InfoLog(keys) if keys else None) for seed in options.seeds]
    if options.video:
        inputs = paths_of(trained, options.demonstration, options.prompt)
        recorder = video.VideoRecorder(user_path(options.video), options.overwrite, inputs)
        episodes[0].on_step = recorder.capture  # the first episode is played in this process
    steps = len(episodes) * rollouts.horizon
    played = rollouts.play(episodes, options.workers or workers_for(trained, environment, steps))
    info = info_metrics([x.info for x in played if x.info]) if keys else {}
    if options.video:
        recorder.save()
    returns, rules = [episode.total_reward for episode in played], rollouts.rules
    successes = [episode.succeeded for episode in played]
    return Evaluation(
        mean_return=float(np.mean(returns)),
        normalized_score=rules.score([x.d4rl_return for x in played]) if rules else None,
        success_rate=None if {*successes} == {None} else successes.count(True) / len(played),
        returns=returns,
        logged_returns=[episode.logged_return for episode in played],
        lengths=[episode.steps for episode in played],
        info=info,
        env=environment.name,
        options=to_jsonable_python(options.options, fallback=_plain),
        task=rollouts.task.name,
        horizon=rollouts.horizon,
        target_return=target_of(rollouts.commands),
        target_reward=options.target_reward,
        default_request=options.is_default,
        references=rules.references if rules else None,
        seed=options.seed,
        data=trained.config.provenance.get("data") if trained else None,
        versions=versions(),
    )


def _plain(value: Any) -> Any:
    """A result must convert to JSON, whatever the reset options hold."""
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else repr(value)


def workers_for(policy: Policy | None, environment: Environment, steps: int) -> int:
    entry_point = environment.spec and environment.spec.entry_point
    physics = environment.by_id and str(entry_point).startswith(PHYSICS)
    if physics and policy is not None and policy.graph is not None:
        return max(1, min(loky.cpu_count(), steps // STEPS_FOR_A_WORKER))
    return 1
