"""Decision ConvFormer's mixer: a causal depthwise convolution (Kim et al., 2024)."""

import torch
from torch import Tensor, nn

from seqrl.nn.backbones.stack import Mixer, Shape, with_history

LAST = slice(-1, None)


class Convolution(Mixer):
    """Each kind of token (return, state, action) has its own filters."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.span = shape.span
        self.reach = shape.span - 1
        self.memory_shape = (shape.span - 1, shape.width)
        self.filters = new_filters(shape.tokens_per_step, shape.span, shape.width)
        self.bias = nn.Parameter(torch.zeros(shape.tokens_per_step, 1, shape.width))

    def forward(
        self, x: Tensor, mask: Tensor | None, memory: Tensor | None, wanted: slice
    ) -> tuple[Tensor, Tensor]:
        count = x.shape[1]
        if wanted == LAST and count >= self.span:  # nothing to remember, and nothing to gather
            seen = (x if mask is None else x * mask[..., None])[:, count - self.span :]
            mixed = (seen * self.filters[0].to(x.dtype)).sum(1, keepdim=True)
            return mixed + self.bias[0].to(x.dtype), seen[:, 1:]
        seen = with_history(x, mask, memory, self.span - 1)
        # Counted from the end, since a window always ends on a state token.
        kinds = torch.arange(count - 1, -1, -1, device=x.device)[wanted] % len(self.filters)
        mixed = convolve(seen, self.filters[kinds], wanted) + self.bias[kinds, 0].to(x.dtype)
        return mixed, seen[:, count:]


def new_filters(banks: int, span: int, width: int) -> nn.Parameter:
    return nn.Parameter((2 * torch.rand(banks, span, width) - 1) * span**-0.5)


def convolve(seen: Tensor, filters: Tensor, wanted: slice) -> Tensor:
    """y_t = Σ_j filters[t, j] seen[t + j], for seen [B, span-1+T, D], filters [Q or 1, span, D]."""
    span = filters.shape[1]
    firsts = torch.arange(seen.shape[1] - span + 1, device=seen.device)[wanted, None]
    taps = firsts + torch.arange(span, device=seen.device)  # [Q, span]
    spans = seen.index_select(1, taps.flatten()).unflatten(1, taps.shape)
    return (spans * filters.to(seen.dtype)).sum(2)
