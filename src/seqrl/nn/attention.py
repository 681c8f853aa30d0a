"""Scaled dot-product attention, shared by backbones and injectors."""

import torch
import torch.nn.functional as F
from torch import Tensor

from seqrl.nn.dropout import Dropout

MASKED = -1e30  # a score or logit that the softmax turns into exactly 0


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, heads: int, dropout: Dropout
) -> Tensor:
    """softmax(q kᵀ / √d + bias) v, for queries [B, Q, D], keys and values [B, T, D].

    `bias` is [B, Q, T] for all heads alike, or [1, H, Q, T] for all of the batch.
    """
    bias = bias.to(queries.dtype)
    if heads == 1 and not queries.is_cuda:  # every reshape is a node that acting pays for
        return _mix(queries, keys, values, bias.flatten(0, -3), dropout)
    bias = bias[:, None] if bias.dim() == 3 else bias
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (queries, keys, values))
    if q.is_cuda:
        rate = dropout.rate if dropout.training else 0.0
        bias = bias.expand(*q.shape[:-1], k.shape[2])
        mixed = F.scaled_dot_product_attention(q, k, v, bias, dropout_p=rate)
    else:
        mixed = _mix(q, k, v, bias, dropout)
    return mixed.transpose(1, 2).flatten(2)


def _mix(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, dropout: Dropout) -> Tensor:
    """At these lengths two plain products beat the CPU's fused kernel."""
    return dropout((q @ k.mT * q.shape[-1] ** -0.5 + bias).softmax(-1)) @ v


def mask_bias(mask: Tensor, wanted: slice, causal: bool) -> Tensor:
    """[B, Q, T] Hides padding, and if `causal` what comes after each wanted position."""
    positions = torch.arange(mask.shape[1], device=mask.device)
    ahead = positions[wanted, None] - positions
    real = torch.where(ahead >= 0, 0.0, MASKED if causal else 0.0)
    # Padding sees itself: a query that sees nothing gives NaN in fused kernels.
    return torch.where(mask[:, None, :], real, torch.where(ahead == 0, 0.0, MASKED))
