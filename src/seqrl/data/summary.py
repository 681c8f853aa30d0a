"""What was understood of a dataset, and what in it will hurt training."""

from collections.abc import Iterator, Sequence

import numpy as np

from seqrl.data.chunking import chunks
from seqrl.data.dataset import Dataset
from seqrl.data.leaves import Label
from seqrl.data.predictability import fixed_actions
from seqrl.data.spaces import Space
from seqrl.data.spikes import find_spikes
from seqrl.data.support import Support, support_of
from seqrl.data.task import Statistics
from seqrl.records import Record

BINS = 10
BAR_WIDTH = 40
LISTED = 12  # columns shown in text; the record has them all
FLAT_SPREAD = 0.01  # a standard deviation this small a share of the mean is hardly any


class Column(Record):
    name: str
    min: float
    mean: float
    max: float
    labels: tuple[Label, ...] = ()


class Bin(Record):
    low: float
    high: float
    count: int


class Summary(Record):
    """Print it for a report."""

    source: str
    steps: int
    episodes: int
    return_mean: float | None
    return_min: float | None
    return_max: float | None
    terminated: int
    truncated: int
    shortest_episode: int
    longest_episode: int
    horizon: int | None
    continuing: bool
    env_id: str | None
    observation_space: str
    action_space: str
    observation_columns: tuple[Column, ...]
    action_columns: tuple[Column, ...]
    has_legal_actions: bool
    histogram: tuple[Bin, ...]
    """Of the returns or, for a task that never ends, of the rewards."""
    support: Support | None
    """It is None if the log is too short, or its observations too rich, for a quick answer."""
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    def __str__(self) -> str:
        lengths = f"{self.shortest_episode:,} to {self.longest_episode:,} steps"
        returns = "none: there are no rewards"
        if self.return_mean is not None:
            returns = f"mean {self.return_mean:.6g}, {self.return_min:.6g} to {self.return_max:.6g}"
        facts = {
            "Data": self.source,
            "Environment": self.env_id,
            "Steps": f"{self.steps:,}",
            "Stretches" if self.continuing else "Episodes": f"{self.episodes:,}, of {lengths}",
            "Endings": "none: the task never ends"
            if self.continuing
            else f"{self.terminated:,} terminated, {self.truncated:,} truncated",
            "Time limit": self.horizon and f"{self.horizon:,} steps",
            "Returns": returns,
            "Observations": self.observation_space,
            "Actions": self.action_space + ", with legal-action masks" * self.has_legal_actions,
        }
        sections = {
            "Observation columns": _column_lines(self.observation_columns),
            "Action columns": _column_lines(self.action_columns),
            "Rewards per step" if self.continuing else "Returns per episode": _bars(self.histogram),
            "What the log can support": self.support and _support_lines(self.support),
            "Notes": self.notes,
            "Warnings": self.warnings,
        }
        blocks = ["\n".join(f"{label:12}  {fact}" for label, fact in facts.items() if fact)]
        blocks += ["\n  ".join([title, *lines]) for title, lines in sections.items() if lines]
        return "\n\n".join(blocks)


def inspect(data: Dataset) -> Summary:
    """Describe `data`, and warn of what in it will hurt training."""
    observations = _columns(data.observation_space, data.observation_arrays, "observation")
    actions = _columns(data.action_space, data.action_arrays, "action")
    returns, outcomes = data.returns, _outcomes(data)
    return Summary(
        source=data.source,
        steps=data.steps,
        episodes=data.episodes,
        return_mean=None if returns is None else returns.mean(),
        return_min=None if returns is None else returns.min(),
        return_max=None if returns is None else returns.max(),
        terminated=int(data.terminated.sum()),
        truncated=int((~data.terminated).sum()),
        shortest_episode=int(data.lengths.min()),
        longest_episode=int(data.lengths.max()),
        horizon=data.horizon,
        continuing=data.continuing,
        env_id=data.env_id,
        observation_space=str(data.observation_space),
        action_space=str(data.action_space),
        observation_columns=tuple(observations),
        action_columns=tuple(actions),
        has_legal_actions=data.legal_actions is not None,
        histogram=() if outcomes is None else tuple(_histogram(outcomes.astype(np.float64))),
        support=support_of(data),
        notes=data.notes,
        warnings=tuple(warnings_of(data)),
    )


