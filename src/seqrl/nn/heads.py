"""From the model's output to an action in raw units, and the loss on logged actions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from seqrl.data.spaces import Space
from seqrl.nn.attention import MASKED
from seqrl.nn.encoders import VectorEncoder, constant
from seqrl.nn.precision import full_precision
from seqrl.nn.sampling import gumbel
from seqrl.shards import normal_like

UNIT_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)  # of a standard normal


class Prediction(NamedTuple):
    means: Tensor  # of continuous actions, on a scale where their bounds are ±1
    logits: list[Tensor]  # of each categorical action
    log_stds: Tensor  # empty for a head that does not sample
    unsquashed: Tensor  # the means before any tanh
    shift: Tensor | None = None  # what a critic adds to continuous actions


class ActionHead(nn.Module):
    """`kind` is how continuous actions are fitted: "linear" and "tanh" by squared error, "gaussian"
    by likelihood, and "squashed" by the likelihood of the tanh of a Gaussian.

    With `stochastic`, the first two also learn their deviation, in a way that leaves the mean
    alone.
    """

    def __init__(
        self,
        width: int,
        kind: str,
        categories: Sequence[int],
        first: Sequence[float],
        low: np.ndarray,
        high: np.ndarray,
        stochastic: bool = False,
    ) -> None:
        super().__init__()
        self.kind, self.by_likelihood = kind, kind in ("gaussian", "squashed")
        self.encode = VectorEncoder(categories, first, (high + low) / 2, (high - low) / 2)
        self.counts, continuous = self.encode.counts, self.encode.continuous_size
        self.sizes = [continuous, sum(self.counts), continuous * self.by_likelihood]
        self.output = nn.Linear(width, sum(self.sizes))
        spreads = stochastic and continuous and not self.by_likelihood
        self.spread = nn.Linear(width, continuous) if spreads else None
        for parameter in self.spread.parameters() if self.spread else ():
            nn.init.zeros_(parameter)
        self.low, self.high = (constant(x[np.equal(categories, 0)]) for x in (low, high))

    def forward(self, hidden: Tensor, legal: Tensor | None) -> Prediction:
        with full_precision(hidden):  # actions need more than 8 bits
            hidden = hidden.float()
            outputs = self.output(hidden)
            ends = np.cumsum([0, *self.sizes]).tolist()
            raw, logits, spreads = (outputs[..., ends[i] : ends[i + 1]] for i in range(3))
            spreads = self.spread(hidden.detach()) if self.spread else spreads
        if legal is not None:
            logits = torch.where(legal, logits, MASKED)
        least, most = (-5, 2) if self.kind == "squashed" else (-4, 0)  # so no step can dominate
        return Prediction(
            means=raw.tanh() if self.kind in ("tanh", "squashed") else raw,
            logits=list(logits.split(self.counts, dim=-1)) if self.counts else [],
            log_stds=(most - least) / 2 * spreads.tanh() + (most + least) / 2,
            unsquashed=raw,
        )

    def loss(self, prediction: Prediction, targets: Tensor) -> Tensor:
        """[...] Summed over the elements of the action. `targets` are as `encode` gives them."""
        values, *one_hots = targets.split([self.sizes[0], *self.counts], dim=-1)
        errors = (prediction.means - values).square()
        if self.kind == "squashed":
            errors = (prediction.unsquashed - values.clamp(1e-6 - 1, 1 - 1e-6).atanh()).square()
        if self.by_likelihood:
            errors = gaussian_nll(errors, prediction.log_stds)
        elif self.spread:
            surprise = gaussian_nll(errors.detach(), prediction.log_stds)
            errors = errors + surprise - surprise.detach()  # the logged loss stays the error
        loss = errors.sum(-1)
        for logits, one_hot in zip(prediction.logits, one_hots, strict=True):
            loss = loss - (logits.log_softmax(-1) * one_hot).sum(-1)
        return loss

    def entropy(self, prediction: Prediction) -> Tensor:
        """[...] In nats. What squashing takes off is estimated from one sample."""
        entropy = (prediction.log_stds + UNIT_ENTROPY).sum(-1)
        if self.kind == "squashed":
            sample = self._sample(prediction, normal_like(prediction.means))
            entropy = entropy + (1 - sample.square() + 1e-6).log().sum(-1)
        for logits in prediction.logits:
            entropy = entropy - (logits.softmax(-1) * logits.log_softmax(-1)).sum(-1)
        return entropy

    def act(self, prediction: Prediction, noise: Tensor | None = None) -> Tensor:
        """[..., A] The mean and the likeliest legal category or, given `noise`, a sample."""
        values, scores = prediction.means, prediction.logits
        if noise is not None:
            normal, *others = noise.split([self.sizes[0], *self.counts], dim=-1)
            values = self._sample(prediction, normal)
            scores = [x + gumbel(z) for x, z in zip(scores, others, strict=True)]
        values = values if prediction.shift is None else values + prediction.shift
        return self.encode.decode(values, scores, (self.low, self.high))

    def _sample(self, prediction: Prediction, noise: Tensor) -> Tensor:
        noise = noise * prediction.log_stds.exp()
        if self.kind == "squashed":
            return (prediction.unsquashed + noise).tanh()
        return prediction.means + noise


class WholeCounts(nn.Module):
    """Rounds the counts among packed actions [..., A]. Their bounds are whole, so they hold."""

    def __init__(self, space: Space) -> None:
        super().__init__()
        self.counted = constant(space.counted, torch.bool) if any(space.counted) else None

    def forward(self, actions: Tensor) -> Tensor:
        return actions if self.counted is None else actions.round().where(self.counted, actions)


class EntropyFloor(nn.Module):
    """Keeps a policy's mean entropy H at or above β, with the loss −λ H (Zheng et al., 2022).

    λ is a Lagrange multiplier: it rises while H is below β, and falls towards zero above it.
    """

    def __init__(self) -> None:
        super().__init__()
        self.log_temperature = nn.Parameter(torch.tensor([math.log(0.1)]))

    def forward(self, entropy: Tensor, floor: Tensor) -> tuple[Tensor, Tensor]:
        """A term to add to the loss, which has a gradient but a value of zero, and λ."""
        temperature = self.log_temperature[0].exp()
        term = temperature * (entropy.detach() - floor) - temperature.detach() * entropy
        return term - term.detach(), temperature


def gaussian_nll(squared_errors: Tensor, log_stds: Tensor) -> Tensor:
    """A Gaussian's negative log-likelihood, without its constant."""
    return squared_errors / 2 * (-2 * log_stds).exp() + log_stds
