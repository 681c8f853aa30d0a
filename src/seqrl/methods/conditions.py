"""What a policy is told to achieve: labelled in hindsight for training, tracked while acting."""

import os
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from seqrl.data.dataset import Dataset
from seqrl.data.returns import Outlook, mean_reward_ahead, returns_to_go, steps_in_episode
from seqrl.data.task import Task
from seqrl.methods.contract import Tensors
from seqrl.nn.baseline import Baseline

Features = Callable[[np.ndarray], Tensor]  # from rows [n] to their observations' features [n, S]

SAMPLE = 50_000  # rows that a scale or a baseline is fitted on
BLOCK = 2**16


class Condition(nn.Module):
    """No condition at all, which is behaviour cloning."""

    size = 0

    def fit(self, data: Dataset, features: Features) -> tuple[np.ndarray, np.ndarray | None]:
        """Each row's condition [N, C], and how often to draw it [N] (None for equally)."""
        return np.zeros((data.steps, 0), np.float32), None

    def inputs(self, batch: int) -> Tensors:
        return {}

    def initial_state(self, batch: int) -> Tensors:
        return {}

    def step(self, state: Tensors, inputs: Tensors, features: Tensor) -> tuple[Tensor, Tensors]:
        """The condition [B, C] that `fit` would give this step, and the state to carry on."""
        return features[:, :0], {}


class Graded(Condition):
    """A condition of one number, where higher is better."""

    size = 1

    def __init__(self, baseline: Baseline | None, favour: float) -> None:
        super().__init__()
        self.baseline, self.favour = baseline, favour
        self.centre, self.scale = nn.Buffer(torch.zeros(1)), nn.Buffer(torch.ones(1))
        self.ambition = nn.Buffer(torch.zeros(1))  # what to ask for when the user gives no target

    def encode(self, values: Tensor) -> Tensor:
        """The data's range becomes ±2. Asking for more than it holds asks for its best."""
        return ((values - self.centre) * self.scale).clamp(-2, 2)

    def label(self, values: np.ndarray, low: float, high: float) -> np.ndarray:
        self.centre.fill_((low + high) / 2)
        self.scale.fill_(4 / (high - low) if high - low > 1e-5 * max(abs(low), abs(high)) else 0)
        return self.encode(torch.from_numpy(values).to(self.centre.device)).cpu().numpy()[:, None]

    def remove_luck(self, values: np.ndarray, groups: Callable, circumstances: Features) -> None:
        """Fit the baseline, and take it off `values` [N] in place."""
        assert self.baseline is not None
        rows, device = sample_rows(len(values)), self.centre.device
        targets, held = (torch.from_numpy(x).to(device) for x in (values[rows, None], groups(rows)))
        self.baseline.fit(circumstances(rows), targets, held)
        for first in range(0, len(values), BLOCK):
            rows = np.arange(first, min(first + BLOCK, len(values)))
            values[rows] -= self.baseline(circumstances(rows))[:, 0].cpu().numpy()

    def weights(self, merits: np.ndarray, among: np.ndarray) -> np.ndarray:
        """exp(favour × rank), with ranks from 0 to 1 so that units and outliers do not matter."""
        ranks = np.searchsorted(np.sort(among), merits).astype(np.float32)
        return np.exp(ranks * (self.favour / len(among)) - self.favour)


