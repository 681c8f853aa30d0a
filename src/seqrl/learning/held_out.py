"""The training loss on episodes that training never saw, for any method."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from seqrl.data.dataset import Dataset
from seqrl.data.task import Task
from seqrl.methods.contract import Method
from seqrl.shards import mean_of
from seqrl.training.hardware import training_on
from seqrl.training.loop import Trainer

BATCHES = 8


class HeldOutLoss:
    """A second model samples the held-out data, and borrows the weights of the one in training."""

    def __init__(
        self, trainer: Trainer, method: Method, tasks: Sequence[Task], data: Mapping[str, Dataset]
    ) -> None:
        self.trainer = trainer
        with training_on(trainer.device, seed=0):
            self.whole, models = method.build_all(tasks)
            self.whole.to(trainer.device).load_state_dict(trainer.model.state_dict())
            self.models = {x.name: m for x, m in zip(tasks, models, strict=True) if x.name in data}
            # `prepare` also fits scales and bins, but the labels must be in those of training.
            with _ReadOnly(self.whole):
                for name, model in self.models.items():
                    model.prepare(data[name])
        self.whole.eval()
        self.prepared = [(x, x.clone()) for x in self.whole.buffers()]

    def __call__(self) -> dict[str, float]:
        """By task. Every call draws the same batches, so only the weights move the figure."""
        for buffer, prepared in self.prepared:  # such as a recurrent model's place in its episodes
            buffer.copy_(prepared)
        self.whole.load_state_dict(self.trainer.model.state_dict())
        means = {}
        with training_on(self.trainer.device, seed=0):
            for name, model in self.models.items():
                loss = model.phases()[0].loss
                losses = [loss(model.sample())[0].detach() for _ in range(BATCHES)]
                means[name] = float(mean_of(torch.stack(losses).mean()))
        return means


class _ReadOnly(TorchFunctionMode):
    """Skips every write to a model's saved tensors, or to a view of one."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.storages = {x.untyped_storage().data_ptr() for x in model.state_dict().values()}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, target = func.__name__, args[0] if args else None
        writes = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
        storage = target.untyped_storage() if writes and isinstance(target, Tensor) else None
        if storage and storage.data_ptr() in self.storages:
            return target
        return func(*args, **kwargs or {})
