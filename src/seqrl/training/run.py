"""A run folder: what is being trained, its metrics and its checkpoint. It has one writer."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from seqrl.errors import SeqrlError, newer_format
from seqrl.files import LOCK, PARTIAL, locked, write_atomically
from seqrl.policy.storage import check_replaceable
from seqrl.training.checkpoint import CHECKPOINT, load_checkpoint, save_checkpoint
from seqrl.training.layout import METRICS, PLAN, TENSORBOARD, stored_plan
from seqrl.training.loop import Metrics, Trainer

FORMAT_VERSION = 1
CHECKPOINT_SECONDS = 2.0
CHECKPOINT_SHARE = 0.01  # the most of a run's time that goes on checkpoints


class OtherRun(SeqrlError):
    """The run to resume has other data or settings."""


class Run:
    def __init__(self, folder: Path, trainer: Trainer) -> None:
        self.folder, self.trainer = folder, trainer
        self._due = time.perf_counter() + CHECKPOINT_SECONDS

    def record(self, spent: float, metrics: Metrics) -> None:
        row = {"step": self.trainer.steps, "seconds": round(self.trainer.seconds, 3), **metrics}
        with (self.folder / METRICS).open("a") as file:
            file.write(json.dumps(row) + "\n")
        if (began := time.perf_counter()) >= self._due or spent >= 1:
            save_checkpoint(self.trainer, self.folder / CHECKPOINT)
            cost = time.perf_counter() - began
            self._due = began + max(CHECKPOINT_SECONDS, cost / CHECKPOINT_SHARE)


def check_folder(folder: Path, resume: bool, overwrite: bool) -> None:
    """Refuse a folder that the user has not asked us to write over. This changes nothing."""
    if resume and overwrite:
        raise SeqrlError("Both resume and overwrite are given. Choose one.")
    if folder.exists() and not folder.is_dir():
        raise SeqrlError(f"{folder} is a file. Name a folder for the run.")
    names = {p.name for p in folder.glob("*") if p.name != LOCK and not p.name.endswith(PARTIAL)}
    if names and not overwrite and not (resume and PLAN in names):
        remedy = "go on with --resume (resume=True), or " if PLAN in names else "or "
        raise SeqrlError(
            f"{folder} already exists and is not empty. Choose another folder, {remedy}replace "
            "its run with --overwrite (overwrite=True)."
        )
    check_replaceable(folder)
    if (taken := names & {PLAN, METRICS, CHECKPOINT}) and not stored_plan(folder):
        raise SeqrlError(
            f"{folder / min(taken)} is damaged or not seqrl's. Move it, or choose another folder."
        )


@contextmanager
def open_run(
    folder: Path, trainer: Trainer, plan: dict[str, Any], resume: bool, overwrite: bool
) -> Iterator[Run]:
    """Lock `folder`, and start the run that `plan` describes or bring `trainer` up to it."""
    with locked(folder, "training"):
        check_folder(folder, resume, overwrite)  # again, now that nobody else can change it
        for leftover in folder.glob(f".*{PARTIAL}"):
            leftover.unlink()
        plan = {"library": "seqrl", "format_version": FORMAT_VERSION, **plan}
        if resume and (stored := stored_plan(folder)):
            _check_same(folder, stored, plan)
            if (folder / CHECKPOINT).exists():
                load_checkpoint(trainer, (folder / CHECKPOINT).read_bytes())
        else:
            (folder / CHECKPOINT).unlink(missing_ok=True)
            write_atomically({folder / PLAN: json.dumps(plan, indent=2).encode()})
        _rewind_metrics(folder / METRICS, trainer.steps)
        yield Run(folder, trainer)


@contextmanager
def tensorboard_log(folder: Path, trainer: Trainer) -> Iterator[Callable[[Metrics], None]]:
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder / TENSORBOARD), purge_step=trainer.steps + 1) as writer:

        def log(metrics: Metrics) -> None:
            for name, value in metrics.items():
                writer.add_scalar(name, value, trainer.steps)

        yield log


def _check_same(folder: Path, stored: dict[str, Any], plan: dict[str, Any]) -> None:
    if stored.get("format_version") != FORMAT_VERSION:
        raise newer_format(folder, stored.get("format_version"), FORMAT_VERSION)
    if stored.get("data") != plan["data"]:
        raise OtherRun(
            f"{folder} was trained on other data, or read it another way. Resume with the same "
            "data, options and environment, or start a new run."
        )
    # A setting that the run does not record did not exist when it began.
    changed = [f"{k} was {stored[k]}, not {v}" for k, v in plan.items() if stored.get(k, v) != v]
    if changed:
        raise OtherRun(
            f"{folder} was started with other settings: {'; '.join(changed)}. Resume with the same "
            "ones, or start a new run."
        )


def _rewind_metrics(path: Path, steps: int) -> None:
    """Drop rows from after the checkpoint, and a last one that a crash cut short."""
    rows = path.read_bytes().split(b"\n")[:-1] if steps and path.exists() else []
    kept = [row + b"\n" for row in rows if row.endswith(b"}") and json.loads(row)["step"] <= steps]
    write_atomically({path: b"".join(kept)})
