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
from seqrl.experiments.grids.running import SUMMARY
from seqrl.experiments.history import Entry, json_lines, recall
from seqrl.policy.policy import Policy, load_policy
from seqrl.policy.storage import CONFIG
from seqrl.training.run import METRICS


class Finding(NamedTuple):
    """The best evidence of what a policy earns, in the units of its task's targets."""

    earned: Interval
    measured: bool
    entry: Entry

    @property
    def place(self) -> str:
        result = self.entry.result
        return (
            f"{result['env']}, up to {result['horizon']:,} steps"
            if self.measured
            else result["data"]
        )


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
        own = (x for x in self.entries if x.result.get("task", self.task.name) == self.task.name)
        return next((x for x in reversed([*own]) if x.kind == kind), None)

    @property
    def finding(self) -> Finding | None:
        if played := self.latest("eval"):
            per = played.result["lengths"] if self.task.continuing else 1
            return Finding(mean_interval(np.divide(played.result["returns"], per)), True, played)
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
    names = (
        short
        if len(set(short)) == len(short)
        else [x.resolve().relative_to(shared).as_posix() for x in folders]
    )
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
    alike: dict[str, list[Subject]] = {}
    for x in subjects:
        config = x.policy.config
        steps = round(np.log1p(config.provenance.get("steps", 0)) / np.log(1.5))  # timed runs vary
        alike.setdefault(
            repr((config.method, config.settings, steps, x.task.name, x.task.sketch)), []
        ).append(x)
    for group in alike.values():
        for x in group:
            more = f" and {len(group) - 1} more" * (len(group) > 1)
            x.label = x.training.result.get("label") or group[0].name + more
    return subjects


def _runs(folder: Path) -> Iterator[Path]:
    if (folder / SUMMARY).exists():
        yield from (path.parent for path in sorted(folder.glob(f"*/*/seed-*/{CONFIG}")))
    else:
        yield folder
