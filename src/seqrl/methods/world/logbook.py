"""A log as the models of its task read it: in features, with the steps that led up to each row."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrl.data.dataset import Dataset
from seqrl.data.holdout import folds_of
from seqrl.data.predictability import fixed_actions
from seqrl.data.sizes import check_features, step_numbers, thinned
from seqrl.data.task import Statistics
from seqrl.data.windows import TransitionSampler, WindowSampler
from seqrl.methods.world.hunches import Dither
from seqrl.nn.baseline import CONTROLLED, Baseline, unexplained
from seqrl.nn.encoders import VectorEncoder, constant

HISTORY = 16  # earlier steps that a model sees
FEWEST_STEPS, FEWEST_EPISODES = 500, 5
MOST_CATEGORIES = 1000  # each is an input and an output of every network
LAGS = 1, 3, 9  # steps after which an action's effect is looked for
NOTICEABLE = 0.005  # the share of a change that actions must explain; small effects add up
TESTED_ROWS, PRODUCTS = 10_000, 16
PILED_UP = 0.01  # the share of the rows at an extreme that shows it to be a limit


class Scene(NamedTuple):
    """Episodes under way, logged or imagined. Padding repeats the first state."""

    states: Tensor  # [n, K + 1, S], the present one last
    actions: Tensor  # [n, K, A] in raw units; each led from one state to the next
    steps: Tensor  # [n], taken in the episode so far
    rows: Tensor  # [n], where in the log the present step's disturbances come from

    def first(self, count: int) -> "Scene":
        return Scene(*(x[:count] for x in self))

    def then(self, actions: Tensor, states: Tensor, rows: Tensor) -> "Scene":
        return Scene(
            torch.cat([self.states[:, 1:], states[:, None]], dim=1),
            torch.cat([self.actions[:, 1:], actions[:, None]], dim=1),
            self.steps + 1,
            rows,
        )


class Logbook(nn.Module):
    """It has no weights. `observations` are the scales of the features, by default the log's."""

    def __init__(
        self, data: Dataset, device: torch.device, observations: Statistics | None = None
    ) -> None:
        super().__init__()
        assert data.rewards is not None
        check_features(data)
        space, action_space, self.data = data.observation_space, data.action_space, data
        self.step_size = step_numbers(space, action_space)
        self.seen = Statistics.of(space, data.observation_arrays)
        self.chosen = Statistics.of(action_space, data.action_arrays)
        self.encode = VectorEncoder.of(space, observations or self.seen).to(device)
        self.encode_action = VectorEncoder.of(action_space, self.chosen).to(device)
        self.sampler = sampler = WindowSampler(data, 1, 1, device)
        self.transitions = TransitionSampler(sampler, data, data.rewards.astype(np.float32))
        self.folds = sampler.tensor(folds_of(data))
        hunches = np.zeros((data.steps, 0), np.float32)
        if (dither := Dither.of(data)) and not dither.problem:
            hunches = dither.hunches()
        self.hunches = sampler.tensor(hunches)
        self.sample_rows = sampler.tensor(thinned(data.some_rows(), self.step_size))

        batch, size = self.transitions.gather(self.sample_rows), self.encode.continuous_size
        now, later = (
            self.encode(x)[:, :size] for x in (batch.observations, batch.next_observations)
        )
        changes = (later - now)[batch.observed | ~batch.observed.any()]
        self.drift = changes.mean(0)
        self.pace = (changes - self.drift).square().mean(0).sqrt()
        """The mean and the deviation of a step's change in each continuous feature."""
        self.per_pace = torch.where(self.pace > 1e-6, 1 / self.pace, 0)
        self.low, self.high, floor, ceiling = (
            self.encode(constant(x).to(device))[:size]
            for x in (self.seen.min, self.seen.max, space.low, space.high)
        )
        # A policy that runs away must be seen to, so states may go well past the logged ones.
        room = self.high - self.low
        piled = [
            ((now - x).abs() <= 1e-6).float().mean(0) > PILED_UP for x in (self.low, self.high)
        ]
        self.floor = torch.fmax(floor, self.low - room * ~piled[0]).minimum(self.low)
        self.ceiling = torch.fmin(ceiling, self.high + room * ~piled[1]).maximum(self.high)
        self.mean_reward = float(data.rewards.mean(dtype=float))
        self.reward_spread = float(data.rewards.std(dtype=float)) or 1.0
        least, most = float(data.rewards.min()), float(data.rewards.max())
        # Costs can grow past the logged ones. Gains are not believed to.
        self.reward_range = least - (most - least) * (least < 0), most

    def states(self, rows: Tensor) -> Tensor:
        return self.encode(self.sampler.observations(rows))

    def scene(self, rows: Tensor, history: int = HISTORY) -> Scene:
        sampler = self.sampler
        starts = sampler.starts[sampler.episodes_of(rows)]
        earlier = rows[:, None] + torch.arange(-history, 1, device=rows.device)
        earlier = earlier.maximum(starts[:, None])
        steps = (rows - starts).to(sampler.device)
        return Scene(self.states(earlier), sampler.actions_at(earlier)[:, :-1], steps, rows)

    def hunches_at(self, rows: Tensor) -> Tensor:
        """[..., H] What the operators went by beside the observation, if a dither reveals it."""
        return self.sampler.take(self.hunches, rows.clamp(min=0))

    def excess(self, states: Tensor) -> Tensor:
        """[n] How far `states` are beyond the logged range, in standard deviations."""
        x = states[:, : len(self.low)]
        return (x - x.clamp(self.low, self.high)).abs().sum(-1)

    @cached_property
    def exogenous(self) -> Tensor:
        """[S] The features that no action affects, such as a set point or the weather."""
        # Evenly spaced rows could all miss a change that comes on a schedule.
        order = torch.randperm(len(self.sample_rows), generator=torch.Generator().manual_seed(0))
        rows = self.sample_rows[order[:TESTED_ROWS]]
        now, actions = self.states(rows), self.encode_action(self.sampler.actions_at(rows))
        later = torch.stack([self.states(self.sampler.ahead(rows, lag)) for lag in LAGS])
        finder = Baseline(self.encode.size).to(now.device)
        finder.ignore_controlled(now, actions, later, NOTICEABLE)
        unmoved = finder.considered.clone()
        finder.considered.fill_(1)
        # An effect whose sign depends on the state, as of a toggle, averages out in that test.
        known = F.pad(finder.expand(now), (0, 1), value=1.0).double()
        varied, generator = unexplained(actions.double(), known).float(), torch.Generator()
        first, second = (
            x @ torch.randn(x.shape[1], PRODUCTS, generator=generator.manual_seed(i)).to(x)
            for i, x in enumerate((varied, now))
        )
        finder.ignore_controlled(now, first * second, later, CONTROLLED + 2 * PRODUCTS / len(now))
        finder.considered.mul_(unmoved)
        # When a set point last jumped shows in what follows it, so rare changes need more proof.
        moving = (later[0] != now).float().mean(0)
        shares, free = (NOTICEABLE / moving).clamp(max=0.25), torch.ones_like(moving)
        while not free.equal(finder.considered):  # what those move is moved too
            free = finder.considered.clone()
            finder.ignore_controlled(now, now[:, free == 0], later, shares)
            finder.considered.mul_(free)
        sources = self.encode.sources
        return ~torch.isin(sources, sources[finder.considered == 0])


