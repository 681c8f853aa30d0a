"""Starting from a trained policy, on new data and perhaps new tasks."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from seqrl.data.alignment import aligned
from seqrl.data.dataset import Dataset
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.methods.contract import Method, Model
from seqrl.policy.policy import Policy
from seqrl.policy.prompting import closest_task

# What the recipe chose for the old data, and must choose again for the new.
IN_THE_WEIGHTS = ("timestep_embedding", "return_encoding", "baseline")
BY_THE_DATA = ("updates", "input_noise", "return_noise", "weight_decay", *IN_THE_WEIGHTS)


def reopened(method: Method) -> Method:
    """The settings to go on with. A paper's, which do not anneal, stay as they are."""
    fields = BY_THE_DATA if getattr(method, "anneal", False) else BY_THE_DATA[:1]
    known = type(method).model_fields
    return method.replace(**{x: known[x].default for x in (*fields, "target_return") if x in known})


def check_apart(parent: Policy, out: str | os.PathLike[str] | None) -> None:
    if out and parent.folder and Path(out).expanduser().resolve() == parent.folder.resolve():
        raise SeqrlError(f"{out} is the policy to start from. Name a new folder for the run.")


class Transfer:
    """Data with the spaces of a known task starts from all of that task's weights, and keeps its
    scales. Other data starts from the shared weights, with new encoders and heads."""

    def __init__(self, parent: Policy, datasets: Mapping[str, Dataset]) -> None:
        self.parent = parent
        self.kin = [closest_task(parent, data) for data in datasets.values()]
        if None in self.kin and not parent.method.takes_several:
            aligned(next(iter(datasets.values())), parent.task)  # raises, naming what differs
        self.datasets = {
            name: aligned(data, kin.task) if kin else data
            for (name, data), kin in zip(datasets.items(), self.kin, strict=True)
        }

    def adopted(self, tasks: Sequence[Task], asked: Method) -> list[Task]:
        pairs = zip(tasks, self.kin, strict=True)
        return [_like(task, kin, asked) if kin else task for task, kin in pairs]

    def load_into(self, models: Sequence[Model]) -> None:
        olds = [self.parent.for_task(name).model for name in self.parent.tasks]
        shared = {kind: old.get_submodule(x) for old in olds for kind, x in old.shared_parts()}
        for model, kin in zip(models, self.kin, strict=True):
            if kin:  # parts that the new data calls for, such as a clock, start afresh
                own, old = model.state_dict(), kin.model.state_dict()
                fitting = {k: x for k, x in old.items() if k in own and own[k].shape == x.shape}
                model.load_state_dict(fitting, strict=False)
            for kind, path in model.shared_parts():
                try:
                    if kind in shared:
                        model.get_submodule(path).load_state_dict(shared[kind].state_dict())
                except RuntimeError:
                    raise SeqrlError(
                        "Those settings change the network, and fine-tuning must keep its shape."
                    ) from None


def _like(task: Task, kin: Policy, asked: Method) -> Task:
    """`task` with what the weights of `kin` depend on."""
    old, new, acted = kin.task.observations, task.observations, (kin.task.actions, task.actions)
    varied = np.greater(old.std, 0)  # an element that never changed has no scale to keep
    scales = {x: np.where(varied, getattr(old, x), getattr(new, x)) for x in ("mean", "std")}
    reach = {"min": np.minimum(*(x.min for x in acted)), "max": np.maximum(*(x.max for x in acted))}
    before = kin.config.settings | kin.task.settings
    kept = {x: before[x] for x in IN_THE_WEIGHTS if getattr(asked, x, 0) is None}
    return task.replace(
        observations=new.replace(**scales),
        actions=task.actions.replace(**reach),
        settings=task.settings | kept,
    )
