"""What a head must do."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqrl.data.spaces import Space
from seqrl.data.task import Task
from seqrl.nn.encoders import VectorEncoder, constant


class Head(nn.Module, ABC):
    """Only the head reads its prediction. A generative one may pass `hidden` on as that, and run
    its network in `loss` and `act`. With `stochastic`, a head must be able to explore."""

    noise_size = 0
    """The standard normal numbers that `act` always needs. Exploring brings one for each target."""

    def __init__(self, width: int, task: Task, stochastic: bool = False) -> None:
        super().__init__()
        space, (low, high) = task.action_space, task.action_bounds()
        self.encode = VectorEncoder(space.categories, space.low, (high + low) / 2, (high - low) / 2)
        self.low, self.high = (constant(x[np.equal(space.categories, 0)]) for x in (low, high))

    @abstractmethod
    def forward(self, hidden: Tensor, legal: Tensor | None) -> Any:
        """A prediction, from `hidden` [..., D] and the `legal` choices [..., L]."""

    @abstractmethod
    def loss(self, prediction: Any, targets: Tensor) -> Tensor:
        """[...] Summed over the elements of the action. `targets` are as `encode` gives them."""

    @abstractmethod
    def act(self, prediction: Any, noise: Tensor | None = None) -> Tensor:
        """[..., A] In raw units."""

    def initial_state(self, batch: int) -> dict[str, Tensor]:
        return {}

    def step(
        self, state: dict[str, Tensor], prediction: Any, noise: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The action, and what the head remembers, such as the rest of a chunk."""
        return self.act(prediction, noise), {}


class WholeCounts(nn.Module):
    """Rounds the counts among packed actions [..., A]. Their bounds are whole, so they hold."""

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.counted = constant(space.counted, torch.bool) if any(space.counted) else None

    def forward(self, actions: Tensor) -> Tensor:
        return actions if self.counted is None else actions.round().where(self.counted, actions)
