"""The verbs that join the layers."""

import os
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field

from seqrl.data.dataset import Dataset
from seqrl.data.loading import load_dataset
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.evaluation.environments import Environment, EnvSource
from seqrl.methods import BUILT_IN, method_loader
from seqrl.methods.contract import Method
from seqrl.policy.policy import Policy
from seqrl.training.budget import Budget
from seqrl.training.hardware import choose_device, training_on
from seqrl.training.loop import Metrics, Trainer
from seqrl.training.progress import progress_bar
from seqrl.training.run import check_folder, open_run
from seqrl.version import __version__


class _Plan(Budget):
    seed: Annotated[int, Field(ge=0, lt=2**63)]


def train(
    data: Dataset | str | os.PathLike[str],
    method: Method | str = "slimdt",
    *,
    steps: int | None = None,
    seconds: float | None = None,
    seed: int = 0,
    env: EnvSource | None = None,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: str | None = None,
    progress: bool | None = None,
) -> Policy:
    """Train a policy on logged episodes.

    Args:
        data: A dataset, or anything that `load_dataset` opens.
        method: Settings such as `SlimDT()`, or a method's name.
        steps: Exactly this many updates.
        seconds: Train for this long instead. With neither, the length follows from the data.
        seed: With `steps`, the same seed gives the same weights on the same CPU and threads.
        env: Where the policy will run. Its spaces are checked, and its time limit is used.
        out: A run folder, for the policy, metrics and checkpoints.
        resume: Go on with the run in `out`, which must have the same data and settings.
        overwrite: Replace the run in `out`.
        device: "cpu" or "cuda". By default a GPU, if there is one.
        progress: Show progress on stderr. By default, only on a terminal.
    """
    method, plan = _checked(method), _Plan(steps=steps, seconds=seconds, seed=seed)
    place, folder = choose_device(device), None if out is None else Path(out).expanduser()
    if folder:
        check_folder(folder, resume, overwrite)
    elif resume:
        raise SeqrlError("resume needs out=, the folder of the run.")
    data = data if isinstance(data, Dataset) else load_dataset(data)
    began = time.perf_counter()
    if env is not None:
        data = Environment.of(env).adopt(data)
    method = method.fitted_to(data)
    if not (plan.steps or plan.seconds):
        plan = plan.replace(steps=method.updates)
    task = Task.of(data).replace(target_return=method.default_target())

    with training_on(place, plan.seed), ExitStack() as stack:
        model = method.build(task).to(place)
        model.prepare(data)
        trainer, run = Trainer(model, place), None
        trainer.seconds = trainer.setup = time.perf_counter() - began
        if folder:
            identity = {"data": data.fingerprint, "method": method.name, **dict(plan)}
            identity |= method.model_dump(mode="json")
            run = stack.enter_context(open_run(folder, trainer, identity, resume, overwrite))
        with progress_bar(progress) as show:

            def report(spent: float, metrics: Metrics) -> None:
                show(spent, f"step {trainer.steps:,}  loss {metrics['loss']:.4g}")
                if run:
                    run.record(spent, metrics)

            trainer.run(plan, report)
        policy = Policy.of(method, task, model, _provenance(data, trainer, plan.seed))
        if folder:
            policy.save(folder, overwrite=True)
    return policy


def _checked(method: Method | str) -> Method:
    if isinstance(method, str):
        return method_loader(method)()()
    if not isinstance(method, Method):
        raise SeqrlError(f"method is {method!r:.80}. Give settings such as seqrl.SlimDT().")
    if method.name in BUILT_IN and type(method) is not method_loader(method.name)():
        raise SeqrlError(
            f"{type(method).__name__} would be saved, and loaded again, as the built-in "
            f"'{method.name}'. Give the class a `name` of its own."
        )
    return method


def _provenance(data: Dataset, trainer: Trainer, seed: int) -> dict[str, Any]:
    return {
        "data": {
            "source": data.source,
            "steps": data.steps,
            "episodes": data.episodes,
            "sha256": data.fingerprint,
        },
        "env": data.env_id,
        "steps": trainer.steps,
        "seconds": round(trainer.seconds, 3),
        "seed": seed,
        "device": trainer.device.type,
        "precision": str(trainer.dtype).removeprefix("torch."),
        "versions": {"seqrl": __version__, "torch": str(torch.__version__)},
    }
