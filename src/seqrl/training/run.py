"""A run folder: what is being trained, its metrics and its checkpoint. It has one writer."""

import json
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from seqrl.errors import SeqrlError, newer_format
from seqrl.files import (
    LOCK,
    PARTIAL,
    FileInUse,
    append,
    locked,
    partial_name,
    remove_partials,
    rename,
    write_atomically,
)
from seqrl.policy.policy import Policy
from seqrl.policy.storage import check_replaceable
from seqrl.training.checkpoint import load_checkpoint, save_checkpoint
from seqrl.training.layout import CHECKPOINT, METRICS, PLAN, TENSORBOARD, stored_plan
from seqrl.training.loop import Metrics, Trainer

FORMAT_VERSION, OLDER_VERSIONS = 3, (1, 2)
EARLIER = ".old"  # marks the files of a run that is being replaced
CHECKPOINT_SECONDS = 2.0
CHECKPOINT_SHARE = 0.01  # the most of a run's time that goes on checkpoints


class OtherRun(SeqrlError):
    """The run to resume has other data or settings."""


class Run:
    def __init__(self, folder: Path, trainer: Trainer, snapshot: Callable[[], Policy]) -> None:
        self.folder, self.trainer, self.snapshot = folder, trainer, snapshot
        self._due = time.perf_counter() + CHECKPOINT_SECONDS
        self._unwritten = ""

    def record(self, spent: float, row: Metrics) -> None:
        self._unwritten += json.dumps(row) + "\n"
        # On Windows a reader can keep us from either file. A later report makes up for it.
        with suppress(PermissionError):
            append(self.folder / METRICS, self._unwritten)
            self._unwritten = ""
        if time.perf_counter() >= self._due or spent >= 1:
            self.checkpoint(spent)

    def checkpoint(self, spent: float) -> None:
        began = time.perf_counter()
        with suppress(FileInUse):
            # The final policy has files of its own.
            policy = self.snapshot() if spent < 1 and self.trainer.model_has_learned else None
            save_checkpoint(self.trainer, self.folder / CHECKPOINT, policy)
            _drop_earlier_run(self.folder)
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
def open_run(run: Run, plan: dict[str, Any], resume: bool, overwrite: bool) -> Iterator[None]:
    """Lock the folder, and start the run that `plan` describes or bring the trainer up to it."""
    folder, trainer = run.folder, run.trainer
    with locked(folder, "training"), ExitStack() as stack:
        check_folder(folder, resume, overwrite)  # again, now that nobody else can change it
        remove_partials(folder)
        plan = {"library": "seqrl", "format_version": FORMAT_VERSION, **plan}
        if resume and (stored := stored_plan(folder)):
            _check_same(folder, stored, plan)
            if (folder / CHECKPOINT).exists():
                load_checkpoint(trainer, (folder / CHECKPOINT).read_bytes())
        else:
            stack.enter_context(_starting(folder, json.dumps(plan, indent=2).encode()))
        _rewind_metrics(folder / METRICS, trainer.steps)
        yield


@contextmanager
def _starting(folder: Path, plan: bytes) -> Iterator[None]:
    """A run that fails before its first checkpoint leaves `folder` as it found it.

    The files of an earlier run step aside under other names, since renaming needs no free space.
    """
    paths = [folder / name for name in (CHECKPOINT, METRICS, PLAN)]
    aside = {x: partial_name(x.with_suffix(EARLIER)) for x in paths if x.exists()}
    had_board = (folder / TENSORBOARD).exists()
    try:
        for path, old in aside.items():
            if path.name == PLAN:  # it marks the folder as ours, so it is never absent
                write_atomically({old: path.read_bytes()})
            else:
                rename(path, old)
        write_atomically({folder / PLAN: plan})
        yield
    except Exception:
        stepped_aside = {path: old for path, old in aside.items() if old.exists()}
        if stepped_aside or not (folder / CHECKPOINT).exists():
            for path in paths:
                if path in stepped_aside:
                    rename(stepped_aside[path], path)
                elif path not in aside:
                    path.unlink(missing_ok=True)
            if not had_board:
                shutil.rmtree(folder / TENSORBOARD, ignore_errors=True)
        raise
    finally:
        _drop_earlier_run(folder)


def _drop_earlier_run(folder: Path) -> None:
    for path in folder.glob(f".*{EARLIER}.*{PARTIAL}"):
        path.unlink()


@contextmanager
def tensorboard_log(folder: Path, trainer: Trainer) -> Iterator[Callable[[Metrics], None]]:
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder / TENSORBOARD), purge_step=trainer.steps + 1) as writer:

        def log(metrics: Metrics) -> None:
            for name, value in metrics.items():
                writer.add_scalar(name, value, trainer.steps)

        yield log


def _check_same(folder: Path, stored: dict[str, Any], plan: dict[str, Any]) -> None:
    if (version := stored.get("format_version")) not in (*OLDER_VERSIONS, FORMAT_VERSION):
        raise newer_format(folder, version, FORMAT_VERSION)
    if stored.get("data") != plan["data"]:
        raise OtherRun(
            f"{folder} was trained on other data, or read it another way. Resume with the same "
            "data, options and environment, or start a new run."
        )
    # In version 1, a setting took the place of any key of the same name.
    skipped = {"format_version", "settings", *(plan["settings"] if version == 1 else ())}
    own = {key: x for key, x in plan.items() if key not in skipped}
    changed = [
        f"{key} was {old[key]}, not {x}"
        for old, new in ((stored, own), (stored.get("settings", {}), plan["settings"]))
        for key, x in new.items()
        if old.get(key, x) != x  # what the run does not record did not exist when it began
    ]
    if changed:
        raise OtherRun(
            f"{folder} was started with other settings: {'; '.join(changed)}. Resume with the same "
            "ones, or start a new run."
        )


def _rewind_metrics(path: Path, steps: int) -> None:
    """Drop rows from after the checkpoint, and a last one that a crash cut short."""
    rows = path.read_bytes().split(b"\n")[:-1] if steps and path.exists() else []
    kept = takewhile(lambda row: not row.endswith(b"}") or json.loads(row)["step"] <= steps, rows)
    with path.open("ab") as file:  # in place, which neither a reader nor a full disk prevents
        file.truncate(sum(len(row) + 1 for row in kept))
        os.fsync(file.fileno())
