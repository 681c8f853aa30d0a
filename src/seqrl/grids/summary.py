"""A grid's scores, with their uncertainty."""

import itertools
from collections.abc import Container, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from seqrl.evaluation.statistics import (
    Interval,
    interquartile_mean,
    probability_of_beating,
    standard_error,
)
from seqrl.grids.outcome import Outcome
from seqrl.grids.plan import Grid
from seqrl.records import Record

RAW = "Return"
MOST_COMPARED = 6  # with more methods, each is compared only with the first

Scores = Mapping[str, Mapping[str, Sequence[float]]]  # by method, then dataset: one for each run


class Comparison(Record):
    """Of methods on one group of datasets. Intervals are 95%."""

    scale: str
    scores: dict[str, dict[str, list[float]]]
    mean: dict[str, dict[str, float]]
    standard_error: dict[str, dict[str, float | None]]
    interquartile_mean: dict[str, Interval]
    """Of each method that has a score on every dataset."""
    beats: list[tuple[str, str, Interval]]
    """The probability that a run of the first scores above a run of the second."""

    @property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(name for own in self.scores.values() for name in own))


class GridResult(Record):
    """Print it for the tables."""

    library: Literal["seqrl"] = "seqrl"
    groups: dict[str, Comparison]
    published: dict[str, dict[str, float]]
    cells: list[Outcome]
    failed: int
    note: str

    def __str__(self) -> str:
        blocks = [x for name, group in self.groups.items() for x in self._blocks(name, group)]
        problems: dict[str, list[str]] = {}
        for outcome in self.cells:
            if outcome.error:
                problems.setdefault(outcome.error, []).append(str(outcome.cell))
        for error, (first, *more) in problems.items():
            blocks.append(f"No score for {first}{f' and {len(more)} more' * bool(more)}: {error}")
        return "\n\n".join(filter(None, [*blocks, self.note.strip()]))

    def _blocks(self, name: str, group: Comparison) -> list[str]:
        names, rows = group.datasets, []
        for label in dict.fromkeys([*group.scores, *self.published]):
            if means := group.mean.get(label):
                errors, middle = group.standard_error[label], group.interquartile_mean.get(label)
                cells = [_with_error(means[x], errors[x]) if x in means else "" for x in names]
                for i, x in enumerate(names):
                    runs = [y for y in self.cells if (y.cell.label, y.cell.data) == (label, x)]
                    if 0 < (count := len(group.scores[label].get(x, ()))) < len(runs):
                        cells[i] += f" ({count} of {len(runs)} runs)"
                overall = ["", ""]
                if middle:
                    overall = [f"{np.mean(list(means.values())):.4g}", middle.text(".4g")]
                rows.append([label, *cells, *overall])
            quoted = [self.published.get(label, {}).get(x) for x in names]
            if known := [x for x in quoted if x is not None]:
                mean = f"{np.mean(known):.1f}" if len(known) == len(names) else ""
                title = "  published" if means else f"{label}, published"
                rows.append([title, *("" if x is None else f"{x:g}" for x in quoted), mean, ""])
        header = ["", *names, "Mean", "Interquartile mean [95%]"]
        title = f"{name + ': ' if name else ''}{group.scale}; mean ± standard error over the seeds"
        odds = [[f"{a} beats {b}", chance.text(".2f")] for a, b, chance in group.beats]
        return [
            f"{title}\n{_table([header, *rows])}",
            _table([["Probability", "[95%]"], *odds]) * bool(odds),
        ]


def compare(scores: Scores, scale: str, incomplete: Container[str] = ()) -> Comparison:
    """The runs that lack a score tend to be the worst, so `incomplete` methods are not ranked."""
    datasets = {name for own in scores.values() for name in own}
    ranked = [label for label in scores if label not in incomplete]
    ranked.sort(key=lambda label: -len(scores[label]))
    pairs = list(itertools.combinations(ranked, 2))
    beats = []
    for first, second in pairs if len(ranked) <= MOST_COMPARED else pairs[: len(ranked) - 1]:
        if common := [name for name in scores[first] if name in scores[second]]:
            ours, theirs = ([scores[x][name] for name in common] for x in (second, first))
            beats.append((second, first, probability_of_beating(ours, theirs)))

    def each(statistic: Any) -> dict[str, dict[str, Any]]:
        return {
            label: {name: statistic(x) for name, x in own.items()} for label, own in scores.items()
        }

    alike = scale != RAW or len(datasets) == 1
    whole = {
        x: list(scores[x].values()) for x in ranked if alike and len(scores[x]) == len(datasets)
    }
    return Comparison(
        scale=scale,
        scores=each(list),
        mean=each(np.mean),
        standard_error=each(standard_error),
        interquartile_mean={label: interquartile_mean(x) for label, x in whole.items()},
        beats=beats,
    )


class Score(Record):
    """One run's, on whichever scales are known."""

    label: str
    data: str
    mean_return: float
    normalized_score: float | None
    logged_range: tuple[float, float] | None


def on_one_scale(runs: Sequence[Score]) -> tuple[Scores, str]:
    """Returns of different tasks cannot be averaged as they are."""
    ranges = {x.data: x.logged_range for x in runs}
    if all(x.normalized_score is not None for x in runs):
        scale = "D4RL score, where 0 is random and 100 expert"
        values = [x.normalized_score for x in runs]
    elif len(ranges) > 1 and all(x and x[1] > x[0] for x in ranges.values()):
        scale = "Score where 0 is the data's worst episode and 100 its best"
        worst, best = np.array([ranges[x.data] for x in runs], float).T
        values = (100 * ([x.mean_return for x in runs] - worst) / (best - worst)).tolist()
    else:
        scale, values = RAW, [x.mean_return for x in runs]
    scores: dict[str, dict[str, list[Any]]] = {}
    for run, value in zip(runs, values, strict=True):
        scores.setdefault(run.label, {}).setdefault(run.data, []).append(value)
    return scores, scale


def summarise(grid: Grid, outcomes: list[Outcome]) -> GridResult:
    groups: dict[str, list[Score]] = {}
    incomplete: dict[str, set[str]] = {}
    for x in outcomes:
        # Estimates and measurements must not meet in one mean.
        words = [grid.data[x.cell.data].group, "" if x.cell.env else "estimated from the data"]
        name = ", ".join(filter(None, words))
        if x.mean_return is None:
            incomplete.setdefault(name, set()).add(x.cell.label)
        else:
            figures = x.model_dump(include={"mean_return", "normalized_score", "logged_range"})
            score = Score(label=x.cell.label, data=x.cell.data, **figures)
            groups.setdefault(name, []).append(score)
    published: dict[str, dict[str, float]] = {}
    for label, scores in [*((x.label, x.published) for x in grid.methods), *grid.quoted.items()]:
        published.setdefault(label, {}).update(scores)
    return GridResult(
        groups={
            name: compare(*on_one_scale(runs), incomplete.get(name, ()))
            for name, runs in groups.items()
        },
        published={label: x for label, x in published.items() if x},
        cells=outcomes,
        failed=sum(not x.data_sha256 for x in outcomes),
        note=grid.note,
    )


def _with_error(mean: float, error: float | None) -> str:
    if error is None:
        return f"{mean:.4g}"
    return f"{mean:.4g} ± {error:{'.2g' if error < 10 else '.0f'}}"


def _table(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = (
        "  ".join(f"{x:{w}}" for x, w in zip(row, widths, strict=True)).rstrip() for row in rows
    )
    return "\n".join(lines)
