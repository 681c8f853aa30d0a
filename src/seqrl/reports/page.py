"""Putting a report together."""

import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from seqrl.data.dataset import Dataset
from seqrl.data.rereading import Log
from seqrl.errors import SeqrlError
from seqrl.evaluation.environments import EnvSource
from seqrl.evaluation.scoring import evaluate
from seqrl.evaluation.sweeping import sweep
from seqrl.files import check_output_file, user_path, write_atomically
from seqrl.grids.outcome import SUMMARY
from seqrl.policy.policy import paths_of
from seqrl.reports import charts
from seqrl.reports.findings import Bar, contests, number, overall, ranked_estimates, verdict
from seqrl.reports.subjects import Subject, gain_in, subjects_in
from seqrl.training.history import Entry, entry
from seqrl.training.progress import say
from seqrl.version import __version__

if TYPE_CHECKING:
    from seqrl.ope.estimation import Estimator

MOST_SHOWN = 12  # sweeps and estimates, each
CURVES = {"loss": "Training loss", "held_out_loss": "Held-out loss", "mean_return": "Mean return"}
PULLS = 0.0, 0.25, 0.5, 0.75

Folder = str | os.PathLike[str]


def report(
    runs: Folder | Iterable[Folder],
    out: Folder,
    *,
    env: EnvSource | None = None,
    data: Dataset | Folder | Log | None = None,
    methods: Iterable[type] = (),
    overwrite: bool = False,
    progress: bool | None = None,
    command: str = "seqrl.report(runs, out, env=env, data=data)",
) -> str:
    """Write one HTML page that needs no network, and return its headline.

    Args:
        runs: Folders of runs or grids. The page shows the latest of what the commands `eval` and
            `sweep` found for each.
        out: The page.
        env: Also score and sweep each run here.
        data: Also judge each run from this log. A path is read as that run's own was.
        methods: Classes of your own that the runs name. Only `env` and `data` need them.
        overwrite: Replace `out`.
        progress: Show progress on stderr. By default, only on a terminal.
        command: What the page is to name as the origin of those results.
    """
    given = [user_path(x) for x in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    subjects = subjects_in(given, tuple(methods))
    log = None if data is None else Log.of(data)
    inputs = [*paths_of(*(x.whole for x in subjects)), *(x / SUMMARY for x in given)]
    inputs += _paths_of_log(log, subjects) if log else ()
    check_output_file(path := user_path(out), overwrite, inputs)
    if env or log:
        _measure(subjects, env, log, progress, command)

    found = contests(subjects)
    conclusion = verdict(subjects, found)
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"number": number, "placed": _placed, "distinct": _distinct, "gain": gain_in}
    html = pages.get_template("page.html").render(
        verdict=conclusion,
        contests=found if len(subjects) > 1 else [],
        overall=overall(found),
        datasets=_datasets(subjects),
        sweeps=[(x, e) for x in subjects if (e := x.latest("sweep"))],
        estimates=ranked_estimates(subjects),
        explained=_explained(subjects),
        subjects=subjects,
        charts=charts,
        most=MOST_SHOWN,
        version=__version__,
    )
    write_atomically({path: html.encode("utf-8", "replace")})
    return conclusion.headline


def _paths_of_log(log: Log, subjects: list[Subject]) -> tuple[Path, ...]:
    for subject in subjects:
        with suppress(SeqrlError):  # it need fit only one task of a policy
            return log.like(subject.task).paths
    return log.like(subjects[0].task).paths


