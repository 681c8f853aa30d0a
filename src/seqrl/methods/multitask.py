"""One set of weights for several tasks."""

from collections import ChainMap
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from seqrl.methods.contract import Model, Phase, Tensors, Trainable, TrainingSetup
from seqrl.nn.optimizers import matrices


class MultiTask(Trainable):
    """A model for each task, which all hold the very same `shared_parts`.

    Every update takes an equal batch from each task, so a small dataset counts as a large one does.
    """

    def __init__(self, models: dict[str, Model], setup: TrainingSetup) -> None:
        super().__init__()
        self.setup, self.names, self.models = setup, list(models), list(models.values())
        shared: dict[str, nn.Module] = {}
        for model in self.models:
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
        return [self.setup.phase(loss, weights, hidden), *(x for own in each for x in own[1:])]


def _of_task(phase: Phase, index: int, name: str) -> Phase:
    def loss(batches: list[Any]) -> tuple[Tensor, Tensors]:
        value, metrics = phase.loss(batches[index])
        return value, {f"{metric}/{name}": x for metric, x in metrics.items()}

    return replace(phase, loss=loss)
