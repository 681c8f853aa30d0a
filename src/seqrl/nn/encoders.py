"""From raw observations and actions to features of unit scale."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

IMAGE_FEATURES = 128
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

    def features_of(self, elements: Sequence[int]) -> list[int]:
        """Where those elements of the input are among the features."""
        sources = torch.cat([self.continuous, self.watched]).tolist()
        return [i for i, source in enumerate(sources) if source in elements]

    def _scaled(self, x: Tensor) -> Tensor:
        return ((x - self.centre) * self.scale).clamp(-FARTHEST, FARTHEST)


class ImageEncoder(nn.Module):
    """Strided convolutions over a stack of uint8 frames, until the map is at most 6 pixels wide."""

    def __init__(self, shape: Sequence[int], frames: int) -> None:
        super().__init__()
        self.rank = len(shape)
        self.channels_first = self.rank == 3 and shape[0] < min(shape[1:])
        height, width, channels = (*shape[1:], shape[0]) if self.channels_first else (*shape, 1)[:3]
        channels *= frames
        layers: list[nn.Module] = []
        while max(height, width) > 6:
            # A large image starts with patches, which cost a quarter of overlapping windows.
            kernel, stride, padding = (4, 4, 1) if min(height, width) >= 64 else (3, 2, 1)
            filters = 64 if layers else 32
            layers += [nn.Conv2d(channels, filters, kernel, stride, padding), nn.ReLU()]
            height, width = ((x + 2 * padding - kernel) // stride + 1 for x in (height, width))
            channels = filters
        project = nn.Linear(channels * height * width, IMAGE_FEATURES)
        self.layers = nn.Sequential(*layers, nn.Flatten(), project, nn.LayerNorm(IMAGE_FEATURES))
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.zeros_(layer.bias)  # else a few bright pixels are lost among the biases

    def forward(self, frames: Tensor) -> Tensor:
        """[B, K, frames, *image] to [B, K, IMAGE_FEATURES]."""
        pixels = frames.flatten(0, 1)
        if self.rank == 3:
            pixels = (pixels if self.channels_first else pixels.movedim(-1, 2)).flatten(1, 2)
        features = self.layers(pixels.float() * (1 / 255))
        return features.float().unflatten(0, frames.shape[:2])
