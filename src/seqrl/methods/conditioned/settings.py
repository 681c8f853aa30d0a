"""The settings of the conditioned model."""

from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, FiniteFloat, PositiveInt, model_validator
from torch import nn

from seqrl.data.dataset import Dataset
from seqrl.data.known_tasks import KNOWN_TASKS, check_known
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.methods.conditioned.conditions import Condition
from seqrl.methods.conditioned.improving import ImprovingModel
from seqrl.methods.conditioned.model import ConditionedModel
from seqrl.methods.conditioned.return_settings import PAPER_RETURN, ReturnSettings
from seqrl.methods.contract import Model
from seqrl.methods.training_settings import Trained
from seqrl.nn.backbones import MIXERS, Backbone, Shape, Stack
from seqrl.records import NonNegative, Positive, Share

BackboneName = Literal["attention", "local-attention", "convolution", "state-space"]

ENTROPY_FLOOR = -1.0  # a deviation of 0.09, where an action's bounds are ±1

# Table 4 of the SlimDT paper. Where it is silent, d3rlpy's Decision Transformer.
PAPER: dict[str, Any] = {
    "backbone": "attention",
    "width": 128,
    "layers": 3,
    "heads": 1,
    "context": 20,
    "expansion": 4,
    "activation": "relu",
    "norm_eps": 0.003,
    "action_tokens": True,
    "timestep_embedding": True,
    "head": "tanh",
    "dropout": 0.1,
    "input_noise": 0.0,
    "batch_size": 128,
    "muon": False,
    "learning_rate": 1e-4,
    "weight_decay": 1e-4,
    "warmup": 0.1,
    "anneal": False,
    "max_gradient_norm": 0.25,
    "updates": 100_000,
}


def check_heads(width: int | None, heads: int) -> None:
    if width and width % heads:
        raise SeqrlError(f"heads ({heads}) must divide width ({width}).")


class Conditioned(Trained):
    trains_further = True

    backbone: BackboneName = "convolution"
    """What mixes the steps over time. All but full attention act at a constant cost."""
    width: PositiveInt | None = None
    """Size of each token."""
    layers: PositiveInt = 2
    """Blocks in the backbone."""
    heads: PositiveInt = 1
    """Attention heads. They must divide the width."""
    context: PositiveInt | None = None
    """Steps in a training window. Full attention sees them all; convolution and local attention
    see only layers × (span − 1) earlier ones, so raise span to give those a longer memory."""
    span: Annotated[int, Field(ge=2)] = 2
    """Steps that one layer of local attention or convolution sees, the current one included."""
    expansion: PositiveInt = 2
    """Width of each block's hidden layer, as a multiple of the width."""
    activation: Literal["relu", "gelu"] = "relu"
    """Of that hidden layer."""
    norm_eps: Positive = 1e-5
    """Epsilon of the backbone's layer norms."""
    action_tokens: bool = False
    """Show the model its earlier actions."""
    timestep_embedding: bool | None = None
    """Show the model how far into the episode it is."""
    frames: PositiveInt = 2
    """Consecutive images that the image encoder sees at once."""
    head: Literal["linear", "tanh", "gaussian", "squashed"] = "tanh"
    """How continuous actions are fitted."""
    dropout: Share = 0.0
    """Dropout rate on embeddings, attention and residual branches."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        check_heads(self.width, self.heads)
        return self

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        check_known(task)
        return cls(**PAPER)

    @property
    def own_token(self) -> bool:
        return False

    @property
    def watches_rewards(self) -> bool:
        """Whether the injector is also told how abruptly rewards change."""
        return False

    @property
    def steps_recalled(self) -> int:
        """The window that the actor keeps."""
        return self.chosen("context")

    @property
    def tokens_per_step(self) -> int:
        return 1 + self.own_token + self.action_tokens

    def build(self, task: Task) -> Model:
        return ConditionedModel(self, task)

    def build_backbone(self) -> Backbone:
        """Override this to bring a backbone of your own."""
        shape = Shape(
            width=self.chosen("width"),
            layers=self.layers,
            heads=self.heads,
            span=self.span * self.tokens_per_step,
            tokens_per_step=self.tokens_per_step,
            expansion=self.expansion,
            activation=self.activation,
            dropout=self.dropout,
            norm_eps=self.norm_eps,
        )
        return Stack(shape, MIXERS[self.backbone])

    def build_condition(self, task: Task, feature_size: int) -> Condition:
        return Condition()

    def build_injector(self, place: str, state_size: int, condition_size: int) -> nn.Module | None:
        """The injector "before" or "after" the backbone. Override this to bring your own."""
        return None


class ReturnConditioned(ReturnSettings, Conditioned):
    acting_fields: ClassVar[tuple[str, ...]] = ("critic_pull",)

    critic: bool | None = None
    """Learn values too, and when no target is given act better than the logged actions."""
    critic_pull: NonNegative = 1.0
    """How far the critic moves an action, in units of the logged actions' variety."""
    critic_discount: Annotated[float, Field(gt=0, lt=1)] = 0.99
    """γ of the critic's values."""
    entropy_floor: FiniteFloat | None = None
    """The least mean entropy, in nats for each continuous action on a scale of ±1."""
    choice_entropy: Share = 0.1
    """With an entropy floor: that of a discrete action, as a share of the most it can have."""
    round_episodes: PositiveInt = 8
    """In online learning: episodes that are played side by side between spells of training."""
    round_updates: PositiveInt | None = None
    """In online learning: updates in such a spell. By default one for 20 steps, and 50 or more."""
    buffer_episodes: PositiveInt = 1000
    """In online learning: episodes that are kept. With few, the critic forgets how things fail."""
    buffer_keeps: Literal["latest", "best"] = "latest"
    """In online learning: which episodes stay when the buffer is full."""
    exploration_return: FiniteFloat | None = None
    """In online learning: the target to explore with, instead of the best in the buffer."""

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        shared, target = super().paper(task), KNOWN_TASKS[task].paper_target if task else None
        return shared.replace(**PAPER_RETURN, critic=False, target_return=target)

    def fitted_to(self, data: Dataset) -> Self:
        if self.critic and self.target_return is not None:
            raise SeqrlError(
                "The critic acts only when there is no target, and target_return sets one for "
                "good. Leave out one of them (--model.target-return none)."
            )
        return super().fitted_to(data)

    def exploration(self, data: Dataset, rng: np.random.Generator) -> dict[str, Any]:
        """What to ask of the policy in a round of online learning, given the buffer."""
        return {"target_return": self.exploration_return}

    def build(self, task: Task) -> Model:
        return ImprovingModel(self, task)
