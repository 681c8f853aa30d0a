"""The values of the pulled policy, in standard deviations of the logged discounted return."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrl.methods.value.state_values import Values
from seqrl.nn.attention import MASKED
from seqrl.nn.encoders import VectorEncoder
from seqrl.nn.mlp import Ensemble, Mlp

WIDTH = 96
OPENNESS = 0.05  # however sure a policy is, the usual choices keep this much weight
SUPPORTED = 0.01  # a choice that is logged less than this, beside the commonest, is not trusted
LARGEST_TILT = 4.0  # in logits
MEMORY = 50  # updates, of a running scale


class Opinion(NamedTuple):
    """Only actions that were taken count. Q says nothing sound of those that never occur."""

    best: Tensor  # [n, C], a mean of the continuous actions that leans to the better ones
    usual: list[Tensor]  # for each discrete action, the logits of the logged choices
    tilts: list[Tensor]  # and each choice's advantage, in logits


class Critic(Values):
    """V(s), twin Q(s, a), and an `Opinion` of the actions that were taken in each state.

    It sees no history, so it joins episodes wherever they meet, which a return cannot do.
    """

    forfeits = False  # the pulled policy would learn to stand still

    def __init__(self, state_size: int, encode: VectorEncoder, discount: float) -> None:
        super().__init__(state_size, discount, WIDTH)
        self.encode, self.sizes = encode, [encode.continuous_size, *[sum(encode.counts)] * 2]
        self.action_values = Ensemble(2, state_size + encode.size, 1, WIDTH, 2, normed=True)
        self.opine = Mlp(state_size, sum(self.sizes), WIDTH, 1)
        self.updates = nn.Buffer(torch.zeros(()))
        self.resolution = nn.Buffer(torch.ones(()))  # differences in Q below this mean little
        self.steepness = nn.Buffer(torch.zeros(()))  # the mean square of Q's slope
        self.variety = nn.Buffer(torch.zeros(encode.continuous_size))
        """The variance of logged actions around those of imitation."""

    def twins(self, states: Tensor, actions: Tensor) -> Tensor:
        """[2, n] From encoded `actions`."""
        return self.action_values(joined(states, actions).expand(2, -1, -1))[..., 0]

    def estimate(self, states: Tensor, actions: Tensor | None) -> Tensor:
        """[n] V(s) or, given packed `actions`, the lesser twin's Q(s, a), in the rewards' units."""
        if actions is None:
            return self.in_reward_units(self.value(states)[:, 0])
        return self.in_reward_units(self.twins(states, self.encode(actions)).amin(0))

    def track(self, mean: Tensor, value: Tensor) -> Tensor:
        """Move a running `mean`, which in the first updates is the plain one."""
        return mean.lerp_(value.detach(), 1 / (self.updates + 1).clamp(max=MEMORY))

    def opinion(self, states: Tensor) -> Opinion:
        best, usual, tilts = self.opine(states).split(self.sizes, dim=-1)
        return Opinion(best, self.encode.choices(usual), self.encode.choices(LARGEST_TILT * tilts))

    def usual_loss(self, opinion: Opinion, logged: Tensor) -> Tensor | int:
        """Cross-entropy on encoded `logged` actions."""
        return sum(map(F.cross_entropy, opinion.usual, self._one_hots(logged)))

    def advantage_loss(self, opinion: Opinion, taken: Tensor, advantages: Tensor) -> Tensor:
        """`advantages` [n] of the encoded actions `taken` count in units of the critic's error."""
        wanted = (advantages.detach() / (self.resolution + 1e-4)).clamp(-LARGEST_TILT, LARGEST_TILT)
        errors = (opinion.best - taken[:, : self.sizes[0]]).square().sum(-1)
        loss = ((wanted / 2).softmax(0) * errors).sum()
        for tilts, hot in zip(opinion.tilts, self._one_hots(taken), strict=True):
            loss = loss + (((tilts * hot).sum(-1) - wanted) / LARGEST_TILT).square().mean()
        return loss

    def _one_hots(self, actions: Tensor) -> list[Tensor]:
        return self.encode.choices(actions[:, self.encode.continuous_size :])


def tilted(own: Tensor, usual: Tensor, tilt: Tensor, strength: Tensor | float) -> Tensor:
    """A policy's `own` logits for one discrete action, given the `usual` ones and their tilt."""
    legal = own > MASKED / 2
    usual = torch.where(legal, usual, MASKED).softmax(-1)
    supported = usual >= SUPPORTED * usual.amax(-1, keepdim=True)
    tilt = tilt - torch.where(supported, tilt, MASKED).amax(-1, keepdim=True)
    tilt = torch.where(supported, tilt, -2 * LARGEST_TILT)
    pulled = (own.softmax(-1) + OPENNESS * usual + 1e-30).log() + strength * tilt
    return torch.where(legal, pulled, own)


def joined(states: Tensor, actions: Tensor) -> Tensor:
    return torch.cat([states, 2 * actions], dim=-1)  # which makes actions about as wide as states
