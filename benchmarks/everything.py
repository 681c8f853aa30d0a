"""Each method and each command on a small and a large input, through Python and the command line.

python benchmarks/everything.py methods
python benchmarks/everything.py commands

Small is 6,000 steps of Acrobot in Parquet. Large is 2,000,000 steps with Ant's shapes in HDF5.
Each time is of a new process, so it includes imports. In brackets is its peak memory in MB.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import chdir

import numpy as np
import pandas as pd
from common import print_header, print_row, shown
from shapes import write_random_episodes
from timing import median_seconds

import seqrl
from seqrl.methods import BUILT_IN

INPUTS = {"small.parquet": "Acrobot-v1", "large.hdf5": "Ant-v4"}
# The high-water mark in /proc is the process's own; getrusage's is inherited from its parent.
PEAK = "import re; print(int(re.search(r'VmHWM:\\s+(\\d+)', open('/proc/self/status').read())[1]))"
UPDATES = 100
COMMANDS = [
    ("inspect {data}", "inspect(load_dataset(data))"),
    ("convert {data} {run}c.parquet", "save_dataset(load_dataset(data), run + 'p.parquet')"),
    ("train {data} --steps 100 --out {run}", "train(data, steps=100)"),
    ("eval {run} --env {env}", "evaluate(run, env)"),
    ("eval {run} --data {data}", "estimate(run, data)"),
    ("sweep {run} --env {env} --max-steps 300", "sweep(run, env, max_steps=300)"),
    ("report {run} --out {run}.html", "report(run, run + 'p.html')"),
    ("export {run} {run}.onnx", "load_policy(run).export(run + 'p.onnx')"),
    (
        "collect {run} --env {env} --episodes 10 --out {run}c",
        "collect(env, load_policy(run), episodes=10)",
    ),
    (
        "finetune {run} --data {data} --steps 100 --out {run}f",
        "finetune(run, data=data, steps=100)",
    ),
    (
        "grid --data {data} --env {env} --steps 100 --episodes 2 --out {run}g",
        "grid({'data': {'x': {'path': data, 'env': env}}}, run + 'h', steps=100, episodes=2)",
    ),
]


def write_inputs():
    data = seqrl.collect(INPUTS["small.parquet"], episodes=12)
    rewards = data.observations[:, 0]  # Acrobot's own never vary
    seqrl.save_dataset(data.replace(rewards=rewards), "small.parquet")
    write_random_episodes("large.hdf5", 2_000_000, 27, 8)


def measured(code):
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", f"{code}\n{PEAK}"], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    peak = done.stdout.splitlines()[-1]
    return f"{time.perf_counter() - began:.1f} s ({int(peak) // 1024})"


def through_the_command_line(words):
    return measured(
        f"import sys, seqrl.cli as c; sys.argv[1:] = {words.split()}; assert not c.program()"
    )


def commands():
    print_header(
        "Command", *(f"{x}, {way}" for x in ("Small", "Large") for way in ("shell", "Python"))
    )
    for words, code in COMMANDS:
        cells, qualified = [], re.sub(r"(?<![\w.])(\w+\()", r"seqrl.\1", code)
        for data, env in INPUTS.items():
            names = {"data": data, "env": env, "run": data[:5]}
            cells.append(through_the_command_line(words.format(**names)))
            cells.append(measured(f"import seqrl; globals().update({names}); {qualified}"))
        print_row(
            f"`{words.split()[0]}{' --data' * words.startswith('eval {run} --data')}`", *cells
        )


def methods():
    """The command makes 100 updates and saves. An action is timed in Python."""
    print_header(
        "Method",
        *(f"{x}: {y}" for x in ("Small", "Large") for y in ("`train`", "update", "action")),
    )
    for name in (x for x in BUILT_IN if x != "auto"):
        cells = []
        for data in INPUTS:
            run = f"{name}-{data[:5]}"
            cells.append(
                through_the_command_line(
                    f"train {data} --method {name} --steps {UPDATES} --out {run}"
                )
            )
            first, last = (
                pd.read_json(f"{run}/metrics.jsonl", lines=True).iloc[[0, -1]].itertuples()
            )
            policy = seqrl.load_policy(run)
            seen = np.array(policy.task.observations.mean)
            actor = policy.actor(goal=seen if name == "goal" else None)
            action = median_seconds(lambda: actor.act(seen, 0.0), seconds=0.2)  # noqa: B023
            cells += [
                shown((last.seconds - first.seconds) / (last.step - first.step)),
                shown(action),
            ]
        print_row(f"`{name}`", *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["methods", "commands"])
    check = {"methods": methods, "commands": commands}[parser.parse_args().check]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["SEQRL_CACHE"] = folder
        write_inputs()
        check()
