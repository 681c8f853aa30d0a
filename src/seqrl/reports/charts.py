"""A report's charts, as SVG images. Names stay out of them: the page sets those as text."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from seqrl.data.task import Task
from seqrl.evaluation.statistics import Interval

COLOURS = ("#1f6fb2", "#d1650f", "#238b45", "#8e44ad", "#b8860b", "#c2185b", "#00838f", "#5d4037")
GREY = "#6b7280"
POINTS = 150  # in a curve

Curve = tuple[str, list[tuple[int, float]]]  # a colour, and the value at each step


def returns_chart(task: Task) -> str:
    unit = "Blocks of time" if task.continuing else "Episodes"
    earned = "Reward per step" if task.continuing else "Return"
    axes = _axes(f"{unit}, from worst to best (%)", earned)
    axes.plot(np.linspace(0, 100, len(task.outcomes)), task.outcomes, color=COLOURS[0])
    axes.axhline(task.mean_outcome or 0, color=GREY, linestyle="--", linewidth=1, label="mean")
    axes.legend(frameon=False)
    return _image(axes)


def learning_chart(title: str, curves: Sequence[Curve]) -> str:
    axes = _axes("Updates", title)
    for colour, points in curves:
        parts = np.array_split(np.array(points), min(POINTS, len(points)))
        marker = "o" if len(parts) < 3 else None
        steps, means = np.transpose([x.mean(0) for x in parts])
        axes.plot(steps, means, color=colour, linewidth=1.2, marker=marker)
    values = [value for _, points in curves for _, value in points]
    if title.endswith("loss") and 0 < 20 * min(values) < max(values):
        axes.set_yscale("log")
    return _image(axes)


def sweep_chart(sweep: dict[str, Any]) -> str:
    unit = "reward per step" if sweep["per_step"] else "return"
    axes = _axes(f"Requested {unit}", f"Achieved {unit}")
    asked, got = sweep["requested"], sweep["achieved"]
    if span := sweep["data_range"]:
        axes.axvspan(*span, color=GREY, alpha=0.12, linewidth=0, label="in the data")
        axes.plot(span, span, color=GREY, linestyle="--", linewidth=1, label="as requested")
    if all(sweep["intervals"]):
        lows, highs = np.transpose(sweep["intervals"])
        axes.fill_between(asked, lows, highs, color=COLOURS[0], alpha=0.2, linewidth=0)
    axes.plot(asked, got, color=COLOURS[0], marker=".")
    best = asked.index(sweep["recommended"])
    axes.plot(asked[best], got[best], "o", color=COLOURS[1], label="recommended")
    axes.legend(frameon=False, fontsize=9)
    return _image(axes)


def pair_chart(curves: dict[str, Any]) -> str:
    """The first account in colour, over the second in grey."""
    axes = _axes("Steps", "", height=1.5)
    for values, colour in ((curves["second"], GREY), (curves["first"], COLOURS[0])):
        axes.plot(values, color=colour, linewidth=1.1, marker="o" if len(values) < 3 else None)
    return _image(axes)


def pull_chart(gains: dict[float, Interval | None]) -> str:
    axes = _axes("Pull", "Gain")
    means, lows, highs = np.array([x or [np.nan] * 3 for x in gains.values()], float).T
    axes.axhline(0, color=GREY, linestyle="--", linewidth=1)
    axes.fill_between([*gains], lows, highs, color=COLOURS[0], alpha=0.2, linewidth=0)
    axes.plot([*gains], means, color=COLOURS[0], marker="o")
    return _image(axes)


def _axes(across: str, up: str, height: float = 2.9) -> Axes:
    axes = Figure((4.4, height), layout="constrained").add_subplot(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params(nbins=5)
    return axes


def _image(axes: Axes) -> str:
    figure, content = axes.get_figure(root=True), io.BytesIO()
    assert figure is not None
    figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()
