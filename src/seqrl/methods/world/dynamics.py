"""The world model: an ensemble that predicts the next state, the reward and termination.

    earlier steps → backbone ─┐
                state, action ┼→ each member → location and scale of the change, reward, ending
    next set points, weather ─┘

What no action affects is not predicted: it follows the log. Noise is drawn from the model's own
errors on held-out episodes, so it has their tails, their skew and their correlations.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrl.data.holdout import FOLDS, fold_rows
from seqrl.data.sizes import within_a_sample
from seqrl.data.windows import Transitions
from seqrl.methods.contract import Phase, Tensors, Trainable
from seqrl.methods.helpers import helper_phase
from seqrl.methods.world import history
from seqrl.methods.world.logbook import HISTORY, Logbook, Scene
from seqrl.nn.heads.regression import gaussian_nll
from seqrl.nn.mlp import Ensemble
from seqrl.nn.sampling import gumbel

WIDTH, LAYERS = 48, 4
TRANSITIONS, ENDINGS = 256, 16  # in an update
WIDE, FEWEST_TRANSITIONS = 500, 32  # past this many features in a step, an update takes fewer
LEARNING_RATE = 3e-2
PRIOR_STEPS, DECAYS = 4000, (0.02, 0.3)  # weight decay is a prior, which more steps outweigh
DEGREES = 4  # of Student's t, under which a rare jump does not swamp the fit
REWARD_WEIGHT = 2.0  # beside one feature
ERRORS = 4096  # held-out errors that noise is drawn from
WORTH_RECALLING = 0.1  # nats that history must add to some prediction
NEGLIGIBLE = 0.1  # disagreement, in deviations of a step's change


class Guess(NamedTuple):
    """Each member's, [M, n, ·]."""

    means: Tensor  # of the change in each continuous feature, then of the reward; standardised
    log_scales: Tensor
    logits: Tensor  # of the next state's categories
    ending: Tensor  # [M, n], the logit of a termination


class Consequence(NamedTuple):
    scene: Scene
    rewards: Tensor  # [n], the expected ones
    ending: Tensor  # [n], the chance of a termination
    doubt: Tensor  # [n], how far the members disagree; held-out steps seldom pass 1


class Batch(NamedTuple):
    scene: Scene
    transitions: Transitions


