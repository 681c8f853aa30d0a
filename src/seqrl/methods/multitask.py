"""One set of weights for several tasks."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from seqrl.data.task import Task
from seqrl.methods.contract import Model, Phase, Tensors, Trainable
from seqrl.nn.optimizers import matrices

if TYPE_CHECKING:
    from seqrl.methods.training_settings import Trained


class MultiTask(Trainable):
    """A model for each task, which all hold the very same `shared_parts`.

    Every update takes an equal batch from each task, so a small dataset counts as a large one does.
    """

    def __init__(self, settings: "Trained", tasks: Sequence[Task]) -> None:
        super().__init__()
        self.settings, self.names = settings, [task.name for task in tasks]
        self.models: list[Model] = []
        shared: dict[str, nn.Module] = {}
        for task in tasks:
            self.models.append(model := settings.replace(**task.settings).build(task))
            for kind, path in model.shared_parts():
                model.set_submodule(path, shared.setdefault(kind, model.get_submodule(path)))
        self.tasks = nn.ModuleList(self.models)

    def sample(self) -> list[Any]:
        return [model.sample() for model in self.models]

    def phases(self) -> list[Phase]:
        """The models' first phases become one. Any others, such as a critic's, stay apart."""
        pairs = enumerate(zip(self.names, self.models, strict=True))
        each = [[_of_task(x, i, name) for x in model.phases()] for i, (name, model) in pairs]

        def loss(batches: list[Any]) -> tuple[Tensor, Tensors]:
            losses, metrics = zip(*(first.loss(batches) for first, *_ in each), strict=True)
            named = {f"loss/{name}": x for name, x in zip(self.names, losses, strict=True)}
            return torch.stack(losses).mean(), named | dict(ChainMap(*metrics))

        weights = dict.fromkeys(x for first, *_ in each for x in first.parameters)
        hidden = matrices(self.models[0].get_submodule("backbone"))
        return [self.settings.phase(loss, weights, hidden), *(x for own in each for x in own[1:])]


def _of_task(phase: Phase, index: int, name: str) -> Phase:
    def loss(batches: list[Any]) -> tuple[Tensor, Tensors]:
        value, metrics = phase.loss(batches[index])
        return value, {f"{metric}/{name}": x for metric, x in metrics.items()}

    return replace(phase, loss=loss)
