"""The settings that several families share, and how a method is composed of groups of them.

A group is a record of plain values that inherits from no other group. A method lists its groups as
its bases, so its fields stay flat. Any of those classes may define two hooks, and all are run:

    from_data(data)     refuses data that it cannot use, and gives a rule for each field left None
    needs(datasets)     gives each of its fields that has an effect only under some condition
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal, Self, TypeVar

from pydantic import PositiveInt, model_validator
from torch import Tensor
from torch.optim import Optimizer

from seqrl.data.dataset import Dataset
from seqrl.data.known_tasks import check_known
from seqrl.data.sizes import check_features
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.methods import recipe
from seqrl.methods.contract import Method, Model, Trainable, TrainingSetup
from seqrl.methods.multitask import MultiTask
from seqrl.nn.backbones import MIXERS, Shape, Stack
from seqrl.nn.optimizers import optimizers, warm_up
from seqrl.records import NonNegative, Positive, Record, Share

BackboneName = Literal[*MIXERS]  # type: ignore[valid-type]
Group = TypeVar("Group", bound=Record)
Rules = dict[str, Callable[[], Any]]
Needs = Iterator[tuple[str, str, bool]]  # fields, what they need, and whether they have it

WITHOUT_REWARDS = "Add them, or use a method that needs none: bc, goal or gdt."

# Adam at a constant rate with no regulariser, as in the papers that use no transformer.
PLAIN: dict[str, Any] = {
    "muon": False,
    "warmup": 0.0,
    "anneal": False,
    "weight_decay": 0.0,
    "input_noise": 0.0,
}


class Optimization(Record):
    input_noise: NonNegative | None = None
    """Input noise is added to observations in training, in standard deviations."""
    batch_size: PositiveInt | None = None
    """The batch size counts the windows or plans in an update."""
    muon: bool = True
    """Muon trains the hidden matrices. All else, or everything, trains with AdamW."""
    learning_rate: Positive = 5e-3
    """The learning rate has this value at its peak."""
    weight_decay: NonNegative | None = None
    """Weight decay is decoupled, and applies to matrices only."""
    warmup: Share = 0.02
    """Warm-up raises the learning rate over this share of the budget."""
    anneal: bool = True
    """Annealing lowers the learning rate to zero over the rest of the budget."""
    max_gradient_norm: Positive | None = None
    """Gradient clipping limits the norm to this. None leaves gradients as they are."""


class Blocks(Record):
    backbone: BackboneName = "convolution"
    """The backbone mixes the steps over time. All but full attention act at a constant cost."""
    width: PositiveInt | None = None
    """The model width is the size of each token."""
    layers: PositiveInt = 2
    """The depth is the number of blocks in the backbone."""
    heads: PositiveInt = 1
    """Attention heads must divide the width."""
    expansion: PositiveInt = 2
    """The MLP ratio is the width of each block's hidden layer, as a multiple of the width."""
    activation: Literal["relu", "gelu"] = "relu"
    """The activation function follows each block's hidden layer."""
    dropout: Share = 0.0
    """The dropout rate applies to embeddings, attention and residual branches."""

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width and self.width % self.heads:
            raise SeqrlError(f"heads ({self.heads}) must divide width ({self.width}).")
        return self

    @property
    def reads_heads(self) -> bool:
        return self.backbone not in ("convolution", "state-space")

    def build_stack(self, span: int, tokens_per_step: int, norm_eps: float = 1e-5) -> Stack:
        shared = self.model_dump(include={*Blocks.model_fields} - {"backbone"})
        shape = Shape(**shared, span=span, tokens_per_step=tokens_per_step, norm_eps=norm_eps)
        return Stack(shape, MIXERS[self.backbone])


class Trained(Optimization, Method):
    """The base of the built-in methods. A field that is None is chosen from the data.

    `model_fields_set` holds what the user set. Saved settings and presets give every field, so
    nothing in them counts as set, and they are never refused.
    """

    def model_post_init(self, context: Any) -> None:
        if len(self.model_fields_set) == len(type(self).model_fields):
            self.model_fields_set.clear()

    def replace(self, **changes: Any) -> Self:
        method = super().replace(**changes)
        method.model_fields_set.update(self.model_fields_set, changes)
        return method

    update_factor: ClassVar[int] = 15  # on the root of the data's steps

    @classmethod
    def as_preset(cls, task: str | None, *parts: Mapping[str, Any], **fields: Any) -> Self:
        check_known(task)
        return cls.merged(dict(cls()), *parts, **fields)

    def values_of(self, kind: type[Group]) -> Group:
        """The values of one group, apart from the method."""
        return kind(**{field: getattr(self, field) for field in kind.model_fields})

    def unused_fields(self, datasets: Sequence[Dataset]) -> dict[str, str]:
        needs = (need for own in self._hooks("needs", datasets) for need in own)
        return {x: what for fields, what, met in needs if not met for x in fields.split()}

    def fitted_to(self, data: Dataset) -> Self:
        rules = [rule for own in self._hooks("from_data", data) for rule in own.items()]
        check_features(data)
        values = dict(self) | {x: rule() for x, rule in rules if getattr(self, x) is None}
        size = self.batch_size or recipe.batch_size(data, *type(self)(**values).window_shape)
        return self.merged(values, batch_size=size)

    def from_data(self, data: Dataset) -> Rules:
        return {
            "updates": partial(recipe.updates, data, self.update_factor),
            "input_noise": partial(recipe.input_noise, data),
            "weight_decay": partial(recipe.weight_decay, data),
        }

    @property
    def window_shape(self) -> tuple[int, int]:
        """The steps in one item of a batch, and the frames of an image in each."""
        return 1, 1

    def build_all(self, tasks: Sequence[Task]) -> tuple[Trainable, list[Model]]:
        if len(tasks) == 1:
            return super().build_all(tasks)
        models = {task.name: self.replace(**task.settings).build(task) for task in tasks}
        return MultiTask(models, self.training_setup), list(models.values())

    def chosen(self, field: str) -> Any:
        """A field that `fitted_to` has filled in."""
        if (value := getattr(self, field)) is None:
            raise SeqrlError(f"{field} is not set. Call fitted_to(data) before build(task).")
        return value

    def check_rewards(self, data: Dataset, remedy: str = WITHOUT_REWARDS) -> None:
        if data.rewards is None:
            raise SeqrlError(f"{self.name} learns from rewards, and this data has none. {remedy}")

    def build_optimizers(self, weights: Iterable[Tensor], hidden: list[Tensor]) -> list[Optimizer]:
        decay = self.chosen("weight_decay")
        return optimizers(weights, hidden if self.muon else [], self.learning_rate, decay)

    def rate_factor(self, spent: float) -> float:
        return warm_up(self.warmup, self.anneal, spent)

    @property
    def training_setup(self) -> TrainingSetup:
        size, noise, most = self.chosen("batch_size"), self.input_noise, self.max_gradient_norm
        return TrainingSetup(size, noise or 0.0, self.build_optimizers, self.rate_factor, most)

    def _hooks(self, name: str, given: Any) -> list[Any]:
        return [vars(kind)[name](self, given) for kind in type(self).__mro__ if name in vars(kind)]


def may_have(datasets: Sequence[Dataset], test: Callable[[Dataset], Any]) -> bool:
    """Whether any of the `datasets` passes the `test`, or the data is not known yet."""
    return not datasets or any(map(test, datasets))
