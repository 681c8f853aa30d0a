"""From the model's output to an action in raw units, and the loss on logged actions."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from seqrl.nn.attention import HIDDEN
from seqrl.nn.encoders import VectorEncoder, constant
from seqrl.nn.precision import full_precision


class ActionHead(nn.Module):
    """Continuous actions are predicted on a scale where their bounds are ±1, categories as logits.

    `kind` is how continuous ones are fitted: "linear" and "tanh" by squared error, "gaussian" by
    likelihood under a predicted deviation. Acting takes the mean and the likeliest legal category.
    """

    def __init__(
        self,
        width: int,
        kind: str,
        categories: Sequence[int],
        first: Sequence[float],
        low: np.ndarray,
        high: np.ndarray,
    ) -> None:
        super().__init__()
        self.kind = kind
        self.encode = VectorEncoder(categories, first, (high + low) / 2, (high - low) / 2)
        continuous = [i for i, count in enumerate(categories) if not count]
        categorical = [i for i, count in enumerate(categories) if count]
        self.counts = [categories[i] for i in categorical]
        self.sizes = [len(continuous), sum(self.counts), len(continuous) * (kind == "gaussian")]
        self.output = nn.Linear(width, sum(self.sizes))
        self.low, self.high = constant(low[continuous]), constant(high[continuous])
        self.first = constant([first[i] for i in categorical])
        self.order = constant(np.argsort(continuous + categorical), torch.long)

    def forward(self, hidden: Tensor, legal: Tensor | None) -> tuple[Tensor, list[Tensor], Tensor]:
        """Continuous means, the logits of each categorical action, and log deviations."""
        with full_precision(hidden):  # actions need more than 8 bits
            outputs = self.output(hidden.float())
        ends = np.cumsum([0, *self.sizes]).tolist()
        means, logits, log_stds = (outputs[..., ends[i] : ends[i + 1]] for i in range(3))
        if legal is not None:
            logits = torch.where(legal, logits, HIDDEN)
        means = means.tanh() if self.kind == "tanh" else means
        return means, list(logits.split(self.counts, dim=-1)) if self.counts else [], log_stds

    def loss(self, hidden: Tensor, actions: Tensor, legal: Tensor | None) -> Tensor:
        """[B, K] Summed over the elements of the action."""
        means, logits, log_stds = self(hidden, legal)
        targets, *one_hots = self.encode(actions).split([self.sizes[0], *self.counts], dim=-1)
        errors = (means - targets).square()
        if self.kind == "gaussian":
            log_stds = 2 * log_stds.tanh() - 2  # bounded, so that no step can dominate
            errors = errors / 2 * (-2 * log_stds).exp() + log_stds
        loss = errors.sum(-1)
        for choice, one_hot in zip(logits, one_hots, strict=True):
            loss = loss - (choice.log_softmax(-1) * one_hot).sum(-1)
        return loss

    def act(self, hidden: Tensor, legal: Tensor | None) -> Tensor:
        """[..., A] in raw units, within the bounds."""
        means, logits, _ = self(hidden, legal)
        values = self.encode.centre + means * ((self.high - self.low) / 2)
        values = torch.minimum(torch.maximum(values, self.low), self.high)
        if not logits:
            return values
        choices = torch.stack([choice.argmax(-1) for choice in logits], dim=-1) + self.first
        if not self.sizes[0]:
            return choices
        return torch.cat([values, choices], dim=-1).index_select(-1, self.order)
