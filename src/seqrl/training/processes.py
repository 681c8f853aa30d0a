"""One run on several processes, as torchrun starts them. Without it, all of this does nothing."""

import atexit
import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from seqrl.errors import SeqrlError
from seqrl.methods.contract import Phase, Tensors
from seqrl.shards import joined


def count() -> int:
    if joined():
        return dist.get_world_size()
    return int(os.environ.get("WORLD_SIZE", 1)) if "MASTER_ADDR" in os.environ else 1


def is_first() -> bool:
    """Whether this process writes the run's files."""
    return dist.get_rank() == 0 if joined() else count() == 1 or os.environ["RANK"] == "0"


def join() -> None:
    if count() > 1 and not joined():
        if not dist.is_available():
            raise SeqrlError(
                "This build of torch trains in one process. Start it without torchrun."
            )
        dist.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
        atexit.register(dist.destroy_process_group)
    if joined() and dist.get_backend() == "nccl":
        raise SeqrlError("The process group must reach the CPU too: use 'cpu:gloo,cuda:nccl'.")


def check_alone(work: str) -> None:
    if count() > 1:
        raise SeqrlError(f"{work} runs in one process. Start it without torchrun.")


def agreed(value: float) -> float:
    """The first process's. Clocks differ, and all must stop at the same update."""
    if not joined():
        return value
    dist.broadcast(tensor := torch.tensor(value, dtype=torch.float64), 0)
    return float(tensor)


def from_first(content: bytes) -> bytes:
    if not joined():
        return content
    size = int(agreed(len(content)))
    if not size:
        return b""
    dist.broadcast(torch.frombuffer(shared := bytearray(content or size), dtype=torch.uint8), 0)
    return bytes(shared)


def synchronised(phase: Phase) -> Callable[[Any], tuple[Tensor, Tensors]]:
    """The phase's loss, whose gradients DDP averages over the processes."""
    if not joined():
        return phase.loss

    class Loss(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.weights = nn.ParameterList(phase.parameters)

        def forward(self, batch: Callable[[], Any]) -> tuple[Tensor, Tensors]:
            return phase.loss(batch())

    wrapped = nn.parallel.DistributedDataParallel(Loss())
    return lambda batch: wrapped(lambda: batch)  # in a closure, so that DDP leaves it where it is
