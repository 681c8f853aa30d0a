"""Optimisers that never wait for the host: learning rates are tensors, set from outside."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from seqrl.nn.precision import fast_dtype


def optimizers(
    weights: Iterable[Tensor], hidden: Iterable[Tensor], rate: float, decay: float, rounds: int = 5
) -> list[torch.optim.Optimizer]:
    """Muon for the `hidden` matrices, and AdamW for the other `weights`. Frozen ones get none."""
    hidden = [matrix for matrix in hidden if matrix.requires_grad]
    others = [x for x in weights if x.requires_grad and all(x is not matrix for matrix in hidden)]
    return [adamw(others, rate, decay), *([Muon(hidden, rate, decay, rounds)] if hidden else [])]


def matrices(module: Any) -> list[Tensor]:
    """Those of a backbone, which Muon can train."""
    return [x for x in module.parameters() if x.dim() == 2]


def adamw(parameters: Iterable[Tensor], rate: float, decay: float) -> torch.optim.Optimizer:
    """Only matrices decay: biases, norms and a state-space model's time scales are left alone."""
    parameters = list(parameters)
    device = parameters[0].device
    groups = [
        {
            "params": chosen,
            "weight_decay": decay * matrices,
            "lr": torch.tensor(rate, device=device),
        }
        for matrices in (True, False)
        if (chosen := [p for p in parameters if (p.dim() == 2) == matrices])
    ]
    return torch.optim.AdamW(groups, fused=True, capturable=device.type == "cuda")


def moving_average(averages: list[Any], weights: list[Any], rate: float) -> None:
    """average ← average + rate (weight − average), for a target network or averaged weights."""
    if averages:
        torch._foreach_lerp_(averages, weights, rate)


def warm_up(share: float, anneal: bool, spent: float) -> float:
    """A factor on the rate that rises over a `share` of the budget, then holds or falls."""
    if spent < share:
        return spent / share
    return (1 - spent) / (1 - share) if anneal else 1.0


def cosine(share: float, spent: float) -> float:
    """It rises over a `share` of the budget, then falls along a cosine, to no less than a tenth."""
    if spent < share:
        return spent / share
    return max(0.1, (1 + math.cos(math.pi * (spent - share) / (1 - share))) / 2)


def annealed(spent: float) -> float:
    return warm_up(0.02, True, spent)


class Lamb(torch.optim.Optimizer):
    """Adam whose step for each tensor is scaled to that tensor's norm (You et al., 2020)."""

    def __init__(self, weights: Iterable[Tensor], rate: float, decay: float) -> None:
        weights = [weight for weight in weights if weight.requires_grad]
        group = {"params": weights, "lr": torch.tensor(rate, device=weights[0].device)}
        super().__init__([group], {"weight_decay": decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in (weight for weight in group["params"] if weight.grad is not None):
            state = self.state[weight]
            if not state:
                state |= {name: torch.zeros_like(weight) for name in ("mean", "square")}
            mean = state["mean"].lerp_(weight.grad, 0.1)
            square = state["square"].lerp_(weight.grad.square(), 0.001)
            update = mean / (square.sqrt() + 1e-8) + group["weight_decay"] * weight
            size, length = weight.norm(), update.norm()
            weight -= group["lr"] * torch.where(size * length > 0, size / length, 1.0) * update


class Muon(torch.optim.Optimizer):
    """Momentum whose singular values are pushed to 1 (Jordan et al., 2024), for hidden matrices.

    Unlike torch.optim.Muon, it handles matrices of one shape in one batch, which at our sizes is
    several times faster. Updates are scaled to AdamW's size, so both take the same learning rate.
    """

    def __init__(
        self, matrices: Iterable[Tensor], rate: float, decay: float, rounds: int = 5
    ) -> None:
        self.rounds = rounds
        by_shape: dict[tuple[int, ...], list[Tensor]] = {}
        for matrix in matrices:
            by_shape.setdefault((*matrix.shape[:-2], *sorted(matrix.shape[-2:])), []).append(matrix)
        groups = [
            {"params": same, "lr": torch.tensor(rate, device=same[0].device)}
            for same in by_shape.values()
        ]
        super().__init__(groups, {"weight_decay": decay, "momentum": 0.95})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            matrices, rate = group["params"], group["lr"]
            slopes = (torch.zeros_like(x) if x.grad is None else x.grad for x in matrices)
            gradients = torch.stack([_wide(slope) for slope in slopes])
            state = self.state[matrices[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            momentum = state["momentum"].lerp_(gradients, 1 - group["momentum"])
            ahead = gradients.lerp_(momentum, group["momentum"])
            updates = _orthogonalise(ahead.flatten(0, -3), self.rounds)
            updates = updates.float().view_as(gradients)
            updates *= 0.2 * updates.shape[-1] ** 0.5 * rate
            kept = 1 - rate * group["weight_decay"]
            for matrix, update in zip(matrices, updates, strict=True):
                if matrix.grad is not None:
                    _wide(matrix).mul_(kept).sub_(update)


def _wide(matrix: Tensor) -> Tensor:
    return matrix.mT if matrix.shape[-2] > matrix.shape[-1] else matrix


def _orthogonalise(x: Tensor, rounds: int) -> Tensor:
    """Newton-Schulz steps on a batch of wide matrices."""
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(fast_dtype(x.device))
    for _ in range(rounds):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x
