"""What a policy keeps of its data: spaces, scales, and the returns that were within reach."""

import math
from typing import Self

import numpy as np

from seqrl.data.dataset import Dataset, chunks
from seqrl.data.returns import Outlook
from seqrl.data.spaces import Space
from seqrl.records import Record


class Statistics(Record):
    """Of each element of a packed vector, in raw units."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    """Zero for a constant element."""
    min: tuple[float, ...]
    max: tuple[float, ...]

    @classmethod
    def of(cls, space: Space, arrays: list[np.ndarray]) -> Self:
        pairs = zip(space.leaves, arrays, strict=True)
        parts = [_moments(array) for leaf, array in pairs if leaf.kind != "image"]
        mean, std, low, high = np.concatenate([np.zeros((4, 0)), *parts], axis=1).tolist()
        return cls(mean=mean, std=std, min=low, max=high)


class Task(Record):
    observation_space: Space
    action_space: Space
    observations: Statistics
    actions: Statistics
    horizon: int
    """The time limit: the environment's, else the data's, else the one that episodes suggest."""
    longest_episode: int
    time_limited: bool
    """Whether the clock, more than the task, ended the episodes."""
    continuing: bool = False
    has_rewards: bool = True
    d4rl_rewards: bool = False
    best_returns: dict[int, float] = {}  # noqa: RUF012
    """The best return in the data within some horizons. Empty without rewards or episodes."""
    target_return: float | None = None
    """A default target that a preset or the user fixed, instead of the best return."""
    goal_space: Space | None = None
    """What `goal=` takes, for a policy that has goals."""
    skills: tuple[str, ...] = ()
    """The names that `skills=` takes."""

    @classmethod
    def of(cls, data: Dataset) -> Self:
        longest = int(data.lengths.max())
        horizon = data.time_limit
        best_returns = {}
        if data.rewards is not None and not data.continuing:
            for outlook in map(Outlook(data, horizon).within, _horizons(data, horizon, longest)):
                best_returns[outlook.horizon] = outlook.returns[outlook.reliable].max()
        return cls(
            observation_space=data.observation_space,
            action_space=data.action_space,
            observations=Statistics.of(data.observation_space, data.observation_arrays),
            actions=Statistics.of(data.action_space, data.action_arrays),
            horizon=horizon,
            longest_episode=longest,
            time_limited=data.time_limited,
            continuing=data.continuing,
            has_rewards=data.rewards is not None,
            d4rl_rewards=data.d4rl_rewards,
            best_returns=best_returns,
            skills=tuple(data.skills),
        )

    @classmethod
    def unseen(cls, seen: Space, chosen: Space, horizon: int) -> Self:
        """A task of which only the spaces are known."""
        observations, actions = (
            Statistics.merged(mean=[0] * x.size, std=[1] * x.size, min=x.low, max=x.high)
            for x in (seen, chosen)
        )
        return cls(
            observation_space=seen,
            action_space=chosen,
            observations=observations,
            actions=actions,
            horizon=horizon,
            longest_episode=horizon,
            time_limited=True,
        )

    def best_return(self, horizon: int) -> float:
        """Interpolated between the stored horizons, and extended in a straight line past them."""
        horizons, returns = zip(*sorted({0: 0.0, **self.best_returns}.items()), strict=True)
        slope = (returns[-1] - returns[-2]) / (horizons[-1] - horizons[-2])
        return float(np.interp(horizon, horizons, returns) + slope * max(0, horizon - horizons[-1]))

    def deadline(self, horizon: int) -> int:
        """The steps over which a target is to be earned, when an episode may last `horizon`."""
        return horizon if self.time_limited else min(horizon, self.horizon)

    def action_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The declared bounds, or the data's range where they are missing or say little."""
        declared = np.array([self.action_space.low, self.action_space.high])
        seen = np.array([self.actions.min, self.actions.max])
        bounds = np.where(np.isfinite(declared), declared, seen)
        # An action that uses a sliver of its space would drown in the model's rounding.
        sliver = 10 * np.ptp(seen, axis=0) < np.ptp(bounds, axis=0)
        low, high = np.where(sliver, np.clip(seen, *bounds), bounds)
        return low, high


def _horizons(data: Dataset, horizon: int, longest: int) -> list[int]:
    """Round horizons up to the longest episode, the task's own, and one to extend from."""
    stride = 10 ** max(0, math.ceil(math.log10(longest / 100)))
    count = min(longest // stride, 10**7 // (data.episodes + longest))  # bounds the work
    stride *= longest // stride // max(1, count)
    return sorted({*range(stride, longest, stride), longest, horizon, 2 * max(horizon, longest)})


def _moments(array: np.ndarray) -> np.ndarray:
    """[4, size] Mean, standard deviation, minimum and maximum of the rows of `array`."""
    origin = array[0].astype(np.float64).reshape(-1, 1)  # keeps the sum of squares well scaled
    sums, squares, lows, highs = [], [], [], []
    for _, chunk in chunks(array):
        columns = np.array(chunk.T, np.float64, order="C")  # NumPy reduces fastest along rows
        lows.append(columns.min(1))
        highs.append(columns.max(1))
        columns -= origin
        sums.append(columns.sum(1))
        squares.append(np.einsum("ij,ij->i", columns, columns))
    shift = np.sum(sums, 0) / len(array)
    std = np.sqrt(np.maximum(np.sum(squares, 0) / len(array) - shift**2, 0))
    return np.stack([origin[:, 0] + shift, std, np.min(lows, 0), np.max(highs, 0)])
