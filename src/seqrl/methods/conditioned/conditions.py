"""What a policy is told to achieve: labelled in hindsight for training, tracked while acting."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from seqrl.data.dataset import Dataset
from seqrl.data.returns import (
    ReturnExtrapolator,
    each_row,
    favoured,
    mean_reward_ahead,
    returns_to_go,
)
from seqrl.data.sizes import thinned
from seqrl.data.task import Task
from seqrl.data.windows import Windows, WindowSampler
from seqrl.errors import SeqrlError
from seqrl.methods.conditioned.settings import Returns
from seqrl.methods.contract import NO_DEMONSTRATION, Tensors
from seqrl.nn.baseline import SETTLING, Baseline
from seqrl.nn.encoders import constant
from seqrl.shards import normal_like

Features = Callable[[np.ndarray], Tensor]  # from rows [n] to their observations' features [n, S]

OVERSHOOT = 0.2  # how far past ±2 a target can get; much further out, policies fall apart
LARGEST_RETURN = 1e12  # dividing by γ at every step compounds any shortfall until it overflows
JUMPS, FADING = 10, 0.8  # how many jumps in the reward are remembered, and how they fade


class Condition(nn.Module):
    """No condition at all, which is behaviour cloning."""

    size = 0

    def fit(self, data: Dataset, features: Features) -> tuple[np.ndarray, np.ndarray | None]:
        """Each row's label [N, C], and how often to draw it [N] (None for equally)."""
        return np.zeros((data.steps, 0), np.float32), None

    def relabel(self, windows: Windows, sampler: WindowSampler) -> Windows:
        """For labels that are drawn afresh in each batch."""
        return windows

    def forward(self, labels: Tensor) -> Tensor:
        """The conditions [B, K, C] that a batch trains on."""
        return labels

    def automatic(self, windows: Windows, sampler: WindowSampler) -> Tensor:
        """[B, K, C] The conditions that `step` would give these steps, had the user no target."""
        return windows.labels

    def loss(self, windows: Windows, states: Tensor) -> Tensors:
        """Losses [B, K] of its own, by name."""
        return {}

    def goals(self, demonstration: Dataset) -> np.ndarray:
        raise SeqrlError(NO_DEMONSTRATION)

    def inputs(self, batch: int) -> Tensors:
        return {}

    def initial_state(self, batch: int) -> Tensors:
        return {}

    def step(self, state: Tensors, inputs: Tensors, features: Tensor) -> tuple[Tensor, Tensors]:
        """The condition [B, C] that training would give this step, and the state to carry on.

        `features` are the state's: those of the packed observation, then those of any media.
        """
        return features[:, :0], {}


