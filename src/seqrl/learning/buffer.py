"""The episodes that online learning trains on, packed as the policy sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.task import Task
from seqrl.evaluation.rollouts import Episode, Rollouts

BY_EPISODE = ("lengths", "terminated")  # every other array has a row for each step


@dataclass(frozen=True)
class Buffer:
    """Oldest first. Returns are worked out from these rewards, not from what was asked for."""

    arrays: dict[str, np.ndarray]

    @classmethod
    def of_data(cls, data: Dataset) -> Self:
        assert data.rewards is not None
        rows, choices = np.arange(data.steps), sum(data.action_space.categories)
        legal = data.legal_actions
        return cls(
            {
                "observations": data.packed_observations(rows).astype(np.float32),
                **data.media_arrays,
                "actions": data.packed_actions(rows).astype(np.float32),
                "legal": np.ones((data.steps, choices), bool) if legal is None else legal,
                "rewards": data.rewards.astype(float),
                "lengths": data.lengths,
                "terminated": data.terminated,
            }
        )

    @classmethod
    def of_played(cls, episodes: Sequence[Episode], rollouts: Rollouts) -> Self:
        space, action_space = rollouts.spaces
        steps = [x for one in episodes for x in one.transitions]
        observations, actions = (
            np.empty((len(steps), x.size), "f4") for x in (space, action_space)
        )
        media = [np.empty((len(steps), *x.shape), x.input_dtype) for x in space.media.values()]
        legal = np.ones((len(steps), len(rollouts.choices)), bool)
        for i, step in enumerate(steps):
            space.pack(step.observation, observations[i], [x[i] for x in media], "observation")
            action_space.pack(step.action, actions[i], (), "action")
            if step.legal is not None:
                legal[i] = step.legal[rollouts.choices]
        return cls(
            {
                "observations": observations,
                **dict(zip(space.media, media, strict=True)),
                "actions": actions,
                "legal": legal,
                "rewards": np.array([step.logged_reward for step in steps]),
                "lengths": np.array([episode.steps for episode in episodes]),
                "terminated": np.array([episode.terminated for episode in episodes]),
            }
        )

    @property
    def mean_return(self) -> float:
        return float(self.arrays["rewards"].sum() / len(self.arrays["lengths"]))

    def joined(self, newer: Self) -> Self:
        return type(self)({k: np.concatenate([x, newer.arrays[k]]) for k, x in self.arrays.items()})

    def trimmed(self, capacity: int, keep: str) -> Self:
        """The "latest" or the "best" episodes. Among equals the later ones stay."""
        lengths = self.arrays["lengths"]
        returns = np.add.reduceat(self.arrays["rewards"], lengths.cumsum() - lengths)
        order = np.argsort(returns, kind="stable") if keep == "best" else np.arange(len(lengths))
        episodes = np.isin(np.arange(len(lengths)), order[-capacity:])
        rows = np.repeat(episodes, lengths)
        return type(self)(
            {k: x[episodes if k in BY_EPISODE else rows] for k, x in self.arrays.items()}
        )

    def dataset(self, task: Task) -> Dataset:
        arrays, space, action_space = self.arrays, task.observation_space, task.action_space
        media = [arrays[name] for name in space.media]
        return Dataset(
            observations=space.unpack_rows(arrays["observations"], media),
            actions=action_space.unpack_rows(arrays["actions"]),
            rewards=arrays["rewards"],
            ends=arrays["lengths"].cumsum(),
            terminated=arrays["terminated"],
            observation_space=space,
            action_space=action_space,
            legal_actions=None if arrays["legal"].all() else arrays["legal"],
            horizon=task.horizon,
            continuing=task.continuing,
        )