def obstacle(data: Dataset) -> str | None:
    """Why no model can be learned from `data`, if none can."""
    if data.rewards is None:
        return "The data has no rewards."
    if data.observation_space.media:
        return "A model of the task cannot predict images or text."
    if data.legal_actions is not None and not data.legal_actions.all():
        return "A model of the task cannot predict which actions are legal."
    if (count := sum(data.observation_space.categories)) > MOST_CATEGORIES:
        return (
            f"The observation has {count:,} categories in all, and a model of the task can "
            f"predict {MOST_CATEGORIES:,}. Leave out columns such as ids."
        )
    return too_short(data) or (dither.problem if (dither := Dither.of(data)) else None)


def too_short(data: Dataset) -> str | None:
    if data.steps < FEWEST_STEPS or (data.episodes < FEWEST_EPISODES and not data.continuing):
        return (
            f"{data.steps:,} steps in {data.episodes:,} episodes are too few to learn the task "
            f"from. It takes {FEWEST_STEPS} steps and {FEWEST_EPISODES} episodes at the least."
        )
    return None


def without_variety(data: Dataset) -> str | None:
    if fixed := fixed_actions(data):
        return (
            f"In this log, {', '.join(fixed[:5])} always follows from the observation, so it never "
            "shows what other choices would earn."
        )
    return None
