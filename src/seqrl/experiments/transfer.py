"""Starting from a trained policy, on new data and perhaps new tasks."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from torch import nn

from seqrl.data.alignment import aligned
from seqrl.data.dataset import Dataset
from seqrl.data.task import Statistics, Task
from seqrl.errors import SeqrlError
from seqrl.methods.contract import Method, Model
from seqrl.policy.policy import Policy
from seqrl.policy.prompting import action_error, closest_task

IN_THE_WEIGHTS = ("timestep_embedding", "return_encoding", "baseline")
ADDED_PARTS = ("critic.", "floor.", "head.spread.")
SLACK = 0.25  # how far past a policy's range of actions new data may go, as a share of it
FAR = 5.0  # deviations between mean observations, past which data shows another task


class Transfer:
    """Data of a known task starts from all of that task's weights, and keeps its scales. Other data
    starts from the shared weights, with new encoders and heads."""

    def __init__(self, parent: Policy, datasets: Mapping[str, Dataset]) -> None:
        self.parent, self.kin = parent, [self._kin(parent, data) for data in datasets.values()]
        self.datasets = {
            name: aligned(data, kin.task) if kin else data
            for (name, data), kin in zip(datasets.items(), self.kin, strict=True)
        }

    @staticmethod
    def _kin(parent: Policy, data: Dataset) -> Policy | None:
        if not parent.method.takes_several:
            if difference := _difference(parent.task, aligned(data, parent.task), data):
                raise SeqrlError(
                    f"This data is not of the policy's task: {difference}. Train anew."
                )
            return parent
        known = [parent] if parent.has_task else list(map(parent.for_task, parent.tasks))
        kin = closest_task(known, data, lambda task, x: not _difference(task, x, data, exact=True))
        chosen = len(known) < len(parent.tasks)
        # Like spaces need not mean a like task, and another task's layers are a handicap.
        return kin if kin and (chosen or action_error(kin, aligned(data, kin.task)) < 1) else None

    def adopted(self, tasks: Sequence[Task], asked: Method) -> list[Task]:
        pairs = zip(tasks, self.kin, strict=True)
        return [_like(task, kin, asked) if kin else task for task, kin in pairs]

    def load_into(self, models: Sequence[Model]) -> None:
        olds = [self.parent.for_task(name).model for name in self.parent.tasks]
        shared = {kind: old.get_submodule(x) for old in olds for kind, x in old.shared_parts()}
        for model, kin in zip(models, self.kin, strict=True):
            if kin:
                inherit(model, kin.model)
            for kind, path in model.shared_parts():
                if kind in shared:
                    inherit(model.get_submodule(path), shared[kind])


def reopened(parent: Policy) -> Method:
    """Its settings, without those that its data chose, and without a fixed target."""
    method = parent.method
    if not method.trains_further:
        raise SeqrlError(
            f"{method.name} fits bins or scales that its weights depend on, so it cannot go on "
            "with other data. Train anew, on all of the data."
        )
    fields = [*parent.config.provenance.get("left_open", ()), "target_return"]
    return method.replace(**{x: None for x in fields if x in type(method).model_fields})


def inherit(model: nn.Module, parent: nn.Module) -> None:
    """Parts for exploring and for the critic may come or go. Nothing else may change."""
    own, theirs = model.state_dict(), parent.state_dict()
    shapes = [
        {name: x.shape for name, x in tensors.items() if not name.startswith(ADDED_PARTS)}
        for tensors in (own, theirs)
    ]
    if shapes[0] != shapes[1]:
        raise SeqrlError("Those settings change the network, and fine-tuning must keep its shape.")
    model.load_state_dict({name: theirs.get(name, x) for name, x in own.items()})


def check_apart(parent: Policy, out: str | os.PathLike[str] | None) -> None:
    if out and parent.folder and Path(out).expanduser().resolve() == parent.folder.resolve():
        raise SeqrlError(f"{out} is the policy to start from. Name a new folder for the run.")


def _difference(task: Task, data: Dataset, given: Dataset, exact: bool = False) -> str | None:
    """Why the weights of `task` cannot serve `data`, which is `given` in the task's layout."""
    actions = Statistics.of(data.action_space, data.action_arrays)
    seen, (low, high) = (
        Statistics.of(data.observation_space, data.observation_arrays),
        task.action_bounds(),
    )
    room, choices = SLACK * (high - low), np.greater(task.action_space.categories, 0)
    if (~choices & ((actions.min < low - room) | (actions.max > high + room))).any():
        return "its actions go far beyond the policy's range"
    old = task.observations
    shifts = np.abs(np.subtract(seen.mean, old.mean)) / np.where(old.std, old.std, np.inf)
    if len(shifts) and shifts.mean() > FAR:
        return "its observations lie far from those that the policy learned"
    ours, theirs = task.action_space, given.action_space
    bounds = np.array([theirs.low, theirs.high])
    same = sorted(theirs.categories) == sorted(ours.categories)
    same &= theirs.named or bool(((bounds == [ours.low, ours.high]) | np.isinf(bounds)).all())
    if exact and not (same and task.has_rewards == (data.rewards is not None)):
        return "it has other actions or rewards"
    return None


def _like(task: Task, kin: Policy, asked: Method) -> Task:
    """`task` with what the weights of `kin` depend on."""
    old, new = kin.task.observations, task.observations
    varied = np.greater(old.std, 0)  # an element that never changed has no scale to keep
    scales = {x: np.where(varied, getattr(old, x), getattr(new, x)) for x in ("mean", "std")}
    before = kin.config.settings | kin.task.settings
    kept = {x: before[x] for x in IN_THE_WEIGHTS if getattr(asked, x, 0) is None}
    return task.replace(
        env_id=task.env_id or kin.task.env_id,
        observations=new.replace(**scales),
        actions=kin.task.actions,
        longest_episode=kin.task.longest_episode,
        settings=task.settings | kept,
    )
