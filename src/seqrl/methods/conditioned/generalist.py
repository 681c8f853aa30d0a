"""One set of weights for tasks with different spaces, after Gato and JAT."""

from typing import Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from seqrl.data.dataset import Dataset
from seqrl.data.known_tasks import check_known
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.methods.autoregressive.gato import Gato
from seqrl.methods.conditioned.conditions import Condition, Features
from seqrl.methods.conditioned.injected import Injected
from seqrl.methods.conditioned.return_settings import PAPER_RETURN
from seqrl.methods.conditioned.settings import PAPER, ReturnConditioned
from seqrl.methods.contract import Model, Tensors
from seqrl.methods.training_settings import WITHOUT_REWARDS


class Generalist(Injected, ReturnConditioned):
    """Learns several datasets at once: vectors, images and text in, and any actions out."""

    name = "generalist"
    takes_several = True

    tokens: Literal["observation", "scalar"] = "observation"
    """One token for each observation, with the return injected; or, as in Gato, one for each
    number, byte and image patch, with no return."""
    context_tokens: PositiveInt = 1024
    """With scalar tokens: the most in a window."""
    prompt_share: Annotated[float, Field(ge=0, le=1)] = 0.25
    """With scalar tokens: the share of windows that begin with part of another episode."""
    expert_share: Annotated[float, Field(ge=0, le=1)] = 0.8
    """With scalar tokens: episodes below this share of the expert's return are left out."""

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        """Gato's 1.2 billion parameters."""
        check_known(task)
        network = {"width": 2048, "layers": 24, "heads": 16, "activation": "gelu", "norm_eps": 1e-5}
        training = {"batch_size": 512, "updates": 1_000_000, "warmup": 0.015, "weight_decay": 0.1}
        rest = {"anneal": True, "max_gradient_norm": None, "critic": False}
        return cls.merged(PAPER, PAPER_RETURN, network, training, rest, tokens="scalar")

    def check_rewards(self, data: Dataset, remedy: str = WITHOUT_REWARDS) -> None:
        """A dataset without rewards is imitated as a whole."""
        if self.critic or self.entropy_floor is not None:
            super().check_rewards(data, "Leave out the critic.")

    def fitted_to(self, data: Dataset) -> Self:
        if self.tokens == "observation":
            return super().fitted_to(data)
        if self.critic or self.target_return is not None:
            raise SeqrlError("Scalar tokens take no return. Leave out the critic and the target.")
        if self.backbone not in ("attention", Generalist().backbone):
            raise SeqrlError("Scalar tokens need full attention. Leave out the backbone.")
        return super(Generalist, self.replace(backbone="attention")).fitted_to(data)

    def build(self, task: Task) -> Model:
        return Gato(self, task) if self.tokens == "scalar" else super().build(task)

    def build_condition(self, task: Task, feature_size: int) -> Condition:
        return super().build_condition(task, feature_size) if task.has_rewards else Unrated()


class Unrated(Condition):
    """For a task without rewards: always the middle of the scale that the others share."""

    size = 1

    def fit(self, data: Dataset, features: Features) -> tuple[np.ndarray, np.ndarray | None]:
        return np.zeros((data.steps, 1), np.float32), None

    def step(self, state: Tensors, inputs: Tensors, features: Tensor) -> tuple[Tensor, Tensors]:
        return torch.zeros_like(state["step"]), {}
