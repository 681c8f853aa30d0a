"""Goal-conditioned imitation in hindsight (Ghosh et al., 2021; Emmons et al., 2022)."""

from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from seqrl.data.columns import Columns, space_of
from seqrl.data.dataset import Dataset
from seqrl.data.goals import goal_columns, later_rows, reached, without_desired_goal
from seqrl.data.task import Task
from seqrl.data.windows import Windows, WindowSampler
from seqrl.methods.conditioned.conditions import Condition, Features
from seqrl.methods.conditioned.method import Conditioned
from seqrl.methods.conditioned.settings import Injection, Injector, Placement
from seqrl.methods.contract import Tensors
from seqrl.methods.settings import PLAIN
from seqrl.nn.encoders import VectorEncoder, constant


class Goal(Injection, Conditioned):
    """Learns to reach any state that the data reached. It needs no rewards."""

    name = "goal"
    spares_slow_columns = False

    goal: Columns | None = None
    """The goal is column names, a key or positions. It defaults to achieved_goal, else to all."""
    future: Literal["near", "uniform"] = "near"
    """Hindsight relabelling draws a later step as the goal. near draws distance d with odds 1/d."""
    final_share: Annotated[float, Field(ge=0, le=1)] = 0.1
    """Final-state relabelling makes this share of the goals an episode's last state."""
    injector: Injector = "concat"
    """The injector merges the goal into the state."""
    placement: Placement = "before"
    """The placement is before the backbone, since finding a way takes all of its layers."""
    context: PositiveInt | None = 1
    """The context length is in steps. With more, a policy tends to go on whatever the goal."""
    timestep_embedding: bool | None = False
    """A timestep embedding shows the model how far into the episode it is."""

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        """RvS-G: a wide network on the state joined with a uniformly drawn future one."""
        network = {"width": 1024, "layers": 1, "expansion": 1, "head": "gaussian", "projection": 0}
        training = {"batch_size": 16_384, "learning_rate": 1e-3, "updates": 20_000}
        return cls.as_preset(task, PLAIN, network, training, future="uniform", final_share=0)

    def reading(self, data: Dataset) -> Dataset:
        return super().reading(without_desired_goal(data))

    def task_of(self, data: Dataset) -> Task:
        columns = goal_columns(data.observation_space, self.goal)
        return Task.of(data).replace(goal_space=space_of(data.observation_space, columns))

    def build_condition(self, task: Task, feature_size: int) -> Condition:
        return ReachedGoal(task, self.goal, self.future == "near", self.final_share)


class ReachedGoal(Condition):
    """The goal, and the way from here to it."""

    def __init__(self, task: Task, goal: str | None, near: bool, final_share: float) -> None:
        super().__init__()
        self.near, self.final_share, space = near, final_share, task.observation_space
        self.columns = goal_columns(space, goal)
        about = (space.categories, space.low, task.observations.mean, task.observations.std)
        self.encode = VectorEncoder(*([x[i] for i in self.columns] for x in about))
        self.places = constant(self.columns, torch.long)
        self.size, self.reach = 2 * self.encode.size, task.longest_episode

    def fit(self, data: Dataset, features: Features) -> tuple[np.ndarray, np.ndarray | None]:
        return reached(data, self.columns), None

    def relabel(self, windows: Windows, sampler: WindowSampler) -> Windows:
        rows = later_rows(sampler, windows.rows[:, -1], self.reach, self.near, self.final_share)
        goals = sampler.take(sampler.labels, rows)[:, None].expand_as(windows.labels)
        return windows._replace(labels=self._label(goals, windows.observations))

    def goals(self, demonstration: Dataset) -> np.ndarray:
        return reached(demonstration, self.columns)[-1:]

    def inputs(self, batch: int) -> Tensors:
        return {"goal": torch.zeros(batch, len(self.columns))}

    def step(self, state: Tensors, inputs: Tensors, features: Tensor) -> tuple[Tensor, Tensors]:
        return self._label(inputs["goal"], inputs["observation"]), {}

    def _label(self, goals: Tensor, observations: Tensor) -> Tensor:
        goals = self.encode(goals)
        achieved = self.encode(observations.index_select(-1, self.places))
        return torch.cat([goals, goals - achieved], dim=-1)
