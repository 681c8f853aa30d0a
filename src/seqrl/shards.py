"""Each process's part of a batch, when several train one model.

All processes draw the random numbers of the whole batch from one seed, and keep their own rows. So
together they compute what one process would, and one checkpoint serves them all.
"""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor


def joined() -> bool:
    """Whether there is a process group. Some builds of torch cannot have one."""
    return dist.is_available() and dist.is_initialized()


def place() -> tuple[int, int]:
    """This process's rank, and how many there are."""
    return (dist.get_rank(), dist.get_world_size()) if joined() else (0, 1)


def own_count(total: int) -> int:
    return -(-total // place()[1])


def drawn(draw: Callable[[int], Tensor], count: int) -> Tensor:
    """This process's `count` rows of what `draw(rows)` gives for all."""
    rank, processes = place()
    return draw(count * processes)[rank * count : (rank + 1) * count]


def normal_like(x: Tensor) -> Tensor:
    return drawn(lambda rows: x.new_empty(rows, *x.shape[1:]).normal_(), len(x))


def uniform_like(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return drawn(lambda rows: x.new_empty(rows, *x.shape[1:], dtype=dtype).uniform_(), len(x))


def mean_of(x: Tensor) -> Tensor:
    """Over the processes."""
    if joined():
        dist.all_reduce(x := x.float() / dist.get_world_size())
    return x
