"""The verbs that join the layers."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from seqrl.data.dataset import Dataset
from seqrl.data.rereading import Log
from seqrl.data.summary import warnings_of
from seqrl.errors import SeqrlError
from seqrl.evaluation.environments import Environment, EnvSource
from seqrl.learning.auto import learn
from seqrl.learning.job import Job, parentage
from seqrl.learning.offline import Datasets, named, train_offline
from seqrl.learning.online import finetune_online, train_online
from seqrl.learning.transfer import Transfer, check_apart, reopened
from seqrl.methods import configured
from seqrl.methods.conditioned.udrl import UDRL
from seqrl.methods.contract import Method
from seqrl.policy.policy import Policy, as_policy, paths_of
from seqrl.records import keywords_of
from seqrl.training.options import JobOptions
from seqrl.training.processes import is_first
from seqrl.training.progress import say

Path = str | os.PathLike[str]
Source = Dataset | Log | Path
Data = Source | Sequence[Source] | Mapping[str, Source]


@keywords_of(JobOptions)
def train(
    data: Data | None,
    method: Method | str = "slimdt",
    *,
    env: EnvSource | Sequence[EnvSource] | None = None,
    **options: Any,
) -> Policy:
    """Train a policy on logged episodes.

    Args:
        data: A dataset, or anything that `load_dataset` opens. For generalist and
            multi-game-dt, also a list of them, or a dict by the name of each task. With None, udrl
            learns in `env` from nothing.
        method: Settings such as `SlimDT()`, or a method's name.
        env: Where the policy will run. Its spaces are checked, and its time limit is used.
            With several datasets, a list.
    """
    method, job = configured(method), Job(**options)
    if data is not None:
        datasets = [log.like(None) for log in _logs(data, method.takes_several)]
        return learn(_announced(data, datasets, job), method, _listed(env), job)
    if len(_listed(env)) != 1 or not isinstance(method, UDRL):  # a forgotten path must not explore
        raise SeqrlError(
            "Give data to learn from. Only udrl can do without, given an environment (--env)."
        )
    return train_online(method, Environment.of(_listed(env)[0]), job)


@keywords_of(JobOptions)
def finetune(
    policy: Policy | Path,
    env: EnvSource | None = None,
    *,
    data: Data | None = None,
    task: str | None = None,
    settings: dict[str, Any] | None = None,
    **options: Any,
) -> Policy:
    """Train a policy further, by exploring `env` or else on `data`. The original stays as it is.

    The new policy holds only the tasks that it is trained on here.

    Args:
        policy: A policy, or the folder of one. To explore, it must be return-conditioned.
        env: A Gymnasium id, or a function that returns a new environment.
        data: Logged episodes. With `env`, their best start the buffer, which is otherwise empty.
            Without it, a generalist or multi-game-dt takes several datasets, and new spaces. A
            path or a data frame is read as the policy's own data was.
        task: Which of several tasks to go on from, if more than one fits.
        settings: Fields of the policy's method to change, such as {"critic": False}.
    """
    policy, changes = as_policy(policy), settings or {}
    check_apart(policy, options.get("out"))
    job = Job(**options)
    if env is not None:
        environment, logged = Environment.of(env), None
        policy = environment.task_of(policy, task)
        if data is not None:
            (logged,) = _announced(None, [Log.of(data).like(policy.task)], job).values()
        return finetune_online(policy, environment, logged, changes, job)
    if data is None:
        raise SeqrlError("Give an environment to explore (--env), or data to learn from (--data).")
    method, policy = reopened(policy).replace(**changes), policy.for_task(task)
    transfer = Transfer(policy, method, _logs(data, method.takes_several))
    datasets, origin = _announced(data, transfer.datasets, job), {"parent": parentage(policy)}
    return train_offline(datasets, method, (), job, origin, transfer)


def _logs(data: Any, several: bool) -> list[Log]:
    """One for each task."""
    if isinstance(data, Mapping) and data:
        return [Log.of(x) for x in data.values()]
    if isinstance(data, list | tuple) and data:
        if several or any(isinstance(x, Dataset | Log) for x in data):
            return [Log.of(x) for x in data]
        data = list(data)  # the tables of one log
    return [Log.of(data)]


def _announced(given: Any, datasets: Sequence[Dataset], job: Job) -> Datasets:
    """The datasets by task, after showing what was read and what in it will hurt training."""
    job.check_apart(paths_of(*datasets))
    for data in datasets if job.progress is not False and is_first() else ():
        warnings = (f"Warning: {warning}" for warning in warnings_of(data))
        say("\n".join([str(data), *data.notes, *warnings]), job.progress)
    if isinstance(given, Mapping):
        return dict(zip(map(str, given), datasets, strict=True))
    return named(datasets)


def _listed(env: Any) -> Sequence[EnvSource]:
    return () if env is None else env if isinstance(env, list | tuple) else [env]
