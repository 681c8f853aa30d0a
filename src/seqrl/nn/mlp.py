"""A small residual network, for whatever has no history to mix: values, denoisers, summaries."""

from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrl.nn.precision import full_precision


class Mlp(nn.Module):
    """Smooth, since critics and guides are used through their gradients. It starts near zero."""

    def __init__(self, inputs: int, outputs: int, width: int = 128, layers: int = 2) -> None:
        super().__init__()
        self.embed = nn.Linear(inputs, width)
        self.hidden = nn.ModuleList(nn.Linear(width, width) for _ in range(layers))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(layers + 1))
        self.output = nn.Linear(width, outputs)
        nn.init.normal_(self.output.weight, std=0.05 / width**0.5)
        nn.init.zeros_(self.output.bias)

    @property
    def matrices(self) -> list[Tensor]:
        return [x for x in self.hidden.parameters() if x.dim() == 2]

    def forward(self, x: Tensor) -> Tensor:
        x = self.embed(x)
        for layer, norm in zip(self.hidden, self.norms, strict=False):
            x = x + layer(F.silu(norm(x)))
        x = F.silu(self.norms[-1](x))
        with full_precision(x):
            return self.output(x.float())

    def gradient(self, x: Tensor) -> Tensor:
        """Of the first output by `x` [n, inputs]. Written out, since autograd does not export."""
        x, taken = self.embed(x), []
        layers: list[Any] = [*self.hidden, None]
        for layer, norm in zip(layers, self.norms, strict=True):
            taken.append(x)
            x = x + layer(F.silu(norm(x))) if layer else x
        slope = _back_through(self.norms[-1], taken.pop(), self.output.weight[:1])
        for i in reversed(range(len(taken))):
            slope = slope + _back_through(self.norms[i], taken[i], slope @ layers[i].weight)
        return slope @ self.embed.weight


class Ensemble(nn.Module):
    """Independent networks that run as one batch: [M, n, inputs] to [M, n, outputs]."""

    def __init__(
        self, members: int, inputs: int, outputs: int, width: int, layers: int, normed: bool = False
    ) -> None:
        """If `normed`, outputs stay bounded far from the data, which keeps bootstrapping stable."""
        super().__init__()
        self.normed = normed
        shapes = list(pairwise([inputs, *[width] * (layers + 1), outputs]))
        self.weights = nn.ParameterList(torch.randn(members, i, o) / i**0.5 for i, o in shapes)
        self.biases = nn.ParameterList(torch.zeros(members, 1, o) for _, o in shapes)
        self.weights[-1].data *= 0.05

    @property
    def matrices(self) -> list[Tensor]:
        return list(self.weights)[1:-1]

    def forward(self, x: Tensor) -> Tensor:
        first, *middle, last = zip(self.biases, self.weights, strict=True)
        x = F.silu(torch.baddbmm(first[0], x, first[1]))
        for bias, weight in middle:
            x = x + F.silu(torch.baddbmm(bias, self._norm(x), weight))
        return torch.bmm(self._norm(x), last[1]).float() + last[0]

    def _norm(self, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:]) if self.normed else x


def _back_through(norm: Any, x: Tensor, slope: Tensor) -> Tensor:
    """From the slope at SiLU(LayerNorm(x)) to the slope at x."""
    centred = x - x.mean(-1, keepdim=True)
    scale = (centred.square().mean(-1, keepdim=True) + norm.eps).rsqrt()
    unit = centred * scale
    normed = unit * norm.weight + norm.bias
    gate = normed.sigmoid()
    slope = slope * gate * (1 + normed * (1 - gate)) * norm.weight
    return (
        slope - slope.mean(-1, keepdim=True) - unit * (slope * unit).mean(-1, keepdim=True)
    ) * scale


def hidden_matrices(module: nn.Module) -> list[Tensor]:
    """Those of every `Mlp` and `Ensemble` in `module`, which Muon can train."""
    networks = (part for part in module.modules() if isinstance(part, Mlp | Ensemble))
    return [x for network in networks for x in network.matrices]
