"""What every kind of training shares: its budget, seed, device, run folder and progress."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

import torch
from pydantic import model_validator

from seqrl.data.dataset import Dataset
from seqrl.data.task import Task
from seqrl.errors import SeqrlError, missing_extra
from seqrl.files import check_not_input
from seqrl.learning.validation import SCORES, Validation
from seqrl.methods.contract import Method, Trainable
from seqrl.policy.policy import Policy
from seqrl.policy.storage import CONFIG, WEIGHTS
from seqrl.training import processes
from seqrl.training.budget import Budget
from seqrl.training.checkpoint import load_checkpoint
from seqrl.training.hardware import choose_device
from seqrl.training.history import RESULTS
from seqrl.training.layout import CHECKPOINT, METRICS, PLAN
from seqrl.training.loop import Metrics, Trainer
from seqrl.training.options import JobOptions
from seqrl.training.progress import progress_bar
from seqrl.training.run import Run, check_folder, open_run, tensorboard_log
from seqrl.version import __version__

STAGES = {  # a row of metrics has the index of its own
    "imitation": "imitating",
    "judge": "learning a model to judge in",
    "coach": "learning a model to train in",
    "model": "improving in the model",
    "log": "improving from logged steps",
}

Report = Callable[[float, Metrics], None]  # the share of the budget that is spent, and metrics


class Job(JobOptions):
    """Making one checks the options, and changes nothing."""

    convert: bool = True
    """Whether the saved policy gets its acting graph now, or on first use."""

    @model_validator(mode="after")
    def _check_place(self) -> Self:
        choose_device(self.device)
        if self.out:
            check_folder(self.out, self.resume, self.overwrite)
        elif self.resume or self.tensorboard:
            raise SeqrlError("resume and tensorboard need out=, the folder of the run.")
        if self.tensorboard and find_spec("tensorboard") is None:
            raise missing_extra("Logging to TensorBoard", "tensorboard")
        return self

    def check_apart(self, inputs: Sequence[Path]) -> None:
        """Refuse a run whose files would replace any of `inputs`, or join the files of a log."""
        if (out := self.out) and out.exists():
            # A run may lie below a log's folder, and must then be able to resume.
            near = [x for x in inputs if x.is_file() or (x.exists() and x.samefile(out))]
            for name in (CONFIG, WEIGHTS, PLAN, METRICS, CHECKPOINT, RESULTS):
                check_not_input(out / name, near)

    @contextmanager
    def running(
        self, trainer: Trainer, method: Method, inputs: dict[str, Any], validation: Validation
    ) -> Iterator[Report]:
        """Hold the run folder, and resume if asked. A resumed run must have the same `inputs`."""
        if self.evaluate_every:
            with trainer.paused():
                validation.check()
        with ExitStack() as stack:
            run = log = None
            if self.out and processes.is_first():
                budget = self.model_dump(include={*Budget.model_fields, "seed"})
                plan = inputs | {"method": method.name, "processes": processes.count()} | budget
                plan["settings"] = method.model_dump(mode="json")
                run = Run(self.out, trainer, validation.snapshot)
                stack.enter_context(open_run(run, plan, self.resume, self.overwrite))
                if self.tensorboard:
                    log = stack.enter_context(tensorboard_log(self.out, trainer))
            if processes.count() > 1:  # the others may have no access to the folder
                own = (run.folder / CHECKPOINT).read_bytes() if run and trainer.steps else b""
                if checkpoint := processes.from_first(own):
                    load_checkpoint(trainer, checkpoint)
            show = stack.enter_context(progress_bar(processes.is_first() and self.progress))
            reported, scores = trainer.steps, Metrics()

            def report(spent: float, metrics: Metrics) -> None:
                nonlocal reported
                every, step = self.evaluate_every, trainer.steps
                if every and (step // every > reported // every or spent >= 1):
                    with trainer.paused():
                        metrics = metrics | validation()
                reported, fresh = step, {x: metrics[x] for x in SCORES if x in metrics}
                scores.update(fresh)
                name = "return" if "return" in metrics else "loss"
                shown = (f"{k} {x:.4g}" for k, x in {name: metrics[name], **scores}.items())
                stage = [[*STAGES.values()][int(metrics["stage"])]] if "stage" in metrics else []
                show(spent, "  ".join([f"step {step:,}", *stage, *shown]), news=bool(fresh))
                row = {"step": step, "seconds": round(trainer.seconds, 3), **metrics}
                if run:
                    run.record(spent, row)
                if log:
                    log(metrics)
                self._call_back(trainer, run, spent, row)

            yield report

    def _call_back(self, trainer: Trainer, run: Run | None, spent: float, row: Metrics) -> None:
        try:
            if self.callback is not None and processes.is_first():
                with trainer.paused():
                    self.callback(row)
        except Exception:
            if run:  # so that resuming goes on from this very step
                run.checkpoint(spent)
            raise

    def snapshot(
        self,
        trainer: Trainer,
        method: Method,
        model: Trainable,
        tasks: Sequence[Task],
        origin: dict[str, Any],
    ) -> Policy:
        """The policy that the run would give if it ended now. Training goes on undisturbed."""
        with trainer.paused():
            provenance = self._provenance(trainer, origin) | {"unfinished": True}
            return Policy.of(method, tasks, _finished_copy(model), provenance)

    def finish(
        self,
        trainer: Trainer,
        method: Method,
        model: Trainable,
        tasks: Sequence[Task],
        origin: dict[str, Any],
    ) -> Policy:
        """The policy, saved if there is a folder. Call it while `running`, which holds the lock."""
        model.finish()
        policy = Policy.of(method, tasks, model, self._provenance(trainer, origin))
        self.save(policy)
        return policy

    def _provenance(self, trainer: Trainer, origin: dict[str, Any]) -> dict[str, Any]:
        return origin | {
            "steps": trainer.steps,
            "seconds": round(trainer.seconds, 3),
            "seed": self.seed,
            "hold_out": self.hold_out,
            "device": trainer.device.type,
            "precision": str(trainer.dtype).removeprefix("torch."),
            "versions": {"seqrl": __version__, "torch": str(torch.__version__)},
        }

    def save(self, policy: Policy) -> None:
        if self.out and processes.is_first():
            (policy if self.convert else policy.with_runtime("torch")).save(
                self.out, overwrite=True
            )


def _finished_copy(model: Trainable) -> Trainable:
    """`finish` may replace weights, so it works on a copy, which shares the sampler's data."""
    if type(model).finish is Trainable.finish:
        return model
    attributes = (x for module in model.modules() for x in vars(module).values())
    shared = {id(x): x for x in attributes if not isinstance(x, dict | list)}
    finished = copy.deepcopy(model, shared)
    finished.finish()
    return finished


def described(*datasets: Dataset) -> dict[str, Any]:
    return {
        "source": ", ".join(data.source for data in datasets),
        "steps": sum(data.steps for data in datasets),
        "episodes": sum(data.episodes for data in datasets),
        "sha256": "+".join(data.fingerprint for data in datasets),
    }


def parentage(parent: Policy) -> dict[str, Any]:
    return {"sha256": parent.config.weights_sha256, **parent.config.provenance}