class ScalarCondition(Condition):
    """A condition of one number, where higher is better. The data's range is shown as ±2."""

    size = 1
    known: tuple[float, float, float] | None = None
    """In fine-tuning: the worst and best value that the parent knew, and its ambition."""
    fits_baseline = True

    def __init__(self, returns: Returns, circumstances: int) -> None:
        super().__init__()
        self.returns, self.inputs_size = returns, circumstances
        self.baseline = Baseline(circumstances) if returns.baseline and circumstances else None
        self.centre, self.scale = nn.Buffer(torch.zeros(1)), nn.Buffer(torch.ones(1))
        self.ambition = nn.Buffer(torch.zeros(1))  # the default target

    def keep(self, baseline: bool) -> None:
        """From now on `fit` may only widen the present range, and with `baseline` leaves that."""
        centre, scale = float(self.centre), float(self.scale)
        reach = 2 / scale if scale else 0.0
        self.known = centre - reach, centre + reach, float(self.ambition)
        self.fits_baseline = not baseline

    def forward(self, labels: Tensor) -> Tensor:
        if self.training and (noise := self.returns.return_noise):
            return labels + noise * normal_like(labels[:, :1])
        return labels

    def automatic(self, windows: Windows, sampler: WindowSampler) -> Tensor:
        return self.encode(self.ambition, 1.0).expand_as(windows.labels[..., :1])

    def encode(self, values: Tensor, automatic: Tensor | float = 0.0) -> Tensor:
        """A user's target is never clipped, but levels off past the range. Ours stays within it."""
        encoded = (values - self.centre) * self.scale
        if not self.returns.saturate:
            return encoded
        within = encoded.clamp(-2, 2)
        beyond = encoded - within
        return within + beyond / (1 + beyond.abs() / OVERSHOOT) * (1 - automatic)

    def label(self, data: Dataset, values: np.ndarray, low: float, high: float) -> np.ndarray:
        if self.known:
            low, high = min(low, self.known[0]), max(high, self.known[1])
            self.ambition.clamp_(min=self.known[2])
        varies = high - low > 1e-5 * max(abs(low), abs(high))
        self.centre.fill_((low + high) / 2)
        self.scale.fill_(4 / (high - low) if varies else 0)
        return each_row(data, lambda rows, _: self.encode(self.tensor(values[rows])).cpu())[:, None]

    def less_baseline(
        self,
        data: Dataset,
        values: np.ndarray,
        rows: np.ndarray,
        groups: np.ndarray,
        given: Features,
    ) -> np.ndarray:
        """`values` [N] less what a baseline, fitted on `rows`, predicts from what is `given`."""
        baseline = self.baseline
        assert baseline is not None
        rows, groups = (thinned(x, self.inputs_size) for x in (rows, groups))
        if self.fits_baseline:
            baseline.fit(given(rows), self.tensor(values[rows, None]), self.tensor(groups))
        expected = each_row(
            data, lambda rows, _: baseline(given(rows))[:, 0].cpu(), self.inputs_size
        )
        return values - expected

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.centre.device)


