"""Requested against achieved return."""

import os
from typing import Any

import numpy as np
from pydantic import FiniteFloat

from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.evaluation.environments import Environment, EnvSource
from seqrl.evaluation.options import SweepOptions
from seqrl.evaluation.players import rollouts_for
from seqrl.evaluation.rollouts import Episode
from seqrl.evaluation.scoring import workers_for
from seqrl.evaluation.statistics import mean_interval, rank_correlation, standard_error
from seqrl.policy.policy import Policy, as_policy
from seqrl.policy.request import Request
from seqrl.records import Record, keywords_of
from seqrl.version import versions

# Where the targets lie, with the data's worst episode at 0 and its best at 1.
PLACES = (-0.125, *np.linspace(0, 1, 9), 1.125, 1.25, 1.5, 2.0)


class Sweep(Record):
    """For a task that never ends, every figure is a reward per step."""

    requested: list[FiniteFloat]
    achieved: list[float]
    intervals: list[tuple[float, float] | None]
    """Each mean has a 95% interval, unless there is only one episode."""
    data_range: tuple[float, float] | None
    """These are the worst and the best in the data. An imported policy has none."""
    recommended: float
    """Of the targets that do as well as the best, within noise, it is nearest the data's best."""
    rank_correlation: float | None
    """It is Spearman's, within the data's range, or None if the return does not change there."""
    per_step: bool
    env: str
    task: str
    episodes: int
    horizon: int
    seed: int
    versions: dict[str, str]


class SweepKeywords(SweepOptions, Request): ...


@keywords_of(SweepKeywords)
def sweep(policy: Policy | str | os.PathLike[str], env: EnvSource, **keywords: Any) -> Sweep:
    """Ask for many targets in one batched run. Each is tried on the same `episodes` seeds.

    Args:
        policy: This is a policy, or the folder of one.
        env: This is a Gymnasium id, or a function that returns a new environment.
    """
    options, environment = SweepKeywords(**keywords), Environment.of(env)
    if callable(policy):
        raise SeqrlError("A callable takes no target, so it cannot be swept. Use evaluate.")
    policy = environment.task_of(as_policy(policy), options.task)
    if options.target_return is not None or options.target_reward is not None:
        raise SeqrlError("A sweep asks for many targets. Give them as targets (--targets).")
    name = policy.task.target_name
    rollouts, _ = rollouts_for(policy, environment, options, options.replace(**{name: 0.0}))
    span = None
    if policy.task.outcomes:
        span = policy.task.outcome_range(options.horizon or rollouts.horizon)
    requested = (
        targets_across(span)
        if span and options.targets is None
        else sorted({*(options.targets or ())})
    )
    if not requested:
        raise SeqrlError("There is no range of returns to go by. Give targets (--targets).")

    waiting = [Episode(seed, {name: target}) for target in requested for seed in options.seeds]
    count = options.workers or workers_for(policy, environment, len(waiting) * rollouts.horizon)
    played = rollouts.play(waiting, count)
    returns = np.reshape([outcome(x, policy.task) for x in played], (len(requested), -1))
    intervals = [mean_interval(row) for row in returns]
    return Sweep(
        requested=requested,
        achieved=[x.value for x in intervals],
        intervals=[x.bounds for x in intervals],
        data_range=span,
        recommended=min(
            np.compress(good_enough(returns), requested),
            key=lambda x: abs(x - span[1]) if span else x,
        ),
        rank_correlation=_rank_correlation(np.array(requested), returns.mean(1), span),
        per_step=policy.task.continuing,
        env=environment.name,
        task=policy.task.name,
        episodes=options.episodes,
        horizon=rollouts.horizon,
        seed=options.seed,
        versions=versions(),
    )


def outcome(episode: Episode, task: Task) -> float:
    """Return what an episode achieved, in the units of the task's targets."""
    return episode.logged_return / (episode.steps if task.continuing else 1)


def targets_across(span: tuple[float, float]) -> list[float]:
    low, high = span
    width = high - low or abs(high) or 1.0
    return [float(high - (1 - place) * width) for place in PLACES]


def good_enough(returns: np.ndarray) -> np.ndarray:
    """Say which rows of `returns` [targets, seeds] are within one standard error of the best.

    The best of many noisy means is partly luck.
    """
    shortfalls = returns[returns.mean(1).argmax()] - returns
    noise = standard_error(returns[returns.mean(1).argmax()]) or 0
    margins = [min(noise, standard_error(row) or 0) for row in shortfalls]
    return shortfalls.mean(1) <= margins


def _rank_correlation(
    requested: np.ndarray, achieved: np.ndarray, span: tuple[float, float] | None
) -> float | None:
    low, high = span or (requested.min(), requested.max())
    within = np.abs(requested - (low + high) / 2) <= (high - low) * 0.500001
    if len(set(achieved[within])) < 2:
        return None
    return rank_correlation(requested[within], achieved[within])
