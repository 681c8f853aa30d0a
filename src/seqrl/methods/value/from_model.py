"""Improvement through a world model: the gradient of short imagined episodes, as in Dreamer.

    J = Σ_t γ^t (r_t − penalties_t) + γ^H V̄(s_H),    V ← the λ-returns of those episodes

Each action ascends J, less its squared distance from imitation. Penalties are for states beyond
the logged range, and for steps on which the model's members disagree.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrl.methods.contract import Tensors
from seqrl.methods.value.critic import Critic, Opinion
from seqrl.methods.value.improver import Imitator, Improver, Moment
from seqrl.methods.world.dynamics import WorldModel
from seqrl.methods.world.logbook import HISTORY, Scene
from seqrl.nn.injectors import Pull
from seqrl.nn.sampling import gumbel

LANES, HORIZON = 96, 8  # episodes in an update, and their steps; with delays, half and twice that
CARRIED = 0.7  # the share of the episodes that go on in the next update
LAMBDA = 0.9
EXPLORATION = 0.05  # in deviations of the logged actions
DOUBTFUL = 0.03  # the share of steps in doubt, above which the penalty for doubt grows
ADAPTATION = 0.01  # the rate at which it does
# In deviations of the reward, for one step:
TETHER = 0.002  # an action that is one deviation from imitation
DOUBT = 0.1  # each multiple by which disagreement exceeds the usual
STRAYING = 2.0  # a state that is one deviation beyond the log


class FromModel(Improver):
    def __init__(self, policy: Imitator, pull: Pull, critic: Critic, world: WorldModel) -> None:
        super().__init__(policy, pull, critic)
        self.world: WorldModel
        vars(self)["world"], log = world, world.log
        self.context = policy.sampler.context
        self.width = round(LANES * world.affordable)
        self.caution: Tensor = nn.Buffer(torch.tensor(DOUBT))
        self.lanes = nn.Module()
        for name, x in self.fresh(self.width)._asdict().items():
            self.lanes.register_buffer(name, x, persistent=False)
        ratios = log.encode_action.spread / critic.encode.spread
        self.spread = ratios.nan_to_num(0).clamp(
            min=1e-6
        )  # of logged actions, as the head has them

    def fresh(self, count: int) -> Scene:
        sampler = self.world.log.sampler
        rows = torch.randint(sampler.rows, (count,), device=sampler.home)
        return self.world.log.scene(rows, max(HISTORY, self.context))

    def loss(self, _: object) -> tuple[Tensor, Tensors]:
        world, critic, log = self.world, self.critic, self.world.log
        factor = 2 if world.recalls else 1
        horizon, count = HORIZON * factor, self.width // factor
        scene = Scene(*(x[:count].clone() for x in self.lanes.buffers()))
        windows = self.policy.sampler.gather(scene.rows)
        conditions, device = self.policy.automatic(windows), scene.states.device
        members = torch.randint(world.count, (count,), device=device)
        nudges = torch.zeros(horizon, count, len(self.spread), device=device, requires_grad=True)
        moments, taken, rewards, lasting, doubts = [], [], [], [], []
        for nudge in nudges:
            moments.append(moment := self.moment(scene, conditions))
            means, scores = self.explore(moment)
            taken.append(actions := critic.encode.decode(means + nudge, scores))
            scene, reward, ending, doubt = world.step(
                scene, actions, members, world.draw_luck(count)
            )
            penalty = self.caution * (doubt - 1).relu() + STRAYING * log.excess(scene.states[:, -1])
            rewards.append(reward - log.reward_spread * penalty)
            lasting.append(1 - ending)
            doubts.append(doubt.detach())

        carried = critic.discount * torch.stack(lasting)  # [H, n]
        earned = (torch.stack(rewards) + critic.centre * (carried - 1)) / critic.scale
        last = critic.slow(scene.states[:, -1])[:, 0]
        reached = F.pad(carried.cumprod(0), (0, 0, 1, 0), value=1)  # [H + 1, n]
        total = (reached[:-1] * earned).sum() + (reached[-1] * last).sum()
        (slopes,) = torch.autograd.grad(total, nudges, materialize_grads=True)
        slopes = slopes.flatten(0, 1) * critic.scale / log.reward_spread

        hidden, states, _ = zip(*moments, strict=True)
        moment = Moment(torch.cat(hidden), torch.cat(states), None)
        with torch.no_grad():
            values = torch.cat([critic.slow(moment.states[count:])[:, 0], last]).view(
                horizon, count
            )
            targets = _lambda_returns(earned, carried, values).flatten()
            doubted = (torch.cat(doubts) > 1).float().mean()
            change = (ADAPTATION * (doubted / DOUBTFUL - 1).clamp(max=3)).exp()
            self.caution = (self.caution * change).clamp(DOUBT, 100 * DOUBT)
            self.carry(scene, reached[-1] / critic.discount**horizon)
        imitated, pulled = self.predict(moment, 0), self.predict(moment, 1)
        pushes = slopes * self.spread - 2 * TETHER * (pulled.means - imitated.means) / self.spread
        usual = critic.track(critic.steepness, pushes.square().mean().nan_to_num()).sqrt() + 1e-12
        lengths = pushes.square().mean(-1, keepdim=True).sqrt()
        pushes = pushes / torch.maximum(usual, lengths / 5)
        critic.variety.copy_(self.spread.square())

        values, opinion = critic.value(moment.states)[:, 0], self.opinion(moment.states)
        td_error = (values.detach() - targets).abs().mean()
        critic.track(critic.resolution, td_error)
        chosen = critic.encode(torch.cat(taken).detach())
        q = critic.twins(moment.states[:count], chosen[:count])
        loss = F.mse_loss(values, targets) + (q - targets[:count]).square().mean()
        if critic.encode.counts:
            logged = critic.opinion(log.encode(windows.observations[:, -1]))
            loss = loss + critic.usual_loss(logged, critic.encode(windows.actions[:, -1]))
            loss = loss + critic.advantage_loss(opinion, chosen, targets - values)
        term = self.pull_loss(moment, imitated, pulled, pushes, opinion)
        metrics = {"td_error": td_error, "imagined_reward": torch.stack(rewards).detach().mean()}
        metrics |= {"doubted": doubted, "caution": self.caution}
        return loss + (term - term.detach()), metrics

    @torch.no_grad()
    def moment(self, scene: Scene, conditions: Tensor) -> Moment:
        log, size, context = self.world.log, len(self.world.log.low), self.context
        states = scene.states[:, -context:].clone()
        if log.data.continuing:  # as the policy's own step does
            states[..., :size].clamp_(log.low, log.high)
        steps = scene.steps[:, None] + torch.arange(1 - context, 1, device=states.device)
        hidden = self.policy.imitation(states, scene.actions[:, -context:], conditions, steps)
        return Moment(hidden, states[:, -1], None)

    @torch.no_grad()
    def explore(self, moment: Moment) -> tuple[Tensor, list[Tensor]]:
        """Continuous actions near the policy's, and choices drawn from it or from the usual."""
        pulled, usual = self.predict(moment, 1), self.opinion(moment.states).usual
        means = pulled.means + EXPLORATION * self.spread * torch.randn_like(pulled.means)
        mixes = (
            3 * x.softmax(-1) + y.softmax(-1) for x, y in zip(pulled.logits, usual, strict=True)
        )
        return means.clamp(-1, 1), [x.log() + gumbel(torch.randn_like(x)) for x in mixes]

    def opinion(self, states: Tensor) -> Opinion:
        """Continuous actions need none, since the model gives their gradient."""
        critic = self.critic
        return critic.opinion(states) if critic.encode.counts else Opinion(states[:, :0], [], [])

    def carry(self, scene: Scene, survival: Tensor) -> None:
        """Episodes that go on reach the states that only the improved policy visits."""
        sampler, count = self.world.log.sampler, len(survival)
        logged = (sampler.ahead(scene.rows, 1) > scene.rows).to(survival.device)
        going = logged & (torch.rand_like(survival) < CARRIED * survival)
        for lane, old, new in zip(self.lanes.buffers(), scene, self.fresh(count), strict=True):
            lane[:count] = torch.where(
                going.view(-1, *[1] * (old.dim() - 1)).to(old.device), old, new
            )


def _lambda_returns(rewards: Tensor, carried: Tensor, next_values: Tensor) -> Tensor:
    """[H, n] G_t = r_t + carried_t ((1 − λ) V_{t+1} + λ G_{t+1})."""
    returns, later = torch.empty_like(rewards), next_values[-1]
    for t in reversed(range(len(rewards))):
        returns[t] = later = rewards[t] + carried[t] * next_values[t].lerp(later, LAMBDA)
    return returns
