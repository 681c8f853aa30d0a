"""Showing a policy the history in a log, and measuring how its actions differ from the log's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.returns import ReturnExtrapolator
from seqrl.data.spaces import Space
from seqrl.policy.batch import BatchActor
from seqrl.policy.commands import Commands, commands_for
from seqrl.policy.request import Request
from seqrl.policy.view import TaskView


def hindsight_commands(
    policy: TaskView, data: Dataset, starts: np.ndarray, ends: np.ndarray
) -> list[Commands]:
    """Return, for each stretch of `data`, the commands that ask for just what it achieved."""
    task, accepted, commands = policy.task, policy.accepts, []
    episodic = data.returns is not None and not task.continuing
    tails = ReturnExtrapolator(data, task.horizon).tails() if episodic else None
    for start, end in zip(starts, ends, strict=True):
        fields: dict[str, Any] = {"horizon": end - start} if "duration" in accepted else {}
        goals = None
        if task.target_name in accepted and data.rewards is not None:
            earned = data.rewards[start:end].sum(dtype=float)
            fields[task.target_name] = (
                earned / (end - start) if tails is None else earned + tails[data.episodes_of(start)]
            )
        if "goal" in accepted and "targeted" not in accepted:
            goals = policy.model.goals(data.stretches(start[None], end[None]))
        commands.append(commands_for(Request(**fields), task, accepted, goals=goals))
    return commands


def replay(
    policy: TaskView,
    data: Dataset,
    starts: np.ndarray,
    lengths: np.ndarray,
    commands: Sequence[Commands],
) -> np.ndarray:
    """Return [n, A] what a policy would have done at each row of some stretches, in their order.

    It is shown the logged history (teacher forcing), with each stretch's own `commands`.
    """
    actor, actions, media = BatchActor(policy, commands, 0), [], data.media_arrays
    for step in range(int(lengths.max())):
        rows = starts + np.minimum(step, lengths - 1)
        actions.append(
            actor.act_packed(
                observation=data.packed_observations(rows),
                previous_action=data.packed_actions(np.maximum(rows - 1, 0)) if step else None,
                reward=data.rewards[rows - 1, None] if step and data.rewards is not None else None,
                legal=None if data.legal_actions is None else data.legal_actions[rows],
                **{name: array[rows] for name, array in media.items()},
            )
        )
    return np.stack(actions, axis=1)[np.arange(len(actions)) < lengths[:, None]]


def distance(space: Space, spread: Any, a: np.ndarray, b: np.ndarray) -> float:
    """Compare packed actions [n, A], and average over their elements. A continuous one counts its
    root mean square in units of `spread`, and a discrete one the share that differ."""
    root_mean_square = np.sqrt(np.square(a - b).mean(0)) / np.where(spread, spread, np.inf)
    return float(np.where(space.categories, (a != b).mean(0), root_mean_square).mean())


def usual_action(space: Space, actions: np.ndarray) -> np.ndarray:
    """Return [A] the mean of each continuous element of `actions` [n, A], or else its mode."""
    usual = actions.mean(0)
    for i in np.flatnonzero(space.categories):
        values, counts = np.unique(actions[:, i], return_counts=True)
        usual[i] = values[counts.argmax()]
    return usual
