"""A policy as it is stored, with the models and graphs that are built from it on first use."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from seqrl.policy import graph_cache
from seqrl.policy.storage import PolicyConfig

if TYPE_CHECKING:
    from seqrl.methods.contract import Method, Model


@dataclass(eq=False, repr=False)
class Artifact:
    """Every view of a policy shares one, so nothing is built twice."""

    config: PolicyConfig
    weights: bytes
    load_method: Callable[[], "type[Method]"]
    folder: Path | None = None
    """This folder holds just this policy, and may hold its graphs."""
    origin: Path | None = None
    """It was loaded from here, perhaps with other settings."""
    downloaded: bool = False
    _graphs: dict[int, bytes | None] = field(init=False, default_factory=dict)

    @cached_property
    def method(self) -> "Method":
        return self.load_method()(**self.config.settings)

    @cached_property
    def models(self) -> list["Model"]:
        """There is one for each task."""
        import torch

        from seqrl.policy.graphs import BUILDING
        from seqrl.policy.weights import load_weights

        with BUILDING, torch.random.fork_rng([]):
            whole, models = self.method.build_all(self.config.tasks)
            load_weights(whole.eval().requires_grad_(False), self.weights)
        return models

    def cached_graph(self, task: int) -> bytes | None:
        if task not in self._graphs and self.folder:
            self._graphs[task] = graph_cache.read_graph(self.folder, self.config, task)
        return self._graphs.get(task)

    def graph(self, task: int) -> bytes | None:
        if self.cached_graph(task) is None and self.models[task].exports:
            from seqrl.policy.graphs import acting_graph

            self._graphs[task] = graph = acting_graph(self.models[task])
            if self.folder and not self.downloaded:  # the Hub's client checks its cache
                graph_cache.write_graph(self.folder, self.config, task, graph)
        return self._graphs.get(task)
