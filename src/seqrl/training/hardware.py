"""Choosing a device, and setting the process up to train quickly on it."""

import ctypes
import os
import platform
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import loky
import torch

from seqrl.errors import SeqrlError, explaining_hardware
from seqrl.training import processes

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
EAGER_UPDATES = 3
# A size that is too large even to ask for fails before any allocation, under several types.
TOO_LARGE = re.compile("(calculation|multiplication) overflow|unpacking long|int too large")


@explaining_hardware()
def choose_device(name: str | None) -> torch.device:
    kind, _, index = str(name or ("cuda" if torch.cuda.is_available() else "cpu")).partition(":")
    if kind == "cuda" and processes.count() > 1:
        index = os.environ.get("LOCAL_RANK", "0")
        if int(index) >= (gpus := torch.cuda.device_count()):
            raise SeqrlError(
                f"There are {gpus} GPUs here. Lower --nproc-per-node, or use --device cpu."
            )
    if kind == "cpu":
        return torch.device("cpu")
    if kind != "cuda" or not (index or "0").isdecimal():
        raise SeqrlError(f"There is no device '{name}'. Choose cpu, cuda or cuda:N.")
    if int(index or 0) >= torch.cuda.device_count():
        raise SeqrlError(f"torch finds no GPU '{name}' on this machine. Use --device cpu.")
    return torch.device("cuda", int(index or torch.cuda.current_device()))


@contextmanager
def training_on(device: torch.device, seed: int) -> Iterator[None]:
    """Seed torch and fit its threads to the usable cores; restore both afterwards."""
    threads, gpus = torch.get_num_threads(), [device] if device.type == "cuda" else []
    torch.set_num_threads(min(threads, loky.cpu_count()))
    seed %= 2**64  # all that torch takes
    _keep_freed_memory()
    try:
        with (
            explaining_hardware(),
            torch.random.fork_rng(gpus),
            torch.cuda.device(device if gpus else -1),
        ):
            torch.default_generator.manual_seed(seed)
            if gpus:
                torch.cuda.manual_seed(seed)
            with torch.enable_grad():
                yield
    except (RuntimeError, TypeError, OverflowError) as error:
        if not TOO_LARGE.search(str(error)):
            raise
        raise SeqrlError(
            "No machine has the memory for these sizes. Lower --model.batch-size or --model.width."
        ) from error
    finally:
        torch.set_num_threads(threads)


def _keep_freed_memory() -> None:
    """glibc hands large blocks back after each update, and the next pays to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 * 2**20)
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)


class Replayed:
    """An update that runs eagerly a few times, and from then on as one CUDA graph.

    The eager updates let optimisers and cuBLAS allocate their state, which a capture cannot do.
    It keeps no reference to the update, whose trainer keeps this. In such a cycle the graph would
    live until the garbage collector ran, and freeing it during another capture breaks that one.
    """

    def __init__(self) -> None:
        self.calls = 0
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self, update: Callable[[], None]) -> None:
        self.calls += 1
        if self.calls <= EAGER_UPDATES:
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                update()
            torch.cuda.current_stream().wait_stream(self.stream)
            return
        if self.calls == EAGER_UPDATES + 1:
            with torch.cuda.graph(self.graph, stream=self.stream):
                update()
        self.graph.replay()
