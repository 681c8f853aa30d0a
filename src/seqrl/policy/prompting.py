"""Finding which of a policy's tasks some episodes show."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from seqrl.data.chunking import rows_of
from seqrl.data.dataset import Dataset
from seqrl.data.likeness import comparable
from seqrl.data.rereading import Log
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.policy.replay import distance, hindsight_commands, replay, usual_action
from seqrl.policy.view import TaskView

View = TypeVar("View", bound=TaskView)
EPISODES, STEPS = 8, 100


def prompted(policy: View, prompt: Any) -> View:
    """`prompt` is a dataset, or anything that `load_dataset` opens."""
    if not (isinstance(prompt, Dataset | Log | str | os.PathLike) or hasattr(prompt, "columns")):
        raise SeqrlError(f"The prompt is {prompt!r:.60}. Give an episode: data.episode(0).")
    closest, episode = closest_task(policy, Log.of(prompt))
    return replace(closest, prompt=episode)


def candidates(policy: View) -> Sequence[View]:
    return [policy] if policy.has_task else [policy.for_task(name) for name in policy.tasks]


def closest_task(
    policy: View, log: Log, prepare: Callable[[Dataset, Task], Dataset] = comparable
) -> tuple[View, Dataset]:
    """Of the tasks that `prepare` accepts the log for, return the one that acts most like it, and
    the log as that task reads it."""
    if policy.has_task:
        return policy, prepare(log.like(policy.task), policy.task)
    fitting, causes = [], {}
    for candidate in candidates(policy):
        try:
            fitting.append((candidate, prepare(log.like(candidate.task), candidate.task)))
        except SeqrlError as error:
            causes[candidate.task.name] = str(error)
    if not fitting and len(set(causes.values())) == 1:
        raise SeqrlError(causes.popitem()[1])
    if not fitting:
        lines = (f"\n  {name}: {cause}" for name, cause in causes.items())
        raise SeqrlError(f"The data fits none of this policy's tasks.{''.join(lines)}")
    return min(fitting, key=lambda pair: action_error(*pair)) if fitting[1:] else fitting[0]


def action_error(policy: TaskView, data: Dataset) -> float:
    """Return the error on the first steps of `data`, as a multiple of the usual action's."""
    actions, logged = _replayed(policy, data)
    error = partial(distance, data.action_space, np.where(logged.std(0), logged.std(0), 1), logged)
    return error(actions) / max(error(usual_action(data.action_space, logged)), 1e-9)


def acts_like(policy: TaskView, data: Dataset) -> bool:
    """Say whether it beats a baseline. In a calm spell the usual action is hard to beat, so
    continuous actions count in the deviations of the policy's own data, where those are larger."""
    space, (actions, logged) = data.action_space, _replayed(policy, data)
    spread = np.maximum(logged.std(0), policy.task.actions.std)
    baseline = np.where(space.categories, usual_action(space, logged), logged + spread)
    return distance(space, spread, logged, actions) <= distance(space, spread, logged, baseline)


def _replayed(policy: TaskView, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the policy's actions on the first steps of `data`, and the logged ones."""
    starts, ends = data.starts[:EPISODES], data.ends[:EPISODES]
    lengths = np.minimum(ends - starts, STEPS)
    commands = hindsight_commands(policy, data, starts, ends)
    actions = replay(policy.with_runtime("torch"), data, starts, lengths, commands)
    return actions, data.packed_actions(rows_of(starts, lengths))
