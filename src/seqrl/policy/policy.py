"""A trained policy."""

import hashlib
import os
from collections.abc import Callable, Iterable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.methods import method_loader
from seqrl.policy import storage
from seqrl.policy.actor import Actor, Request
from seqrl.policy.steppers import OnnxStepper, Stepper
from seqrl.policy.storage import PolicyConfig

if TYPE_CHECKING:
    from seqrl.methods.contract import Method, Model


class Policy:
    """Weights, and all else that acting needs. Get one from `train` or `load_policy`."""

    def __init__(
        self,
        config: PolicyConfig,
        weights: bytes,
        load_method: Callable[[], "type[Method]"],
        folder: Path | None = None,
    ) -> None:
        self.config, self._weights, self._load_method = config, weights, load_method
        self._folder = folder

    @classmethod
    def of(cls, method: "Method", task: Task, model: "Model", provenance: dict[str, Any]) -> Self:
        import safetensors.torch

        tensors = {name: x.detach().cpu().contiguous() for name, x in model.state_dict().items()}
        weights = safetensors.torch.save(tensors)
        config = PolicyConfig(
            method=method.name,
            settings=method.model_dump(mode="json"),
            provenance=provenance,
            weights_sha256=hashlib.sha256(weights).hexdigest(),
            tasks=[task],
        )
        return cls(config, weights, partial(type, method))

    @property
    def task(self) -> Task:
        return self.config.tasks[0]

    @cached_property
    def method(self) -> "Method":
        """The settings that it was trained with, those chosen from the data included."""
        return self._load_method()(**self.config.settings)

    @cached_property
    def model(self) -> "Model":
        """The PyTorch module, on the CPU."""
        import safetensors.torch
        import torch

        with torch.random.fork_rng([]):
            model = self.method.build(self.task)
        try:
            model.load_state_dict(safetensors.torch.load(self._weights))
        except RuntimeError as error:
            raise SeqrlError(
                f"The weights do not fit the settings in {storage.CONFIG}. Restore it. {error}"
            ) from None
        return model.eval().requires_grad_(False)

    @cached_property
    def graph(self) -> bytes | None:
        """The model's step function in ONNX, or None for a method that does not export."""
        if self._folder and (graph := storage.read_graph(self._folder, self.config)):
            return graph
        if not self.model.exports:
            return None
        from seqrl.policy.graphs import acting_graph

        graph = acting_graph(self.model)
        if self._folder:
            storage.cache_graph(self._folder, self.config, graph)
        return graph

    def stepper_factory(self) -> Callable[[int], Stepper]:
        """From a batch size to a stepper. It can be sent to another process if the method exports."""
        if self.graph is not None:
            return partial(OnnxStepper, self.graph)
        from seqrl.policy.graphs import TorchStepper

        return partial(TorchStepper, self.model)

    def actor(
        self,
        target_return: float | None = None,
        *,
        target_reward: float | None = None,
        horizon: int | None = None,
        seed: int | None = None,
    ) -> Actor:
        """Something that acts, one step at a time.

        Args:
            target_return: The episode's total reward to aim for, in raw units. By default the
                policy aims for the best that its data supports.
            target_reward: For a task that never ends, the reward per step to aim for.
            horizon: The steps that an episode may last, if not as in training.
            seed: For a method that acts at random.
        """
        request = Request(target_return=target_return, target_reward=target_reward, horizon=horizon)
        return Actor(self.task, self.stepper_factory()(1), request, seed)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the policy to `folder`, which must not hold another one unless `overwrite`."""
        folder = Path(folder).expanduser()
        if folder.exists() and not folder.is_dir():
            raise SeqrlError(f"{folder} is a file. Name a folder for the policy.")
        storage.check_replaceable(folder)
        stored = storage.read_own_json(folder / storage.CONFIG)
        if stored and not overwrite and PolicyConfig(**stored) != self.config:
            raise SeqrlError(
                f"{folder} already holds another policy. Choose another folder, or replace it with "
                "--overwrite (overwrite=True)."
            )
        storage.write_policy(folder, self.config, self._weights)
        if self.graph is not None:
            storage.cache_graph(folder, self.config, self.graph)

    def __repr__(self) -> str:
        return f"Policy({self.config.method}: {self.task.observation_space} -> {self.task.action_space})"


def load_policy(
    folder: str | os.PathLike[str], *, methods: Iterable["type[Method]"] = ()
) -> Policy:
    """Open a saved policy or a finished run. `methods` are classes of your own that it may name."""
    folder = Path(folder).expanduser().absolute()
    config, weights = storage.read_policy(folder)
    return Policy(config, weights, method_loader(config.method, methods), folder)
