"""The one error that a user's mistake raises."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from seqrl.version import __version__

# torch and ONNX Runtime tell most of these failures apart only by their words.
NO_MEMORY = re.compile("DefaultCPUAllocator|bad.alloc|Failed to allocate memory")
GPU_FULL = re.compile("(CUDA|HIP)( error:)? out of memory|_STATUS_ALLOC(ATION)?_FAILED")
GPU_UNSUPPORTED = re.compile("no kernel image|invalid device function|_STATUS_ARCH_MISMATCH")
GPU_FAILED = re.compile("(CUDA|HIP|cuDNN) (driver )?error|CUDA call failed|NVIDIA driver")


class SeqrlError(ValueError):
    """A problem that the user can fix. The message names the cause and the remedy."""


def missing_extra(need: str, extra: str) -> SeqrlError:
    return SeqrlError(
        f"{need} needs the '{extra}' extra. In seqrl's folder, run: pip install '.[{extra}]'"
    )


def newer_format(what: object, found: object, known: int) -> SeqrlError:
    return SeqrlError(
        f"{what} has format version {found}, and seqrl {__version__} reads version {known}. "
        "Upgrade seqrl."
    )


@contextmanager
def explaining_hardware() -> Iterator[None]:
    """Turn a lack of memory, and a GPU that cannot do the work, into a `SeqrlError`."""
    try:
        yield
    except SeqrlError:
        raise
    except Exception as error:
        said, on_cpu = str(error).partition("\n")[0], "train on the CPU with --device cpu"
        smaller = "Lower --model.batch-size or --model.width"
        if isinstance(error, MemoryError) or NO_MEMORY.search(said):
            cause, remedy = "Memory ran out", f"{smaller}, or use less data or a larger machine"
        elif GPU_FULL.search(said):
            cause = "The GPU is full"
            remedy = f"{smaller}, end other programs that use it, or {on_cpu}"
        elif GPU_UNSUPPORTED.search(said):
            cause = "This build of torch does not support the GPU"
            remedy = f"Install one that does, from pytorch.org, or {on_cpu}"
        elif GPU_FAILED.search(said):
            cause, remedy = "The GPU failed", f"Check its driver, or {on_cpu}"
        else:
            raise
        raise SeqrlError(f"{cause}{f' ({said:.200})' if said else ''}. {remedy}.") from error
