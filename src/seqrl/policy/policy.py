"""A trained policy."""

import copy
import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Literal, Self

from seqrl.data.dataset import Dataset
from seqrl.data.spaces import Tree
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.files import check_not_input, check_output_file, making, read_own_json, user_path
from seqrl.methods import method_loader
from seqrl.policy import hub, storage
from seqrl.policy.actor import Actor
from seqrl.policy.request import Request
from seqrl.policy.runtimes import OnnxRuntime, Runtime
from seqrl.policy.storage import PolicyConfig

if TYPE_CHECKING:
    from seqrl.methods.contract import Method, Model, Trainable
    from seqrl.policy.export import RateLimit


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
        self.folder = folder
        """Where it was loaded from, if it was."""
        self._origin = folder  # unlike `folder`, it outlasts a change of settings
        self._downloaded = False
        self._chosen = 0 if len(config.tasks) == 1 else None
        self._views: dict[int, Policy] = {}
        self._models: list[Model] = []  # of all tasks, built once for all views

    @classmethod
    def of(
        cls, method: "Method", tasks: Sequence[Task], model: "Trainable", provenance: dict[str, Any]
    ) -> Self:
        from seqrl.policy.weights import save_weights

        weights = save_weights(model)
        config = PolicyConfig(
            method=method.name,
            settings=method.model_dump(mode="json"),
            provenance=provenance,
            weights_sha256=hashlib.sha256(weights).hexdigest(),
            tasks=tuple(tasks),
        )
        return cls(config, weights, partial(type, method))

    @property
    def paths(self) -> list[Path]:
        """The files of the run that it was loaded from, which no command may replace."""
        patterns = ("*.json", "*.jsonl", "*.safetensors", storage.GRAPHS)
        return [path for x in patterns for path in self._origin.glob(x)] if self._origin else []

    @property
    def tasks(self) -> list[str]:
        """The names that `task=` takes."""
        return [task.name for task in self.config.tasks]

    @property
    def task(self) -> Task:
        return self.config.tasks[self._index]

    @property
    def _index(self) -> int:
        if self._chosen is None:
            raise SeqrlError(
                f"This policy has several tasks: {', '.join(self.tasks)}. Choose one with --task "
                "(task=)."
            )
        return self._chosen

    @property
    def has_task(self) -> bool:
        """Whether it has only one task, or one has been chosen."""
        return self._chosen is not None

    def for_task(self, name: str | None) -> "Policy":
        """The same policy, with the task of this name or environment id chosen."""
        if name is None:
            return self
        wanted, tasks = str(name).strip().casefold(), list(enumerate(self.config.tasks))
        found = [i for i, task in tasks if task.name.casefold() == wanted]
        found = found or [i for i, task in tasks if (task.env_id or "").casefold() == wanted]
        if len(found) != 1:
            raise SeqrlError(f"There is no one task '{name}'. Choose from {', '.join(self.tasks)}.")
        if found[0] == self._chosen:
            return self
        if found[0] not in self._views:
            view = self._views[found[0]] = self.with_config(self.config)
            view.folder, view._downloaded = self.folder, self._downloaded
            view._chosen, view._models = found[0], self._models
        return self._views[found[0]]

    def choose(self, task: str | None, prompt: Dataset | None) -> "Policy":
        """The same policy with `task` chosen, or else the one that the episode `prompt` shows."""
        from seqrl.policy.prompting import prompted

        return self.for_task(task) if prompt is None else prompted(self.for_task(task), prompt)

    @cached_property
    def method(self) -> "Method":
        """The settings that it was trained with, those chosen from the data included."""
        return self._load_method()(**self.config.settings)

    @cached_property
    def model(self) -> "Model":
        """The PyTorch module, on the CPU."""
        import torch

        from seqrl.policy.graphs import BUILDING
        from seqrl.policy.weights import load_weights

        method = self.method
        with BUILDING, torch.random.fork_rng([]):
            if not self._models:
                whole, models = method.build_all(self.config.tasks)
                load_weights(whole.eval().requires_grad_(False), self._weights)
                self._models += models
        return self._models[self._index]

    @cached_property
    def graph(self) -> bytes | None:
        """The model's step function in ONNX, or None for a method that does not export."""
        if self.folder and (graph := storage.read_graph(self.folder, self.config, self._index)):
            return graph
        if not self.model.exports:
            return None
        from seqrl.policy.graphs import acting_graph

        graph = acting_graph(self.model)
        if self.folder and not self._downloaded:  # the Hub's client checks its cache
            storage.cache_graph(self.folder, self.config, self._index, graph)
        return graph

    def runtime_factory(self) -> Callable[[int], Runtime]:
        """From a batch size to a runtime. It can be sent to another process."""
        if self.graph is not None:
            return partial(OnnxRuntime, self.graph)
        from seqrl.policy.graphs import TorchRuntime

        return partial(TorchRuntime, self.model)

    def with_runtime(self, runtime: Literal["onnx", "torch"]) -> "Policy":
        """The same policy on another runtime. For a few episodes, torch spares the conversion."""
        policy = copy.copy(self)
        vars(policy).pop("graph", None)
        vars(policy).update({"graph": None} if runtime == "torch" else {})
        return policy

    @cached_property
    def accepts(self) -> frozenset[str]:
        """The names of the inputs that it reads, which `Model.inputs` explains."""
        return frozenset(self.runtime_factory()(1).inputs)

    def with_config(self, config: PolicyConfig) -> "Policy":
        policy = Policy(config, self._weights, self._load_method)
        policy._chosen, policy._origin = self._chosen, self._origin
        return policy

    def with_settings(self, **changes: Any) -> "Policy":
        """The same weights with other settings, of those that only acting reads."""
        method, allowed = self.method, self.method.acting_fields
        if fixed := [name for name in changes if name not in allowed]:
            raise SeqrlError(
                f"{', '.join(fixed)} cannot change after training. Of {method.name}'s settings, "
                f"{', '.join(allowed) or 'none'} can."
            )
        settings = method.replace(**changes).model_dump(mode="json")
        return self.with_config(self.config.replace(settings=settings))

    def request(self, demonstration: Any = None, **wishes: Any) -> Request:
        """The arguments of `actor`, checked. A demonstration becomes a goal for each step."""
        if demonstration is None:
            return Request(**wishes)
        if wishes.get("goal") is not None:
            raise SeqrlError("Both a goal and a demonstration are given. Choose one.")
        from seqrl.policy.demonstration import demonstrated

        episode = demonstrated(demonstration, self.task)
        return Request(**wishes, goal_rows=self.model.goals(episode))

    def actor(
        self,
        target_return: float | None = None,
        *,
        target_reward: float | None = None,
        horizon: int | None = None,
        goal: Tree = None,
        demonstration: Any = None,
        skills: Iterable[str] | str | None = None,
        task: str | None = None,
        prompt: Dataset | None = None,
        seed: int | None = None,
    ) -> Actor:
        """Something that acts, one step at a time.

        Args:
            target_return: The episode's total reward to aim for, in raw units. By default the
                policy aims for the best that its data supports.
            target_reward: For a task that never ends, the reward per step to aim for.
            horizon: The steps that an episode may last, if not as in training. For udrl, the steps
                that it is to last.
            goal: The state to reach, as values in order or a dict by name; by default, each
                observation's "desired_goal". For gdt, a histogram.
            demonstration: For gdt, an episode to imitate: `data.episode(i)`, or its observations.
            skills: For a decision diffuser that learned some, names such as ["fast", "not high"].
            task: For a policy of several tasks, the name of one.
            prompt: Or an episode of one, such as `data.episode(0)`.
            seed: For a method that acts at random.
        """
        policy = self.choose(task, prompt)
        targets = {"target_return": target_return, "target_reward": target_reward}
        request = policy.request(
            demonstration, **targets, horizon=horizon, goal=goal, skills=skills
        )
        runtime = policy.runtime_factory()(1)
        return Actor(policy.task, runtime, request.commands(policy.task, runtime.inputs), seed)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the policy to `folder`, which must not hold another one unless `overwrite`."""
        folder = user_path(folder)
        if folder.exists() and not folder.is_dir():
            raise SeqrlError(f"{folder} is a file. Name a folder for the policy.")
        storage.check_replaceable(folder)
        stored = read_own_json(folder / storage.CONFIG)
        if stored and not overwrite and PolicyConfig(**stored) != self.config:
            raise SeqrlError(
                f"{folder} already holds another policy. Choose another folder, or replace it with "
                "--overwrite (overwrite=True)."
            )
        if stored and self._is_variant_of(stored):
            check_not_input(folder / storage.CONFIG, self.paths)
        with making(folder):
            storage.write_policy(folder, self.config, self._weights)
        if self.has_task and self.graph is not None:
            storage.cache_graph(folder, self.config, self._index, self.graph)

    def _is_variant_of(self, stored: dict[str, Any]) -> bool:
        same_weights = stored.get("weights_sha256") == self.config.weights_sha256
        return same_weights and PolicyConfig(**stored) != self.config

    def export(
        self,
        path: str | os.PathLike[str],
        *,
        rate_limit: "RateLimit | None" = None,
        overwrite: bool = False,
        task: str | None = None,
        **wishes: Any,
    ) -> dict[str, Any]:
        """Write one ONNX file that acts in raw units, and return the description inside it.

        `wishes` are the targets, horizon, goal, demonstration and skills, as for `actor`.
        `rate_limit` is the most that a continuous action may change in a step: one number, one for
        each action, or a dict by name.
        """
        from seqrl.policy.export import export_onnx

        path, policy = user_path(path), self.for_task(task)
        check_output_file(path, overwrite, paths_of(self, wishes.get("demonstration")))
        if reason := policy.model.cannot_export:
            raise SeqrlError(
                f"{self.config.method} does not convert to ONNX: {reason}. Use policy.actor()."
            )
        return export_onnx(policy.model, policy.task, path, policy.request(**wishes), rate_limit)

    def push_to_hub(
        self, repository: str, *, private: bool = True, overwrite: bool = False
    ) -> None:
        """Upload to USER/NAME on the Hugging Face Hub, for `load_policy("hf://USER/NAME")`."""
        with TemporaryDirectory() as folder:
            self.save(folder)
            hub.upload(Path(folder), repository, private, overwrite)

    def __repr__(self) -> str:
        if not self.has_task:
            return f"Policy({self.config.method}: {', '.join(self.tasks)})"
        task = self.task
        return f"Policy({self.config.method}: {task.observation_space} -> {task.action_space})"


def load_policy(
    folder: str | os.PathLike[str], *, methods: Iterable["type[Method]"] = ()
) -> Policy:
    """Open a saved policy, a finished run, or hf://USER/NAME on the Hugging Face Hub.

    `methods` are classes of your own that the policy may name.
    """
    local = hub.local_folder(folder, [storage.CONFIG, storage.WEIGHTS, storage.GRAPHS])
    config, weights = storage.read_policy(local)
    policy = Policy(config, weights, method_loader(config.method, methods), local)
    policy._downloaded = str(folder).startswith(hub.PREFIX)
    return policy


def paths_of(*inputs: Any) -> list[Path]:
    """The files and folders behind those of `inputs` that are policies or datasets."""
    return [path for x in inputs if isinstance(x, Policy | Dataset) for path in x.paths]


def as_policy(policy: Policy | str | os.PathLike[str]) -> Policy:
    return policy if isinstance(policy, Policy) else load_policy(policy)
