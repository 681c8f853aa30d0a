"""Improvement from logged steps: an actor that is trained on Q, as in TD3+BC.

    Q_i(s, a) ← r + γ r' + γ² r'' + γ³ V̄(s''')
    V(s)      ← min_i Q_i(s, π(s) + noise)
    π(s)      ← π₀(s) + ρ σ g / rms(g),    g = σ ∇Q(s, π(s))

π is the policy at full pull and π₀ at none, and σ is how far logged actions vary around π₀. So the
step has no weight that depends on the rewards, and a log without variety gets none.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from seqrl.data.windows import Transitions
from seqrl.methods.contract import Tensors
from seqrl.methods.value.critic import Critic
from seqrl.methods.value.improver import Imitator, Improver, Moment
from seqrl.nn.heads.regression import Prediction
from seqrl.nn.injectors import Pull

STEPS = 3  # of logged rewards in a target
RHO = 0.7
SMOOTHING = 0.3  # of σ
STEEPEST = 3.0  # the most that one state's step can exceed the usual
LEAD = 2.0  # errors of the critic, by which another action must be better
BLOCK = 20  # neighbouring steps, whose errors are not independent
SETTLING = 200  # updates over which the step grows, as Q begins to mean something


class Support(NamedTuple):
    """What episodes that the critic never saw say of it."""

    overfit: float
    """Its mean absolute error on them, over that on the others."""
    slope: float
    """Of the difference that Q says an action makes, this share shows in what followed."""
    slope_error: float


class FromLog(Improver):
    def __init__(
        self, policy: Imitator, pull: Pull, critic: Critic, rows: Tensor | None = None
    ) -> None:
        """It learns from `rows` alone, if they are given."""
        super().__init__(policy, pull, critic)
        self.rows = rows

    def draw(self) -> Tensor:
        """Evenly, since the policy's own batches lean to good episodes, which show no recovery."""
        sampler, rows = self.policy.sampler, self.rows
        count = sampler.rows if rows is None else len(rows)
        places = torch.randint(count, (self.critic.count,), device=sampler.home)
        return places if rows is None else rows[places]

    @torch.no_grad()
    def observe(self, rows: Tensor, noisy: bool) -> tuple[Moment, Transitions, Tensor]:
        """Those steps, and the targets of their Q. All states of one share their noise."""
        policy, critic = self.policy, self.critic
        windows = policy.sampler.gather(rows)
        batch = critic.transitions.gather(rows, STEPS, critic.discount)
        later = policy.states(
            batch.next_observations[:, None], [x[:, None] for x in batch.next_media]
        )
        states = torch.cat([policy.states(windows.observations, windows.media), later], dim=1)
        if noisy:
            policy.input_noise.add_to(
                states, torch.randn_like(later[..., : policy.input_noise.size])
            )
        conditions = policy.automatic(windows)
        hidden = policy.imitation(
            states[:, :-1], windows.previous_actions, conditions, windows.steps
        )
        targets = critic.targets(batch, critic.slow(states[:, -1])[:, 0])
        return Moment(hidden, states[:, -2], batch.legal), batch, targets

    def loss(self, _: object) -> tuple[Tensor, Tensors]:
        critic, size = self.critic, self.critic.encode.continuous_size
        moment, batch, targets = self.observe(self.draw(), noisy=True)
        states, logged = moment.states, critic.encode(batch.actions)
        imitated, pulled = self.predict(moment, 0), self.predict(moment, 1)
        q = critic.twins(states, logged)
        td_error = (q.detach() - targets).abs().mean()
        critic.track(critic.resolution, td_error)
        spread = critic.track(
            critic.variety, (logged[:, :size] - imitated.means).square().mean(0)
        ).sqrt()

        points = pulled.means.detach() + SMOOTHING * spread * torch.randn_like(pulled.means)
        points = points.clamp(-1, 1).requires_grad_()
        own = critic.twins(states, _encoded(points, pulled))
        slopes = spread * torch.autograd.grad(own.sum(), points)[0]
        squares = slopes.square().mean(-1, keepdim=True).nan_to_num()
        usual = critic.track(critic.steepness, squares.mean())
        steps = slopes / (torch.maximum(usual, squares / STEEPEST**2).sqrt() + 1e-20)
        steps = RHO * (critic.updates / SETTLING).clamp(max=1) * steps
        values, opinion = critic.value(states)[:, 0], critic.opinion(states)
        anchors = self.anchors(states, imitated, opinion.best)
        pushes = steps - (pulled.means - anchors) / (spread + 1e-6)

        loss = (q - targets).square().mean() + F.mse_loss(values, own.detach().amin(0))
        loss = loss + critic.usual_loss(opinion, logged)
        loss = loss + critic.advantage_loss(opinion, logged, q.amin(0) - values)
        term = self.pull_loss(moment, imitated, pulled, pushes, opinion)
        metrics = {"td_error": td_error, "value": critic.in_reward_units(targets.mean())}
        return loss + (term - term.detach()), metrics

    @torch.no_grad()
    def anchors(self, states: Tensor, imitated: Prediction, best: Tensor) -> Tensor:
        """Imitation's action, unless other episodes did clearly better from the same state. No
        gradient would lead there, across actions that nobody tried."""
        actions = torch.cat([_encoded(x, imitated) for x in (imitated.means, best)])
        own, other = self.critic.twins(states.repeat(2, 1), actions).chunk(2, dim=1)
        clear = (other - own).amin(0) > LEAD * self.critic.resolution
        return torch.where(clear[:, None], best, imitated.means)

    @torch.no_grad()
    def support(self, held_out: Tensor) -> Support:
        def errors(rows: Tensor) -> tuple[Tensor, Tensor]:
            """Of Q at the logged action, and what Q credits that action with."""
            parts = []
            for some in rows.split(self.critic.count):
                moment, batch, targets = self.observe(some, noisy=False)
                imitated = self.predict(moment, 0)
                actions = self.critic.encode(batch.actions), _encoded(imitated.means, imitated)
                logged, usual = (self.critic.twins(moment.states, x).mean(0) for x in actions)
                parts.append(torch.stack([targets - logged, logged - usual]))
            missed, credited = torch.cat(parts, dim=1)
            return missed, credited - credited.mean()

        missed, credited = errors(held_out)
        seen, _ = errors(
            torch.cat([self.draw() for _ in range(1 + len(held_out) // self.critic.count)])
        )
        overfit = float(missed.abs().mean() / (seen.abs().mean() + 1e-20))
        total = credited.square().sum()
        if self.critic.updates < SETTLING or not total > 1e-6 * missed.square().sum():
            return Support(overfit, 0.0, 0.0)
        products = torch.stack([x.sum() for x in (missed * credited).split(BLOCK)])
        return Support(overfit, float(1 + products.sum() / total), float(products.norm() / total))


def _encoded(means: Tensor, prediction: Prediction) -> Tensor:
    """The action with these continuous `means` and the likeliest choices, as Q reads it."""
    choices = (F.one_hot(x.argmax(-1), x.shape[-1]) for x in prediction.logits)
    return torch.cat([means, *choices], dim=-1)
