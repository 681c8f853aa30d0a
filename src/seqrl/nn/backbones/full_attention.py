"""Causal attention over the whole window, as in GPT-2."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrl.nn.attention import attend, mask_bias
from seqrl.nn.backbones.stack import Mixer, Shape
from seqrl.nn.dropout import Dropout
from seqrl.nn.precision import full_precision


class FullAttention(Mixer):
    """Its memory is a cache of keys and values that grows with each token, so it serves only while
    the window stands still. Once it slides, cached keys have seen steps that training's windows
    would have dropped, and only recomputing is exact."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.heads = shape.heads
        self.memory_shape = (0, 2 * shape.width + 1)  # key, value and mask
        self.query = nn.Linear(shape.width, shape.width)
        self.key = nn.Linear(shape.width, shape.width, bias=False)  # a softmax would ignore it
        self.value = nn.Linear(shape.width, shape.width)
        self.output = nn.Linear(shape.width, shape.width)
        self.dropout = Dropout(shape.dropout)

    def forward(
        self, x: Tensor, mask: Tensor | None, memory: Tensor | None, wanted: slice
    ) -> tuple[Tensor, Tensor | None]:
        if mask is None:
            mask = torch.ones_like(x[..., 0], dtype=torch.bool)
        asking = x[:, wanted].contiguous()
        if memory is not None:
            return self._attend_cached(asking, x, mask, memory, wanted)
        bias = mask_bias(mask, wanted, causal=True)
        if self.heads == 1:
            return self._attend_unprojected(asking, x, bias), None
        mixed = attend(
            self.query(asking), self.key(x), self.value(x), bias, self.heads, self.dropout
        )
        return self.output(mixed), None

    def _attend_cached(
        self, asking: Tensor, x: Tensor, mask: Tensor, memory: Tensor, wanted: slice
    ) -> tuple[Tensor, Tensor]:
        fresh = torch.cat([self.key(x), self.value(x), mask[..., None].to(x.dtype)], dim=-1)
        seen = torch.cat([memory, fresh], dim=1)
        keys, values = seen[..., :-1].chunk(2, dim=-1)
        bias = mask_bias(seen[..., -1] > 0, slice(memory.shape[1], None), causal=True)[:, wanted]
        mixed = attend(self.query(asking), keys, values, bias, self.heads, self.dropout)
        return self.output(mixed), seen

    def _attend_unprojected(self, asking: Tensor, x: Tensor, bias: Tensor) -> Tensor:
        """With one head, (q Wk) xᵀ and (A x)(Wo Wv)ᵀ need two projections instead of four."""
        to_keys, output = self.key.weight.T, self.output.weight
        with full_precision(x):
            into = to_keys @ self.query.weight, F.linear(self.query.bias, to_keys)
            out_of = output @ self.value.weight, self.output(self.value.bias)
        return F.linear(attend(F.linear(asking, *into), x, x, bias, 1, self.dropout), *out_of)
