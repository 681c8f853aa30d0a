"""All that training, acting, evaluation and export know of a method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from pydantic import PositiveInt
from torch import Tensor, nn
from torch.optim import Optimizer

from seqrl.data.dataset import Dataset
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.records import Record

Tensors = dict[str, Tensor]


class Method(Record):
    """The settings of a method. Its fields are the `--model.FIELD` flags."""

    name: ClassVar[str]

    updates: PositiveInt | None = None
    """How long to train when neither steps nor seconds are given. By default the data decides."""

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        """The publication's settings."""
        raise SeqrlError(f"{cls.name} has no paper preset. Leave the preset out.")

    def fitted_to(self, data: Dataset) -> Self:
        """Refuse data that the method cannot use, and fill in what is left to the data."""
        return self.replace(updates=self.updates or 10_000)

    def default_target(self) -> float | None:
        """A target that overrides the data's best return."""
        return None

    @abstractmethod
    def build(self, task: Task) -> "Model": ...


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


class Model(nn.Module, ABC):
    """A method's weights, with how to train them and how to act.

    `state_dict()` becomes the policy. Checkpoints also keep the non-persistent buffers, so that is
    where to put anything else that training changes.
    """

    exports = True
    """Whether `step` converts to ONNX. If not, the policy acts through PyTorch."""
    capturable = False
    """Whether an update stays on the GPU with fixed shapes, so that a CUDA graph can replay it."""

    @abstractmethod
    def prepare(self, data: Dataset) -> None:
        """Fit scales and labels, and get ready to sample. The model is on its device by now."""

    @abstractmethod
    def sample(self) -> Any:
        """A batch, drawn with torch's default generator, which the loop seeds and checkpoints."""

    @abstractmethod
    def phases(self) -> list[Phase]: ...

    @abstractmethod
    def inputs(self, batch: int) -> Tensors:
        """Examples [B, ...] of what `step` reads. The actor fills in these names:

        observation, image_0 ..., previous_action, legal: packed, in raw units
        reward: what the previous action earned; 0 on the first step
        noise: standard normal, fresh at each step, from the episode's own seed
        target_return, horizon, target_reward: what the user asks for
        automatic: 1 if the user gave no target, so that the method may choose
        """

    @abstractmethod
    def initial_state(self, batch: int) -> Tensors:
        """What `step` remembers, as it is at the start of an episode: zeros [B, ...]."""

    @abstractmethod
    def step(self, state: Tensors, inputs: Tensors) -> tuple[Tensor, Tensors]:
        """The packed action [B, A] in raw units, and the next state. Pure and batched."""
