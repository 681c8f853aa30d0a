"""All that training, acting, evaluation and export know of a method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.optim import Optimizer

from seqrl.data.dataset import Dataset
from seqrl.data.spikes import without_spikes
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.nn.encoders import blank
from seqrl.records import Record

Tensors = dict[str, Tensor]

NO_DEMONSTRATION = "This policy takes no demonstration. To imitate one, train the method gdt."


class Method(Record):
    """The settings of a method. Its fields are the `--model.FIELD` flags."""

    name: ClassVar[str]
    acting_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that only acting reads, which can change after training."""
    takes_several: ClassVar[bool] = False
    """Whether it learns several tasks at once."""
    trains_further: ClassVar[bool] = False
    """Whether its weights still hold after `prepare` has seen other data."""

    updates: PositiveInt | None = None
    """Gradient updates are the budget, unless steps or seconds are given. The data sets the
    default."""

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        """The publication's settings."""
        raise SeqrlError(f"{cls.name} has no paper preset. Leave the preset out.")

    def reading(self, data: Dataset) -> Dataset:
        """The data without spikes, and without any column that the policy must not see."""
        return without_spikes(data)

    def unused_fields(self, datasets: Sequence[Dataset]) -> dict[str, str]:
        """Each field that training on `datasets` would ignore, and what it needs."""
        return {}

    def check_effect(self, datasets: Sequence[Dataset] = (), allowed: Container[str] = ()) -> None:
        """Refuse an unused field that the user set."""
        for field, what in self.unused_fields(datasets).items():
            changed = getattr(self, field) != type(self).model_fields[field].default
            if changed and field in self.model_fields_set and field not in allowed:
                raise SeqrlError(f"{field} has no effect without {what}. Leave it out.")

    def fitted_to(self, data: Dataset) -> Self:
        """Refuse data that the method cannot use, and fill in what is left to the data."""
        return self.replace(updates=self.updates or 10_000)

    def task_of(self, data: Dataset) -> Task:
        """What the policy is to keep of its data."""
        return Task.of(data)

    @abstractmethod
    def build(self, task: Task) -> "Model": ...

    def build_all(self, tasks: Sequence[Task]) -> tuple["Trainable", list["Model"]]:
        """What is trained and saved, and within it the model of each task."""
        model = self.replace(**tasks[0].settings).build(tasks[0])
        return model, [model]


@dataclass(frozen=True)
class Phase:
    """One loss and what minimises it. Each update runs every phase, in order, on one batch."""

    loss: Callable[[Any], tuple[Tensor, Tensors]]
    """From a batch to the loss and named metrics."""
    optimizers: Sequence[Optimizer]
    schedule: Callable[[float], float] = lambda spent: 1.0
    """From the share of the budget that is spent to a factor on the learning rates."""
    max_gradient_norm: float | None = None
    after_step: Callable[[], None] = lambda: None
    """For a moving average or a target network."""

    @property
    def groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    @cached_property
    def parameters(self) -> list[Tensor]:
        return [x for group in self.groups for x in group["params"]]


@dataclass(frozen=True)
class TrainingSetup:
    """How a built-in model draws its batches and trains its main weights."""

    batch_size: int
    input_noise: float
    optimizers: Callable[[Iterable[Tensor], list[Tensor]], list[Optimizer]]
    """From all of the weights, and the hidden matrices among them."""
    schedule: Callable[[float], float]
    max_gradient_norm: float | None

    def phase(self, loss: Any, weights: Iterable[Tensor], hidden: list[Tensor]) -> Phase:
        return Phase(loss, self.optimizers(weights, hidden), self.schedule, self.max_gradient_norm)


class Trainable(nn.Module, ABC):
    """What the training loop knows of a model."""

    capturable = False
    """Whether an update stays on the GPU with fixed shapes, so that a CUDA graph can replay it."""

    @abstractmethod
    def sample(self) -> Any:
        """A batch, drawn with torch's default generator, which the loop seeds and checkpoints."""

    @abstractmethod
    def phases(self) -> list[Phase]: ...

    def finish(self) -> None:
        """After the last update: put in place whatever is to be saved, such as averaged weights.

        During training it also runs on copies of the model, for checkpoints and evaluations. Those
        share its other attributes, so change only parameters and buffers.
        """


class Model(Trainable):
    """A method's weights, with how to train them and how to act.

    `state_dict()` becomes the policy. Checkpoints also keep the non-persistent buffers, so that is
    where to put anything else that training changes.
    """

    exports = True
    """Whether `step` converts to ONNX, and within seconds. If not, it acts through PyTorch."""
    always_reads_rewards = False
    """Whether a model with the input `targeted` needs every reward even when it has no target."""

    @property
    def cannot_export(self) -> str | None:
        """Why `Policy.export` must refuse, if it must."""
        return None if self.exports else "its step runs only in PyTorch"

    @abstractmethod
    def prepare(self, data: Dataset) -> None:
        """Fit scales and labels, and get ready to sample. The model is on its device by now."""

    @abstractmethod
    def inputs(self, batch: int) -> Tensors:
        """Examples [B, ...] of what `step` reads. The actor fills in these names:

        observation, previous_action, legal: packed, in raw units
        image_0, text_1 ...: the media of the observation space, each in its `input_dtype`
        reward: what the previous action earned; 0 on the first step
        noise: standard normal, fresh at each step, from the episode's own seed
        target_return, horizon, target_reward: what the user asks for
        automatic: 1 if the user gave no target, so that the method may choose
        targeted: 1 if there is a target or a goal. A model with this input needs neither, and
            reads rewards only when it has one
        duration: the steps that the user commands, or 0
        goal: packed as the task's `goal_space`
        skills: for each of the task's, 1 to show it, -1 to avoid it, else 0
        """

    @staticmethod
    def inputs_for(task: Task, batch: int) -> Tensors:
        """Those that every model reads: the observation, its media, and the legal choices."""
        space, choices = task.observation_space, sum(task.action_space.categories)
        inputs = {"observation": torch.zeros(batch, space.size)}
        inputs |= {name: blank(leaf, batch) for name, leaf in space.media.items()}
        return inputs | ({"legal": torch.ones(batch, choices, dtype=torch.bool)} if choices else {})

    @abstractmethod
    def initial_state(self, batch: int) -> Tensors:
        """What `step` remembers, as it is at the start of an episode: zeros [B, ...]."""

    @abstractmethod
    def step(self, state: Tensors, inputs: Tensors) -> tuple[Tensor, Tensors]:
        """The packed action [B, A] in raw units, and the next state. Pure and batched.

        A planner leaves what it intends in the state, in raw units: plan_steps [B, H],
        plan_observations [B, H, O] and, if it has them, plan_actions [B, H, A].
        """

    def values(self, inputs: Tensors, actions: Tensor | None = None) -> Tensor | None:
        """[B] The critic's V(s) or, given packed `actions` [B, A], its Q(s, a). None without one.

        Of `inputs` it reads the observation and its media. Values are discounted returns, in the
        rewards' own units.
        """
        return None

    def shared_parts(self) -> list[tuple[str, str]]:
        """The kind and path of each submodule that does not depend on the task."""
        return []

    def prompted(self, episode: Dataset) -> Self | None:
        """A copy whose episodes begin with the last steps of `episode`, if it takes prompts."""
        return None

    def goals(self, demonstration: Dataset) -> np.ndarray:
        """[T, G] The goal for each step that imitates one episode. The last one then stays."""
        raise SeqrlError(NO_DEMONSTRATION)
