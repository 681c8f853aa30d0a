"""The settings that SlimDT, the Decision Transformer and behaviour cloning share."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, FiniteFloat, PositiveInt, model_validator
from torch import nn

from seqrl.data.dataset import Dataset
from seqrl.data.known_tasks import KNOWN_TASKS
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.methods.conditioned import ConditionedModel
from seqrl.methods.conditions import Condition, Return, RewardAhead
from seqrl.methods.contract import Method, Model
from seqrl.methods.recipe import recipe
from seqrl.nn.backbones import MIXERS, Backbone, Shape, Stack

BackboneName = Literal["attention", "local-attention", "convolution", "state-space"]
Share = Annotated[float, Field(ge=0, lt=1)]
Positive = Annotated[FiniteFloat, Field(gt=0)]
NonNegative = Annotated[FiniteFloat, Field(ge=0)]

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
PAPER_RETURN: dict[str, Any] = {
    "return_encoding": "total",
    "saturate": False,
    "return_noise": 0.0,
    "baseline": False,
    "favour": 0.0,
}


class Conditioned(Method):
    """A field that is None is chosen from the data."""

    own_token: ClassVar[bool] = False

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
    head: Literal["linear", "tanh", "gaussian"] = "tanh"
    """How continuous actions are fitted."""
    dropout: Share = 0.0
    """Dropout rate on embeddings, attention and residual branches."""
    input_noise: NonNegative | None = None
    """Noise added to observations in training, in standard deviations."""
    batch_size: PositiveInt | None = None
    """Windows in an update."""
    muon: bool = True
    """Train the backbone's matrices with Muon. All else, or everything, trains with AdamW."""
    learning_rate: Positive = 5e-3
    """At its peak."""
    weight_decay: NonNegative | None = None
    """Decoupled, on matrices only."""
    warmup: Share = 0.02
    """Share of the budget over which the learning rate rises."""
    anneal: bool = True
    """Lower the learning rate to zero over the rest of the budget."""
    max_gradient_norm: Positive | None = None
    """Clip gradients to this norm. None leaves them as they are."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width and self.width % self.heads:
            raise SeqrlError(f"heads ({self.heads}) must divide width ({self.width}).")
        return self

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        if task is not None and task not in KNOWN_TASKS:
            raise SeqrlError(
                f"The paper has no task '{task}'. Choose from {', '.join(KNOWN_TASKS)}."
            )
        return cls(**PAPER)

    @property
    def tokens_per_step(self) -> int:
        return 1 + self.own_token + self.action_tokens

    def fitted_to(self, data: Dataset) -> Self:
        return self.replace(**recipe(self, data))

    def chosen(self, field: str) -> Any:
        """A field that `fitted_to` has filled in."""
        if (value := getattr(self, field)) is None:
            raise SeqrlError(f"{field} is not set. Call fitted_to(data) before build(task).")
        return value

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


class ReturnConditioned(Conditioned):
    return_encoding: Literal["rate", "total"] | None = None
    """Show the return still to come as it is, or divided by the steps that are left."""
    saturate: bool = True
    """Compress returns beyond the data's range, so that a wild target cannot derail the policy."""
    return_noise: NonNegative | None = None
    """Noise added to the return in training, where the data's range is 4."""
    discount: Annotated[float, Field(gt=0, le=1)] = 1.0
    """γ in R = r + γ R'. Targets stay undiscounted totals."""
    baseline: bool | None = None
    """Take off the part of the return that the observation predicts, such as mild weather."""
    favour: Annotated[float, Field(ge=0, le=50)] = 5.0
    """How strongly to prefer the better part of the data when sampling. 0 draws all alike."""
    lookahead: PositiveInt = 50
    """In a task that never ends, the steps over which rewards are averaged."""
    target_return: FiniteFloat | None = None
    """The policy's default target, instead of the best return in the data."""

    @classmethod
    def paper(cls, task: str | None = None) -> Self:
        shared, target = super().paper(task), KNOWN_TASKS[task].paper_target if task else None
        return shared.replace(**PAPER_RETURN, target_return=target)

    def fitted_to(self, data: Dataset) -> Self:
        if data.rewards is None:
            raise SeqrlError(
                f"{self.name} learns from rewards, and this data has none. Add them, or use a "
                "method that needs none: bc."
            )
        if data.continuing and (self.target_return is not None or self.discount < 1):
            raise SeqrlError(
                "A task that never ends has no total return. Leave out target_return and "
                "discount; lookahead sets how far ahead rewards count."
            )
        return super().fitted_to(data)

    def default_target(self) -> float | None:
        return self.target_return

    def build_condition(self, task: Task, feature_size: int) -> Condition:
        if task.continuing:
            return RewardAhead(self, feature_size)
        return Return(self, task, feature_size)
