"""Networks over whole plans [n, H, ·], given a vector [n, C] that holds the noise level."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from seqrl.nn.encoders import constant
from seqrl.nn.mlp import Mlp

GROUPS, KERNEL = 8, 5


class LevelEmbedding(nn.Module):
    """Sines and cosines of the level, looked up in a table."""

    def __init__(self, levels: int, size: int) -> None:
        super().__init__()
        frequencies = torch.logspace(0, -math.log10(4 * levels), size // 2)
        angles = torch.arange(levels + 1.0)[:, None] * frequencies
        self.table = constant(torch.cat([angles.sin(), angles.cos()], dim=1))

    def forward(self, index: Tensor) -> Tensor:
        return self.table[index]


class FlatNetwork(nn.Module):
    """One `Mlp` over the flattened plan. A short plan then takes a handful of products."""

    def __init__(
        self, shape: tuple[int, int], given: int, width: int, layers: int, scalar: bool
    ) -> None:
        super().__init__()
        self.scalar, size = scalar, math.prod(shape)
        self.network = Mlp(size + given, 1 if scalar else size, width, layers)

    def forward(self, plans: Tensor, given: Tensor) -> Tensor:
        outputs = self.network(torch.cat([plans.flatten(1), given], dim=1))
        return outputs[:, 0] if self.scalar else outputs.view(plans.shape)

    def gradient(self, plans: Tensor, given: Tensor) -> Tensor:
        slopes = self.network.gradient(torch.cat([plans.flatten(1), given], dim=1))
        return slopes[:, : -given.shape[1]].reshape(plans.shape)


class TemporalUnet(nn.Module):
    """Diffuser's network (Janner et al., 2022). With `scalar`, its way down and one output."""

    def __init__(
        self, shape: tuple[int, int], given: int, widths: Sequence[int], scalar: bool
    ) -> None:
        super().__init__()
        (rows, size), base = shape, widths[0]
        self.embed = nn.Sequential(nn.Linear(given, 4 * base), nn.Mish(), nn.Linear(4 * base, base))
        self.down = nn.ModuleList(Pair(a, b, base) for a, b in pairwise([size, *widths]))
        self.shrink = nn.ModuleList(nn.Conv1d(x, x, 3, 2, 1) for x in widths[:-1])
        self.middle, self.scalar = Pair(widths[-1], widths[-1], base), scalar
        if scalar:
            flat = widths[-1] * (rows >> len(self.shrink))
            self.output = nn.Sequential(nn.Linear(flat + base, 128), nn.Mish(), nn.Linear(128, 1))
            return
        self.up = nn.ModuleList(Pair(2 * a, b, base) for a, b in pairwise(widths[::-1]))
        self.grow = nn.ModuleList(nn.ConvTranspose1d(x, x, 4, 2, 1) for x in widths[-2::-1])
        self.output = nn.Sequential(_unit(base, base), nn.Conv1d(base, size, 1))

    def forward(self, plans: Tensor, given: Tensor) -> Tensor:
        x, given, skipped = plans.mT, self.embed(given), []  # [n, channels, H]
        for pair, shrink in zip(self.down, [*self.shrink, nn.Identity()], strict=True):
            skipped.append(x := pair(x, given))
            x = shrink(x)
        x = self.middle(x, given)
        if self.scalar:
            return self.output(torch.cat([x.flatten(1), given], dim=1))[:, 0].float()
        for pair, grow in zip(self.up, self.grow, strict=True):
            x = grow(pair(torch.cat([x, skipped.pop()], dim=1), given))
        return self.output(x).mT.float()

    def gradient(self, plans: Tensor, given: Tensor) -> Tensor:
        with torch.enable_grad():
            plans = plans.detach().requires_grad_()
            return torch.autograd.grad(self(plans, given).sum(), plans)[0]


class Pair(nn.ModuleList):
    def __init__(self, inputs: int, outputs: int, given: int) -> None:
        super().__init__([Residual(inputs, outputs, given), Residual(outputs, outputs, given)])

    def forward(self, x: Tensor, given: Tensor) -> Tensor:
        return self[1](self[0](x, given), given)


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, given: int) -> None:
        super().__init__()
        self.first, self.second = _unit(inputs, outputs), _unit(outputs, outputs)
        self.embed = nn.Sequential(nn.Mish(), nn.Linear(given, outputs))
        self.skip = nn.Conv1d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Tensor, given: Tensor) -> Tensor:
        return self.second(self.first(x) + self.embed(given)[..., None]) + self.skip(x)


def _unit(inputs: int, outputs: int) -> nn.Module:
    convolution = nn.Conv1d(inputs, outputs, KERNEL, padding=KERNEL // 2)
    return nn.Sequential(convolution, nn.GroupNorm(GROUPS, outputs), nn.Mish())
