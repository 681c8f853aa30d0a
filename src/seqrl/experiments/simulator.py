"""A model of the task, learned from its log, in which a policy can play.

A policy plays in it through its own step function, so its history and target need no special care.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from seqrl.data.dataset import Dataset, rows_of
from seqrl.data.holdout import pieces
from seqrl.data.task import Statistics, logged_outcomes
from seqrl.data.windows import WindowSampler
from seqrl.methods.contract import Phase, Tensors, Trainable
from seqrl.nn.baseline import SETTLING, Baseline, unexplained
from seqrl.nn.encoders import VectorEncoder, constant
from seqrl.nn.heads import surprise_of
from seqrl.nn.mlp import Ensemble
from seqrl.nn.optimizers import annealed, optimizers
from seqrl.nn.sampling import gumbel

MEMBERS, WIDTH, LAYERS = 4, 96, 4
FOLDS, CHECKED_ROWS = 8, 50_000
TRANSITIONS, ENDINGS = 384, 16  # for each member, in an update
LEARNING_RATE, WEIGHT_DECAY = 2e-2, 0.05
HARMLESS = 0.1  # disagreement, in deviations of a step's change
CONFOUNDED = 0.4  # the share of the errors' variance
ROUGH = 0.02  # the median of that, past which predicted failures have proved unreliable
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
    doubt: Tensor  # [n], how far the members disagree


class Simulator(Trainable):
    """An ensemble that predicts the next observation, the reward and termination.

    Each member leaves out a different share of the episodes, so their disagreement shows where the
    data is thin.
    """

    def __init__(self, data: Dataset) -> None:
        super().__init__()
        assert data.rewards is not None
        seen, chosen, self.data = data.observation_space, data.action_space, data
        states = Statistics.of(seen, data.observation_arrays)
        actions = Statistics.of(chosen, data.action_arrays)
        self.encode = VectorEncoder.of(seen, states)
        self.encode_action = VectorEncoder.of(chosen, actions)
        # A policy that runs away must be seen to, so states may go well past the logged ones.
        room = np.subtract(states.max, states.min) * np.equal(seen.categories, 0)
        self.low = constant(np.maximum(states.min - room, seen.low))
        self.high = constant(np.minimum(states.max + room, seen.high))
        self.sampler = WindowSampler(data, 1, 1, torch.device("cpu"))
        self.rewards = self.sampler.tensor(data.rewards)
        least, most = float(data.rewards.min()), float(data.rewards.max())
        self.reward_range = least - (most - least) * (least < 0), most
        self.goes_on = torch.ones(data.steps, dtype=torch.bool)
        self.goes_on[data.ends - 1] = False
        self.endings = torch.from_numpy(data.ends[data.terminated] - 1)
        self.ended = torch.zeros_like(self.goes_on).index_fill(0, self.endings, True)

        rows = torch.from_numpy(data.some_rows())
        outcomes = self._outcomes(rows)
        spreads = outcomes[self.goes_on[rows] | ~self.goes_on.any()].std(0, correction=0)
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

    def sample(self) -> Tensor:
        """[M, n] Rows, the last of which are terminations: too rare to leave to chance."""
        rows = torch.stack([x[torch.randint(len(x), (TRANSITIONS,))] for x in self.own_rows])
        if not len(self.endings):
            return rows
        endings = self.endings[torch.randint(len(self.endings), (MEMBERS, ENDINGS))]
        return torch.cat([rows, endings], dim=1)

    def loss(self, rows: Tensor) -> tuple[Tensor, Tensors]:
        sampler = self.sampler
        guess = self(sampler.observations(rows), sampler.actions_at(rows))
        ended = self.ended[rows].float()
        loss = F.binary_cross_entropy_with_logits(guess.ending, ended)

        fair = rows[:, :TRANSITIONS]
        means, log_stds, logits = (x[:, :TRANSITIONS] for x in guess[:3])
        known = self.goes_on[fair][..., None].repeat(1, 1, means.shape[-1])
        known[..., -1] = True
        errors = means - (self._outcomes(fair) - self.centre) / self.spread.clamp(min=1e-30)
        # Squared error in units of each element's own noise would ignore whatever is hard to fit.
        surprise = surprise_of(errors.detach().square(), log_stds)
        weights = (-log_stds.detach()).exp().clamp(max=10)
        loss = loss + (known * (weights * errors.square() + 0.02 * surprise)).mean()
        if counts := self.encode.counts:
            following = self.encode(sampler.observations(sampler.ahead(fair, 1)))
            chances = torch.cat([x.log_softmax(-1) for x in logits.split(counts, -1)], -1)
            hits = (chances * following[..., self.encode.continuous_size :]).sum(-1)
            loss = loss - (hits * self.goes_on[fair]).mean() / len(counts)
        return loss, {}

    def phases(self) -> list[Phase]:
        chosen = optimizers(self.parameters(), self.members.hidden, LEARNING_RATE, WEIGHT_DECAY)
        return [Phase(self.loss, chosen, annealed)]

    @torch.no_grad()
    def finish(self) -> None:
        data, (starts, ends) = self.data, pieces(self.data)
        assert data.rewards is not None and data.returns is not None
        rates = logged_outcomes(data) if data.continuing else data.returns / data.lengths
        self.worst_rate = min(float(rates.min()), 0.0 if data.terminated.any() else np.inf)
        """What a step earns in the poorest episode, or after a termination."""
        doubts = self._doubt(self._logged(data.some_rows()[::5]))
        self.usual_doubt = max(HARMLESS, float(doubts.quantile(0.99)))
        self.rough = float(doubts.median()) > ROUGH
        """Whether its small errors can add up to a failure that the real task would not have."""
        self.usual_spread = float(data.rewards.std()) * (
            1 if data.continuing else data.typical_length
        )
        """What returns would differ by if rewards held as they are for a whole episode."""
        self._check_unseen(starts, ends)

    def _check_unseen(self, starts: np.ndarray, ends: np.ndarray) -> None:
        """Each piece is judged by the member that has not seen it."""
        unseen = np.flatnonzero(np.arange(len(starts)) % FOLDS < MEMBERS)
        unseen = unseen[:: max(1, self.data.steps // (2 * CHECKED_ROWS)) | 1]
        lengths = np.minimum(ends - starts, CHECKED_ROWS // MEMBERS)[unseen]
        rows = torch.from_numpy(rows_of(starts[unseen], lengths))
        owners = torch.from_numpy(np.repeat(np.arange(len(unseen)), lengths))
        members = torch.from_numpy(unseen % FOLDS)[owners]
        guesses = self._logged(rows.numpy()).means[members, torch.arange(len(rows))]
        outcomes = (self._outcomes(rows) - self.centre) / self.spread.clamp(min=1e-30)
        errors = (outcomes - guesses) * (self.spread > 0)
        errors[:, :-1] *= self.goes_on[rows, None]

        def totals(x: Tensor) -> Tensor:
            return x.new_zeros(len(unseen), *x.shape[1:]).index_add(0, owners, x)

        def within(x: Tensor) -> Tensor:
            return x - (totals(x) / torch.from_numpy(lengths)[:, None])[owners]

        missed = float((totals(errors[:, -1]) * self.spread[-1]).square().mean())
        returns = totals(self.rewards[rows].double())
        variance = max(
            float(returns.var(correction=0)), (0.05 * float(self.spread[-1]) * lengths.mean()) ** 2
        )
        self.explained = 1 - missed / variance if variance else 1.0
        """The share of the variance in returns that the predicted rewards account for."""

        actions, errors = within(self.encode_action(self.sampler.actions_at(rows))), within(errors)
        left = unexplained(errors.double(), actions.double()).square().mean(0)
        chance = actions.shape[1] / max(1, len(rows) - len(unseen))
        gained, whole = errors.square().mean(0) - left, errors.square().mean(0)
        self.confounded = bool(
            ((gained > (CONFOUNDED + 3 * chance) * whole) & (gained > 0.01)).any()
        )
        """Whether, within episodes, the errors follow the actions."""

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
        means = means + noise[:, None] * log_stds.exp() * torch.randn(
            means.shape, generator=generator
        )
        outcomes = self.centre + self.spread * means
        scores = logits + gumbel(torch.randn(logits.shape, generator=generator))
        scaled = self.encode(observations)[:, : self.encode.continuous_size] + outcomes[:, :-1]
        following = self.encode.decode(scaled, scores.split(counts, -1) if counts else ())
        oversampling = 1 + ENDINGS * self.data.steps / (TRANSITIONS * max(1, len(self.endings)))
        return Consequence(
            observations=following.clamp(self.low, self.high),
            rewards=outcomes[:, -1].clamp(*self.reward_range),
            ending=(ending - np.log(oversampling)).sigmoid() * bool(len(self.endings)),
            doubt=self._doubt(guess),
        )

    def _logged(self, rows: np.ndarray) -> Guess:
        places = torch.from_numpy(rows)
        return self(self.sampler.observations(places), self.sampler.actions_at(places))

    def _doubt(self, guess: Guess) -> Tensor:
        means = guess.means * (self.spread > 0)
        return torch.cat([means, guess.logits.sigmoid()], -1).var(0).mean(-1).sqrt()

    def _outcomes(self, rows: Tensor) -> Tensor:
        """The change in each continuous element, in its standard deviations, then the reward."""
        pair = self.sampler.observations(torch.stack([rows, self.sampler.ahead(rows, 1)]))
        now, then = self.encode(pair)[..., : self.encode.continuous_size]
        return torch.cat([then - now, self.sampler.take(self.rewards, rows)[..., None].float()], -1)

    def _beyond_control(self, rows: Tensor) -> Tensor:
        sampler, rows = self.sampler, rows[:: max(1, len(rows) // 20_000)]
        now, later = (
            self.encode(sampler.observations(sampler.ahead(rows, x))) for x in (0, SETTLING)
        )
        finder = Baseline(self.encode.size)
        actions, count = self.encode_action(sampler.actions_at(rows)), None
        while count != (count := int(finder.considered.sum())):  # what those move is moved too
            free = finder.considered.clone()
            finder.ignore_controlled(
                now, torch.cat([actions, now[:, free == 0]], 1), later, NOTICEABLE
            )
            finder.considered.mul_(free)
        elements = range(len(self.low))
        return torch.tensor(
            [bool(finder.considered[self.encode.features_of([i])].all()) for i in elements]
        )