class Return(Graded):
    """The return still to come, R_t = r_t + γ R_{t+1}.

    As a "total" it is the Decision Transformer's. As a "rate" it is divided by the steps that are
    left, which tells a good episode near its end from a poor one near its start.
    """

    def __init__(
        self, task: Task, encoding: str, discount: float, baseline: Baseline | None, favour: float
    ) -> None:
        super().__init__(baseline, favour)
        self.deadline, self.as_rate, self.discount = task.horizon, encoding == "rate", discount
        self.to_discounted = nn.Buffer(torch.tensor([1.0, 0.0]))  # slope and intercept

    def value(self, returns: Tensor, steps_left: Tensor) -> Tensor:
        if not self.as_rate:
            return returns
        steps_left = steps_left.clamp(min=1)
        if self.discount < 1:
            steps_left = (1 - self.discount**steps_left) / (1 - self.discount)
        return returns / steps_left

    def encode(self, values: Tensor) -> Tensor:
        return super().encode(values) if self.as_rate else (values - self.centre) * self.scale

    def fit(self, data: Dataset, features: Features) -> tuple[np.ndarray, np.ndarray | None]:
        outlook = Outlook(data)
        reliable, merits = outlook.reliable(self.deadline), outlook.returns(self.deadline)
        tails = outlook.tails(self.deadline, self.discount)
        del outlook
        returns = returns_to_go(data, tails, self.discount)
        if self.discount < 1:
            self._fit_conversion(merits[reliable], returns[data.starts[reliable]])
        # An episode that outlasts the horizon is labelled up to its own end.
        deadlines = np.maximum(data.lengths, self.deadline).astype(np.int32)
        steps_left = np.repeat(deadlines, data.lengths) - steps_in_episode(data)
        values = self.value(torch.from_numpy(returns), torch.from_numpy(steps_left)).numpy()
        rows = sample_rows(int(data.ends[reliable][-1]))
        if self.baseline is not None:
            self.remove_luck(
                values,
                lambda rows: np.searchsorted(data.ends, rows, side="right"),
                lambda rows: self._circumstances(
                    features(rows), torch.from_numpy(steps_left[rows, None])
                ),
            )
            merits = values[data.starts]
        openings = values[data.starts[reliable]]
        low, high = np.quantile(values[rows], [0.01, 0.99])
        low, high = min(low, openings.min()), max(high, openings.max())
        self.ambition.fill_(
            openings.max() if self.baseline is None else np.quantile(values[rows], 0.95)
        )
        weights = None
        if self.favour:
            among = merits[np.searchsorted(data.ends, rows, side="right")]
            weights = np.repeat(self.weights(merits, among), data.lengths)
            if os.environ.get("STEPW"):
                weights = self.weights(values, values[rows])
        return self.label(values, float(low), float(high)), weights

    def _fit_conversion(self, totals: np.ndarray, discounted: np.ndarray) -> None:
        """Users ask for a total. A line through the episodes turns it into a discounted return."""
        spread = totals.var()
        slope = np.mean((totals - totals.mean()) * discounted) / spread if spread else 0.0
        self.to_discounted.copy_(torch.tensor([slope, discounted.mean() - slope * totals.mean()]))

    def _circumstances(self, features: Tensor, steps_left: Tensor) -> Tensor:
        time_left = (steps_left.to(features) / self.deadline).clamp(0, 1)
        return torch.cat([features, 4 * time_left - 2], dim=-1)

    def inputs(self, batch: int) -> Tensors:
        names = ("reward", "target_return", "horizon", "automatic")
        return {name: torch.zeros(batch, 1) for name in names}

    def initial_state(self, batch: int) -> Tensors:
        return {"remaining": torch.zeros(batch, 1)}

    def step(self, state: Tensors, inputs: Tensors, features: Tensor) -> tuple[Tensor, Tensors]:
        target, remaining = inputs["target_return"], state["remaining"] - inputs["reward"]
        if self.discount < 1:
            target = target * self.to_discounted[0] + self.to_discounted[1]
            remaining = remaining / self.discount
        remaining = torch.where(state["step"] == 0, target, remaining)
        steps_left = inputs["horizon"] - state["step"]
        value = self.value(remaining, steps_left)
        if self.discount < 1:
            remaining = self._within_reach(remaining)
        if self.baseline is not None:
            value = value - self.baseline(self._circumstances(features, steps_left))
            value = torch.where(inputs["automatic"] > 0, self.ambition, value)
        elif self.as_rate:
            value = torch.where(inputs["automatic"] > 0, torch.maximum(value, self.ambition), value)
        return self.encode(value), {"remaining": remaining}

    def _within_reach(self, remaining: Tensor) -> Tensor:
        """Dividing by γ at every step compounds any shortfall until it overflows."""
        return remaining.clamp(-1e12, 1e12)


class RewardAhead(Graded):
    """For a task that never ends: the mean reward over the next `lookahead` steps.

    The window moves on with the actor, so nothing is used up and no rewards are needed.
    """

    def __init__(self, lookahead: int, baseline: Baseline | None, favour: float) -> None:
        super().__init__(baseline, favour)
        self.lookahead = lookahead

    def fit(self, data: Dataset, features: Features) -> tuple[np.ndarray, np.ndarray | None]:
        values = mean_reward_ahead(data, self.lookahead)
        if self.baseline is not None:
            # Blocks far longer than the look-ahead share almost none of their labels.
            block = max(1, min(10 * self.lookahead, data.steps // 10))
            self.remove_luck(values, lambda rows: rows // block, features)
        sample = values[sample_rows(data.steps)]
        low, ambition, high = np.quantile(sample, [0.005, 0.9, 0.995])
        if low == high:  # rewards so rare that the quantiles miss them
            low, ambition, high = values.min(), values.max(), values.max()
        self.ambition.fill_(ambition)
        weights = self.weights(values, sample) if self.favour else None
        return self.label(values, float(low), float(high)), weights

    def inputs(self, batch: int) -> Tensors:
        return {name: torch.zeros(batch, 1) for name in ("target_reward", "automatic")}

    def step(self, state: Tensors, inputs: Tensors, features: Tensor) -> tuple[Tensor, Tensors]:
        value = inputs["target_reward"]
        if self.baseline is not None:
            value = value - self.baseline(features)
        return self.encode(torch.where(inputs["automatic"] > 0, self.ambition, value)), {}


def sample_rows(count: int) -> np.ndarray:
    """Every row, or a fixed random sample of them."""
    if count <= SAMPLE:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).integers(count, size=SAMPLE))
