"""Drawing categories with the standard normal noise that a step is given."""

import torch
from torch import Tensor


def uniform(noise: Tensor) -> Tensor:
    """From standard normal to uniform, strictly between 0 and 1."""
    return (0.5 + 0.5 * torch.erf(noise * 0.5**0.5)).clamp(1e-6, 1 - 1e-6)


def gumbel(noise: Tensor) -> Tensor:
    """The largest of logits plus this is a sample from their softmax."""
    return -(-uniform(noise).log()).log()


def draw(probabilities: Tensor, noise: Tensor) -> Tensor:
    """[...] An index into `probabilities` [..., n], from one number of `noise` [...]."""
    totals = probabilities.cumsum(-1)
    return (totals < uniform(noise)[..., None] * totals[..., -1:]).sum(-1)