class Return(ScalarCondition):
    """The return still to come, R_t = r_t + γ R_{t+1}.

    As a "total" it is the Decision Transformer's. As a "rate" it is divided by the steps that are
    left, which tells a good episode near its end from a poor one near its start. With n steps left:

        rate = R_t / Σ_{i<n} γ^i,    label = (rate or total − b(s_t) − centre) × scale

    The baseline b is optional. While acting, R_{t+1} = (R_t − r_t) / γ from the target R_0.
    """

    def __init__(self, returns: Returns, task: Task, feature_size: int) -> None:
        super().__init__(returns, feature_size + 1)
        self.horizon, self.discount = task.horizon, returns.discount
        self.as_rate = returns.return_encoding == "rate"
        self.to_discounted = nn.Buffer(torch.tensor([1.0, 0.0]))  # slope and intercept

    def value(self, returns: Tensor, steps_left: Tensor) -> Tensor:
        if not self.as_rate:
            return returns
        steps_left = steps_left.clamp(min=1)
        if self.discount < 1:
            steps_left = (1 - self.discount**steps_left) / (1 - self.discount)
        return returns / steps_left

    def circumstances(self, features: Tensor, steps_left: Tensor) -> Tensor:
        time_left = (steps_left.to(features) / self.horizon).clamp(0, 1)
        return torch.cat([features, 4 * time_left - 2], dim=-1)

    def fit(self, data: Dataset, features: Features) -> tuple[np.ndarray, np.ndarray | None]:
        extrapolator = ReturnExtrapolator(data, self.horizon)
        reliable, scores = extrapolator.reliable, extrapolator.returns
        tails = extrapolator.tails(self.discount)
        del extrapolator  # it holds a number for every row
        returns = returns_to_go(data, tails, self.discount)
        if self.discount < 1 and not self.known:
            self._fit_conversion(scores[reliable], returns[data.starts[reliable]])
        # An episode that outlasts the horizon is labelled up to its own end.
        deadlines = data.starts + np.maximum(data.lengths, self.horizon)

        def steps_left(rows: np.ndarray) -> Tensor:
            return self.tensor(deadlines[data.episodes_of(rows)] - rows)

        def given(rows: np.ndarray) -> Tensor:
            return self.circumstances(features(rows), steps_left(rows)[:, None])

        values = each_row(
            data, lambda x, _: self.value(self.tensor(returns[x]), steps_left(x)).cpu()
        )
        rows = data.some_rows(reliable)  # guessed returns must not set the scale
        episodes = data.episodes_of(rows)
        if self.baseline is not None:
            values = self.less_baseline(data, values, rows, episodes, given)
            scores = values[data.starts]
        openings = values[data.starts[reliable]]
        low, high, ambition = np.quantile(values[rows], [0.01, 0.99, 0.95])
        ambition = openings.max() if self.baseline is None else ambition
        self.ambition.fill_(np.median(values[rows]) if self.returns.luck else ambition)
        labels = self.label(data, values, min(low, openings.min()), max(high, openings.max()))
        if not (favour := self.returns.favour):
            return labels, None
        return labels, np.repeat(favoured(scores, scores[episodes], favour), data.lengths)

    def automatic(self, windows: Windows, sampler: WindowSampler) -> Tensor:
        aim = super().automatic(windows, sampler)
        if self.baseline is not None or self.returns.luck:
            return aim
        if self.as_rate:  # a policy that falls behind asks for more
            return aim + (2 - aim).relu() * torch.rand_like(aim[:, :1])
        openings = sampler.starts[sampler.episodes_of(windows.rows)]
        earned = sampler.take(sampler.labels, openings) - windows.labels
        # A policy that joins episodes reaches a state having earned what another episode did.
        earned = torch.where(torch.rand_like(aim[:, :1]) < 0.5, earned, earned.roll(1, 0))
        return (aim - earned[..., :1]).clamp(-2, 2)

    def _fit_conversion(self, totals: np.ndarray, discounted: np.ndarray) -> None:
        """Users ask for a total. A line through the episodes turns it into a discounted return."""
        spread = totals.var()
        slope = np.mean((totals - totals.mean()) * discounted) / spread if spread else 0.0
        self.to_discounted.copy_(torch.tensor([slope, discounted.mean() - slope * totals.mean()]))

    def inputs(self, batch: int) -> Tensors:
        names = ("reward", "target_return", "horizon", "automatic")
        return {name: torch.zeros(batch, 1) for name in names}

    def initial_state(self, batch: int) -> Tensors:
        return {"remaining": torch.zeros(batch, 1)}

    def step(self, state: Tensors, inputs: Tensors, features: Tensor) -> tuple[Tensor, Tensors]:
        target, remaining = inputs["target_return"], state["remaining"] - inputs["reward"]
        if self.discount < 1:
            target = target * self.to_discounted[0] + self.to_discounted[1]
            remaining = (remaining / self.discount).clamp(-LARGEST_RETURN, LARGEST_RETURN)
        remaining = torch.where(state["step"] == 0, target, remaining)
        steps_left = inputs["horizon"] - state["step"]
        value, automatic = self.value(remaining, steps_left), inputs["automatic"] > 0
        if self.baseline is not None:
            given = self.circumstances(features[:, : self.inputs_size - 1], steps_left)
            value = torch.where(automatic, self.ambition, value - self.baseline(given))
        elif self.returns.luck:
            value = torch.where(automatic, self.ambition, value)
        elif self.as_rate:  # being ahead of the data's best is no reason to slow down
            value = torch.where(automatic, torch.maximum(value, self.ambition), value)
        return self.encode(value, inputs["automatic"]), {"remaining": remaining}


