"""What every kind of training shares: its budget, seed, device, run folder and progress."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Any, Self

import torch
from pydantic import AfterValidator, Field, model_validator

from seqrl.data.dataset import Dataset
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.methods.contract import Method
from seqrl.policy.policy import Policy
from seqrl.training.budget import Budget
from seqrl.training.hardware import choose_device
from seqrl.training.loop import Metrics, Trainer
from seqrl.training.progress import progress_bar
from seqrl.training.run import check_folder, open_run
from seqrl.version import __version__

Report = Callable[[float, Metrics], None]  # the share of the budget that is spent, and metrics


class Job(Budget):
    """The fields are `seqrl.train`'s arguments. Making one checks them, and changes nothing."""

    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    out: Annotated[Path, AfterValidator(Path.expanduser)] | None = None
    resume: bool = False
    overwrite: bool = False
    device: Any = None
    progress: bool | None = None

    @model_validator(mode="after")
    def _check_place(self) -> Self:
        choose_device(self.device)
        if self.out:
            check_folder(self.out, self.resume, self.overwrite)
        elif self.resume:
            raise SeqrlError("resume needs out=, the folder of the run.")
        return self

    @contextmanager
    def running(self, trainer: Trainer, method: Method, inputs: dict[str, Any]) -> Iterator[Report]:
        """Hold the run folder, and resume if asked. A resumed run must have the same `inputs`."""
        with ExitStack() as stack:
            run = None
            if self.out:
                budget = self.model_dump(include={*Budget.model_fields, "seed"})
                plan = inputs | {"method": method.name} | budget | method.model_dump(mode="json")
                opened = open_run(self.out, trainer, plan, self.resume, self.overwrite)
                run = stack.enter_context(opened)
            show = stack.enter_context(progress_bar(self.progress))

            def report(spent: float, metrics: Metrics) -> None:
                name = "return" if "return" in metrics else "loss"
                show(spent, f"step {trainer.steps:,}  {name} {metrics[name]:.4g}")
                if run:
                    run.record(spent, metrics)

            yield report

    def finish(
        self, trainer: Trainer, method: Method, task: Task, origin: dict[str, Any]
    ) -> Policy:
        """The policy, saved if there is a folder. Call it while `running`, which holds the lock."""
        provenance = origin | {
            "steps": trainer.steps,
            "seconds": round(trainer.seconds, 3),
            "seed": self.seed,
            "device": trainer.device.type,
            "precision": str(trainer.dtype).removeprefix("torch."),
            "versions": {"seqrl": __version__, "torch": str(torch.__version__)},
        }
        trainer.model.finish()
        policy = Policy.of(method, task, trainer.model, provenance)
        if self.out:
            policy.save(self.out, overwrite=True)
        return policy


def described(data: Dataset) -> dict[str, Any]:
    counts = {"steps": data.steps, "episodes": data.episodes}
    return {"source": data.source, **counts, "sha256": data.fingerprint}