def _measure(
    subjects: list[Subject],
    env: EnvSource | None,
    log: Log | None,
    progress: bool | None,
    command: str,
) -> None:
    from seqrl.ope.estimation import Estimator, estimate  # which imports torch

    estimator, judged = log and Estimator(data=log, progress=progress), set()
    for subject in {x.name: x for x in subjects}.values():
        say(f"Judging {subject.name}", progress)
        policy = subject.whole
        results: dict[str, Any] = {"estimate": estimator and estimate(policy, estimator)}
        judged |= {results["estimate"].task} if estimator else set()
        if env:
            results["eval"] = played = evaluate(policy, env)
            chosen = policy.for_task(played.task)
            if chosen.task.outcomes and chosen.task.target_name in chosen.accepts:
                results["sweep"] = sweep(chosen, env)
        subject.entries += [entry(k, command, "", x.model_dump()) for k, x in results.items() if x]
    if estimator:
        _look_closer([x for x in subjects if x.policy.task.name in judged], estimator, command)


def _look_closer(subjects: list[Subject], estimator: "Estimator", command: str) -> None:
    if (subject := _explained(subjects)) and subject.gain_by_pull:
        for pull in PULLS:
            gentler = subject.policy.with_settings(critic_pull=pull).with_runtime("torch")
            result = estimator.estimate(gentler).model_dump() | {"default_request": False}
            subject.entries.append(entry("estimate", command, "", result))
    # The best of several estimates is partly the model's own error, so another model must agree.
    for contest in contests(subjects)[:1]:
        if not contest.measured and len(contest.bars) > 1 and (contest.bars[0].earned.low or 0) > 0:
            subject = contest.leader[0]
            say(f"Checking {subject.name} in another model", estimator.progress)
            other = type(estimator)(data=estimator.data, progress=estimator.progress, seed=1)
            result = other.estimate(subject.policy).model_dump()
            subject.entries.append(entry("check", command, "", result))


def _explained(subjects: list[Subject]) -> Subject | None:
    """The run whose estimate is drawn: the best one, or else the first that has any curves."""
    leaders = [x.leader[0] for x in contests(subjects)]
    estimates = [*((x, x.latest("estimate")) for x in leaders), *ranked_estimates(subjects)]
    return next((x for x, found in estimates if found and found.result.get("illustration")), None)


def _datasets(subjects: list[Subject]) -> list[dict[str, Any]]:
    """Each dataset, with the learning curves of the runs on it."""
    colours = dict(zip(dict.fromkeys(x.label for x in subjects), cycle(charts.COLOURS)))
    groups: dict[tuple[str, str], list[Subject]] = {}
    for subject in subjects:
        groups.setdefault((subject.task.name, subject.task.sketch), []).append(subject)
    datasets = []
    for runs in groups.values():
        curves = {title: _curves(runs, name, colours) for name, title in CURVES.items()}
        legend = {x.label: colours[x.label] for x in runs if x.metrics}
        curves = {title: x for title, x in curves.items() if x}
        datasets.append({"task": runs[0].task, "runs": runs, "curves": curves, "legend": legend})
    return datasets


def _curves(runs: list[Subject], metric: str, colours: dict[str, str]) -> list[charts.Curve]:
    curves = []
    for x in runs:
        own = f"{metric}/{x.task.name}"
        # The loss of any other stage is not the policy's.
        rows = (row for row in x.metrics if metric != "loss" or not row.get("stage"))
        values = ((row["step"], row.get(own, row.get(metric))) for row in rows)
        if points := [(step, value) for step, value in values if value is not None]:
            curves.append((colours[x.label], points))
    return curves


def _placed(bars: list[Bar], with_zero: bool) -> list[tuple[Any, ...]]:
    """Each bar, with where its value, its two ends and zero lie on a track, in percent."""
    spans = [(bar.earned.value, *(bar.earned.bounds or [bar.earned.value] * 2)) for bar in bars]
    marks = [x for span in spans for x in span] + [0.0] * with_zero
    least, most = min(marks), max(marks)

    def percent(x: float) -> float:
        return round(5 + 90 * (x - least) / (most - least), 1) if most > least else 50

    return [(bar, *map(percent, (*span, 0))) for bar, span in zip(bars, spans, strict=True)]


def _distinct(entries: Iterable[Entry]) -> list[Entry]:
    return list({(x.command, repr(x.versions)): x for x in entries}.values())
