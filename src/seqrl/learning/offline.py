"""Training on logged episodes, of one task or of several."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from seqrl.data.alignment import aligned
from seqrl.data.dataset import Dataset
from seqrl.data.holdout import pieces, provenance_of, without_held_out
from seqrl.data.naming import names_of
from seqrl.data.sketches import sketch
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.evaluation.environments import Environment, EnvSource
from seqrl.learning.choice import imitating
from seqrl.learning.course import Course
from seqrl.learning.held_out import HeldOutLoss
from seqrl.learning.job import Job, described
from seqrl.learning.older_runs import as_begun, policy_that_stands
from seqrl.learning.stages import Route, extra_updates, route_of
from seqrl.learning.transfer import Transfer
from seqrl.learning.validation import Validation
from seqrl.methods.contract import Method
from seqrl.policy.policy import Policy
from seqrl.training import processes
from seqrl.training.hardware import choose_device, training_on
from seqrl.training.loop import Trainer

Datasets = Mapping[str, Dataset]  # by the name of their task


def train_offline(
    given: Dataset | Datasets,
    method: Method,
    envs: Sequence[EnvSource],
    job: Job,
    origin: dict[str, Any] | None = None,
    transfer: Transfer | None = None,
) -> Policy:
    """`envs` are none, or one for each dataset. `origin` joins the run's plan and provenance."""
    if job.env_steps:
        raise SeqrlError(
            "Training on data takes no steps in an environment. Give steps or seconds, and then "
            "use finetune."
        )
    began, device, origin = time.perf_counter(), choose_device(job.device), origin or {}
    given = named([given]) if isinstance(given, Dataset) else given
    datasets = as_trained(given, method, envs, job)
    kin = transfer.kin if transfer else [None] * len(datasets)
    datasets = {
        name: aligned(data, parent.task) if parent else data
        for (name, data), parent in zip(datasets.items(), kin, strict=True)
    }
    asked, begun = method, as_begun(method, job, len(datasets))
    route = Route(False) if begun else route_of(asked, list(datasets.values()), job)
    method = asked.replace(critic=False, critic_source=None) if route.staged else begun or asked
    method, tasks = _fitted(method, datasets)
    tasks = transfer.adopted(tasks) if transfer else tasks
    tasks = [
        task.replace(sketch=sketch(data, [parent.task.sketch] if parent else []))
        for task, data, parent in zip(tasks, datasets.values(), kin, strict=True)
    ]
    if not (job.steps or job.seconds):
        extra = extra_updates(*datasets.values()) if route.staged and not asked.updates else 0
        job = job.replace(steps=(method.updates or 0) + extra)

    processes.join()
    with training_on(device, job.seed):
        whole, models = method.build_all(tasks)
        if transfer:
            transfer.load_into(models, tasks)
        whole.to(device)
        for model, data in zip(models, datasets.values(), strict=True):
            model.prepare(data)
        whole.capturable = all(model.capturable for model in models)
        course = None
        if route.staged:
            (data,) = datasets.values()
            course = Course(asked, method, whole, tasks[0], data, job)
            if kin[0]:
                course.start_from(kin[0])
        trainer = Trainer(whole, device, helpers=course.helpers if course else None)
        trainer.seconds = trainer.setup = time.perf_counter() - began
        facts: dict[str, Any] = origin | {
            "data": described(*datasets.values()),
            "env": tasks[0].env_id if len(tasks) == 1 else None,
            "left_open": [field for field, x in asked if x is None],
        }
        if transfer:
            facts["started_from"] = [parent and parent.task.name for parent in kin]
        held = _held_out(given, asked, envs, tasks) if job.evaluate_every and job.hold_out else {}

        def policy(make: Callable[..., Policy]) -> Policy:
            own = course.assembled(course.kept) if course else (method, whole)
            return make(trainer, *own, tasks, facts)

        validation = Validation(
            partial(policy, job.snapshot),
            dict(zip(datasets, envs, strict=False)),
            HeldOutLoss(trainer, method, tasks, held) if held else None,
        )
        inputs = origin | {"data": facts["data"]["sha256"], "course": course and course.asked}
        with job.running(trainer, method, inputs, validation) as report:
            spent = job.spent(trainer.steps, trainer.seconds, trainer.setup)
            if stored := policy_that_stands(trainer, method, job, spent):
                return stored
            if course:
                course.run(trainer, report)
            else:
                trainer.run(job, report, job.evaluate_every)
            if chosen := course.choice if course else route.excuse and imitating(route.excuse):
                lost = not chosen.kept and any(x and x.config.settings.get("critic") for x in kin)
                reason = chosen.reason + " The earlier policy's improvement is not kept." * lost
                facts["improvement"] = {"reason": reason, "evidence": chosen.evidence}
            return policy(job.finish)


def named(datasets: Sequence[Dataset]) -> Datasets:
    return dict(zip(names_of([data.source for data in datasets]), datasets, strict=True))


def as_trained(datasets: Datasets, method: Method, envs: Sequence[EnvSource], job: Job) -> Datasets:
    """The part of each dataset that the method learns from, in its environment's terms."""
    if len(datasets) > 1 and not method.takes_several:
        raise SeqrlError(
            f"{method.name} learns one task, and there are {len(datasets)} datasets. For several, "
            "use the method generalist or multi-game-dt."
        )
    if len({name.casefold() for name in datasets}) < len(datasets):
        raise SeqrlError(f"Tasks must differ in more than letter case: {', '.join(datasets)}.")
    if job.evaluate_every and not (envs or job.hold_out):
        raise SeqrlError(
            "--evaluate-every has nothing to evaluate on. Hold episodes out (--hold-out 0.1) or, "
            "with train, give an environment (--env)."
        )
    if envs and len(envs) != len(datasets):
        raise SeqrlError(
            f"There are {len(envs)} environments for {len(datasets)} datasets. Give one for each, "
            "in the same order, or none."
        )
    ready = {}
    for i, (name, data) in enumerate(datasets.items()):
        data = method.reading(without_held_out(data, job.hold_out) if job.hold_out else data)
        ready[name] = Environment.of(envs[i]).adopt(data) if envs else data
    return ready


def _held_out(
    given: Datasets, method: Method, envs: Sequence[EnvSource], tasks: Sequence[Task]
) -> Datasets:
    """Of each task, the episodes that `estimate` too would count as held out, if there are any."""
    held = {}
    for task, whole in zip(tasks, as_trained(given, method, envs, Job()).values(), strict=True):
        data = aligned(whole, task)
        if (unseen := provenance_of(data, task.sketch)[1]).any():
            held[task.name] = data.stretches(*(x[unseen] for x in pieces(data)))
    return held


def _fitted(method: Method, datasets: Datasets) -> tuple[Method, list[Task]]:
    """The settings for all tasks, and each task with those that its own data calls for."""
    each = []
    for name, data in datasets.items():
        try:
            each.append(method.fitted_to(data))
        except SeqrlError as error:
            raise SeqrlError(f"{name}: {error}" if len(datasets) > 1 else str(error)) from None
    common = max(each, key=lambda x: x.updates or 0)
    tasks = [
        own.task_of(data).replace(
            name=name,
            env_id=data.env_id,
            settings={field: x for field, x in own if x != getattr(common, field)},
        )
        for own, (name, data) in zip(each, datasets.items(), strict=True)
    ]
    return common, tasks
