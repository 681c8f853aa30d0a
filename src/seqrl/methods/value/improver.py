"""Training the pull of a policy that imitates. The two sources of improvement share this.

A source says where the action at full pull should be: for continuous actions at imitation's plus
a shift up the gradient of the return, and for discrete ones at logits that are tilted by each
choice's advantage. A smaller pull learns to go that share of the way.
"""

from abc import abstractmethod
from typing import Any, NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from seqrl.data.windows import Windows, WindowSampler
from seqrl.methods.contract import Phase, Tensors, Trainable
from seqrl.methods.helpers import helper_phase
from seqrl.methods.value.critic import Critic, Opinion, tilted
from seqrl.nn.encoders import InputNoise
from seqrl.nn.heads.regression import Prediction
from seqrl.nn.injectors import Pull
from seqrl.nn.optimizers import moving_average

CRITIC_RATE, PULL_RATE, WEIGHT_DECAY = 4e-3, 2e-3, 0.05
TAU = 0.1  # how fast the target network follows
BOLDNESS = 2.0  # the factor on tilts
SATURATED = 2.7  # before a tanh; past this, an action could not come back
PARTIAL = 4  # one state in this many also learns a smaller pull


class Imitator(Protocol):
    """What improvement uses of a conditioned model. It changes none of these weights."""

    sampler: WindowSampler
    input_noise: InputNoise

    @property
    def head(self) -> Any: ...

    def states(self, observations: Tensor, media: list[Tensor]) -> Tensor: ...

    def automatic(self, windows: Windows) -> Tensor: ...

    def imitation(
        self, states: Tensor, previous: Tensor, conditions: Tensor, steps: Tensor
    ) -> Tensor: ...


class Moment(NamedTuple):
    """A step at which the policy acts."""

    hidden: Tensor  # [n, D], what imitation would hand the head
    states: Tensor  # [n, S]
    legal: Tensor | None


class Improver(Trainable):
    def __init__(self, policy: Imitator, pull: Pull, critic: Critic) -> None:
        super().__init__()
        self.pull, self.critic = pull, critic
        self.policy: Imitator
        vars(self)["policy"] = policy  # not as a submodule, since its weights are not ours

    def sample(self) -> None:
        """A batch depends on the weights, so `loss` draws it."""

    @abstractmethod
    def loss(self, _: object) -> tuple[Tensor, Tensors]: ...

    def phases(self) -> list[Phase]:
        critic = self.critic
        slow, fast = [*critic.slow.parameters()], [*critic.value.parameters()]

        def after_step() -> None:
            moving_average(slow, fast, TAU)
            critic.updates.add_(1)

        return [
            helper_phase(
                self.loss, {critic: CRITIC_RATE, self.pull: PULL_RATE}, WEIGHT_DECAY, after_step
            )
        ]

    def predict(self, moment: Moment, pulls: Tensor | float) -> Prediction:
        hidden, head = moment.hidden, self.policy.head
        if isinstance(pulls, Tensor) or pulls:
            hidden = self.pull(
                hidden, moment.states, self.pull.reach.expand(len(hidden), 1) * pulls
            )
        return head(hidden, moment.legal)

    def pull_loss(
        self,
        moment: Moment,
        imitated: Prediction,
        pulled: Prediction,
        pushes: Tensor,
        opinion: Opinion,
    ) -> Tensor:
        """`pushes` [n, C] are the gradient of what the full pull's continuous actions maximise."""
        choices = zip(imitated.logits, opinion.usual, opinion.tilts, strict=True)
        wanted = [tilted(own, x, y, BOLDNESS).detach().softmax(-1) for own, x, y in choices]
        loss = self._following(pulled, pushes, wanted)

        some = slice(None, None, PARTIAL)
        hidden, states, legal = moment
        moment = Moment(hidden[some], states[some], None if legal is None else legal[some])
        pulls = torch.rand_like(moment.hidden[:, :1])
        partly = self.predict(moment, pulls)
        between = imitated.means[some].lerp(pulled.means[some], pulls).detach()
        blends = zip(imitated.logits, wanted, strict=True)
        wanted = [own[some].detach().softmax(-1).lerp(full[some], pulls) for own, full in blends]
        pushes = (between - partly.means.detach()) / (self.critic.variety.sqrt() + 1e-3)
        return loss + self._following(partly, pushes, wanted) / PARTIAL

    def _following(self, prediction: Prediction, pushes: Tensor, wanted: list[Tensor]) -> Tensor:
        raw, bounded = prediction.unsquashed, self.policy.head.bounded
        # Imitation leaves many actions deep in a tanh, where it passes no gradient.
        movable = prediction.means + 0.1 * raw if bounded else raw
        beyond = (raw.abs() - (SATURATED if bounded else 1)).relu()
        loss = (beyond.square() - pushes.detach() * movable).sum(-1).mean()
        return loss + sum(map(F.cross_entropy, prediction.logits, wanted))
