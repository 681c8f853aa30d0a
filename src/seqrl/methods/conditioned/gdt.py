"""The Generalized Decision Transformer (Furuta et al., 2022): any statistic of the future."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from seqrl.data.columns import Columns, find_columns, values_of
from seqrl.data.dataset import Dataset
from seqrl.data.leaves import Leaf
from seqrl.data.returns import ReturnExtrapolator, running_total
from seqrl.data.sizes import thinned
from seqrl.data.spaces import Space
from seqrl.data.task import Task
from seqrl.data.windows import Windows, WindowSampler
from seqrl.errors import SeqrlError
from seqrl.methods.conditioned.conditions import Condition, Features
from seqrl.methods.conditioned.method import PAPER, Conditioned
from seqrl.methods.conditioned.settings import Injection
from seqrl.methods.contract import Tensors
from seqrl.methods.settings import Needs, Rules
from seqrl.nn.encoders import VectorEncoder
from seqrl.nn.mlp import Mlp
from seqrl.shards import uniform_like

GLIMPSES = 16  # states that stand for an episode in training
KEPT = 256  # states of the best episode that a policy keeps, as its default demonstration


class GDT(Injection, Conditioned):
    """Matches the histogram of a feature, or imitates one demonstration."""

    name = "gdt"
    spares_slow_columns = False
    trains_further = False

    summary: Literal["histogram", "learned"] | None = None
    """The hindsight statistic sums up the episode. With a feature, the default is a histogram."""
    feature: Columns | None = None
    """The feature of a histogram is the reward (the default), or one column of the observation."""
    bins: Annotated[int, Field(ge=2, le=1000)] = 30
    """Histogram bins are equal parts of the feature's range."""
    summary_size: PositiveInt = 16
    """The embedding size is the count of numbers in a learned summary."""

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        """The Categorical DT."""
        return cls.as_preset(task, PAPER, {"batch_size": 64, "norm_eps": 1e-5}, injector="token")

    def summary_of(self, data: Dataset) -> str:
        featureless = self.feature is None and data.rewards is None
        return self.summary or ("learned" if featureless else "histogram")

    def needs(self, datasets: Sequence[Dataset]) -> Needs:
        for field, kind in (("bins", "histogram"), ("summary_size", "learned")):
            kinds = [self.summary_of(data) for data in datasets] or [self.summary or kind]
            yield field, f"the summary {kind}", kind in kinds

    def from_data(self, data: Dataset) -> Rules:
        summary = self.summary_of(data)
        if summary == "learned" and self.feature is not None:
            raise SeqrlError("A learned summary reads whole observations. Leave out feature.")
        if summary == "learned" and not data.observation_space.size:
            raise SeqrlError(
                "A learned summary cannot read images or text. Use a histogram of the reward."
            )
        return {"summary": lambda: summary}

    def task_of(self, data: Dataset) -> Task:
        leaf = Leaf.of("box", (self.summary_size,), "float32", -np.inf, np.inf)
        if self.summary == "histogram":
            edges = bin_edges(data, self.feature, self.bins)
            names = [f"{low:.6g} to {high:.6g}" for low, high in pairwise(edges)]
            leaf = Leaf.of("box", (self.bins,), "float32", 0, np.inf, names=names)
        return Task.of(data).replace(goal_space=Space(leaves=(leaf,)))

    def build_condition(self, task: Task, feature_size: int) -> Condition:
        learned = self.chosen("summary") == "learned"
        return Learned(task, self.summary_size) if learned else Histogram(self.feature, self.bins)


def feature_of(data: Dataset, feature: str | None) -> np.ndarray:
    """[N] The reward, or one column of the observation."""
    if feature is None or feature.strip().casefold() == "reward":
        if data.rewards is None:
            raise SeqrlError("The histogram is of the reward, and this data has none.")
        return data.rewards
    columns = find_columns(data.observation_space, feature, "feature")
    if len(columns) > 1:
        raise SeqrlError(f"feature '{feature}' is {len(columns)} columns. Name one.")
    return values_of(data.observation_space, data.observations, columns)[:, 0]


def bin_edges(data: Dataset, feature: str | None, bins: int) -> np.ndarray:
    return np.histogram_bin_edges(feature_of(data, feature).astype("f4").astype(float), bins)


