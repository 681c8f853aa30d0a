"""Goals in hindsight: whatever an episode went on to reach is what it was aiming for."""

import numpy as np
import torch
from torch import Tensor

from seqrl.data.columns import ACHIEVED, DESIRED, find_columns, keys_of, values_of, without_columns
from seqrl.data.dataset import Dataset
from seqrl.data.spaces import Space
from seqrl.data.windows import WindowSampler
from seqrl.errors import SeqrlError
from seqrl.shards import uniform_like


def without_desired_goal(data: Dataset) -> Dataset:
    """The logged goal would tell a policy the logged action, whatever goal it is then given."""
    keys = keys_of(data.observation_space)
    places = [i for i, key in enumerate(keys) if key.partition(".")[0] == DESIRED]
    return without_columns(data, places) if places else data


def has_achieved_goal(space: Space) -> bool:
    return any(key.partition(".")[0] == ACHIEVED for key in keys_of(space))


def goal_columns(space: Space, goal: str | None) -> list[int]:
    """Those named; else `achieved_goal`; else all of the observation."""
    if not space.size:
        raise SeqrlError("A goal cannot be an image. Log the goal's numbers in the observation.")
    if goal is None and not has_achieved_goal(space):
        return list(range(space.size))
    return find_columns(space, ACHIEVED if goal is None else goal, "goal")


def reached(data: Dataset, columns: list[int]) -> np.ndarray:
    """[N, G] The goal that each row's action led to. Where that was not logged, the row's own."""
    goals = values_of(data.observation_space, data.observations, columns)
    last = goals[data.ends - 1]
    if data.final_observations is not None:
        last = values_of(data.observation_space, data.final_observations, columns)
    goals[:-1] = goals[1:]
    goals[data.ends - 1] = last
    return goals


def later_rows(
    sampler: WindowSampler, rows: Tensor, reach: int, near: bool, final_share: float
) -> Tensor:
    """[B] For each row, itself or a later one of its episode, less than `reach` steps on.

    With `near`, a distance d is drawn with a chance of 1 / d, so every time scale counts alike.
    A `final_share` of the draws take the episode's last row instead.
    """
    left = sampler.ends[sampler.episodes_of(rows)] - rows
    room, marks = left.clamp(max=reach), uniform_like(rows[:, None].expand(-1, 2), torch.float32).T
    distances = (room + 1) ** marks[0] - 1 if near else room * marks[0]
    return rows + torch.where(marks[1] < final_share, left - 1, distances.long().minimum(room - 1))
