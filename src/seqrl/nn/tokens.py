"""Gato's tokens: numbers as bins, text as bytes, and images as patches."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrl.nn.encoders import constant
from seqrl.nn.encoders.media import brightness, channels_first

BINS = 1024
SEPARATOR = 2 * BINS  # bytes and categories come first, and then the bins
VOCABULARY = SEPARATOR + 1
MU, LARGEST = 100, 256
PATCH, PATCH_PLACES = 16, 128


def mu_law(x: Tensor) -> Tensor:
    """sign(x) ln(1 + μ|x|) / ln(1 + μM), which takes ±M to ±1."""
    return x.sign() * (MU * x.abs()).log1p() / math.log1p(MU * LARGEST)


class Tokenizer(nn.Module):
    """From packed values [..., n] to ids. With `bounds`, bins are even instead of by the μ-law."""

    def __init__(self, categories: Sequence[int], first: Any, bounds: Any = None) -> None:
        super().__init__()
        self.discrete = constant(np.greater(categories, 0), torch.bool)
        self.first, self.even = constant(np.where(categories, first, 0)), bounds is not None
        low, high = bounds if self.even else (np.zeros(len(categories)),) * 2
        self.centre, self.radius = constant((high + low) / 2), constant((high - low) / 2)

    def forward(self, x: Tensor) -> Tensor:
        unit = (x - self.centre) / self.radius.clamp(min=1e-30) if self.even else mu_law(x)
        bins = ((unit + 1) * (BINS / 2)).floor().clamp(0, BINS - 1)
        return torch.where(self.discrete, (x - self.first).clamp(0, BINS - 1), BINS + bins).long()

    def decode(self, ids: Tensor) -> Tensor:
        """For even bins: the middle of each."""
        unit = (ids - BINS + 0.5) / (BINS / 2) - 1
        return torch.where(self.discrete, ids + self.first, self.centre + self.radius * unit)


class Patches(nn.Module):
    """A residual block over each 16 by 16 patch, plus its row and column within the image."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.block = nn.Sequential(
            nn.Conv2d(3, 32, 3, padding=1),
            nn.GroupNorm(8, 32),
            nn.GELU(),
            nn.Conv2d(32, 3, 3, padding=1),
        )
        self.project = nn.Linear(3 * PATCH**2, width)
        self.places = nn.Parameter(0.02 * torch.randn(2, PATCH_PLACES, width))

    @staticmethod
    def count(shape: Sequence[int]) -> int:
        _, height, width = channels_first(torch.empty(1, *shape, device="meta")).shape[1:]
        return -(-height // PATCH) * -(-width // PATCH)

    def forward(self, images: Tensor, levels: Sequence[float]) -> Tensor:
        """[n, *shape] to [n, patches, D]. Channels are repeated or dropped to make three."""
        pixels = (2 * brightness(channels_first(images), levels) - 1) / 4
        pixels = pixels[:, torch.arange(3, device=pixels.device) % pixels.shape[1]]
        pixels = F.pad(pixels, (0, -pixels.shape[3] % PATCH, 0, -pixels.shape[2] % PATCH))
        grid = pixels.unfold(2, PATCH, PATCH).unfold(3, PATCH, PATCH).movedim(1, 3)
        patches = grid.flatten(0, 2)  # [n × rows × columns, 3, 16, 16]
        tokens = self.project((patches + self.block(patches)).flatten(1)).unflatten(
            0, grid.shape[:3]
        )
        rows, columns = (
            table[[int((i + 0.5) / count * PATCH_PLACES) for i in range(count)]]
            for table, count in zip(self.places, grid.shape[1:3], strict=True)
        )
        return (tokens + rows[:, None] + columns).flatten(1, 2)
