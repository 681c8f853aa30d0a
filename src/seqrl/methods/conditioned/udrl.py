"""Upside-down reinforcement learning (Srivastava et al., 2019): commands of return and horizon."""

from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from seqrl.data.dataset import Dataset
from seqrl.data.returns import each_row
from seqrl.data.task import Task
from seqrl.data.windows import Windows, WindowSampler
from seqrl.methods.conditioned.conditions import Condition, Features, Return
from seqrl.methods.conditioned.method import ReturnConditioned
from seqrl.methods.conditioned.settings import PAPER_RETURN, Injection, Returns
from seqrl.methods.contract import Tensors
from seqrl.methods.settings import PLAIN

KNOTS = 17


class UDRL(Injection, ReturnConditioned):
    """Earns a commanded return in a commanded number of steps. With --env it needs no data."""

    name = "udrl"
    needs_episodes = True

    buffer_episodes: PositiveInt = 100
    """The replay buffer keeps this many episodes in online learning."""
    buffer_keeps: Literal["latest", "best"] = "best"
    """The replay buffer keeps these episodes when it is full."""
    command_episodes: PositiveInt | None = None
    """Exploratory commands are drawn from this many of the best episodes. By default online
    learning aims for the buffer's best return, and does not stop when it gets there."""

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        network = {"width": 64, "context": 1, "injector": "product", "placement": "before"}
        training = {"head": "gaussian", "batch_size": 256, "learning_rate": 1e-3}
        rounds = {"round_episodes": 15, "round_updates": 100, "buffer_episodes": 700}
        rest = {"command_episodes": 50, "critic": False, "timestep_embedding": False}
        return cls.as_preset(task, PLAIN, PAPER_RETURN, network, training, rounds, rest)

    def exploration(self, data: Dataset, rng: np.random.Generator) -> dict[str, Any]:
        """A little more than the best episodes earned, in the time that they took."""
        if not self.command_episodes:
            return super().exploration(data, rng)
        assert data.returns is not None
        best = np.argsort(data.returns)[-self.command_episodes :]
        target = data.returns[best].mean() + rng.random() * data.returns[best].std()
        return {"target_return": float(target), "horizon": round(data.lengths[best].mean())}

    def build_condition(self, task: Task, feature_size: int) -> Condition:
        return Command(self.values_of(Returns), task, feature_size)


class Command(Return):
    """The return still to come, and the steps until the episode ends.

    Like the return, those steps are divided by the time that is left if the encoding is "rate".
    Where the user commands no horizon, it is the one that goes with the return in the data.
    """

    size = 2

    def __init__(self, returns: Returns, task: Task, feature_size: int) -> None:
        super().__init__(returns, task, feature_size)
        self.usual = nn.Buffer(torch.zeros(KNOTS))  # the horizon's label at returns from -2 to 2
        self.can_end = nn.Buffer(torch.ones(1, dtype=torch.bool))  # before the time limit

    def fit(self, data: Dataset, features: Features) -> tuple[np.ndarray, np.ndarray | None]:
        returns, weights = super().fit(data, features)
        self.can_end.fill_(bool(data.terminated.any() or (self.known and self.can_end)))
        # An episode that was cut short is labelled as going on to the horizon, like its return.
        limits = np.maximum(data.lengths, self.horizon)
        lengths = np.where(data.terminated, data.lengths, limits)

        def label(rows: np.ndarray, episodes: np.ndarray) -> Tensor:
            steps = rows - data.starts[episodes]
            return self._label(*(torch.from_numpy(x[episodes] - steps) for x in (lengths, limits)))

        horizons, rows = each_row(data, label), data.some_rows()
        shares = self._shares(torch.from_numpy(returns[rows])).double()
        totals = shares.T @ torch.from_numpy(horizons[rows]).double()
        known = np.flatnonzero(shares.sum(0) > 0)
        usual = np.interp(range(KNOTS), known, (totals / shares.sum(0))[known])
        if self.known:  # returns that this data lacks keep the parent's horizons
            usual = np.where(shares.sum(0) > 0, usual, self.usual.cpu())
        self.usual.copy_(torch.from_numpy(usual))
        return np.column_stack([returns, horizons]), weights

    def automatic(self, windows: Windows, sampler: WindowSampler) -> Tensor:
        returns = super().automatic(windows, sampler)
        return torch.cat([returns, self._shares(returns) @ self.usual[:, None]], dim=-1)

    def inputs(self, batch: int) -> Tensors:
        return super().inputs(batch) | {"duration": torch.zeros(batch, 1)}

    def step(self, state: Tensors, inputs: Tensors, features: Tensor) -> tuple[Tensor, Tensors]:
        # Where no action ends an episode, a commanded horizon can only mean a shorter time limit.
        limited = (inputs["duration"] > 0) & ~self.can_end
        inputs = inputs | {"horizon": torch.where(limited, inputs["duration"], inputs["horizon"])}
        returns, new = super().step(state, inputs, features)
        commanded = self._label(*(inputs[x] - state["step"] for x in ("duration", "horizon")))
        usual = self._shares(returns) @ self.usual[:, None]
        return torch.cat([returns, torch.where(inputs["duration"] > 0, commanded, usual)], 1), new

    def _label(self, steps_to_end: Tensor, steps_left: Tensor) -> Tensor:
        whole = steps_left.clamp(min=1) if self.as_rate else self.horizon
        return 4 * (steps_to_end.clamp(min=1) / whole).clamp(max=1) - 2

    def _shares(self, returns: Tensor) -> Tensor:
        """[n, KNOTS] The weights that interpolate between knots, at `returns` [n, 1]."""
        places = (returns.clamp(-2, 2) + 2) * ((KNOTS - 1) / 4)
        return (1 - (places - torch.arange(KNOTS, device=returns.device)).abs()).relu()
