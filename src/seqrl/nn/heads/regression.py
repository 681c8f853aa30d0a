"""Heads that predict one mean for each continuous action, and logits for each discrete one."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from seqrl.data.task import Task
from seqrl.nn.attention import MASKED
from seqrl.nn.heads.base import Head
from seqrl.nn.parts import Removable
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


class Deviation(nn.Linear, Removable):
    """Gives a deterministic head a deviation to explore with, and leaves its mean alone."""

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)


class Regression(Head):
    """Fits continuous actions by squared error, and discrete ones by cross-entropy."""

    bounded = by_likelihood = False
    log_std_range = (-4, 0)  # so that no step can dominate

    def __init__(self, width: int, task: Task, stochastic: bool = False) -> None:
        super().__init__(width, task, stochastic)
        self.counts, continuous = self.encode.counts, self.encode.continuous_size
        self.sizes = [continuous, sum(self.counts), continuous * self.by_likelihood]
        self.output = nn.Linear(width, sum(self.sizes))
        spreads = stochastic and continuous and not self.by_likelihood
        self.spread = Deviation(width, continuous) if spreads else None

    def forward(self, hidden: Tensor, legal: Tensor | None) -> Prediction:
        with full_precision(hidden):  # actions need more than 8 bits
            hidden = hidden.float()
            outputs = self.output(hidden)
            ends = np.cumsum([0, *self.sizes]).tolist()
            raw, logits, spreads = (outputs[..., ends[i] : ends[i + 1]] for i in range(3))
            spreads = self.spread(hidden.detach()) if self.spread else spreads
        if legal is not None:
            logits = torch.where(legal, logits, MASKED)
        least, most = self.log_std_range
        return Prediction(
            means=raw.tanh() if self.bounded else raw,
            logits=list(logits.split(self.counts, dim=-1)) if self.counts else [],
            log_stds=(most - least) / 2 * spreads.tanh() + (most + least) / 2,
            unsquashed=raw,
        )

    def loss(self, prediction: Prediction, targets: Tensor) -> Tensor:
        values, *one_hots = targets.split([self.sizes[0], *self.counts], dim=-1)
        errors = self._residuals(prediction, values).square()
        if self.by_likelihood:
            errors = gaussian_nll(errors, prediction.log_stds)
        elif self.spread:
            nll = gaussian_nll(errors.detach(), prediction.log_stds)
            errors = errors + nll - nll.detach()  # the logged loss stays the error
        loss = errors.sum(-1)
        for logits, one_hot in zip(prediction.logits, one_hots, strict=True):
            loss = loss - (logits.log_softmax(-1) * one_hot).sum(-1)
        return loss

    def entropy(self, prediction: Prediction) -> Tensor:
        """[...] In nats."""
        entropy = self._continuous_entropy(prediction)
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

    def _residuals(self, prediction: Prediction, values: Tensor) -> Tensor:
        return prediction.means - values

    def _sample(self, prediction: Prediction, noise: Tensor) -> Tensor:
        return prediction.means + noise * prediction.log_stds.exp()

    def _continuous_entropy(self, prediction: Prediction) -> Tensor:
        return (prediction.log_stds + UNIT_ENTROPY).sum(-1)


class Tanh(Regression):
    bounded = True


class Gaussian(Regression):
    by_likelihood = True


class SquashedGaussian(Regression):
    """The tanh of a Gaussian. The entropy that squashing takes off is estimated from one sample."""

    bounded = by_likelihood = True
    log_std_range = (-5, 2)

    def _residuals(self, prediction: Prediction, values: Tensor) -> Tensor:
        return prediction.unsquashed - values.clamp(1e-6 - 1, 1 - 1e-6).atanh()

    def _sample(self, prediction: Prediction, noise: Tensor) -> Tensor:
        return (prediction.unsquashed + noise * prediction.log_stds.exp()).tanh()

    def _continuous_entropy(self, prediction: Prediction) -> Tensor:
        sample = self._sample(prediction, normal_like(prediction.means))
        return super()._continuous_entropy(prediction) + (1 - sample.square() + 1e-6).log().sum(-1)


class EntropyFloor(Removable):
    """Keeps a policy's mean entropy H at or above β, with the loss −λ H (Zheng et al., 2022).

    λ is a Lagrange multiplier: it rises while H is below β, and falls towards zero above it.
    """

    def __init__(self, continuous: float, choice_share: float) -> None:
        super().__init__()
        self.continuous, self.choice_share = continuous, choice_share
        self.log_temperature = nn.Parameter(torch.tensor([math.log(0.1)]))

    def forward(
        self, head: Regression, prediction: Prediction, mean: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """A term to add to the loss, which has a gradient but a value of zero, and metrics."""
        entropy = mean(head.entropy(prediction))
        most = (mean((x > MASKED / 2).sum(-1).log()) for x in prediction.logits)  # of legal choices
        floor = self.continuous * head.sizes[0] + self.choice_share * sum(most)
        temperature = self.log_temperature[0].exp()
        term = temperature * (entropy.detach() - floor) - temperature.detach() * entropy
        return term - term.detach(), {"entropy": entropy, "temperature": temperature}


def gaussian_nll(squared_errors: Tensor, log_stds: Tensor) -> Tensor:
    """A Gaussian's negative log-likelihood, without its constant."""
    return squared_errors / 2 * (-2 * log_stds).exp() + log_stds
