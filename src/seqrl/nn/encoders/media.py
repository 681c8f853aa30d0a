"""From the frames [B, K, frames, *shape] of an image or a text to [B, K, MEDIA_FEATURES]."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from seqrl.data.leaves import BYTE_LEVELS, LEVELS_APART, Leaf

MEDIA_FEATURES = 128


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
        pixels = channels_first(frames.flatten(0, 1), axes=2).flatten(1, 2)
        features = self.layers(brightness(pixels, self.levels))
        return features.float().unflatten(0, frames.shape[:2])


class TextEncoder(nn.Module):
    """Two convolutions over UTF-8 bytes, which see about three words, and then the largest of each
    feature anywhere in the text. It reads any length, so tasks can share it."""

    def __init__(self, leaf: Leaf, frames: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(256, 16, padding_idx=0)
        self.layers = nn.Sequential(
            nn.Conv1d(16, 48, 5, padding=2), nn.ReLU(), nn.Conv1d(48, 64, 5, 2, 4, 2), nn.ReLU()
        )
        self.project = nn.Sequential(nn.Linear(64, MEDIA_FEATURES), nn.LayerNorm(MEDIA_FEATURES))

    def forward(self, frames: Tensor) -> Tensor:
        """It reads the latest frame only."""
        texts, copies = frames[:, :, -1].flatten(0, 1), None
        if self.training and not texts.is_cuda:  # instructions repeat, within and across episodes
            rows = np.ascontiguousarray(texts.numpy()).view(f"V{texts.shape[1]}")[:, 0]
            _, first, copies = np.unique(rows, return_index=True, return_inverse=True)
            texts = texts[first]
        features = self.project(self.layers(self.embed(texts.long()).mT).amax(-1)).float()
        return (features if copies is None else features[copies]).unflatten(0, frames.shape[:2])
