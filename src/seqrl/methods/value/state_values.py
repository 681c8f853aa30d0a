"""Discounted values, learned by temporal differences. The critic and the planners build on it."""

import copy
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from seqrl.data.dataset import Dataset
from seqrl.data.returns import returns_to_go
from seqrl.data.sizes import step_numbers, within_a_batch
from seqrl.data.windows import Transitions, TransitionSampler, WindowSampler
from seqrl.methods.contract import Phase, Tensors
from seqrl.nn.encoders import InputNoise
from seqrl.nn.mlp import Mlp, hidden_matrices
from seqrl.nn.optimizers import annealed, moving_average, optimizers
from seqrl.nn.parts import Removable, SelfTrained

States = Callable[[Tensor, list[Tensor]], Tensor]  # from observations and media to [..., S]

TRANSITIONS = 256  # in an update
TAU = 0.05  # how fast the target network follows; values spread one step in 1 / this updates
LEARNING_RATE, WEIGHT_DECAY = 2e-3, 0.1


class Values(SelfTrained, Removable):
    """The state value of the logged behaviour, in standard deviations of the return.

    V(s) ← r + γ (1 − terminated) V̄(s'),    with V̄ a target network that follows V
    """

    forfeits = True
    """Whether a termination costs more than the rewards that the discount already counts."""

    def __init__(self, state_size: int, discount: float, width: int = 128) -> None:
        super().__init__()
        self.discount, self.value = discount, Mlp(state_size, 1, width)
        self.slow = copy.deepcopy(self.value).requires_grad_(False)
        self.centre, self.scale = nn.Buffer(torch.zeros(())), nn.Buffer(torch.zeros(()))
        self.variance = nn.Buffer(torch.zeros(()))  # of the temporal-difference errors

    def prepare(
        self, data: Dataset, sampler: WindowSampler, states: States, noise: InputNoise
    ) -> None:
        assert data.rewards is not None and data.returns is not None
        self.sampler, self.states, self.noise = sampler, states, noise
        step = step_numbers(data.observation_space, data.action_space, len(sampler.frame_offsets))
        self.count = max(2, within_a_batch(TRANSITIONS, 2 * step))  # each has two states
        rewards, stops = data.rewards.astype(np.float32), data.ends[data.terminated] - 1
        # A termination forfeits half a horizon, on average. The discount alone would hide most of
        # that, and a fall would seem a fair price for a little more speed.
        usual = (data.returns.sum() - rewards[stops].sum()) / max(1, data.steps - len(stops))
        if self.forfeits:
            rewards[stops] -= usual * max(0, data.time_limit / 2 - 1 / (1 - self.discount))
        if not self.scale:  # fine-tuning keeps the units that the networks have learned
            tails = np.where(data.terminated, 0, data.returns / data.lengths / (1 - self.discount))
            returns = returns_to_go(data.replace(rewards=rewards), tails, self.discount)
            self.centre.fill_(float(returns.mean()))
            self.scale.fill_(max(float(returns.std()), 0.03 * abs(float(returns.mean()))) or 1)
        # The centre is folded into the rewards, so that a target is r + γ V(s') in our units.
        centre, goes_on = float(self.centre), np.ones(data.steps, bool)
        goes_on[stops] = False
        rewards += centre * (self.discount * goes_on.astype(np.float32) - 1)
        self.transitions = TransitionSampler(sampler, data, rewards / float(self.scale))

    @torch.no_grad()
    def sample(self) -> tuple[Transitions, Tensor, Tensor]:
        """Evenly drawn transitions, their states, and their targets. s and s' share their noise."""
        rows = torch.randint(self.sampler.rows, (self.count,), device=self.sampler.home)
        batch = self.transitions.gather(rows)
        media = [torch.stack(x) for x in zip(batch.media, batch.next_media, strict=True)]
        pair = self.states(torch.stack([batch.observations, batch.next_observations]), media)
        self.noise.add_to(pair, torch.randn_like(pair[0, :, : self.noise.size]))
        return batch, pair[0], self.targets(batch, self.slow(pair[1])[:, 0])

    def in_reward_units(self, values: Tensor) -> Tensor:
        return self.centre + self.scale * values

    def targets(self, batch: Transitions, next_values: Tensor) -> Tensor:
        return batch.rewards + self.discount**batch.steps * ~batch.terminations * next_values

    def loss(self, _: object) -> tuple[Tensor, Tensors]:
        _, states, targets = self.sample()
        errors = self.value(states)[:, 0] - targets
        self.variance.lerp_(errors.detach().square().mean(), 0.02)
        return errors.square().mean(), {"td_error": errors.abs().mean()}

    def phase(self) -> Phase:
        follow = partial(moving_average, [*self.slow.parameters()], [*self.value.parameters()], TAU)
        chosen = optimizers(self.parameters(), hidden_matrices(self), LEARNING_RATE, WEIGHT_DECAY)
        return Phase(self.loss, chosen, annealed, after_step=follow)

    @torch.no_grad()
    def advantages(self, rows: Tensor) -> Tensor:
        """[B, K] r + γ V(s') − V(s) of `rows` [B, K] that follow one another.

        Discounted and summed, they are the return less V of the first state. So they rank what
        follows a state just as the return does, without the noise of what comes much later.
        Their unit is their root mean square over all of the data. In good episodes they are then
        small, and so is any guidance that is drawn from them.
        """
        batch = self.transitions.gather(rows)
        path = torch.cat([batch.observations[:, :1], batch.next_observations], dim=1)
        values = self.slow(self.states(path, []))[..., 0]
        errors = self.targets(batch, values[:, 1:]) - values[:, :-1]
        return errors / (self.variance.sqrt() + 1e-9)
