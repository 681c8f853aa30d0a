"""One set of weights for several tasks."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from seqrl.data.task import Task
from seqrl.methods.contract import Model, Phase, Tensors, Trainable

if TYPE_CHECKING:
    from seqrl.methods.training_settings import Trained


class Joint(Trainable):
    """A model for each task, which all hold the very same `shared_parts`.

    Every update takes an equal batch from each task, so a small dataset counts as a large one does.
    """

    def __init__(self, settings: "Trained", tasks: Sequence[Task]) -> None:
        super().__init__()
        self.settings, self.names = settings, [task.name for task in tasks]
        self.models: list[Model] = [settings.replace(**x.settings).build(x) for x in tasks]
        shared: dict[str, nn.Module] = {}
        for model in self.models:
            for kind, path in model.shared_parts():
                model.set_submodule(path, shared.setdefault(kind, model.get_submodule(path)))
        self.tasks = nn.ModuleList(self.models)

    def sample(self) -> list[Any]:
        return [model.sample() for model in self.models]

    def phases(self) -> list[Phase]:
        """The models' first phases become one. Any others, such as a critic's, stay apart."""
        firsts, others = zip(
            *((x[0], x[1:]) for x in (m.phases() for m in self.models)), strict=True
        )

        def loss(batches: list[Any]) -> tuple[Tensor, Tensors]:
            losses = [phase.loss(batch)[0] for phase, batch in zip(firsts, batches, strict=True)]
            named = {f"loss/{name}": x for name, x in zip(self.names, losses, strict=True)}
            return torch.stack(losses).mean(), named

        weights = dict.fromkeys(x for phase in firsts for x in phase.parameters)
        hidden = [x for x in self.models[0].get_submodule("backbone").parameters() if x.dim() == 2]
        return [self.settings.phase(loss, weights, [*hidden]), *(x for own in others for x in own)]