class WorldModel(Trainable):
    """It never trains on the episodes of one `fold`, and each member skips another."""

    def __init__(self, log: Logbook, members: int, fold: int) -> None:
        super().__init__()
        self.log, self.count, self.fold = log, members, fold
        self.weight_decay = min(max(PRIOR_STEPS / log.data.steps, DECAYS[0]), DECAYS[1])
        self.affordable = share = max(
            min(1, WIDE / log.step_size), FEWEST_TRANSITIONS / TRANSITIONS
        )
        """The share of the usual rows to work on at once."""
        self.chunk = within_a_sample(ERRORS, 4 * HISTORY * log.step_size)
        self.fair_draws, self.ending_draws = (round(share * x) for x in (TRANSITIONS, ENDINGS))
        unseen, self.rows = map(log.sampler.tensor, fold_rows(log.data, fold))
        self.unseen = unseen[:: -(-len(unseen) // self.chunk)]
        ends = log.sampler.ends[log.transitions.terminated] - 1
        self.endings = ends[torch.isin(ends, self.rows)]
        self.margin = self.ending_draws // 2 * bool(len(self.endings))
        size, self.given = log.encode.continuous_size, log.exogenous.nonzero()[:, 0]
        self.predicted = F.pad(~log.exogenous[:size] & (log.per_pace > 0), (0, 1), value=True)
        self.sizes = [size + 1, size + 1, sum(log.encode.counts), 1]
        inputs = log.encode.size + log.encode_action.size + len(self.given) + history.WIDTH
        inputs += log.hunches.shape[1]
        self.history = history.History(log)
        self.members = Ensemble(members, inputs, sum(self.sizes), WIDTH, LAYERS)
        self.recalls = nn.Buffer(torch.ones((), dtype=torch.bool))
        self.errors = nn.Buffer(torch.zeros(ERRORS, size))
        self.widest = nn.Buffer(torch.zeros(size))  # change, which no noise exceeds
        self.usual_doubt = nn.Buffer(torch.ones(()))

    def forward(
        self, scene: Scene, actions: Tensor, upcoming: Tensor, recalled: int | None = None
    ) -> Guess:
        """Only the exogenous features of the `upcoming` states are read. The first `recalled` rows
        are shown their history: by default all, if it has been found to help."""
        log, now = self.log, scene.states[:, -1]
        recalled = len(now) * bool(self.recalls) if recalled is None else recalled
        past = now.new_zeros(len(now) - recalled, history.WIDTH)
        if recalled:
            past = torch.cat([self.history(log, scene.first(recalled)), past])
        news = (upcoming - now).index_select(1, self.given)
        x = torch.cat(
            [now, log.encode_action(actions), news, past, log.hunches_at(scene.rows)], dim=-1
        )
        outputs = self.members(x.expand(self.count, -1, -1))
        means, scales, logits, ending = outputs.split(self.sizes, dim=-1)
        return Guess(means, log_scales_of(scales, 3), logits, ending[..., 0])

    def sample(self) -> Batch:
        """The first and last few are terminations, which are too rare to leave to chance."""
        pools = [(self.rows, self.fair_draws), (self.endings, self.ending_draws)]
        rows = [x[torch.randint(len(x), (n,), device=x.device)] for x, n in pools if len(x)]
        return self.batch(torch.cat(rows).roll(self.margin))

    def batch(self, rows: Tensor) -> Batch:
        return Batch(self.log.scene(rows), self.log.transitions.gather(rows))

    def loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        scene, steps = batch
        # A controller's past can give its action away, and so hide what that action did. Half of
        # the rows are fitted without it, and `finish` keeps it only if it helps.
        guess = self.guess(batch, len(scene.rows) // 2)
        fair = slice(self.margin, self.margin + self.fair_draws)
        skipped = (self.fold + 1 + torch.arange(self.count, device=scene.steps.device)) % FOLDS
        own = self.log.sampler.take(self.log.folds, scene.rows) != skipped[:, None]  # [M, n]
        ended = steps.terminations.float().expand_as(guess.ending)
        ending = F.binary_cross_entropy_with_logits(guess.ending, ended, own.float())
        # The likelihood alone would ignore whatever is hard to fit (Seitzer et al., 2022).
        weights = F.pad(guess.log_scales.detach().exp(), (0, len(self.log.encode.counts)), value=1)
        weights[..., self.sizes[0] - 1] *= REWARD_WEIGHT
        losses = (weights * self.surprise(batch, guess)).sum(-1) * own
        return ending + losses[:, fair].mean() / self.predicted.sum().sqrt(), {}

    def guess(self, batch: Batch, recalled: int | None = None) -> Guess:
        upcoming = self.log.encode(batch.transitions.next_observations)
        return self(batch.scene, batch.transitions.actions, upcoming, recalled)

    def outcomes(self, batch: Batch) -> Tensor:
        """[n, ·] What `Guess.means` predict."""
        log, size = self.log, len(self.log.pace)
        changes = log.encode(batch.transitions.next_observations) - batch.scene.states[:, -1]
        rewards = (batch.transitions.rewards - log.mean_reward) / log.reward_spread
        return torch.cat([(changes[:, :size] - log.drift) * log.per_pace, rewards[:, None]], -1)

    def surprise(self, batch: Batch, guess: Guess) -> Tensor:
        """[M, n, ·] The negative log-likelihood of each change, the reward and each category.

        The reward's is Gaussian, since returns need its mean.
        """
        encode, observed = self.log.encode, batch.transitions.observed[:, None]
        squares, scales = (guess.means - self.outcomes(batch)).square(), guess.log_scales
        ratios = squares[..., :-1] * (-2 * scales[..., :-1]).exp()
        changes = (DEGREES + 1) / 2 * (ratios / DEGREES).log1p() + scales[..., :-1]
        parts = [changes * (observed & self.predicted[:-1])]
        parts.append(gaussian_nll(squares[..., -1:], scales[..., -1:]))
        if encode.counts:
            following = encode(batch.transitions.next_observations)[:, encode.continuous_size :]
            for logits, hot in zip(*map(encode.choices, (guess.logits, following)), strict=True):
                parts.append(-(logits.log_softmax(-1) * hot).sum(-1, keepdim=True) * observed)
        return torch.cat(parts, dim=-1)

    def phases(self) -> list[Phase]:
        return [helper_phase(self.loss, {self: LEARNING_RATE}, self.weight_decay)]

    @torch.no_grad()
    def finish(self) -> None:
        batch = self.batch(self.unseen)
        blind, seeing = (self.surprise(batch, self.guess(batch, x)) for x in (0, len(self.unseen)))
        gains = (blind - seeing).clamp(-5, 5).mean((0, 1))
        self.recalls.fill_(bool(gains.max() > WORTH_RECALLING and gains.sum() > 0))
        guess, observed = self.guess(batch), batch.transitions.observed
        errors = (self.outcomes(batch) - guess.means) / guess.log_scales.exp() * self.predicted
        errors = errors[:, observed | ~observed.any(), :-1].transpose(0, 1).flatten(0, 1)
        places = torch.linspace(0, len(errors) - 1, ERRORS, device=errors.device).long()
        self.errors.copy_(errors[places])
        self.widest.copy_(self.outcomes(batch)[:, :-1].abs().amax(0))
        self.usual_doubt.copy_(self.disagreement(guess).quantile(0.99).clamp(min=NEGLIGIBLE))

    def disagreement(self, guess: Guess) -> Tensor:
        """[n] The members' spread, in deviations of a step's change."""
        views = torch.cat([guess.means * self.predicted, guess.logits.sigmoid()], -1)
        spread = (views - views.mean(0)).square().sum((0, 2)) / (self.count - 1)
        return (spread / self.predicted.sum() + 1e-12).sqrt()

    def draw_luck(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        """[n, S] The noise of one step. Episodes that share theirs meet the same disturbances."""
        device = self.errors.device
        errors = self.errors[torch.randint(ERRORS, (count,), generator=generator, device=device)]
        normal = torch.randn(count, self.sizes[2], generator=generator, device=device)
        return torch.cat([errors, gumbel(normal)], dim=1)

    def step(self, scene: Scene, actions: Tensor, members: Tensor, luck: Tensor) -> Consequence:
        """Each row follows its own one of the `members` [n]. It is differentiable."""
        log, size = self.log, len(self.log.pace)
        rows = log.sampler.ahead(scene.rows, 1)
        upcoming = log.states(rows)
        guess = self(scene, actions, upcoming)
        own = members, torch.arange(len(members), device=members.device)
        means, log_scales, logits, ending = (x[own] for x in guess)
        noise = (luck[:, :size] * log_scales[:, :-1].exp()).clamp(-self.widest, self.widest)
        changes = (means[:, :-1] + noise) * log.pace
        parts = [(scene.states[:, -1, :size] + log.drift + changes).clamp(log.floor, log.ceiling)]
        for x, draws in zip(*map(log.encode.choices, (logits, luck[:, size:])), strict=True):
            chances = x.softmax(-1)  # the sample takes their gradient
            parts.append(
                F.one_hot((x + draws).argmax(-1), x.shape[-1]) + chances - chances.detach()
            )
        states = torch.where(log.exogenous, upcoming, torch.cat(parts, dim=-1))
        oversampling = (
            self.ending_draws / self.fair_draws * len(self.rows) / max(1, len(self.endings))
        )
        return Consequence(
            scene=scene.then(actions, states, rows),
            rewards=(log.mean_reward + log.reward_spread * means[:, -1]).clamp(*log.reward_range),
            ending=(ending - math.log1p(oversampling)).sigmoid() * bool(len(self.endings)),
            doubt=self.disagreement(guess) / self.usual_doubt,
        )


def log_scales_of(outputs: Tensor, reach: float) -> Tensor:
    """Within `reach` of −2. At the top a tanh passes no gradient, so that a scale which got there
    early in training would stay. So it leaks there."""
    return reach * outputs.tanh() - 2 + 0.05 * outputs.relu()
