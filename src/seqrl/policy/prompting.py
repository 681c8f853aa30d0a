"""Finding which of a policy's tasks some episodes show."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from seqrl.data.alignment import aligned
from seqrl.data.dataset import Dataset, rows_of
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.policy.crowd import distance, in_hindsight, replay, usual_action

if TYPE_CHECKING:
    from seqrl.policy.policy import Policy

EPISODES, STEPS = 8, 100


def prompted(policy: "Policy", prompt: Dataset) -> "Policy":
    if not isinstance(prompt, Dataset):
        raise SeqrlError(f"The prompt is {prompt!r:.60}. Give an episode: data.episode(0).")
    tasks = map(policy.for_task, policy.tasks)
    if not (chosen := policy if policy.has_task else closest_task(tasks, prompt)):
        raise SeqrlError(
            f"The prompt ({prompt.observation_space} -> {prompt.action_space}) fits none of this "
            f"policy's tasks: {', '.join(policy.tasks)}. For a new task, use finetune."
        )
    model = chosen.model.prompted(aligned(prompt, chosen.task))
    return chosen.unconverted(model) if model else chosen


def closest_task(
    candidates: Iterable["Policy"],
    data: Dataset,
    suits: Callable[[Task, Dataset], bool] = lambda task, data: True,
) -> "Policy | None":
    """Of the tasks whose spaces fit, the one that acts most like `data`."""
    fitting = []
    for candidate in candidates:
        with suppress(SeqrlError):
            if suits(candidate.task, own := aligned(data, candidate.task)):
                fitting.append((candidate, own))
    if len(fitting) > 1:
        return min(fitting, key=lambda pair: action_error(*pair))[0]
    return fitting[0][0] if fitting else None


def action_error(policy: "Policy", data: Dataset) -> float:
    """On the first steps of `data`, as a multiple of the error of the usual action."""
    starts, ends = data.starts[:EPISODES], data.ends[:EPISODES]
    lengths, make_stepper = np.minimum(ends - starts, STEPS), policy.unconverted().stepper_factory()
    commands = in_hindsight(policy, make_stepper(1).inputs, data, starts, ends)
    actions = replay(make_stepper, data, starts, lengths, commands)
    logged = data.packed_actions(rows_of(starts, lengths))
    apart = partial(distance, data.action_space, np.where(logged.std(0), logged.std(0), 1), logged)
    return apart(actions) / max(apart(usual_action(data.action_space, logged)), 1e-9)
