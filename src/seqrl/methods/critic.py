"""A critic that pulls a policy's actions towards better ones than were logged.

Values are learned as in implicit Q-learning (Kostrikov et al., 2022), from logged actions alone.
They join episodes wherever those meet, which a return cannot do. As in QCS (Kim et al., 2024), the
pull follows their gradient. Its length is set by how far logged actions vary in that state, so it
needs no weight that depends on the rewards or the task. It is learned apart from the policy, on
evenly drawn steps: the policy's own batches lean to good episodes, which seldom show a recovery.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrl.methods.contract import Tensors
from seqrl.methods.values import Values
from seqrl.nn.attention import HIDDEN
from seqrl.nn.encoders import VectorEncoder
from seqrl.nn.heads import Prediction
from seqrl.nn.mlp import Mlp

EXPECTILE = 0.7
STEEPEST = 3.0  # the most that one state's pull can exceed the usual
SUPPORTED = 0.05  # a choice that is logged less than this, beside the commonest, is not trusted
LARGEST_TILT = 8.0  # in logits
SETTLING = 0.002  # the pull grows to its full length at this rate, while Q finds its shape


class Critic(Values):
    """Q(s, a) = r + γ V(s'), where V is an upper expectile of twin Q networks.

    A twin reads the state and the continuous actions. Q is its first output plus that of each
    chosen category. `actor` gives the usual action and the pull from the state: a mean and a shift
    for a continuous action, and logits and a tilt for a discrete one.
    """

    def __init__(self, state_size: int, encode: VectorEncoder, discount: float) -> None:
        super().__init__(state_size, discount)
        self.encode, self.size, self.counts = encode, encode.continuous_size, encode.counts
        inputs, outputs = state_size + self.size, 1 + sum(self.counts)
        self.twins = nn.ModuleList(Mlp(inputs, outputs) for _ in range(2))
        self.actor = Mlp(state_size, 2 * encode.size)
        self.resolution = nn.Buffer(torch.ones(()))  # differences in Q below this mean little
        self.steepness = nn.Buffer(torch.zeros(()))  # the mean of |∇Q|²
        self.confidence = nn.Buffer(torch.zeros(()))

    def pull(
        self, prediction: Prediction, states: Tensor, legal: Tensor | None, strength: Tensor
    ) -> Prediction:
        """A policy's `prediction`, moved by `strength` [n, 1] times the pull."""
        _, logits, shift, tilts = self._proposal(states, legal)
        strength = strength * (self.confidence > 0)  # fine-tuning acts before a new critic learns
        # However sure the policy is, what others did in this state stays open to it.
        pulled = [
            torch.where(
                (strength > 0) & (own > HIDDEN / 2),
                (own.softmax(-1) + SUPPORTED * usual.softmax(-1) + 1e-30).log() + strength * tilt,
                own,
            )
            for own, usual, tilt in zip(prediction.logits, logits, tilts, strict=True)
        ]
        return prediction._replace(logits=pulled, shift=strength * shift)

    def loss(self, batch: object) -> tuple[Tensor, Tensors]:
        rows, states, targets = self.transitions()
        logged = self.encode(self.sampler.actions_at(rows))
        values, one_hots = logged[:, : self.size], logged[:, self.size :]
        outputs = torch.stack([twin(_joined(states, values)) for twin in self.twins])
        q = _q(outputs, one_hots)
        gaps = q.detach().amin(0) - self.value(states)[:, 0]
        optimism = torch.where(gaps > 0, EXPECTILE, 1 - EXPECTILE)
        loss = (q - targets).square().mean() + (optimism * gaps.square()).mean()
        td_error = (q.detach() - targets).abs().mean()
        self.resolution.lerp_(td_error, 0.05)
        self.confidence.add_(SETTLING).clamp_(max=1)
        loss = loss + self._actor_loss(rows, states, logged, outputs.detach())
        return loss, {"td_error": td_error, "value": self.centre + self.scale * targets.mean()}

    def _actor_loss(self, rows: Tensor, states: Tensor, logged: Tensor, outputs: Tensor) -> Tensor:
        values, one_hots = logged[:, : self.size], logged[:, self.size :]
        means, logits, shift, tilts = self._proposal(states, self.sampler.legal_at(rows))
        loss = (means - values).square().sum(-1).mean()
        if self.size:
            variety = (means.detach() - values).square().mean(-1, keepdim=True).sqrt()
            wanted = self.confidence * variety * self._uphill(states, means + shift, one_hots)
            loss = loss + (shift - wanted).square().sum(-1).mean()
        chosen, worth = self._choices(one_hots), self._choices(outputs.mean(0)[:, 1:])
        for usual, tilt, one_hot, q in zip(logits, tilts, chosen, worth, strict=True):
            loss = loss - (usual.log_softmax(-1) * one_hot).sum(-1).mean()
            loss = loss + 0.1 * F.smooth_l1_loss(tilt, self._tilt(q, usual.detach()))
        return loss

    def _proposal(
        self, states: Tensor, legal: Tensor | None
    ) -> tuple[Tensor, list[Tensor], Tensor, list[Tensor]]:
        """The usual means and logits, then the shift and the tilts."""
        usual, pull = self.actor(states).chunk(2, dim=-1)
        logits = usual[:, self.size :]
        logits = logits if legal is None else torch.where(legal, logits, HIDDEN)
        tilts = self._choices(LARGEST_TILT * pull[:, self.size :])
        return usual[:, : self.size].tanh(), self._choices(logits), pull[:, : self.size], tilts

    def _choices(self, x: Tensor) -> list[Tensor]:
        return list(x.split(self.counts, dim=-1)) if self.counts else []

    def _uphill(self, states: Tensor, values: Tensor, one_hots: Tensor) -> Tensor:
        """∇Q at `values`, scaled to a root mean square of 1. Each twin takes half of the batch.

        Where a task can fail, the few states on the brink set that scale. The pull is then gentle
        elsewhere, where a push for more reward would lead out of the data.
        """
        points = values.detach().clamp(-1, 1).unflatten(0, (2, -1)).requires_grad_()
        inputs = _joined(states.unflatten(0, (2, -1)), points)
        outputs = torch.cat([twin(x) for twin, x in zip(self.twins, inputs, strict=True)])
        slopes = torch.autograd.grad(_q(outputs, one_hots).sum(), points)[0].flatten(0, 1)
        lengths = slopes.norm(dim=-1, keepdim=True)
        self.steepness.lerp_(lengths.square().mean(), 0.02)
        return slopes / (torch.maximum(self.steepness.sqrt(), lengths / STEEPEST) + 1e-20)

    def _tilt(self, q: Tensor, logits: Tensor) -> Tensor:
        """[n, choices] How far each choice falls short of the best supported one."""
        supported = (logits - logits.amax(-1, keepdim=True)).exp() >= SUPPORTED
        shortfalls = torch.where(supported, q, HIDDEN).amax(-1, keepdim=True) - q
        tilts = (shortfalls / (self.resolution + 1e-4)).clamp(max=LARGEST_TILT)
        return -self.confidence * torch.where(supported, tilts, tilts.clamp(min=0).amax(-1, True))


def _joined(states: Tensor, values: Tensor) -> Tensor:
    return torch.cat([states, 2 * values], dim=-1)  # which makes actions about as wide as states


def _q(outputs: Tensor, weights: Tensor) -> Tensor:
    """Q from a network's `outputs` [..., 1 + L], and the weight [..., L] of each category."""
    return outputs[..., 0] + (outputs[..., 1:] * weights).sum(-1)
