"""Where a dataset's arrays live: in memory, or mapped from disk when memory is short."""

import math
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from seqrl.data.chunking import chunks
from seqrl.errors import SeqrlError
from seqrl.files import user_path

SMALL_BYTES = 2**22  # not worth a look at the free memory
CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")

# The system counts memory only once it is written, and readers allocate before they write.
_in_memory: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "seqrl"
    folder = user_path(os.environ.get("SEQRL_CACHE") or default)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def allocate(shape: Sequence[int], dtype: Any) -> np.ndarray:
    """An array to fill, which is mapped from a nameless file if it would crowd the memory."""
    size = math.prod(map(int, shape)) * np.dtype(dtype).itemsize
    if size < SMALL_BYTES:
        return np.empty(shape, dtype)
    held = sum(array.nbytes for array in _in_memory.values())
    if 2 * (size + held) <= free_memory():
        with suppress(MemoryError):
            array = np.empty(shape, dtype)
            _in_memory[id(array)] = array
            return array
    return _mapped(tuple(shape), dtype, size)


def gather(array: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`array[index]`, which may be larger than memory."""
    array = np.ascontiguousarray(array)  # or `take` would copy it for every chunk
    result = allocate((len(index), *array.shape[1:]), array.dtype)
    for first, chunk in chunks(result):
        chunk[:] = array.take(index[first : first + len(chunk)], axis=0).reshape(chunk.shape)
    return result


def free_memory() -> int:
    """Bytes that this process can still use, within any limit on its container or itself."""
    free, used = psutil.virtual_memory().available, psutil.Process().memory_info()
    with suppress(OSError, ValueError):
        free = min(free, int(CONTAINER_LIMIT.read_text()) - used.rss)
    if sys.platform == "linux":
        limit, _ = psutil.Process().rlimit(psutil.RLIMIT_AS)
        free = free if limit == psutil.RLIM_INFINITY else min(free, limit - used.vms)
    return free


def _mapped(shape: tuple[int, ...], dtype: Any, size: int) -> np.ndarray:
    folder = cache_folder()
    free = shutil.disk_usage(folder).free
    if size <= free:
        with suppress(OSError), tempfile.TemporaryFile(dir=folder) as file:
            if sys.platform == "linux":
                # Reserved now, since a full disk would later kill the process without a message.
                os.posix_fallocate(file.fileno(), 0, size)
            return np.memmap(file, dtype, "r+", shape=shape)
    raise SeqrlError(
        f"An array of shape {shape} needs {size / 1e9:,.1f} GB, which fits neither in memory nor "
        f"in {folder} ({free / 1e9:,.1f} GB free). Set SEQRL_CACHE to a folder on a larger disk, "
        "or use less data."
    )
