"""What a report knows of each run."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.evaluation.statistics import Interval, mean_interval
from seqrl.experiments.grids.outcome import SUMMARY
from seqrl.experiments.history import Entry, json_lines, recall
from seqrl.policy.policy import Policy, load_policy
from seqrl.policy.storage import CONFIG
from seqrl.training.layout import METRICS, stored_plan


class Finding(NamedTuple):
    """The best evidence of what a policy earns, in the units of its task's targets."""

    earned: Interval
    measured: bool
    entry: Entry

    @property
    def asked(self) -> str:
        """What it was asked for, if that was not left to the policy."""
        result = self.entry.result
        if result["default_request"]:
            return ""
        if changed := result.get("changed"):
            return f"run with {changed}"
        targets = (result.get(name) for name in ("target", "target_return", "target_reward"))
        return next(
            (f"asked for {x:g}" for x in targets if x is not None), "given a goal or a horizon"
        )

    @property
    def place(self) -> str:
        result = self.entry.result
        where = result["env" if self.measured else "data"]
        return where if result.get("per_step") else f"{where}, up to {result['horizon']:,} steps"


@dataclass
class Subject:
    """One task of one run."""

    name: str
    whole: Policy
    policy: Policy
    """With the task chosen."""
    entries: list[Entry]
    metrics: list[dict[str, Any]]
    label: str = ""
    """Shared by runs that differ only in their seed."""

    @property
    def task(self) -> Task:
        return self.policy.task

    @property
    def training(self) -> Entry:
        """For a run that Python code trained, a call to the same effect."""
        config, facts = self.policy.config, self.policy.config.provenance
        budget = f"steps={facts.get('steps')}, seed={facts.get('seed')}"
        call = f"seqrl.train(data, {config.method!r}, {budget})"
        command = f"seqrl import {facts['imported_from']}" if "imported_from" in facts else call
        return self.latest("train") or Entry(
            "train", command, "", facts.get("versions", {}), "", {}
        )

    def latest(self, kind: str) -> Entry | None:
        """A result at the policy's own target comes before any at another."""
        own = [x for x in self.entries if x.result.get("task", self.task.name) == self.task.name]
        own.sort(key=lambda x: x.result.get("default_request", True))
        return next((x for x in reversed(own) if x.kind == kind), None)

    @property
    def finding(self) -> Finding | None:
        if played := self.latest("eval"):
            per = played.result["lengths"] if self.task.continuing else 1
            return Finding(
                mean_interval(np.divide(played.result["logged_returns"], per)), True, played
            )
        if (judged := self.latest("estimate")) and judged.result["interval"]:
            return Finding(
                Interval(judged.result["estimated_return"], *judged.result["interval"]),
                False,
                judged,
            )
        return None


def subjects_in(given: Iterable[str | os.PathLike[str]]) -> list[Subject]:
    folders = list(
        {x.resolve(): x for path in given for x in _runs(Path(path).expanduser())}.values()
    )
    if not folders:
        raise SeqrlError("There are no finished runs to report on. Name at least one.")
    short = [x.resolve().name for x in folders]
    shared = Path(os.path.commonpath([x.resolve() for x in folders]))
    pairs = zip(short, folders, strict=True)
    names = [
        x if short.count(x) == 1 else y.resolve().relative_to(shared).as_posix() for x, y in pairs
    ]
    subjects = []
    for name, folder in zip(names, folders, strict=True):
        policy = load_policy(folder)
        entries, metrics = (
            recall(folder, policy.config.weights_sha256),
            json_lines(folder / METRICS),
        )
        subjects += [
            Subject(name, policy, policy.for_task(task), entries, metrics) for task in policy.tasks
        ]
    _label(subjects)
    return subjects


def _label(subjects: list[Subject]) -> None:
    alike: dict[str, list[Subject]] = {}
    for x in subjects:
        config, task, finding = x.policy.config, x.task, x.finding
        plan = (x.policy.folder and stored_plan(x.policy.folder)) or config.provenance
        data = (task.name, task.sketch, task.mean_outcome, config.provenance.get("parent"))
        recipe = (config.method, config.settings, plan.get("steps") or plan.get("seconds"))
        key = (config.provenance.get("selection", {}).get("asked", recipe), data)
        alike.setdefault(repr((key, finding.asked if finding else "")), []).append(x)
    taken = set()
    for first, *others in alike.values():
        label = first.training.result.get("label")
        if not label or (label, first.task.name) in taken:
            label = first.name + f" and {len(others)} more" * bool(others)
        taken.add((label, first.task.name))
        for x in (first, *others):
            x.label = label


def _runs(folder: Path) -> Iterator[Path]:
    if (folder / SUMMARY).exists():
        yield from (path.parent for path in sorted(folder.glob(f"*/*/seed-*/{CONFIG}")))
    else:
        yield folder
