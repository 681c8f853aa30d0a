"""The Multi-Game Decision Transformer (Lee et al., 2022), which chooses its own return."""

from typing import Annotated, Self

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from seqrl.data.task import Task
from seqrl.data.windows import Windows
from seqrl.methods.conditioned.conditions import Condition, Return
from seqrl.methods.conditioned.method import PAPER, ReturnConditioned
from seqrl.methods.conditioned.settings import PAPER_RETURN, Injection, Returns
from seqrl.methods.contract import Tensors
from seqrl.nn.encoders import MEDIA_FEATURES, constant
from seqrl.nn.mlp import Mlp
from seqrl.nn.sampling import draw
from seqrl.records import NonNegative


class MultiGameDT(Injection, ReturnConditioned):
    """Predicts the returns that can follow each state, and acts on an expert one."""

    name = "multi-game-dt"
    needs_episodes = takes_several = True
    acting_fields = ("optimism", "critic_pull")

    return_bins: Annotated[int, Field(ge=2, le=1000)] = 32
    """Return bins are the classes of the predicted return."""
    optimism: NonNegative = 30.0
    """The inverse temperature κ draws the best return e^κ times as readily as the worst. 0 draws
    as the data did."""

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        """The 200M model."""
        network = {"width": 1280, "layers": 10, "heads": 20, "context": 4, "activation": "gelu"}
        rest = {"timestep_embedding": False, "norm_eps": 1e-5, "injector": "token", "critic": False}
        return cls.as_preset(task, PAPER, PAPER_RETURN, network, rest, return_bins=121, optimism=10)

    def build_condition(self, task: Task, feature_size: int) -> Condition:
        returns = self.values_of(Returns)
        return PredictedReturn(returns, task, feature_size, self.return_bins, self.optimism)


class PredictedReturn(Return):
    """Without a target, R is drawn from P(R | s) exp(κ R), with R running from 0 to 1."""

    def __init__(
        self, returns: Returns, task: Task, feature_size: int, bins: int, kappa: float
    ) -> None:
        super().__init__(returns, task, feature_size)
        state_size = feature_size + MEDIA_FEATURES * len(task.observation_space.media)
        self.predict = Mlp(state_size + 1, bins, layers=1)
        self.levels = constant(torch.linspace(-2, 2, bins))
        self.tilt = constant(torch.linspace(0, kappa, bins))

    def loss(self, windows: Windows, states: Tensor) -> Tensors:
        logits = self.predict(self.circumstances(states, self.horizon - windows.steps[..., None]))
        nearest = (windows.labels - self.levels).abs().argmin(-1)
        return {"return_loss": F.cross_entropy(logits.mT, nearest, reduction="none")}

    def inputs(self, batch: int) -> Tensors:
        return super().inputs(batch) | {x: torch.zeros(batch, 1) for x in ("targeted", "noise")}

    def step(self, state: Tensors, inputs: Tensors, features: Tensor) -> tuple[Tensor, Tensors]:
        asked, new = super().step(state, inputs, features)
        logits = self.predict(self.circumstances(features, inputs["horizon"] - state["step"]))
        drawn = self.levels[draw((logits + self.tilt).softmax(-1), inputs["noise"][:, 0])]
        return torch.where(inputs["targeted"] > 0, asked, drawn[:, None]), new
