"""Where cells run: on this machine's cores, or on a Ray cluster.

Both yield each cell as it ends, with the reason if it failed. A cell whose process dies is tried
again.
"""

import logging
import os
import queue
import sys
import threading
import warnings
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import lru_cache
from pathlib import Path
from typing import Any

import filelock
import loky
import psutil
import torch

from seqrl.data.dataset import Dataset
from seqrl.data.loading import load_dataset
from seqrl.errors import SeqrlError, explaining_hardware, missing_extra
from seqrl.files import LOCK, DiskFull, explaining_full_disk, write_atomically
from seqrl.grids.cell import run_cell, run_elsewhere
from seqrl.grids.outcome import RESULT
from seqrl.grids.plan import Cell, Source
from seqrl.methods import BUILT_IN

ATTEMPTS = 3
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

Ended = Generator[tuple[Cell, str | None], None, None]


def on_cores(
    cells: Sequence[Cell],
    sources: Mapping[str, Source],
    out: Path,
    workers: int | None,
    device: str | None,
    command: str,
) -> Ended:
    """Each worker is a pool of its own, since one death breaks a whole pool."""
    if not cells:
        return
    gpus = torch.cuda.device_count() if device in (None, "cuda") else 0
    count, stopping = min(len(cells), workers or gpus or loky.cpu_count()), threading.Event()
    pools = [_pool() for _ in range(count)]
    free: queue.SimpleQueue[int] = queue.SimpleQueue()
    for lane in range(count):
        free.put(lane)

    def attend(cell: Cell) -> tuple[Cell, str | None]:
        lane = free.get()
        where = f"cuda:{lane % gpus}" if gpus else device
        job = (cell, sources[cell.data].model_dump_json(), out / cell.place, where, command)
        try:
            for _ in range(ATTEMPTS):
                try:
                    return cell, pools[lane].submit(_guarded, _run_here, *job).result()[1]
                except loky.BrokenProcessPool:
                    if stopping.is_set():
                        break
                    pools[lane] = _pool()
            return cell, f"Its process died {ATTEMPTS} times. It may need more memory."
        finally:
            free.put(lane)

    with ThreadPoolExecutor(count) as threads, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="loky")  # of replacing a worker that has grown
        try:
            for ended in as_completed([threads.submit(attend, cell) for cell in cells]):
                yield ended.result()
        finally:
            stopping.set()
            threads.shutdown(wait=False, cancel_futures=True)
            for pool in pools:
                pool.shutdown(kill_workers=True)


def on_ray(
    cells: Sequence[Cell],
    sources: Mapping[str, Source],
    out: Path,
    address: str,
    device: str | None,
    command: str,
) -> Ended:
    """Data goes out through Ray and runs come back through it, so no folder need be shared."""
    try:
        import ray
    except ImportError:
        raise missing_extra("Running a grid on a cluster", "ray") from None
    ours = not ray.is_initialized()
    try:
        if ours:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except RuntimeError as error:  # such as another version of Python or Ray
        raise SeqrlError(f"Cannot join the Ray cluster at {address}: {error}") from None
    except (ConnectionError, ValueError) as error:
        raise SeqrlError(
            f"No Ray cluster answers at {address}: {error} Check the address."
        ) from None
    try:
        gpus = int(device != "cpu" and (device is not None or "GPU" in ray.cluster_resources()))
        if gpus and "GPU" not in ray.cluster_resources():
            raise SeqrlError(f"The cluster at {address} has no GPU. Use --device cpu.")
        for module in {cell.kind.__module__ for cell in cells if cell.method not in BUILT_IN}:
            ray.cloudpickle.register_pickle_by_value(sys.modules[module])  # nodes may lack it
        task = ray.remote(num_cpus=1, num_gpus=gpus, max_retries=ATTEMPTS - 1)(_guarded)
        shared = {x: ray.put(read(sources[x])) for x in dict.fromkeys(cell.data for cell in cells)}
        where = "cuda" if gpus else "cpu"
        waiting = {task.remote(run_elsewhere, x, shared[x.data], where, command): x for x in cells}
        while waiting:
            (ended,), _ = ray.wait(list(waiting))
            cell = waiting.pop(ended)
            try:
                files, problem = ray.get(ended)
            except ray.exceptions.RayError as error:
                files, problem = None, str(error)
            if files:
                write_atomically({out / cell.place / name: x for name, x in files.items()})
            yield cell, problem
    finally:
        if ours:
            ray.shutdown()


def read(source: Source) -> Dataset:
    return load_dataset(source.path, **source.options)


def _pool() -> loky.ProcessPoolExecutor:
    return loky.ProcessPoolExecutor(1, initializer=_follow, initargs=(os.getpid(),), env=ONE_THREAD)


def _follow(driver: int) -> None:
    """A worker ends with its driver, even one that is killed. Its checkpoint keeps its work."""

    def watch() -> None:
        while os.getppid() == driver and psutil.pid_exists(driver):
            threading.Event().wait(0.1)
        os._exit(1)

    os.dup2(2, 1)  # what simulators print must stay out of the driver's results
    threading.Thread(target=watch, daemon=True).start()


def _guarded(work: Callable[..., Any], *arguments: Any) -> tuple[Any, str | None]:
    try:
        with explaining_hardware(), explaining_full_disk():
            return work(*arguments), None
    except DiskFull:  # every other cell would fail in the same way
        raise
    except Exception as error:  # whatever else one cell does, the others go on
        return None, str(error) if isinstance(error, SeqrlError) else repr(error)


def _run_here(cell: Cell, source: str, folder: Path, device: str | None, command: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / LOCK, timeout=10):
        pass  # a killed driver's worker may take a moment to go
    if not (folder / RESULT).exists():
        run_cell(cell, _latest(source), folder, device, command)


@lru_cache(maxsize=1)
def _latest(source: str) -> Dataset:
    return read(Source.model_validate_json(source))
