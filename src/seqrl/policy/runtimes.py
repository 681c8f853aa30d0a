"""Running a step function over and over, on arrays that stay in place."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import onnxruntime

from seqrl.policy.graph_cache import declared

NEXT = "next_"  # the output `next_x` is the input `x` of the following step
SLOWER_FUSIONS = ["SkipLayerNormFusion"]  # on a CPU it takes twice as long as its two parts
DTYPES = {"float": np.float32, "bool": np.bool_, "uint8": np.uint8, "int64": np.int64}


class Runtime(Protocol):
    """A runtime steps a batch of episodes."""

    inputs: dict[str, np.ndarray]
    """Each is [B, ...]. Write to them in place before a step."""
    always_reads_rewards: bool

    @property
    def state(self) -> dict[str, np.ndarray]:
        """The last step left this for the next, and it is valid until then."""

    def step(self) -> np.ndarray:
        """Return packed actions [B, A], which are valid until the next step."""

    def reset(self, slot: int) -> None:
        """Start a new episode in one slot of the batch."""


class OnnxRuntime:
    def __init__(self, graph: bytes, batch: int) -> None:
        self.always_reads_rewards = declared(graph)["always_reads_rewards"]
        options = onnxruntime.SessionOptions()
        # Steps last microseconds: waking a second thread costs more than it saves.
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        # With the batch size known, all arithmetic on shapes is folded away.
        options.add_free_dimension_override_by_name("batch", batch)
        self._session = onnxruntime.InferenceSession(
            graph, options, ["CPUExecutionProvider"], disabled_optimizers=SLOWER_FUSIONS
        )
        self.inputs, outputs = (
            _allocate(ports, batch)
            for ports in (self._session.get_inputs(), self._session.get_outputs())
        )
        self._action = outputs.pop("action")
        now = {name: self.inputs.pop(name) for name in [*self.inputs] if NEXT + name in outputs}
        then = {name: outputs[NEXT + name] for name in now}
        self._states = [*now.values(), *then.values()]
        # Two bindings take turns, each writing the state that the other reads.
        self._turns = [(self._bind(now, then), now), (self._bind(then, now), then)]

    @property
    def state(self) -> dict[str, np.ndarray]:
        return self._turns[0][1]

    def _bind(
        self, old: dict[str, np.ndarray], new: dict[str, np.ndarray]
    ) -> onnxruntime.IOBinding:
        binding, share = self._session.io_binding(), onnxruntime.OrtValue.ortvalue_from_numpy
        for name, array in (self.inputs | old).items():
            binding.bind_ortvalue_input(name, share(array))
        outputs = {"action": self._action} | {NEXT + name: x for name, x in new.items()}
        for name, array in outputs.items():
            binding.bind_ortvalue_output(name, share(array))
        return binding

    def step(self) -> np.ndarray:
        self._session.run_with_iobinding(self._turns[0][0])
        self._turns.reverse()
        return self._action

    def reset(self, slot: int) -> None:
        for state in self._states:
            state[slot] = 0


def _allocate(ports: Sequence[onnxruntime.NodeArg], batch: int) -> dict[str, np.ndarray]:
    return {
        port.name: np.zeros([batch, *port.shape[1:]], DTYPES[port.type[len("tensor(") : -1]])
        for port in ports
    }
