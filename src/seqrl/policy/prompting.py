"""Finding which of a policy's tasks some episodes show."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from seqrl.data.dataset import Dataset, rows_of
from seqrl.data.likeness import comparable
from seqrl.data.rereading import Log
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.policy.batch import distance, in_hindsight, replay, usual_action

if TYPE_CHECKING:
    from seqrl.policy.policy import Policy

EPISODES, STEPS = 8, 100


def prompted(policy: "Policy", prompt: Any) -> "Policy":
    """`prompt` is a dataset, or anything that `load_dataset` opens."""
    if not (isinstance(prompt, Dataset | Log | str | os.PathLike) or hasattr(prompt, "columns")):
        raise SeqrlError(f"The prompt is {prompt!r:.60}. Give an episode: data.episode(0).")
    chosen, episode = closest_task(policy, Log.of(prompt))
    model = chosen.model.prompted(episode)
    if model:
        vars(chosen := chosen.with_runtime("torch")).update(model=model)
    return chosen


def candidates(policy: "Policy") -> Sequence["Policy"]:
    return [policy] if policy.has_task else [policy.for_task(name) for name in policy.tasks]


def closest_task(
    policy: "Policy", log: Log, prepare: Callable[[Dataset, Task], Dataset] = comparable
) -> tuple["Policy", Dataset]:
    """Of the tasks that `prepare` accepts the log for, the one that acts most like it; and the log
    as that task reads it."""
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


def action_error(policy: "Policy", data: Dataset) -> float:
    """On the first steps of `data`, as a multiple of the error of the usual action."""
    actions, logged = _replayed(policy, data)
    apart = partial(distance, data.action_space, np.where(logged.std(0), logged.std(0), 1), logged)
    return apart(actions) / max(apart(usual_action(data.action_space, logged)), 1e-9)


def acts_like(policy: "Policy", data: Dataset) -> bool:
    """Whether it does better than guessing. In a calm spell the usual action is hard to beat, so
    continuous actions count in the deviations of the policy's own data, where those are larger."""
    space, (actions, logged) = data.action_space, _replayed(policy, data)
    spread = np.maximum(logged.std(0), policy.task.actions.std)
    guesses = np.where(space.categories, usual_action(space, logged), logged + spread)
    return distance(space, spread, logged, actions) <= distance(space, spread, logged, guesses)


def _replayed(policy: "Policy", data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The policy's actions on the first steps of `data`, and the logged ones."""
    starts, ends = data.starts[:EPISODES], data.ends[:EPISODES]
    lengths, make_runtime = (
        np.minimum(ends - starts, STEPS),
        policy.with_runtime("torch").runtime_factory(),
    )
    commands = in_hindsight(policy, make_runtime(1).inputs, data, starts, ends)
    actions = replay(make_runtime, data, starts, lengths, commands)
    return actions, data.packed_actions(rows_of(starts, lengths))
