"""One set of weights for tasks with different spaces, after Gato and JAT."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor

from seqrl.data.dataset import Dataset
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.methods.autoregressive.gato import Gato, GatoSettings
from seqrl.methods.conditioned.conditions import Condition, Features
from seqrl.methods.conditioned.method import PAPER, ReturnConditioned
from seqrl.methods.conditioned.settings import PAPER_RETURN, Injection
from seqrl.methods.contract import Model, Tensors
from seqrl.methods.settings import WITHOUT_REWARDS, Blocks, Optimization


class Generalist(GatoSettings, Injection, ReturnConditioned):
    """Learns several datasets at once: vectors, images and text in, and any actions out."""

    name = "generalist"
    takes_several = True

    tokens: Literal["observation", "scalar"] = "observation"
    """Tokenisation gives one token to each observation, with the return injected; or, as in Gato,
    one to each number, byte and image patch, with no return."""

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        """Gato's 1.2 billion parameters."""
        network = {"width": 2048, "layers": 24, "heads": 16, "activation": "gelu", "norm_eps": 1e-5}
        training = {"batch_size": 512, "updates": 1_000_000, "warmup": 0.015, "weight_decay": 0.1}
        rest = {"anneal": True, "max_gradient_norm": None, "critic": False}
        return cls.as_preset(task, PAPER, PAPER_RETURN, network, training, rest, tokens="scalar")

    def check_rewards(self, data: Dataset, remedy: str = WITHOUT_REWARDS) -> None:
        """A dataset without rewards is imitated as a whole."""
        if self.critic or self.entropy_floor is not None:
            super().check_rewards(data, "Leave out the critic.")

    def unused_fields(self, datasets: Sequence[Dataset]) -> dict[str, str]:
        if self.tokens == "observation":
            gato = dict.fromkeys(GatoSettings.model_fields, "scalar tokens")
            return super().unused_fields(datasets) | gato
        self._check_scalar()
        read = {"updates", "tokens", "norm_eps", *GatoSettings.model_fields, *Blocks.model_fields}
        read |= {*Optimization.model_fields} - {"input_noise"}
        return {x: "observation tokens" for x in type(self).model_fields if x not in read}

    def _check_scalar(self) -> None:
        if self.critic or self.target_return is not None:
            raise SeqrlError("Scalar tokens take no return. Leave out the critic and the target.")
        asked = "backbone" in self.model_fields_set or self.backbone != Generalist().backbone
        if asked and self.backbone != "attention":
            raise SeqrlError("Scalar tokens need full attention. Leave out the backbone.")

    def fitted_to(self, data: Dataset) -> Self:
        if self.tokens == "observation":
            return super().fitted_to(data)
        self._check_scalar()
        return super(Generalist, self.replace(backbone="attention")).fitted_to(data)

    def build(self, task: Task) -> Model:
        if self.tokens == "observation":
            return super().build(task)
        gato, width = self.values_of(GatoSettings), self.chosen("width")
        return Gato(task, gato, self.training_setup, width, self.build_backbone)

    def build_condition(self, task: Task, feature_size: int) -> Condition:
        return super().build_condition(task, feature_size) if task.has_rewards else Unrated()


class Unrated(Condition):
    """For a task without rewards: always the middle of the scale that the others share."""

    size = 1

    def fit(self, data: Dataset, features: Features) -> tuple[np.ndarray, np.ndarray | None]:
        return np.zeros((data.steps, 1), np.float32), None

    def step(self, state: Tensors, inputs: Tensors, features: Tensor) -> tuple[Tensor, Tensors]:
        return torch.zeros_like(state["step"]), {}
