"""Time and memory to make a CSV ready to train, against DuckDB's bare read.

Each reading runs in a process of its own. The fastest of the repeats counts.
"""

import argparse
import resource
import sys
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import duckdb

from seqrl.data.loading import load_dataset
from seqrl.data.storage import cache_folder
from seqrl.data.tables.sql import literal
from seqrl.data.task import Task


def write_csv(path: Path, rows: int, columns: int, dates: str | None) -> None:
    names = [*(f"obs_{i}" for i in range(columns - 4)), "action", "reward"]
    if columns >= 20:
        names[-4:-1] = (f"action_{i}" for i in range(3))
    values = [f"hash(i, '{name}') % 2000000 / 1e5 - 10" for name in names]
    cells = ", ".join(f"round({x}, 5) AS {name}" for x, name in zip(values, names, strict=True))
    time = "i % 1000 AS step"
    if dates:
        time = f"strftime(TIMESTAMP '2024-01-01' + to_seconds(i * 5), {literal(dates)}) AS time"
    partial = path.with_suffix(".partial")
    duckdb.execute("SET enable_progress_bar = false")
    duckdb.execute(
        f"COPY (SELECT i // 1000 AS episode, {time}, {cells} FROM range({rows}) t(i)) "
        f"TO {literal(str(partial))} (FORMAT csv)"
    )
    partial.replace(path)


def into_table(path: Path) -> None:
    duckdb.execute(f"CREATE TABLE log AS FROM read_csv({literal(str(path))})")


def into_numpy(path: Path) -> None:
    duckdb.read_csv(str(path)).fetchnumpy()


def ready_to_train(path: Path) -> None:
    Task.of(load_dataset(path))


def measure(read, path: Path) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak megabytes."""
    duckdb.execute("SET enable_progress_bar = false")
    start, cpu = time.perf_counter(), time.process_time()
    read(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return time.perf_counter() - start, time.process_time() - cpu, megabytes


def apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--columns", type=int, default=20)
    parser.add_argument("--dates", help="a time column, spelled like '%%d.%%m.%%Y %%H:%%M:%%S'")
    args = parser.parse_args()
    spelling = zlib.crc32((args.dates or "").encode())
    path = cache_folder() / f"table-{args.rows}-{args.columns}-{spelling}.csv"
    if not path.exists():
        apart(write_csv, path, args.rows, args.columns, args.dates)
    print(f"{args.rows:,} rows, {path.stat().st_size / 1e6:,.0f} MB of CSV, ", end="")
    print(f"{args.rows * (args.columns - 2) * 4 / 1e6:,.0f} MB as a dataset")
    readers = {
        "seqrl, ready to train": ready_to_train,
        "DuckDB, into a table": into_table,
        "DuckDB, into NumPy": into_numpy,
    }
    results = {
        name: min(apart(measure, read, path) for _ in range(args.repeats))
        for name, read in readers.items()
    }
    ours = results["seqrl, ready to train"]
    for name, (seconds, cpu, peak) in results.items():
        print(
            f"{name:22} {seconds:6.2f} s  {cpu:6.2f} CPU s  peak {peak:6,.0f} MB  "
            f"seqrl takes {ours[0] / seconds:.2f}x the time, {ours[1] / cpu:.2f}x the CPU"
        )


if __name__ == "__main__":
    main()
