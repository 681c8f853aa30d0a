"""What a report knows of each run."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.evaluation.statistics import Interval, mean_interval
from seqrl.grids.outcome import SUMMARY
from seqrl.policy.policy import Policy, open_policy
from seqrl.policy.storage import CONFIG
from seqrl.reports.redaction import redacted, redacted_command
from seqrl.training.history import Entry, json_lines, recall
from seqrl.training.layout import METRICS, stored_plan

CELLS = "*/*/seed-*"


class Finding(NamedTuple):
    """The best evidence of what a policy earns, in the units of its task's targets.

    Unless it was measured, that is the gain over the logging controller.
    """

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
        asked = (f"asked for {x:g}" for x in targets if x is not None)
        return next(asked, "given a goal or a horizon")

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

    @cached_property
    def task(self) -> Task:
        return self.policy.task.replace(name=redacted(self.policy.task.name))

    @property
    def reasons(self) -> list[str]:
        """Why training chose as it did."""
        facts = self.policy.config.provenance
        improvement = [facts["improvement"]["reason"]] if "improvement" in facts else []
        return redacted([*facts.get("selection", {}).get("reasons", []), *improvement])

    @property
    def training(self) -> Entry:
        """For a run that Python code trained, a call to the same effect."""
        config, facts = self.policy.config, self.policy.config.provenance
        budget = f"steps={facts.get('steps')}, seed={facts.get('seed')}"
        call = f"seqrl.train(data, {config.method!r}, {budget})"
        command = f"seqrl import {facts['imported_from']}" if "imported_from" in facts else call
        entry = Entry("train", command, "", facts.get("versions", {}), "", {})
        return self.latest("train") or self._shareable(entry)

    def latest(self, kind: str) -> Entry | None:
        """A result at the policy's own target comes before any at another."""
        name = self.policy.task.name
        own = [x for x in self.entries if x.kind == kind and x.result.get("task", name) == name]
        own.sort(key=lambda x: x.result.get("default_request", True))
        return self._shareable(own[-1]) if own else None

    def _shareable(self, entry: Entry) -> Entry:
        # A dataset's source is its id, or else the last part of its path.
        ids = (self.policy.config.provenance.get("data") or {}).get("source", "").split(", ")
        command = redacted_command(entry.command, redacted(ids))
        return entry._replace(command=command, result=redacted(entry.result))

    @property
    def finding(self) -> Finding | None:
        if played := self.latest("eval"):
            per = played.result["lengths"] if self.task.continuing else 1
            earned = mean_interval(np.divide(played.result["logged_returns"], per))
            return Finding(earned, True, played)
        if (judged := self.latest("estimate")) and (gain := gain_in(judged)):
            return Finding(gain, False, judged)
        return None

    @property
    def gain_by_pull(self) -> dict[float, Interval | None]:
        """From the estimates on the same data as the latest. A refused one has no gain."""
        latest = self.latest("estimate")
        own = (self._shareable(x) for x in self.entries if x.kind == "estimate")
        alike = (
            x
            for x in own
            if latest
            and all(x.result[k] == latest.result[k] for k in ("data", "task", "logged_return"))
        )
        found = {x.result["pull"]: gain_in(x) for x in alike if x.result.get("pull") is not None}
        return dict(sorted(found.items()))


def gain_in(estimate: Entry) -> Interval | None:
    """An estimate that was stored before they were paired has none, and is only listed."""
    result = estimate.result
    return (
        Interval(result["gain"], *result["gain_interval"]) if result.get("gain_interval") else None
    )


def subjects_in(given: Iterable[Path], methods: Sequence[Any] = ()) -> list[Subject]:
    folders = list(dict.fromkeys(x for path in given for x in _runs(path)))
    if not folders:
        raise SeqrlError("There are no finished runs to report on. Name at least one.")
    names = _names(folders)
    subjects = []
    for name, folder in zip(names, folders, strict=True):
        policy = open_policy(folder, methods)
        name += " (unfinished)" * bool(policy.config.provenance.get("unfinished"))
        entries = recall(folder, policy.config.weights_sha256)
        metrics = json_lines(folder / METRICS)
        subjects += [
            Subject(name, policy, policy.for_task(task), entries, metrics) for task in policy.tasks
        ]
    _label(subjects)
    return subjects


def _names(folders: list[Path]) -> list[str]:
    """All differ. They name no folder above a run, but for those that a grid made."""
    names = ["/".join(x.parts[-3:]) if _in_grid(x) else x.name for x in folders]
    counts = Counter(names)
    return [f"{x} ({i})" if counts[x] > 1 else x for i, x in enumerate(names, 1)]


def _in_grid(folder: Path) -> bool:
    return folder.match(CELLS) and (folder.parents[2] / SUMMARY).exists()


def _label(subjects: list[Subject]) -> None:
    alike: dict[str, list[Subject]] = {}
    for x in subjects:
        config, task, finding = x.policy.config, x.task, x.finding
        plan = (x.policy.folder and stored_plan(x.policy.folder)) or config.provenance
        data = (task.name, task.sketch, task.mean_outcome, config.provenance.get("parent"))
        settings = config.settings | (plan.get("course") or {})  # seeds may have chosen apart
        recipe = (config.method, settings, plan.get("steps") or plan.get("seconds"))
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
        yield from (x.parent.resolve() for x in sorted(folder.glob(f"{CELLS}/{CONFIG}")))
    else:
        yield Path(os.path.realpath(folder))
