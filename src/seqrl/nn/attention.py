"""Scaled dot-product attention, shared by backbones and injectors."""

import torch
import torch.nn.functional as F
from torch import Tensor

from seqrl.nn.dropout import Dropout

HIDDEN = -1e30  # a score or logit that the softmax turns into exactly 0


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, heads: int, dropout: Dropout
) -> Tensor:
    """softmax(q kᵀ / √d + bias) v, for queries [B, Q, D], keys and values [B, T, D].

    `bias` broadcasts to [B, H, Q, T].
    """
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (queries, keys, values))
    bias = bias.to(q.dtype)
    if q.is_cuda:
        rate = dropout.rate if dropout.training else 0.0
        bias = bias.expand(*q.shape[:-1], k.shape[2])
        mixed = F.scaled_dot_product_attention(q, k, v, bias, dropout_p=rate)
    else:  # at these lengths two plain products beat the CPU's fused kernel
        scores = q @ k.mT * q.shape[-1] ** -0.5 + bias
        mixed = dropout(scores.softmax(-1)) @ v
    return mixed.transpose(1, 2).flatten(2)


def mask_bias(mask: Tensor, wanted: slice, causal: bool) -> Tensor:
    """[B, 1, Q, T] Hides padding, and if `causal` what comes after each wanted position."""
    visible = mask[:, None, None, :]
    if causal:
        positions = torch.arange(mask.shape[1], device=mask.device)
        ahead = positions[wanted, None] - positions
        # Padding sees itself: a query that sees nothing gives NaN in fused kernels.
        visible = (visible & (ahead > 0)) | (ahead == 0)
    return torch.where(visible, 0.0, HIDDEN)
