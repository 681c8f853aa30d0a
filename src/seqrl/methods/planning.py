"""What the three planners share: their view of the data, and how a plan is valued."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from seqrl.data.dataset import Dataset
from seqrl.data.returns import ReturnExtrapolator, favoured, returns_to_go
from seqrl.data.task import Task
from seqrl.data.windows import WindowSampler
from seqrl.errors import SeqrlError
from seqrl.methods.contract import Model, Phase, Tensors, TrainingSetup
from seqrl.methods.settings import Needs, Rules, Trained, may_have
from seqrl.methods.value.state_values import Values
from seqrl.nn.encoders import InputNoise, VectorEncoder
from seqrl.nn.heads import WholeCounts
from seqrl.records import NonNegative, Record

LARGEST_ADVANTAGE = 10.0  # in their root mean square


class Planner(Trained):
    def from_data(self, data: Dataset) -> Rules:
        if data.observation_space.media:
            raise SeqrlError(
                f"{self.name} plans future observations, and cannot generate images or text. Use "
                "slimdt, or log the state as a flat vector of numbers."
            )
        return {}


class Ranking(Record):
    """For a planner that prefers the plans with the most return."""

    values: Literal["advantage", "return"] = "advantage"
    """The value target ranks plans: the return as logged, or the sum of temporal-difference errors
    of a learned value, which is the same return without the noise of later steps."""
    discount: Annotated[float, Field(gt=0, lt=1)] = 0.99
    """The discount factor γ applies to that return."""
    termination_penalty: NonNegative = 0.0
    """The termination penalty is taken off an episode's terminal reward, in the rewards' units."""
    favour: Annotated[float, Field(ge=0, le=50)] = 5.0
    """The inverse temperature of sampling prefers the better episodes. 0 draws all alike."""

    def needs(self, datasets: Sequence[Dataset]) -> Needs:
        yield "favour", "episodes", may_have(datasets, lambda x: not x.continuing)

    def weights(self, data: Dataset) -> np.ndarray | None:
        """[N] How often to draw each row."""
        if data.continuing or not self.favour:
            return None
        scores = ReturnExtrapolator(data, data.time_limit).returns
        among = scores[data.episodes_of(data.some_rows())]
        return np.repeat(favoured(scores, among, self.favour), data.lengths)


class PlanningModel(Model):
    """The encoders, the data and the inputs that every planner starts from."""

    def __init__(self, task: Task, setup: TrainingSetup) -> None:
        super().__init__()
        self.task, self.setup = task, setup
        self.encode = VectorEncoder.of(task.observation_space, task.observations)
        self.choices, self.whole = sum(task.action_space.categories), WholeCounts(task.action_space)
        self.input_noise = InputNoise(setup.input_noise, self.encode.continuous_size)

    def prepare(self, data: Dataset) -> None:
        device = self.encode.centre.device
        self.sampler = WindowSampler(data, 1, 1, device)
        self.terminated = self.sampler.tensor(data.terminated)
        self.capturable = self.sampler.home == device

    def states_at(self, rows: Tensor) -> Tensor:
        return self.encode(self.sampler.observations(rows))

    def inputs(self, batch: int) -> Tensors:
        return self.inputs_for(self.task, batch)

    def plan_state(self, batch: int, rows: int, with_actions: bool) -> Tensors:
        sizes: dict[str, Any] = {"steps": (), "observations": (self.task.observation_space.size,)}
        sizes |= {"actions": (self.task.action_space.size,)} if with_actions else {}
        return {f"plan_{name}": torch.zeros(batch, rows, *size) for name, size in sizes.items()}


class PlanValue(nn.Module):
    """The labels that a planner learns to rank plans by, and which rows it draws most."""

    def __init__(self, ranking: Ranking, state_size: int) -> None:
        super().__init__()
        self.ranking, learned = ranking, ranking.values == "advantage"
        self.values = Values(state_size, ranking.discount) if learned else None

    def prepare(self, data: Dataset, model: PlanningModel) -> None:
        assert data.rewards is not None
        self.sampler = model.sampler
        self.sampler.weigh(self.ranking.weights(data))
        rewards = data.rewards.astype(np.float32)
        rewards[data.ends[data.terminated] - 1] -= self.ranking.termination_penalty
        data = data.replace(rewards=rewards)
        self.rewards = self.sampler.tensor(rewards)
        if self.values:
            self.values.prepare(data, self.sampler, lambda x, _: model.encode(x), model.input_noise)
        else:
            returns = returns_to_go(data, np.zeros(data.episodes), self.ranking.discount)
            self.returns = self.sampler.tensor(returns)

    @torch.no_grad()
    def advantages(self, first: Tensor, count: int) -> Tensor:
        """[B, count] Of the steps from rows `first` [B] on, and 0 past an episode's end."""
        assert self.values
        steps = torch.arange(count, device=first.device)
        rows = self.sampler.ahead(first[:, None], steps)
        real = (rows - first[:, None] == steps).to(self.values.centre.device)
        advantages = self.values.advantages(rows) * real
        return advantages.clamp(-LARGEST_ADVANTAGE, LARGEST_ADVANTAGE)

    def phases(self) -> list[Phase]:
        return [self.values.phase()] if self.values else []
