"""A model of the task, learned from its log, in which a policy can play.

A policy plays in it through its own step function, so its history and target need no special care.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from seqrl.data.dataset import Dataset
from seqrl.data.holdout import pieces
from seqrl.data.sizes import check_features, step_numbers, thinned
from seqrl.data.task import Statistics
from seqrl.data.windows import Transitions, TransitionSampler, WindowSampler
from seqrl.methods.contract import Phase, Tensors, Trainable
from seqrl.nn.baseline import SETTLING, Baseline
from seqrl.nn.encoders import VectorEncoder, constant
from seqrl.nn.heads.regression import gaussian_nll
from seqrl.nn.mlp import Ensemble
from seqrl.nn.optimizers import annealed, optimizers
from seqrl.nn.sampling import gumbel

MEMBERS, WIDTH, LAYERS = 4, 96, 4
FOLDS = 8
TRANSITIONS, ENDINGS = 384, 16  # for each member, in an update
WIDE, FEWEST_TRANSITIONS = 500, 32  # past this many features in a step, an update takes fewer
LEARNING_RATE, WEIGHT_DECAY = 2e-2, 0.05
NOTICEABLE = 0.005  # the share of a change that actions must explain; small effects add up


class Guess(NamedTuple):
    """Each member's, [M, n, ·]."""

    means: Tensor  # of the change in each continuous element, then the reward; standardised
    log_stds: Tensor
    logits: Tensor  # of the next observation's categories
    ending: Tensor  # [M, n], the logit of a termination


class Consequence(NamedTuple):
    observations: Tensor  # [n, O]
    rewards: Tensor  # [n]
    ending: Tensor  # [n], the chance of a termination
    disagreement: Tensor  # [n], how far the members disagree


