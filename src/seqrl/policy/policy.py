"""A trained policy, with the verbs that a user calls on it."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Self, overload

from seqrl.data.dataset import Dataset
from seqrl.data.task import Task
from seqrl.errors import SeqrlError
from seqrl.files import check_output_file, user_path
from seqrl.methods import method_loader
from seqrl.policy import graph_cache, hub, storage
from seqrl.policy.actor import Actor
from seqrl.policy.artifact import Artifact
from seqrl.policy.batch import BatchActor, slot_commands
from seqrl.policy.options import ExportOptions
from seqrl.policy.request import Aims, Request
from seqrl.policy.storage import PolicyConfig
from seqrl.policy.unfinished import read_latest
from seqrl.policy.view import TaskView
from seqrl.records import keywords_of

if TYPE_CHECKING:
    from seqrl.methods.contract import Method, Trainable


class ExportKeywords(ExportOptions, Request): ...


class Policy(TaskView):
    """A policy holds weights and all else that acting needs. Get one from `train` or
    `load_policy`."""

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
        return cls(Artifact(config, weights, partial(type, method)))

    @property
    def method(self) -> "Method":
        """These are the settings that it was trained with, those chosen from the data included."""
        return self.artifact.method

    @property
    def folder(self) -> Path | None:
        """It was loaded from this folder, and has not been changed since."""
        return self.artifact.folder

    @property
    def paths(self) -> list[Path]:
        """No command may replace these files of the run that it was loaded from."""
        patterns = ("*.json", "*.jsonl", "*.safetensors", storage.GRAPHS)
        origin = self.artifact.origin
        return [path for x in patterns for path in origin.glob(x)] if origin else []

    def choose(self, task: str | None, prompt: Dataset | None) -> Self:
        """Return the same policy with `task` chosen, or else the one that `prompt` shows."""
        if prompt is None:
            return self.for_task(task)
        from seqrl.policy.prompting import prompted

        return prompted(self.for_task(task), prompt)

    def with_config(self, config: PolicyConfig) -> Self:
        return replace(self, artifact=replace(self.artifact, config=config, folder=None))

    def with_settings(self, **changes: Any) -> Self:
        """Return the same weights with other settings, of those that only acting reads."""
        method, allowed = self.method, self.method.acting_fields
        if fixed := [name for name in changes if name not in allowed]:
            raise SeqrlError(
                f"{', '.join(fixed)} cannot change after training. Of {method.name}'s settings, "
                f"{', '.join(allowed) or 'none'} can."
            )
        settings = method.replace(**changes).model_dump(mode="json")
        return self.with_config(self.config.replace(settings=settings))

    @overload
    def actor(self, target_return: Any = None, *, batch: int, **keywords: Any) -> BatchActor: ...

    @overload
    def actor(self, target_return: Any = None, *, batch: None = None, **keywords: Any) -> Actor: ...

    @keywords_of(Aims)
    def actor(
        self,
        target_return: Any = None,
        *,
        task: str | None = None,
        prompt: Dataset | None = None,
        seed: int | None = None,
        batch: int | None = None,
        autoreset: Any = None,
        **request: Any,
    ) -> Actor | BatchActor:
        """Return an actor, which acts one step at a time.

        Args:
            target_return: It aims for this total reward in an episode, in raw units. By default it
                aims for the best that its data supports.
            task: A policy of several tasks acts in the one of this name.
            prompt: Or it acts in the one that this episode shows, such as `data.episode(0)`.
            seed: This seeds the noise of a method that acts at random.
            batch: The actor serves this many environments at once. The target and the horizon
                may then be sequences, with an entry for each.
            autoreset: A vector environment has this `metadata["autoreset_mode"]`. The default is
                Gymnasium's, "next_step".
        """
        policy, request = self.choose(task, prompt), request | {"target_return": target_return}
        if batch is not None:
            return BatchActor(policy, slot_commands(policy, request, batch), seed, autoreset)
        if autoreset is not None:
            raise SeqrlError("autoreset is for a vector environment. Give its size as batch=N.")
        return Actor(policy, policy.commands(Request(**request)), seed)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the policy to `folder`, which must not hold another one unless `overwrite`."""
        folder = user_path(folder)
        storage.write_policy(folder, self.config, self.artifact.weights, overwrite, self.paths)
        if self.has_task and self.graph is not None:
            graph_cache.write_graph(folder, self.config, self._index, self.graph)

    @keywords_of(ExportKeywords)
    def export(self, path: str | os.PathLike[str], **keywords: Any) -> dict[str, Any]:
        """Write one ONNX file that acts in raw units, and return the description inside it.

        Args:
            path: The file is written here.
        """
        from seqrl.policy.export import export_onnx

        options = ExportKeywords(**keywords)
        path, policy = user_path(path), self.for_task(options.task)
        check_output_file(path, options.overwrite, paths_of(self, options.demonstration))
        return export_onnx(policy, path, options, options.rate_limit)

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
    """Open a saved policy, a run, or hf://USER/NAME on the Hugging Face Hub.

    A run that is unfinished gives the policy of its latest checkpoint, with a warning.
    `methods` are classes of your own that the policy may name.
    """
    policy = open_policy(folder, methods := tuple(methods))
    method_loader(policy.config.method, methods)  # refuses a name that is unknown
    return policy


def open_policy(folder: str | os.PathLike[str], methods: Sequence["type[Method]"]) -> Policy:
    """As `load_policy`, but the method's class is looked for only once it is needed."""
    local = hub.local_folder(folder, [storage.CONFIG, storage.WEIGHTS, storage.GRAPHS])
    config, weights = read_latest(local)
    loader = partial(_method_class, config.method, methods)
    # The folder of an unfinished run is the trainer's, so no graph is cached there.
    home = None if config.provenance.get("unfinished") else local
    return Policy(
        Artifact(config, weights, loader, home, local, str(folder).startswith(hub.PREFIX))
    )


def _method_class(name: str, methods: Sequence["type[Method]"]) -> "type[Method]":
    return method_loader(name, methods)()


def paths_of(*inputs: Any) -> list[Path]:
    """Return the files and folders behind those of `inputs` that are policies or datasets."""
    return [path for x in inputs if isinstance(x, Policy | Dataset) for path in x.paths]


def as_policy(policy: Policy | str | os.PathLike[str]) -> Policy:
    return policy if isinstance(policy, Policy) else load_policy(policy)
