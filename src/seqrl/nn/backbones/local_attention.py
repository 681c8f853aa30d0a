"""Attention over the last few tokens, with a learned bias for each distance."""

import torch
from torch import Tensor, nn

from seqrl.nn.attention import MASKED, attend
from seqrl.nn.backbones.stack import Mixer, Shape, with_history
from seqrl.nn.dropout import Dropout


class LocalAttention(Mixer):
    """Padding stays visible, as keys and values of zero. An empty memory is then just zeros, and
    acting needs no mask."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.heads, self.span = shape.heads, shape.span
        self.reach = shape.span - 1
        self.memory_shape = (shape.span - 1, 2 * shape.width)
        self.query = nn.Linear(shape.width, shape.width)
        self.key_value = nn.Linear(shape.width, 2 * shape.width)
        self.output = nn.Linear(shape.width, shape.width)
        slope = -torch.arange(shape.span) / shape.span  # recent tokens start ahead
        self.distance_bias = nn.Parameter(slope.repeat(shape.heads))
        self.dropout = Dropout(shape.dropout)

    def forward(
        self, x: Tensor, mask: Tensor | None, memory: Tensor | None, wanted: slice
    ) -> tuple[Tensor, Tensor]:
        count = x.shape[1]
        seen = with_history(self.key_value(x), mask, memory, self.span - 1)  # [B, span-1+T, 2D]
        positions = torch.arange(seen.shape[1], device=x.device)
        distance = positions[-count:][wanted, None] - positions  # [Q, span-1+T]
        nearest = distance.clamp(0, self.span - 1)
        bias = self.distance_bias.view(1, self.heads, -1)[..., nearest]
        bias = torch.where(distance == nearest, bias, MASKED)
        keys, values = seen.chunk(2, dim=-1)
        queries = self.query(x[:, wanted].contiguous())
        mixed = attend(queries, keys, values, bias, self.heads, self.dropout)
        return self.output(mixed), seen[:, count:]
