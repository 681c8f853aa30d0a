"""A critic that pulls a policy's actions towards better ones than were logged.

Values are learned as in implicit Q-learning (Kostrikov et al., 2022), from logged actions alone.
They join episodes wherever those meet, which a return cannot do. As in QCS (Kim et al., 2024), the
pull follows their gradient. Its length is set by how far logged actions vary in that state, so it
needs no weight that depends on the rewards or the task. It is learned apart from the policy, on
evenly drawn steps: the policy's own batches lean to good episodes, which seldom show a recovery.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from seqrl.methods.contract import Tensors
from seqrl.methods.value.state_values import Values
from seqrl.nn.attention import MASKED
from seqrl.nn.encoders import VectorEncoder
from seqrl.nn.heads.regression import Prediction
from seqrl.nn.mlp import Mlp

EXPECTILE = 0.7
STEEPEST = 3.0  # the most that one state's pull can exceed the usual
OPENNESS = 0.05  # however sure a policy is, the usual choices keep this much weight
SUPPORTED = 0.01  # a choice that is logged less than this, beside the commonest, is not trusted
LARGEST_TILT = 4.0  # in logits
LEEWAY, SMALLEST_SPREAD = 2.0, 0.05  # how far from the usual action a policy may be, in spreads
SETTLING = 100  # updates before the critic is listened to


class Proposal(NamedTuple):
    """What the critic's actor says of a state."""

    means: Tensor  # of the logged continuous actions
    spreads: Tensor  # their mean absolute deviations
    shift: Tensor  # the pull on them
    logits: list[Tensor]  # of each logged discrete action
    tilts: list[Tensor]  # the pull on those: each choice's advantage, in logits