class RewardAhead(ScalarCondition):
    """For a task that never ends: the mean reward ahead, (r_t + … + r_{t+n−1}) / n − b(s_t).

    That window moves on with the actor, so nothing is used up and no rewards are needed.
    """

    def fit(self, data: Dataset, features: Features) -> tuple[np.ndarray, np.ndarray | None]:
        lookahead = self.returns.lookahead
        values, rows = mean_reward_ahead(data, lookahead), data.some_rows()
        if self.baseline is not None:
            now = thinned(rows, self.inputs_size + data.action_space.size)
            later = np.minimum(now + SETTLING, data.ends[data.episodes_of(now)] - 1)
            actions = self.tensor(data.packed_actions(now))
            if self.fits_baseline:
                self.baseline.ignore_controlled(features(now), actions, features(later))
            # Blocks far longer than the look-ahead share almost none of their labels.
            block = max(1, min(10 * lookahead, data.steps // 10))
            values = self.less_baseline(data, values, rows, rows // block, features)
        low, high, ambition = np.quantile(values[rows], [0.005, 0.995, 0.95])
        if low == ambition:  # rewards so rare that the quantiles miss them
            low, high, ambition = values.min(), values.max(), values.max()
        self.ambition.fill_(np.median(values[rows]) if self.returns.luck else ambition)
        labels = self.label(data, values, low, high)
        if not self.returns.favour:
            return labels, None

        def score(rows: np.ndarray, episodes: np.ndarray) -> np.ndarray:
            """Skill lasts, so the steps before a row vouch for it as well as those after."""
            shifts = (0, lookahead // 2, lookahead)
            return np.sum([values[np.maximum(rows - x, data.starts[episodes])] for x in shifts], 0)

        scores = each_row(data, score)
        return labels, favoured(scores, scores[rows], self.returns.favour)

    def inputs(self, batch: int) -> Tensors:
        return {name: torch.zeros(batch, 1) for name in ("target_reward", "automatic")}

    def step(self, state: Tensors, inputs: Tensors, features: Tensor) -> tuple[Tensor, Tensors]:
        value = inputs["target_reward"]
        if self.baseline is not None:
            value = value - self.baseline(features[:, : self.inputs_size])
        return self.encode(torch.where(inputs["automatic"] > 0, self.ambition, value)), {}


def return_condition(returns: Returns, task: Task, feature_size: int) -> Condition:
    if task.continuing:
        return RewardAhead(returns, feature_size)
    return Return(returns, task, feature_size)


class RewardJump(nn.Module):
    """The hybrid injector's gate: max_j 0.8^j |r_{t−1−j} − r_{t−2−j}|, in standard deviations."""

    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Buffer(torch.ones(1))
        self.lags = constant(np.arange(JUMPS + 1, 0, -1), torch.long)
        self.fading = constant(FADING ** np.arange(JUMPS - 1, -1, -1))

    def prepare(self, data: Dataset, sampler: WindowSampler) -> None:
        assert data.rewards is not None
        spread = float(data.rewards.std())
        self.scale.fill_(1 / spread if spread else 0)
        self.sampler, self.rewards = sampler, sampler.tensor(data.rewards)

    def forward(self, windows: Windows) -> Tensor:
        rows = (windows.rows[..., None] - self.lags.to(windows.rows)).clamp(min=0)
        return self._of(self.sampler.take(self.rewards, rows).float(), windows.steps[..., None])

    def step(self, state: Tensors, inputs: Tensors) -> tuple[Tensor, Tensors]:
        rewards = torch.cat([state["rewards"], inputs["reward"]], dim=1)
        return self._of(rewards, state["step"]), {"rewards": rewards[:, 1:]}

    def initial_state(self, batch: int) -> Tensors:
        return {"rewards": torch.zeros(batch, JUMPS)}

    def _of(self, rewards: Tensor, steps: Tensor) -> Tensor:
        """[..., 1] From the rewards [..., JUMPS + 1] before each of `steps` [..., 1]."""
        jumps = (rewards[..., 1:] - rewards[..., :-1]).abs() * (steps >= self.lags[:-1])
        return (jumps * self.fading).amax(-1, keepdim=True) * self.scale
