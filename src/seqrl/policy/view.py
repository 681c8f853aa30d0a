"""One task of a stored policy: what it accepts, and how its step is run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal, Self

from seqrl.data.dataset import Dataset
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.policy.artifact import Artifact
from seqrl.policy.commands import Commands, commands_for
from seqrl.policy.graph_cache import declared
from seqrl.policy.request import Request
from seqrl.policy.runtimes import OnnxRuntime, Runtime
from seqrl.policy.storage import PolicyConfig

if TYPE_CHECKING:
    from seqrl.methods.contract import Model


@dataclass(frozen=True, eq=False, repr=False)
class TaskView:
    """A view never changes. Every variant of one is made by `dataclasses.replace`."""

    artifact: Artifact
    task_index: int | None = None
    runtime: Literal["onnx", "torch"] = "onnx"
    prompt: Dataset | None = None
    """A model that takes prompts begins each episode with the last steps of this one."""

    @property
    def config(self) -> PolicyConfig:
        return self.artifact.config

    @property
    def tasks(self) -> list[str]:
        """These are the names that `task=` takes."""
        return [task.name for task in self.config.tasks]

    @property
    def has_task(self) -> bool:
        """This is true if there is only one task, or one has been chosen."""
        return self.task_index is not None or len(self.config.tasks) == 1

    @property
    def task(self) -> Task:
        return self.config.tasks[self._index]

    @property
    def _index(self) -> int:
        if not self.has_task:
            raise SeqrlError(
                f"This policy has several tasks: {', '.join(self.tasks)}. Choose one with --task "
                "(task=)."
            )
        return self.task_index or 0

    def for_task(self, name: str | None) -> Self:
        """Return the same policy, with the task of this name or environment id chosen."""
        if name is None:
            return self
        wanted, tasks = str(name).strip().casefold(), list(enumerate(self.config.tasks))
        found = [i for i, task in tasks if task.name.casefold() == wanted]
        found = found or [i for i, task in tasks if (task.env_id or "").casefold() == wanted]
        if len(found) != 1:
            raise SeqrlError(f"There is no one task '{name}'. Choose from {', '.join(self.tasks)}.")
        same = self.has_task and found[0] == self._index
        return self if same else replace(self, task_index=found[0], prompt=None)

    def with_runtime(self, runtime: Literal["onnx", "torch"]) -> Self:
        """Return the same policy on another runtime. Torch spares the conversion to ONNX."""
        if runtime not in ("onnx", "torch"):
            raise SeqrlError(f"The runtime is {runtime!r:.80}. Choose 'onnx' or 'torch'.")
        return replace(self, runtime=runtime)

    @cached_property
    def model(self) -> "Model":
        """This is the PyTorch module, on the CPU."""
        model = self.artifact.models[self._index]
        return model if self.prompt is None else model.prompted(self.prompt) or model

    @property
    def graph(self) -> bytes | None:
        """This is the model's step in ONNX, or None if the policy acts through PyTorch."""
        prompted = self.prompt is not None and self.model is not self.artifact.models[self._index]
        return None if prompted or self.runtime == "torch" else self.artifact.graph(self._index)

    @cached_property
    def accepts(self) -> frozenset[str]:
        """These are the names of the inputs that it reads, which `Model.inputs` explains."""
        graph = self.artifact.cached_graph(self._index)
        return frozenset(declared(graph)["inputs"] if graph else self.model.inputs(1))

    def commands(self, request: Request, step_cap: int | None = None) -> Commands:
        """Check `request`, and return the inputs that express it."""
        goals = None
        if request.demonstration is not None:
            from seqrl.policy.demonstration import read_demonstration

            if request.goal is not None:
                raise SeqrlError("Both a goal and a demonstration are given. Choose one.")
            goals = self.model.goals(read_demonstration(request.demonstration, self.task))
        return commands_for(request, self.task, self.accepts, step_cap, goals)

    def runtime_factory(self) -> Callable[[int], Runtime]:
        """Return a function from a batch size to a runtime, which another process can be sent."""
        if self.graph is not None:
            return partial(OnnxRuntime, self.graph)
        from seqrl.policy.graphs import TorchRuntime

        return partial(TorchRuntime, self.model)
