"""Starting from a trained policy, on new data and perhaps new tasks."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from torch import nn

from seqrl.data.dataset import Dataset
from seqrl.data.likeness import comparable
from seqrl.data.rereading import Log, same_rewards
from seqrl.data.task import Statistics, Task
from seqrl.data.widening import widened
from seqrl.errors import SeqrlError
from seqrl.files import user_path
from seqrl.methods.conditioned.conditions import ScalarCondition
from seqrl.methods.contract import Method, Model
from seqrl.methods.value.saved_critic import SavedCritic
from seqrl.nn.parts import fixed_shapes
from seqrl.policy.policy import Policy
from seqrl.policy.prompting import acts_like, candidates, closest_task

IN_THE_WEIGHTS = ("timestep_embedding", "return_encoding", "baseline")
RETURN_UNITS = ("return_encoding", "discount")
SLACK = 0.25  # how far past a policy's range of actions new data may go, as a share of it


class Transfer:
    """Data of a known task starts from all of that task's weights, and keeps its scales. Other data
    starts from the shared weights, with new encoders and heads."""

    def __init__(self, parent: Policy, method: Method, logs: Sequence[Log]) -> None:
        self.parent, self.method = parent, method
        self.chosen = parent.has_task and len(parent.tasks) > 1
        self.kin: list[Policy | None] = []
        self.datasets: list[Dataset] = []
        """As they were read."""
        refusals = []
        for log in logs:
            try:
                kin = self._kin(log)
            except SeqrlError as error:
                refusals.append(error)
                kin = None
            self.kin.append(kin)
            if kin or method.takes_several:
                self.datasets.append(log.like(kin.task) if kin else self._read_anew(log))
        # A task that the user chose must be among the data.
        if refusals and (not method.takes_several or (self.chosen and not any(self.kin))):
            raise refusals[0]
        method.check_effect(self.datasets)

    def _kin(self, log: Log) -> Policy | None:
        parent, several = self.parent, self.method.takes_several
        kin, data = closest_task(parent, log, partial(self._usable, exact=several))
        named = log.like(kin.task).observation_space.named and data.observation_space.named
        if data.env_id and kin.task.env_id:
            same = data.env_id == kin.task.env_id
        else:
            same = named or parent.has_task
        # Like spaces need not mean a like task, and another task's layers are a handicap.
        return kin if same or self.chosen or not several or acts_like(kin, data) else None

    def _usable(self, given: Dataset, task: Task, exact: bool) -> Dataset:
        data = comparable(self.method.reading(given), task)
        _check_actions(data, task)
        if exact and not _same_choices(given, task):
            raise SeqrlError(
                f"This data has other actions or rewards than the task {task.name}. Leave out "
                "--task (task=), to learn it as a new one."
            )
        return data

    def _read_anew(self, log: Log) -> Dataset:
        """A new task's table may still be laid out like a known one's."""
        for candidate in candidates(self.parent):
            with suppress(SeqrlError):
                data = log.like(candidate.task)
                if data.observation_space.named:
                    return data
        return log.like(None)

    def adopted(self, tasks: Sequence[Task]) -> list[Task]:
        pairs = zip(tasks, self.kin, strict=True)
        return [_like(task, kin, self.method) if kin else task for task, kin in pairs]

    def load_into(self, models: Sequence[Model], tasks: Sequence[Task]) -> None:
        olds = [self.parent.for_task(name).model for name in self.parent.tasks]
        shared = {kind: old.get_submodule(x) for old in olds for kind, x in old.shared_parts()}
        for model, task, kin in zip(models, tasks, self.kin, strict=True):
            if kin:
                inherit(model, kin.model)
            if kin and same_rewards(kin.task.reading, task.reading):
                # The baseline is fitted anew only for observations that it has not met.
                old, new = (
                    np.subtract(x.observations.max, x.observations.min) for x in (kin.task, task)
                )
                keep_returns(model, kin.model, baseline=bool((new <= (1 + SLACK) * old).all()))
            for kind, path in model.shared_parts():
                if kind in shared:
                    inherit(model.get_submodule(path), shared[kind])


def reopened(parent: Policy) -> Method:
    """Its settings, without those that its data chose, and without a fixed target."""
    method = parent.method
    if not method.trains_further:
        raise SeqrlError(
            f"{method.name} may fit bins or scales that its weights depend on, so it cannot go on "
            "with other data. Train anew on all of it or, in your own method, set trains_further."
        )
    fields = [*parent.config.provenance.get("left_open", ()), "target_return"]
    return method.merged({name: None if name in fields else x for name, x in method})


def inherit(model: nn.Module, parent: nn.Module) -> None:
    """Parts for exploring and for the critic may come or go. Nothing else may change."""
    own, theirs = model.state_dict(), parent.state_dict()
    if fixed_shapes(model) != fixed_shapes(parent):
        raise SeqrlError("Those settings change the network, and fine-tuning must keep its shape.")
    if any(isinstance(part, SavedCritic) for part in parent.modules()):  # no critic is like it
        theirs = {name: x for name, x in theirs.items() if not name.startswith("critic.")}
    model.load_state_dict({name: theirs.get(name, x) for name, x in own.items()})


def keep_returns(model: nn.Module, parent: nn.Module, baseline: bool) -> None:
    """After `inherit`: a target keeps its meaning, however few returns the new data shows."""
    own, theirs = (
        [x for x in whole.modules() if isinstance(x, ScalarCondition)] for whole in (model, parent)
    )
    for new, old in zip(own, theirs, strict=True):
        if all(getattr(new.returns, x) == getattr(old.returns, x) for x in RETURN_UNITS):
            new.keep(baseline)


def check_apart(parent: Policy, out: str | os.PathLike[str] | None) -> None:
    folder = user_path(out) if out else None
    if folder and folder.exists() and any(folder.samefile(x.parent) for x in parent.paths):
        raise SeqrlError(f"{out} is the policy to start from. Name a new folder for the run.")


def _check_actions(data: Dataset, task: Task) -> None:
    """The head's scale is in the weights, so the policy's range of actions cannot grow."""
    space, (low, high) = task.action_space, task.action_bounds()
    actions, room = Statistics.of(space, data.action_arrays), SLACK * (high - low)
    beyond = (actions.min < low - room) | (actions.max > high + room)
    for i in np.flatnonzero(beyond & np.equal(space.categories, 0)):
        raise SeqrlError(
            f"This data is not of the policy's task: {space.names('action')[i]} runs from "
            f"{actions.min[i]:.5g} to {actions.max[i]:.5g}, far beyond the policy's range, "
            f"{low[i]:.5g} to {high[i]:.5g}. Check its unit, or train anew."
        )


def _same_choices(data: Dataset, task: Task) -> bool:
    """A log need not show every category, but bounds and environments are declared."""
    ours, theirs = task.action_space, data.action_space
    same = task.has_rewards == (data.rewards is not None)
    if data.env_id not in (None, task.env_id):
        same &= sorted(theirs.categories) == sorted(ours.categories)
    if theirs.named:
        return same
    declared, own = (
        np.array([x.low, x.high])[:, np.equal(x.categories, 0)] for x in (theirs, ours)
    )
    return (
        same
        and declared.shape == own.shape
        and bool(((declared == own) | np.isinf(declared)).all())
    )


def _like(task: Task, kin: Policy, asked: Method) -> Task:
    """`task` with what the weights of `kin` depend on."""
    old, new = kin.task.observations, task.observations
    varied = np.greater(old.std, 0)  # an element that never changed has no scale to keep
    scales = {x: np.where(varied, getattr(old, x), getattr(new, x)) for x in ("mean", "std")}
    before = kin.config.settings | kin.task.settings
    kept = {x: before[x] for x in IN_THE_WEIGHTS if getattr(asked, x, 0) is None}
    task = widened(kin.task, task)
    return task.replace(
        env_id=task.env_id or kin.task.env_id,
        observations=task.observations.replace(**scales),
        actions=kin.task.actions,
        longest_episode=kin.task.longest_episode,
        settings=task.settings | kept,
    )