class DynamicsEnsemble(Trainable):
    """An ensemble that predicts the next observation, the reward and termination.

    Each member leaves out a different share of the episodes, so their disagreement shows where the
    data is thin.
    """

    def __init__(self, data: Dataset) -> None:
        super().__init__()
        assert data.rewards is not None
        space, action_space, self.data = data.observation_space, data.action_space, data
        check_features(data)
        self.step_size = step_numbers(space, action_space)
        share = max(min(1, WIDE / self.step_size), FEWEST_TRANSITIONS / TRANSITIONS)
        self.fair_draws, self.ending_draws = (round(share * x) for x in (TRANSITIONS, ENDINGS))
        states = Statistics.of(space, data.observation_arrays)
        actions = Statistics.of(action_space, data.action_arrays)
        self.encode = VectorEncoder.of(space, states)
        self.encode_action = VectorEncoder.of(action_space, actions)
        # A policy that runs away must be seen to, so states may go well past the logged ones.
        room = np.subtract(states.max, states.min) * np.equal(space.categories, 0)
        self.low = constant(np.maximum(states.min - room, space.low))
        self.high = constant(np.minimum(states.max + room, space.high))
        self.sampler = WindowSampler(data, 1, 1, torch.device("cpu"))
        self.transitions = TransitionSampler(self.sampler, data, data.rewards)
        self.rewards = self.transitions.rewards
        least, most = float(data.rewards.min()), float(data.rewards.max())
        # Costs can grow past the logged ones. Gains are not believed to.
        self.reward_range = least - (most - least) * (least < 0), most
        self.goes_on = torch.ones(data.steps, dtype=torch.bool)
        self.goes_on[data.ends - 1] = False
        self.endings = torch.from_numpy(data.ends[data.terminated] - 1)

        rows = torch.from_numpy(thinned(data.some_rows(), self.step_size))
        outcomes = self._outcomes(batch := self.transitions.gather(rows))
        spreads = outcomes[batch.observed | ~batch.observed.any()].std(0, correction=0)
        spreads[-1] = float(data.rewards.std())
        self.centre, self.spread = outcomes.mean(0) * (spreads > 0), spreads
        self.centre[-1] = float(data.rewards.mean())
        self.given = self._beyond_control(rows)
        """[O] The elements that no action affects, such as the weather."""

        self.sizes = [len(spreads), len(spreads), sum(self.encode.counts), 1]
        inputs = self.encode.size + self.encode_action.size
        self.members = Ensemble(MEMBERS, inputs, sum(self.sizes), WIDTH, LAYERS)
        starts, _ = pieces(data)
        folds = (np.searchsorted(starts, np.arange(data.steps), side="right") - 1) % FOLDS
        self.own_rows = [torch.from_numpy(np.flatnonzero(folds != i)) for i in range(MEMBERS)]

    def forward(self, observations: Tensor, actions: Tensor) -> Guess:
        """From inputs [M, n, ·] for each member, or [n, ·] for all."""
        x = torch.cat([self.encode(observations), self.encode_action(actions)], dim=-1)
        outputs = self.members(x.expand(MEMBERS, -1, -1))
        means, spreads, logits, ending = outputs.split(self.sizes, dim=-1)
        return Guess(means, 3.5 * spreads.tanh() - 2.5, logits, ending[..., 0])

    def sample(self) -> Transitions:
        """[M, n] The last few are terminations, which are too rare to leave to chance."""
        rows = torch.stack([x[torch.randint(len(x), (self.fair_draws,))] for x in self.own_rows])
        if len(self.endings):
            endings = self.endings[torch.randint(len(self.endings), (MEMBERS, self.ending_draws))]
            rows = torch.cat([rows, endings], dim=1)
        return self.transitions.gather(rows)

    def loss(self, batch: Transitions) -> tuple[Tensor, Tensors]:
        guess, fair = self(batch.observations, batch.actions), np.s_[:, : self.fair_draws]
        loss = F.binary_cross_entropy_with_logits(guess.ending, batch.terminations.float())

        means, log_stds, logits = (x[fair] for x in guess[:3])
        known = batch.observed[fair][..., None].repeat(1, 1, means.shape[-1])
        known[..., -1] = True
        errors = means - self._standardised(self._outcomes(batch)[fair])
        # Squared error in units of each element's own noise would ignore whatever is hard to fit.
        nll = gaussian_nll(errors.detach().square(), log_stds)
        weights = (-log_stds.detach()).exp().clamp(max=10)
        loss = loss + (known * (weights * errors.square() + 0.02 * nll)).mean()
        if counts := self.encode.counts:
            following = self.encode(batch.next_observations[fair])
            chances = torch.cat([x.log_softmax(-1) for x in logits.split(counts, -1)], -1)
            hits = (chances * following[..., self.encode.continuous_size :]).sum(-1)
            loss = loss - (hits * batch.observed[fair]).mean() / len(counts)
        return loss, {}

    def phases(self) -> list[Phase]:
        chosen = optimizers(self.parameters(), self.members.hidden, LEARNING_RATE, WEIGHT_DECAY)
        return [Phase(self.loss, chosen, annealed)]

    @torch.no_grad()
    def step(
        self,
        observations: Tensor,
        actions: Tensor,
        members: Tensor,
        noise: Tensor,
        generator: torch.Generator,
    ) -> Consequence:
        """Each row follows its own one of the `members` [n], with its share of the `noise` [n]."""
        guess, counts = self(observations, actions), self.encode.counts
        means, log_stds, logits, ending = (x[members, torch.arange(len(members))] for x in guess)
        jitter = noise[:, None] * log_stds.exp() * torch.randn(means.shape, generator=generator)
        outcomes = self.centre + self.spread * (means + jitter)
        scores = logits + gumbel(torch.randn(logits.shape, generator=generator))
        scaled = self.encode(observations)[:, : self.encode.continuous_size] + outcomes[:, :-1]
        following = self.encode.decode(scaled, scores.split(counts, -1) if counts else ())
        extra = self.ending_draws / self.fair_draws
        oversampling = 1 + extra * self.data.steps / max(1, len(self.endings))
        return Consequence(
            observations=following.clamp(self.low, self.high),
            rewards=outcomes[:, -1].clamp(*self.reward_range),
            ending=(ending - np.log(oversampling)).sigmoid() * bool(len(self.endings)),
            disagreement=self.disagreement(guess),
        )

    def logged(self, rows: np.ndarray) -> Guess:
        places = torch.from_numpy(rows)
        return self(self.sampler.observations(places), self.sampler.actions_at(places))

    def disagreement(self, guess: Guess) -> Tensor:
        means = guess.means * (self.spread > 0)
        return torch.cat([means, guess.logits.sigmoid()], -1).var(0).mean(-1).sqrt()

    def standard_outcomes(self, rows: Tensor) -> Tensor:
        return self._standardised(self._outcomes(self.transitions.gather(rows)))

    def _standardised(self, outcomes: Tensor) -> Tensor:
        return (outcomes - self.centre) / self.spread.clamp(min=1e-30)

    def _outcomes(self, batch: Transitions) -> Tensor:
        """The change in each continuous element, in its standard deviations, then the reward."""
        changes = self.encode(batch.next_observations) - self.encode(batch.observations)
        rewards = batch.rewards[..., None].float()
        return torch.cat([changes[..., : self.encode.continuous_size], rewards], -1)

    def _beyond_control(self, rows: Tensor) -> Tensor:
        batch = self.transitions.gather(rows[:: max(1, len(rows) // 20_000)], SETTLING)
        now, later = self.encode(batch.observations), self.encode(batch.next_observations)
        finder = Baseline(self.encode.size)
        actions, count = self.encode_action(batch.actions), None
        while count != (count := int(finder.considered.sum())):  # what those move is moved too
            free = finder.considered.clone()
            finder.ignore_controlled(
                now, torch.cat([actions, now[:, free == 0]], 1), later, NOTICEABLE
            )
            finder.considered.mul_(free)
        moved = self.encode.sources[finder.considered == 0]
        return torch.ones(len(self.low), dtype=torch.bool).index_fill(0, moved, False)
