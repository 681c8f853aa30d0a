"""A model's one step function, converted to ONNX or run as it is."""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from seqrl.methods.contract import Model, Tensors
from seqrl.policy.graph_cache import declaration
from seqrl.policy.runtimes import NEXT

if TYPE_CHECKING:
    import onnx

EXAMPLE_BATCH = 2  # a size of 1 would be taken for a constant
# The exporter swaps a model's weights for stand-ins, and patches torch itself, while it traces.
BUILDING = threading.RLock()

Step = Callable[[Tensors, Tensors], tuple[Tensors, Tensors]]


def acting_graph(model: Model) -> bytes:
    def step(state: Tensors, inputs: Tensors) -> tuple[Tensors, Tensors]:
        action, state = model.step(state, inputs)
        return {"action": action}, state

    inputs = model.inputs(EXAMPLE_BATCH)
    graph = to_onnx(model, step, model.initial_state(EXAMPLE_BATCH), inputs)
    graph.doc_string = declaration(
        inputs=[*inputs], always_reads_rewards=model.always_reads_rewards
    )
    return graph.SerializeToString()


def to_onnx(model: nn.Module, step: Step, state: Tensors, inputs: Tensors) -> "onnx.ModelProto":
    """Return a graph from `inputs` and `state` to the outputs of `step` and the next state."""
    examples = inputs | state

    class Flat(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, tensors: list[Tensor]) -> list[Tensor]:
            named = dict(zip(examples, tensors, strict=True))
            results, new = step({k: named[k] for k in state}, {k: named[k] for k in inputs})
            return [*results.values(), *(new[name] for name in state)]

    batch = torch.export.Dim("batch")
    with BUILDING, _quietly():
        outputs, _ = step(state, inputs)
        program = torch.onnx.export(
            Flat().eval(),
            (list(examples.values()),),
            input_names=list(examples),
            output_names=[*outputs, *(NEXT + name for name in state)],
            dynamic_shapes=([{0: batch}] * len(examples),),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with paths of the machine that exported
    return program.model_proto


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns about its own internals, which a user can do nothing about."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


class TorchRuntime:
    """It runs the step of a model as it is, with no conversion."""

    def __init__(self, model: Model, batch: int) -> None:
        self._model, self._state = model, model.initial_state(batch)
        self.always_reads_rewards = model.always_reads_rewards
        self.inputs = {name: x.numpy() for name, x in model.inputs(batch).items()}

    @property
    def state(self) -> dict[str, np.ndarray]:
        return {name: x.numpy() for name, x in self._state.items()}

    @torch.no_grad()
    def step(self) -> np.ndarray:
        inputs = {name: torch.tensor(array) for name, array in self.inputs.items()}
        action, self._state = self._model.step(self._state, inputs)
        return action.numpy().copy()

    def reset(self, slot: int) -> None:
        for state in self._state.values():
            state[slot] = 0