class Summary(Condition):
    """A condition that arrives as a goal. With none, it is that of the data's best episode."""

    def inputs(self, batch: int) -> Tensors:
        return {"goal": torch.zeros(batch, self.size), "targeted": torch.zeros(batch, 1)}

    def best_rows(self, data: Dataset) -> np.ndarray:
        """Without rewards there is no best, and the longest episode stands in."""
        scores = data.lengths.astype(float)
        if data.returns is not None and data.continuing:
            scores = np.where(data.lengths >= data.typical_length, data.returns / scores, -np.inf)
        elif data.returns is not None:
            extrapolator = ReturnExtrapolator(data, data.time_limit)
            scores = np.where(extrapolator.reliable, extrapolator.returns, -np.inf)
        return np.arange(data.starts[scores.argmax()], data.ends[scores.argmax()])


class Histogram(Summary):
    """z_t: the share of the steps from t to the episode's end that fall in each bin."""

    def __init__(self, feature: str | None, bins: int) -> None:
        super().__init__()
        self.feature, self.size = feature, bins
        self.edges = nn.Buffer(torch.zeros(self.size + 1, dtype=torch.float64))
        self.default = nn.Buffer(torch.zeros(self.size))
        self.centre, self.scale = nn.Buffer(torch.zeros(self.size)), nn.Buffer(torch.ones(1))

    def fit(self, data: Dataset, features: Features) -> tuple[np.ndarray, np.ndarray | None]:
        self.edges.copy_(torch.from_numpy(bin_edges(data, self.feature, self.size)))
        shares = self.goals(data)
        some = torch.from_numpy(shares[data.some_rows()])
        spread = float(some.var(0, correction=0).sum().sqrt())
        self.centre.copy_(some.mean(0))
        self.scale.fill_(2 / spread if spread > 1e-6 else 0)
        self.default.copy_(torch.from_numpy(shares[self.best_rows(data)[0]]))
        return shares, None

    def goals(self, demonstration: Dataset) -> np.ndarray:
        data = demonstration
        bins = np.digitize(feature_of(data, self.feature), self.edges[1:-1].cpu().numpy())
        ends, shares = np.repeat(data.ends, data.lengths), np.empty((data.steps, self.size), "f4")
        for i in range(self.size):
            totals = running_total(bins == i)
            shares[:, i] = (totals[ends] - totals[:-1]) / (ends - np.arange(data.steps))
        return shares

    def forward(self, labels: Tensor) -> Tensor:
        return (labels - self.centre) * self.scale

    def step(self, state: Tensors, inputs: Tensors, features: Tensor) -> tuple[Tensor, Tensors]:
        total = inputs["goal"].sum(1, keepdim=True)
        given = (inputs["targeted"] > 0) & (total > 0)
        return self(torch.where(given, inputs["goal"] / total.clamp(min=1e-30), self.default)), {}


class Learned(Summary):
    """The mean of a learned embedding over an episode's states, trained by the action loss alone.

    It cannot tell the next state, so the policy has to learn the style and not a replay.
    """

    def __init__(self, task: Task, size: int) -> None:
        super().__init__()
        self.size, space = size, task.observation_space
        self.encode = VectorEncoder.of(space, task.observations)
        self.embed = Mlp(self.encode.size, self.size, width=64, layers=1)
        self.embed.output.reset_parameters()
        self.default = nn.Buffer(torch.zeros(KEPT, space.size))

    def fit(self, data: Dataset, features: Features) -> tuple[np.ndarray, np.ndarray | None]:
        rows = self.best_rows(data)
        rows = rows[np.arange(KEPT) * len(rows) // KEPT]
        self.default.copy_(torch.from_numpy(data.packed_observations(rows)))
        return super().fit(data, features)

    def relabel(self, windows: Windows, sampler: WindowSampler) -> Windows:
        episodes = sampler.episodes_of(windows.rows[:, -1])[:, None]
        starts = sampler.starts[episodes]
        lengths = sampler.ends[episodes] - starts
        # One state from each equal part of the episode.
        shifts = uniform_like(starts, torch.float64)
        places = torch.arange(GLIMPSES, device=sampler.home) + shifts
        glimpses = sampler.observations(starts + (places / GLIMPSES * lengths).long())
        return windows._replace(labels=glimpses[:, None].expand(-1, sampler.context, -1, -1))

    def forward(self, labels: Tensor) -> Tensor:
        return self._summary(labels[:, -1:]).expand(-1, labels.shape[1], -1)

    def goals(self, demonstration: Dataset) -> np.ndarray:
        rows = thinned(demonstration.some_rows(), self.encode.size)
        observations = demonstration.packed_observations(rows)
        return self._summary(torch.from_numpy(observations).float())[None].numpy()

    def step(self, state: Tensors, inputs: Tensors, features: Tensor) -> tuple[Tensor, Tensors]:
        return torch.where(inputs["targeted"] > 0, inputs["goal"], self._summary(self.default)), {}

    def _summary(self, observations: Tensor) -> Tensor:
        return self.embed(self.encode(observations)).mean(-2)
