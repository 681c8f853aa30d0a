"""Standardised numbers and one-hot categories."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from seqrl.data.spaces import Space
from seqrl.data.task import Statistics

FARTHEST = 1e4  # deviations; a wilder input could overflow, and leave NaN in a recurrent state


def constant(values: Any, dtype: torch.dtype = torch.float32) -> Tensor:
    """A buffer that follows the model between devices, and is rebuilt rather than saved."""
    return nn.Buffer(torch.tensor(np.asarray(values), dtype=dtype), persistent=False)


class VectorEncoder(nn.Module):
    """Continuous elements become (x − centre) / spread, then categories become one-hot.

    An element with no spread reads as 0 whatever its value: nothing was learned about its changes.
    """

    def __init__(self, categories: Any, first: Any, centre: Any, spread: Any) -> None:
        super().__init__()
        counts = np.array(categories, dtype=int)
        continuous = np.flatnonzero(counts == 0)
        spread = np.asarray(spread)[continuous]
        self.continuous_size, self.size = len(continuous), len(continuous) + int(counts.sum())
        self.counts = [int(count) for count in counts if count]
        self.continuous = constant(continuous, torch.long)
        self.order = constant(np.argsort([*continuous, *np.flatnonzero(counts)]), torch.long)
        self.first, self.spread = constant(np.asarray(first)[counts > 0]), constant(spread)
        self.centre = constant(np.asarray(centre)[continuous])
        self.scale = constant(np.divide(1, spread, np.zeros_like(spread), where=spread > 0))
        # For each one-hot feature: the element that it watches, and the value that lights it.
        self.watched = constant(np.repeat(np.arange(len(counts)), counts), torch.long)
        self.values = constant([first[i] + j for i, n in enumerate(counts) for j in range(n)])

    @classmethod
    def of(cls, space: Space, statistics: Statistics) -> Self:
        return cls(space.categories, space.low, statistics.mean, statistics.std)

    def forward(self, x: Tensor) -> Tensor:
        if self.size == self.continuous_size:
            return self._scaled(x)
        one_hot = (x.index_select(-1, self.watched) == self.values).float()
        if not self.continuous_size:
            return one_hot
        return torch.cat([self._scaled(x.index_select(-1, self.continuous)), one_hot], dim=-1)

    def decode(
        self, scaled: Tensor, scores: Sequence[Tensor], bounds: tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        """Raw units again, from continuous elements and a score for each category of the others."""
        values = self.centre + scaled * self.spread
        if bounds:
            values = torch.minimum(torch.maximum(values, bounds[0]), bounds[1])
        if not scores:
            return values
        choices = torch.stack([choice.argmax(-1) for choice in scores], dim=-1) + self.first
        if not self.continuous_size:
            return choices
        return torch.cat([values, choices], dim=-1).index_select(-1, self.order)

    def decode_joined(
        self, features: Tensor, bounds: tuple[Tensor, Tensor] | None = None
    ) -> Tensor:
        """The inverse of `forward`, where the largest of a one-hot group is its category."""
        if not self.counts:
            return self.decode(features, [], bounds)
        scaled, *scores = features.split([self.continuous_size, *self.counts], dim=-1)
        return self.decode(scaled, scores, bounds)

    def choices(self, x: Tensor) -> list[Tensor]:
        """From all categories side by side [..., L], those of each element."""
        return list(x.split(self.counts, dim=-1)) if self.counts else []

    def features_of(self, elements: Sequence[int]) -> list[int]:
        """Where those elements of the input are among the features."""
        return np.flatnonzero(np.isin(self.sources.tolist(), elements)).tolist()

    @property
    def sources(self) -> Tensor:
        """The element behind each feature."""
        return torch.cat([self.continuous, self.watched])

    def _scaled(self, x: Tensor) -> Tensor:
        return ((x - self.centre) * self.scale).clamp(-FARTHEST, FARTHEST)


class InputNoise(NamedTuple):
    """Gaussian noise on the continuous features of an encoded vector. Categories get none."""

    deviation: float | Tensor  # for all, or for each
    size: int

    def add_to(self, features: Tensor, normal: Tensor) -> None:
        """In place. Along an axis where `normal` has one entry, all get the same noise."""
        features[..., : self.size] += self.deviation * normal[..., : self.size]
