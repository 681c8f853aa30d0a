"""What a policy keeps of its data: spaces, scales, and the returns that were within reach."""

import math
from typing import Any, Self

import numpy as np
from pydantic import field_validator

from seqrl.data.chunking import chunks
from seqrl.data.dataset import Dataset
from seqrl.data.images import with_levels
from seqrl.data.leaves import BYTE_LEVELS
from seqrl.data.reading import Reading
from seqrl.data.returns import ReturnExtrapolator
from seqrl.data.spaces import Space
from seqrl.records import Record

OUTCOME_BLOCK = 50  # steps


class Statistics(Record):
    """Of each element of a packed vector, in raw units."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    """Zero for a constant element."""
    min: tuple[float, ...]
    max: tuple[float, ...]

    @classmethod
    def of(cls, space: Space, arrays: list[np.ndarray]) -> Self:
        parts = map(_moments, space.vectors(arrays))
        mean, std, low, high = np.concatenate([np.zeros((4, 0)), *parts], axis=1).tolist()
        return cls(mean=mean, std=std, min=low, max=high)


class Task(Record):
    name: str = "task"
    env_id: str | None = None
    settings: dict[str, Any] = {}  # noqa: RUF012
    """In a policy of several tasks: the method's fields that this one's data set otherwise."""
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
    outcomes: tuple[float, ...] = ()
    """Every fifth percentile of the logged returns, from the worst to the best. For a task that
    never ends, of the reward per step over blocks of time."""
    mean_outcome: float | None = None
    target_return: float | None = None
    """A default target that a preset or the user fixed, instead of the best return."""
    steps: int = 0
    episodes: int = 0
    sketch: str = ""
    """Hashes of a sample of the data, which tell it from data that is new."""
    goal_space: Space | None = None
    """What `goal=` takes, for a policy that has goals."""
    skills: tuple[str, ...] = ()
    """The names that `skills=` takes."""
    reading: Reading = Reading()

    @field_validator("observation_space")
    @classmethod
    def _bytes_by_default(cls, space: Space) -> Space:
        """An image whose range was not measured runs from 0 to 255."""
        leaves = (
            x.replace(levels=BYTE_LEVELS) if x.kind == "image" and not x.levels else x
            for x in space.leaves
        )
        return Space(leaves=tuple(leaves))

    @classmethod
    def of(cls, data: Dataset) -> Self:
        longest = int(data.lengths.max())
        horizon = data.time_limit
        best_returns, outcomes = {}, logged_outcomes(data)
        if data.rewards is not None and not data.continuing:
            extrapolator = ReturnExtrapolator(data, horizon)
            for within in map(extrapolator.within, _horizons(data, horizon, longest)):
                best_returns[within.horizon] = within.returns[within.reliable].max()
        return cls(
            observation_space=with_levels(data.observation_space, data.observation_arrays),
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
            outcomes=np.quantile(outcomes, np.linspace(0, 1, 21)) if len(outcomes) else (),
            mean_outcome=outcomes.mean() if len(outcomes) else None,
            steps=data.steps,
            episodes=data.episodes,
            skills=tuple(data.skills),
            reading=data.reading,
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

    def outcome_range(self, horizon: int) -> tuple[float, float]:
        """The worst and the best that the data shows, in episodes that may last `horizon`."""
        if self.continuing:  # the extremes of short blocks are mostly luck
            return self.outcomes[1], self.outcomes[-2]
        best, share = self.best_return(horizon), horizon / self.horizon
        worst = self.outcomes[0] * (share if self.time_limited else min(1, share))
        return min(worst, best), best

    @property
    def target_name(self) -> str:
        return "target_reward" if self.continuing else "target_return"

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
        counted = self.action_space.counted
        return np.where(counted, np.ceil(low), low), np.where(counted, np.floor(high), high)


def logged_outcomes(data: Dataset) -> np.ndarray:
    """The returns within the time limit or, if the task never ends, mean rewards over blocks."""
    if data.rewards is None:
        return np.zeros(0)
    if data.continuing:
        blocks = max(1, data.steps // OUTCOME_BLOCK)
        return data.rewards[: blocks * OUTCOME_BLOCK].reshape(blocks, -1).mean(1, dtype=float)
    extrapolator = ReturnExtrapolator(data, data.time_limit)
    return extrapolator.returns[extrapolator.reliable]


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
