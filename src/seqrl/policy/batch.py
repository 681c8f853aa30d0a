"""Many episodes in lockstep, on packed arrays that need no checking: logs, or a learned model."""

from collections.abc import Callable, Container, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.returns import ReturnExtrapolator
from seqrl.data.spaces import Space
from seqrl.policy.request import Commands, Request
from seqrl.policy.runtimes import Runtime

if TYPE_CHECKING:
    from seqrl.policy.policy import Policy


class BatchActor:
    def __init__(self, runtime: Runtime, seed: int) -> None:
        self.runtime, self.rng = runtime, np.random.default_rng(seed)
        if "legal" in runtime.inputs:
            runtime.inputs["legal"][:] = True

    def act(self, **values: np.ndarray | float | None) -> np.ndarray:
        """Packed actions [B, A]. Values that the policy has no input for are ignored."""
        inputs = self.runtime.inputs
        for name, value in values.items():
            if name in inputs and value is not None:
                inputs[name][:] = value
        if "noise" in inputs:
            self.rng.standard_normal(dtype=np.float32, out=inputs["noise"])
        return self.runtime.step().copy()


def at_step(commands: Commands, step: int) -> Commands:
    """With the goal, which has a row for each step, cut down to this step's."""
    if (goals := commands.get("goal")) is None:
        return commands
    return commands | {"goal": goals[min(step, len(goals) - 1)]}


def in_hindsight(
    policy: "Policy", accepted: Container[str], data: Dataset, starts: np.ndarray, ends: np.ndarray
) -> list[Commands]:
    """For each stretch of `data`, the commands that ask for just what it achieved."""
    task, commands = policy.task, []
    extrapolator = (
        ReturnExtrapolator(data, task.horizon)
        if data.returns is not None and not task.continuing
        else None
    )
    tails = extrapolator.tails() if extrapolator else None
    for start, end in zip(starts, ends, strict=True):
        wishes: dict[str, Any] = {}
        episode = data.episodes_of(start)
        if task.target_name in accepted and data.rewards is not None:
            earned = data.rewards[start:end].sum(dtype=float)
            wishes[task.target_name] = (
                earned / (end - start) if tails is None else earned + tails[episode]
            )
        if "duration" in accepted:
            wishes["horizon"] = end - start
        if "goal" in accepted and "targeted" not in accepted:
            wishes["goal_rows"] = policy.model.goals(data.stretches(start[None], end[None]))
        commands.append(Request(**wishes).commands(task, accepted))
    return commands


def replay(
    make_runtime: Callable[[int], Runtime],
    data: Dataset,
    starts: np.ndarray,
    lengths: np.ndarray,
    commands: Sequence[Commands],
) -> np.ndarray:
    """[n, A] What a policy would have done at each row of some stretches, one after another.

    It is shown the logged history, with each stretch's own `commands`.
    """
    actor, actions = BatchActor(make_runtime(len(starts)), 0), []
    media = data.media_arrays
    for step in range(int(lengths.max())):
        rows = starts + np.minimum(step, lengths - 1)
        if step == 0 or "goal" in commands[0]:
            asked = [at_step(own, step) for own in commands]
            values = {
                x: np.array([own[x] for own in asked]).reshape(len(rows), -1) for x in asked[0]
            }
        if step:
            values["previous_action"] = data.packed_actions(np.maximum(rows - 1, 0))
            values["reward"] = (
                0 * rows[:, None] if data.rewards is None else data.rewards[rows - 1, None]
            )
        actions.append(
            actor.act(
                observation=data.packed_observations(rows),
                legal=None if data.legal_actions is None else data.legal_actions[rows],
                **values | {name: array[rows] for name, array in media.items()},
            )
        )
    return np.stack(actions, axis=1)[np.arange(len(actions)) < lengths[:, None]]


def distance(space: Space, spread: Any, a: np.ndarray, b: np.ndarray) -> float:
    """Between packed actions [n, A], averaged over their elements: the root mean square in units of
    `spread` for a continuous one, and the share that differ for a discrete one."""
    root_mean_square = np.sqrt(np.square(a - b).mean(0)) / np.where(spread, spread, np.inf)
    return float(np.where(space.categories, (a != b).mean(0), root_mean_square).mean())


def usual_action(space: Space, actions: np.ndarray) -> np.ndarray:
    """[A] Of packed actions [n, A]: the mean of a continuous element, and the mode of others."""
    usual = actions.mean(0)
    for i in np.flatnonzero(space.categories):
        values, counts = np.unique(actions[:, i], return_counts=True)
        usual[i] = values[counts.argmax()]
    return usual