class Critic(Values):
    """Twin action values, their upper expectile, and the pull on an action:

    Q_i(s, a) ← r + γ (1 − terminated) V̄(s')
    V(s)      minimises |τ − 1[u < 0]| u², where u = min_i Q_i(s, a) − V(s)
    pull(s)   ← σ(s) ∇Q / rms(∇Q) at μ(s) + pull(s), for logged actions of mean μ and spread σ
    tilt(s)_a ← u / the mean TD error, in logits, for a discrete choice a
    """

    def __init__(
        self, state_size: int, encode: VectorEncoder, discount: float, strength: float
    ) -> None:
        super().__init__(state_size, discount)
        self.encode, self.size, self.counts = encode, encode.continuous_size, encode.counts
        self.strength = strength
        self.twins = nn.ModuleList(Mlp(state_size + encode.size, 1) for _ in range(2))
        self.actor = Mlp(state_size, self.size + 2 * encode.size)
        self.resolution = nn.Buffer(torch.ones(()))  # differences in Q below this mean little
        self.steepness = nn.Buffer(torch.zeros(()))  # the mean of |∇Q|²
        self.updates = nn.Buffer(torch.zeros(()))

    def estimate(self, states: Tensor, actions: Tensor | None) -> Tensor:
        """[n] V(s) or, given packed `actions`, the lesser twin's Q(s, a), in the rewards' units."""
        if actions is None:
            return self.centre + self.scale * self.value(states)[:, 0]
        return self.centre + self.scale * self._twin_values(states, self.encode(actions)).amin(0)

    def _twin_values(self, states: Tensor, actions: Tensor) -> Tensor:
        return torch.stack([twin(_joined(states, actions))[:, 0] for twin in self.twins])

    def pull(self, prediction: Prediction, states: Tensor, automatic: Tensor) -> Prediction:
        """A policy's `prediction`, moved by the pull where `automatic` [n, 1] is 1.

        Once pulled from one episode's path onto another's, a policy has a history that it never
        saw. So its action is first brought within what the data did in this state.
        """
        strength = self.strength * automatic
        proposal, active = self._proposal(states, None), (strength > 0) & (self.updates > SETTLING)
        room = LEEWAY * proposal.spreads.clamp(min=SMALLEST_SPREAD)
        excess = prediction.means - proposal.means
        shift = torch.minimum(torch.maximum(excess, -room), room) - excess
        choices = zip(prediction.logits, proposal.logits, proposal.tilts, strict=True)
        return prediction._replace(
            logits=[torch.where(active, _tilted(*x, strength), x[0]) for x in choices],
            shift=active * (shift + strength * proposal.shift),
        )

    def loss(self, _: object) -> tuple[Tensor, Tensors]:
        batch, states, targets = self.sample()
        logged = self.encode(batch.actions)
        q = self._twin_values(states, logged)
        gaps = q.detach().amin(0) - self.value(states)[:, 0]
        asymmetry = torch.where(gaps > 0, EXPECTILE, 1 - EXPECTILE)
        loss = (q - targets).square().mean() + (asymmetry * gaps.square()).mean()
        td_error = (q.detach() - targets).abs().mean()
        self.resolution.lerp_(td_error, 0.05)
        self.updates.add_(1)
        loss = loss + self._actor_loss(batch.legal, states, logged, gaps.detach())
        return loss, {"td_error": td_error, "value": self.centre + self.scale * targets.mean()}

    def _actor_loss(
        self, legal: Tensor | None, states: Tensor, logged: Tensor, gaps: Tensor
    ) -> Tensor:
        proposal = self._proposal(states, legal)
        errors = proposal.means - logged[:, : self.size]
        losses = (errors.square() + (proposal.spreads - errors.detach().abs()).square()).sum(-1)
        if self.size:
            variety = errors.detach().square().mean(-1, keepdim=True).sqrt()
            uphill = self._uphill(states, proposal.means + proposal.shift, logged)
            losses = losses + (proposal.shift - variety * uphill).square().sum(-1)
        # Only logged choices are valued. Q says nothing sound of combinations that never occur.
        advantages = (gaps / (self.resolution + 1e-4)).clamp(-LARGEST_TILT, LARGEST_TILT)
        one_hots = self._choices(logged[:, self.size :])
        for logits, tilt, one_hot in zip(proposal.logits, proposal.tilts, one_hots, strict=True):
            losses = losses - (logits.log_softmax(-1) * one_hot).sum(-1)
            losses = losses + (((tilt * one_hot).sum(-1) - advantages) / LARGEST_TILT).square()
        return losses.mean()

    def _proposal(self, states: Tensor, legal: Tensor | None) -> Proposal:
        outputs, size = self.actor(states), self.size
        means, spreads, shift = (outputs[:, i * size : (i + 1) * size] for i in range(3))
        if not self.counts:
            return Proposal(means.tanh(), spreads, shift, [], [])
        logits, tilts = outputs[:, 3 * size :].chunk(2, dim=-1)
        logits = logits if legal is None else torch.where(legal, logits, MASKED)
        choices = self._choices(logits), self._choices(LARGEST_TILT * tilts)
        return Proposal(means.tanh(), spreads, shift, *choices)

    def _choices(self, x: Tensor) -> list[Tensor]:
        return list(x.split(self.counts, dim=-1)) if self.counts else []

    def _uphill(self, states: Tensor, values: Tensor, logged: Tensor) -> Tensor:
        """∇Q at `values`, scaled to a root mean square of 1. Each twin takes half of the batch.

        Where a task can fail, the few states on the brink set that scale. The pull is then gentle
        elsewhere, where a push for more reward would lead out of the data.
        """
        points = values.detach().clamp(-1, 1).requires_grad_()
        halves = _joined(states, torch.cat([points, logged[:, self.size :]], dim=-1)).chunk(2)
        totals = [twin(half).sum() for twin, half in zip(self.twins, halves, strict=True)]
        (slopes,) = torch.autograd.grad(totals, points)
        lengths = slopes.norm(dim=-1, keepdim=True)
        self.steepness.lerp_(lengths.square().mean(), 0.02)
        return slopes / (torch.maximum(self.steepness.sqrt(), lengths / STEEPEST) + 1e-20)


def _tilted(own: Tensor, usual: Tensor, tilt: Tensor, strength: Tensor) -> Tensor:
    """A policy's `own` logits for one discrete action, given the `usual` ones and their tilt."""
    legal = own > MASKED / 2
    usual = torch.where(legal, usual, MASKED).softmax(-1)
    supported = usual >= SUPPORTED * usual.amax(-1, keepdim=True)
    tilt = tilt - torch.where(supported, tilt, MASKED).amax(-1, keepdim=True)
    tilt = torch.where(supported, tilt, -2 * LARGEST_TILT)
    pulled = (own.softmax(-1) + OPENNESS * usual + 1e-30).log() + strength * tilt
    return torch.where(legal, pulled, own)


def _joined(states: Tensor, actions: Tensor) -> Tensor:
    return torch.cat([states, 2 * actions], dim=-1)  # which makes actions about as wide as states
