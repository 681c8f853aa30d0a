"""Dropout that costs one multiplication on a CPU."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrl.shards import place, uniform_like

SHIFTS = 2**20


class Dropout(nn.Module):
    """Drawing a mask costs a CPU more than the layer before it. So masks are cut, at a random
    offset, from one long mask: elements are still dropped independently, at exactly the rate."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return x
        count, (rank, processes) = x.numel(), place()
        if x.device.type != "cpu":
            return (
                F.dropout(x, self.rate)
                if processes == 1
                else x * (uniform_like(x) >= self.rate) / (1 - self.rate)
            )
        offset = int(torch.randint(SHIFTS, ())) + rank * count
        mask = _long_mask(SHIFTS + (1 << (count * processes).bit_length()), self.rate, x.dtype)
        return x * mask[offset : offset + count].view(x.shape)


@lru_cache(maxsize=8)
def _long_mask(size: int, rate: float, dtype: torch.dtype) -> Tensor:
    kept = torch.rand(size, generator=torch.Generator().manual_seed(0)) >= rate
    return (kept / (1 - rate)).to(dtype)
