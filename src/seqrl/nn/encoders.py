"""From raw observations and actions to features of unit scale."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from seqrl.data.spaces import BYTE_LEVELS, LEVELS_APART, Leaf, Space
from seqrl.data.task import Statistics

MEDIA_FEATURES = 128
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

    def features_of(self, elements: Sequence[int]) -> list[int]:
        """Where those elements of the input are among the features."""
        return np.flatnonzero(np.isin(self.sources.tolist(), elements)).tolist()

    @property
    def sources(self) -> Tensor:
        """The element behind each feature."""
        return torch.cat([self.continuous, self.watched])

    def _scaled(self, x: Tensor) -> Tensor:
        return ((x - self.centre) * self.scale).clamp(-FARTHEST, FARTHEST)


def channels_first(images: Tensor, axes: int = 1) -> Tensor:
    """[..., C, H, W] From images after some `axes`, with channels first, last or absent."""
    shape = images.shape[axes:]
    if len(shape) == 2:
        return images.unsqueeze(axes)
    return images if shape[0] < min(shape[1:]) else images.movedim(-1, axes)


def blank(leaf: Leaf, *axes: int) -> Tensor:
    """[*axes, *shape] Zeros for an image or a text, in the dtype that a model takes it in."""
    return torch.zeros(*axes, *leaf.shape, dtype=getattr(torch, leaf.input_dtype))


def brightness(pixels: Tensor, levels: Sequence[float]) -> Tensor:
    """0 for black and 1 for white, which are the two `levels`."""
    black, white = levels
    if pixels.dtype == torch.uint8 and levels == BYTE_LEVELS:  # nothing can be out of range
        return pixels.float() * (1 / white)
    scaled = (pixels.float() - black) * (1 / (white - black))
    # A hot pixel must not blind the encoder, and NaN must not stay in an exported file's state.
    return torch.where(scaled.isnan(), 0.0, scaled).clamp_(-LEVELS_APART, LEVELS_APART)


class ImageEncoder(nn.Module):
    """Strided convolutions over a stack of frames, until the map is at most 6 pixels wide."""

    def __init__(self, leaf: Leaf, frames: int) -> None:
        super().__init__()
        self.levels, example = leaf.levels, torch.empty(1, *leaf.shape, device="meta")
        channels, height, width = channels_first(example).shape[1:]
        channels *= frames
        layers: list[nn.Module] = []
        while max(height, width) > 6:
            # A large image starts with patches, which cost a quarter of overlapping windows.
            kernel, stride, padding = (4, 4, 1) if min(height, width) >= 64 else (3, 2, 1)
            filters = 64 if layers else 32
            layers += [nn.Conv2d(channels, filters, kernel, stride, padding), nn.ReLU()]
            height, width = ((x + 2 * padding - kernel) // stride + 1 for x in (height, width))
            channels = filters
        project = nn.Linear(channels * height * width, MEDIA_FEATURES)
        self.layers = nn.Sequential(*layers, nn.Flatten(), project, nn.LayerNorm(MEDIA_FEATURES))
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d | nn.Linear) and layer.bias is not None:
                nn.init.zeros_(layer.bias)  # else a few bright pixels are lost among the biases

    def forward(self, frames: Tensor) -> Tensor:
        """[B, K, frames, *image] to [B, K, MEDIA_FEATURES]."""
        pixels = channels_first(frames.flatten(0, 1), axes=2).flatten(1, 2)
        features = self.layers(brightness(pixels, self.levels))
        return features.float().unflatten(0, frames.shape[:2])


class TextEncoder(nn.Module):
    """Two convolutions over UTF-8 bytes, which see about three words, and then the largest of each
    feature anywhere in the text. It reads any length, so tasks can share it."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(256, 16, padding_idx=0)
        self.layers = nn.Sequential(
            nn.Conv1d(16, 48, 5, padding=2), nn.ReLU(), nn.Conv1d(48, 64, 5, 2, 4, 2), nn.ReLU()
        )
        self.project = nn.Sequential(nn.Linear(64, MEDIA_FEATURES), nn.LayerNorm(MEDIA_FEATURES))

    def forward(self, frames: Tensor) -> Tensor:
        """[B, K, frames, L] to [B, K, MEDIA_FEATURES], from the latest frame."""
        texts, copies = frames[:, :, -1].flatten(0, 1), None
        if self.training and not texts.is_cuda:  # instructions repeat, within and across episodes
            rows = np.ascontiguousarray(texts.numpy()).view(f"V{texts.shape[1]}")[:, 0]
            _, first, copies = np.unique(rows, return_index=True, return_inverse=True)
            texts = texts[first]
        features = self.project(self.layers(self.embed(texts.long()).mT).amax(-1)).float()
        return (features if copies is None else features[copies]).unflatten(0, frames.shape[:2])