def _columns(space: Space, arrays: list[np.ndarray], role: str) -> list[Column]:
    found = Statistics.of(space, arrays)
    labels = [leaf.labels for leaf, _ in space.packed for _ in range(leaf.size)]
    return [
        Column(name=name, min=found.min[i], mean=found.mean[i], max=found.max[i], labels=labels[i])
        for i, name in enumerate(space.names(role))
    ]


def _histogram(values: np.ndarray) -> list[Bin]:
    low, high = values.min(), values.max()
    if high - low <= 1e-9 * abs(high):
        return [Bin(low=low, high=high, count=len(values))]
    counts, edges = np.histogram(values, min(BINS, len(values)))
    return [Bin(low=edges[i], high=edges[i + 1], count=int(n)) for i, n in enumerate(counts)]


def warnings_of(data: Dataset) -> Iterator[str]:
    """What in the data will hurt training. It is quick, whatever the data's size."""
    outcomes = _outcomes(data)
    constant = _constant(data.observation_space, data.observation_arrays, "observation")
    if constant := constant + _constant(data.action_space, data.action_arrays, "action"):
        yield (
            f"Constant columns: {_listed(constant)}. The policy cannot learn what another value "
            "of them means or does."
        )
    if outcomes is None:
        yield "There are no rewards, so the data can only be imitated, as --method bc does."
    elif outcomes.std(dtype=np.float64) <= FLAT_SPREAD * abs(outcomes.mean(dtype=np.float64)):
        yield (
            f"{'Rewards' if data.continuing else 'Returns'} hardly vary, so asking for a higher "
            "one will change little. Log better and worse behaviour."
        )
    for role, element, rows, _ in find_spikes(data)[:LISTED]:
        space = data.action_space if role == "action" else data.observation_space
        name = role if role == "reward" else space.names(role)[element]
        yield (
            f"Spikes in {name}: {len(rows):,}, the first at {data.locate(int(rows[0]))}. Training "
            "and estimates bring them back to the column's other values."
        )
    if fixed := fixed_actions(data):
        yield (
            f"These actions are a fixed function of the observation: {_listed(fixed)}. The data "
            "never shows what another action would earn, so expect a copy of the logged "
            "controller. Log several controllers, or add noise to this one."
        )


def _outcomes(data: Dataset) -> np.ndarray | None:
    return data.rewards if data.continuing else data.returns


def _constant(space: Space, arrays: list[np.ndarray], role: str) -> list[str]:
    """A column is read only until it has changed."""
    names, found = space.names(role), []
    for (leaf, span), array in zip(space.packed, space.vectors(arrays), strict=True):
        same, first = np.arange(leaf.size), array[0].ravel()
        for _, chunk in chunks(array):
            if not len(same := same[(chunk[:, same] == first[same]).all(0)]):
                break
        found += [names[span.start + i] for i in same]
    return found


def _listed(names: Sequence[Label]) -> str:
    rest = f" and {len(names) - LISTED:,} more" if len(names) > LISTED else ""
    return ", ".join(map(str, names[:LISTED])) + rest


def _column_lines(columns: Sequence[Column]) -> list[str]:
    shown = columns[: 2 * LISTED]
    width = max((len(column.name) for column in shown), default=0)
    lines = [
        f"{x.name:{width}}  "
        + (_listed(x.labels) or f"{x.min:10.4g} to {x.max:<10.4g} mean {x.mean:.4g}")
        for x in shown
    ]
    rest = len(columns) - len(shown)
    return [*lines, f"and {rest:,} more, which --json lists"] if rest else lines


def _support_lines(support: Support) -> list[str]:
    lines = {
        None: ["Its episodes are too few or too short to tell one controller from several."],
        "one": ["It shows one controller, so a better one must come from how its actions varied."],
        "several": ["It shows several controllers, so a policy can gain by following the best."],
    }[support.controllers]
    for x in support.variety[:LISTED]:
        size = "" if x.spread is None else f" (±{x.spread:.2g})"
        lines.append(
            f"{x.share:.0%} of the variance in {x.action} is beyond the observation{size}."
        )
    if support.luck is not None:
        lines.append(f"About {support.luck:.0%} of the variance in returns is luck, and not skill.")
    return lines


def _bars(bins: Sequence[Bin]) -> list[str]:
    tallest = max((x.count for x in bins), default=1)
    return [
        f"{x.low:11.6g} to {x.high:<11.6g} {x.count:7,} {'#' * -(-BAR_WIDTH * x.count // tallest)}"
        for x in bins
    ]
