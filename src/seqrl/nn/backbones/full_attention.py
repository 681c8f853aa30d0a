"""Causal attention over the whole window, as in GPT-2."""

import torch
from torch import Tensor, nn

from seqrl.nn.attention import attend, mask_bias
from seqrl.nn.backbones.stack import Mixer, Shape
from seqrl.nn.dropout import Dropout


class FullAttention(Mixer):
    """It keeps no memory. Once the window slides, cached keys have seen steps that training's
    windows would have dropped, so only recomputing is exact."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.heads = shape.heads
        self.query = nn.Linear(shape.width, shape.width)
        self.key = nn.Linear(shape.width, shape.width)
        self.value = nn.Linear(shape.width, shape.width)
        self.output = nn.Linear(shape.width, shape.width)
        self.dropout = Dropout(shape.dropout)

    def forward(
        self, x: Tensor, mask: Tensor | None, memory: None, wanted: slice
    ) -> tuple[Tensor, None]:
        if mask is None:
            mask = torch.ones_like(x[..., 0], dtype=torch.bool)
        bias = mask_bias(mask, wanted, causal=True)
        queries = self.query(x[:, wanted].contiguous())
        mixed = attend(queries, self.key(x), self.value(x), bias, self.heads, self.dropout)
        return self.output(mixed), None
