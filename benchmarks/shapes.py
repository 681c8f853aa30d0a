"""Time and memory of the default method on small and large shapes, through the API and the CLI.

python benchmarks/shapes.py
"""

import json
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
from common import last_json, print_header, print_row, shown
from speed import action_seconds, update_seconds

import seqrl

# Steps, observations, actions, context.
SHAPES = [
    (10_000, 4, 1, 5),
    (1_000_000, 17, 6, 20),
    (1_000_000, 17, 6, 200),
    (1_000_000, 376, 17, 5),
    (10_000_000, 4, 1, 5),
    (10_000_000, 17, 6, 5),
]
# The high-water mark in /proc is the process's own; getrusage's is inherited from its parent.
COMMAND = """
import re, sys
from seqrl.cli import main
main(sys.argv[1:])
print(int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024)
"""


def write_random_episodes(path, steps, observations, actions):
    rng = np.random.default_rng(0)
    with h5py.File(path, "w") as file:
        file["observations"] = rng.random((steps, observations), "f4")
        file["actions"] = rng.random((steps, actions), "f4")
        file["rewards"] = rng.random(steps, "f4")
        file["terminals"] = np.zeros(steps, bool)
        file["timeouts"] = np.arange(steps) % 1000 == 999


def measure(folder, steps, observations, actions, context):
    write_random_episodes(path := folder / "data.hdf5", steps, observations, actions)
    options = ["--out", folder / "run", "--steps", 1, "--model.context", context]
    peak = last_json([sys.executable, "-c", COMMAND, "train", path, *options])
    prepared = json.loads((folder / "run/config.json").read_text())["provenance"]["seconds"]
    update = update_seconds(seqrl.SlimDT(context=context), seqrl.load_dataset(path), seconds=0.5)
    action = action_seconds(seqrl.load_policy(folder / "run"), seconds=0.3)
    sizes = (f"{size / 2**20:,.0f} MB" for size in (path.stat().st_size, peak))
    return *map(shown, (prepared, update, action)), *sizes


if __name__ == "__main__":
    times = "Preparing", "Update", "Action"
    print_header("Steps", "Observations", "Context", *times, "Data", "Peak memory")
    for shape in SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            print_row(f"{shape[0]:,}", shape[1], shape[3], *measure(Path(folder), *shape))
