"""The settings of optimisation, which every built-in method has."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Self

from pydantic import PositiveInt
from torch import Tensor
from torch.optim import Optimizer

from seqrl.data.dataset import Dataset
from seqrl.data.sizes import check_features
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.methods.contract import Method, Model, Phase, Trainable
from seqrl.methods.multitask import MultiTask
from seqrl.methods.recipe import recipe
from seqrl.nn.optimizers import optimizers, warm_up
from seqrl.records import NonNegative, Positive, Share

WITHOUT_REWARDS = "Add them, or use a method that needs none: bc, goal or gdt."

# Adam at a constant rate with no regulariser, as in the papers that use no transformer.
PLAIN: dict[str, Any] = {
    "muon": False,
    "warmup": 0.0,
    "anneal": False,
    "weight_decay": 0.0,
    "input_noise": 0.0,
}


class Trained(Method):
    """A field that is None is chosen from the data."""

    input_noise: NonNegative | None = None
    """Noise added to observations in training, in standard deviations."""
    batch_size: PositiveInt | None = None
    """Windows or plans in an update."""
    muon: bool = True
    """Train the hidden matrices with Muon. All else, or everything, trains with AdamW."""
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

    def fitted_to(self, data: Dataset) -> Self:
        check_features(data)
        return self.replace(**recipe(self, data))

    def build_all(self, tasks: Sequence[Task]) -> tuple[Trainable, list[Model]]:
        if len(tasks) == 1:
            return super().build_all(tasks)
        joint = MultiTask(self, tasks)
        return joint, joint.models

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

    def phase(
        self, loss: Callable[[Any], Any], weights: Iterable[Tensor], hidden: list[Tensor]
    ) -> Phase:
        schedule = partial(warm_up, self.warmup, self.anneal)
        return Phase(loss, self.build_optimizers(weights, hidden), schedule, self.max_gradient_norm)
