"""Sweeps, `--method auto` and grids, through the command line.

python benchmarks/choosing.py sweep | auto | grid
"""

import argparse
import subprocess
import sys
import tempfile
import time

import numpy as np
from common import (
    CACHE,
    FIRST_SEED,
    command,
    data_and_env,
    one_worker_a_core,
    print_header,
    print_row,
)

import seqrl

# Neither auto's rules nor the model behind its estimates were tuned on these.
LEFT_OUT = [
    "hopper-medium",
    "walker2d-medium-expert",
    "halfcheetah-medium",
    "hopper-medium-replay-v2-sample",
    "halfcheetah-medium-expert-v2-sample",
    "door-human",
]
CANDIDATES = {
    "default": {},
    "adaLN before": {"placement": "before"},
    "concat before": {"injector": "concat", "placement": "before"},
    "concat after": {"injector": "concat"},
    "K-QV before": {"injector": "k-qv", "placement": "before"},
}


def sweeps():
    def one(name):
        data, env = data_and_env(name)
        with tempfile.TemporaryDirectory() as run:
            command("train", data, "--out", run, "--seed", FIRST_SEED, "--env", env)
            began = time.perf_counter()
            result = command("sweep", run, "--env", env, "--seed", 1000 * FIRST_SEED)
        pairs = zip(result["requested"], result["achieved"], strict=True)
        print(name, *(f"{asked:.0f}: {got:.0f}" for asked, got in pairs), sep=", ", file=sys.stderr)
        best, seconds = result["data_range"][1], time.perf_counter() - began
        return (
            name,
            f"{result['rank_correlation']:.2f}",
            f"{best:.0f}",
            f"{result['recommended']:.0f}",
            f"{seconds:.0f} s",
        )

    print_header("Data", "Rank correlation", "Best logged", "Recommended", "Time")
    with one_worker_a_core() as pool:
        for row in pool.map(one, ["halfcheetah-mixed", "hopper-mixed", "walker2d-mixed"]):
            print_row(*row)


def auto():
    """Auto never sees the environment. The candidates train for their default length."""
    sources = {name: data_and_env(name) for name in LEFT_OUT}

    def one(name):
        (data, env), run = sources[name], CACHE / "auto" / name
        budget = ["--method", "auto", "--seconds", 300, "--seed", FIRST_SEED]
        if not (run / "config.json").exists():
            command("train", data, "--out", run, *budget, "--overwrite")
        facts = seqrl.load_policy(run).config.provenance
        print(name, *facts["selection"]["reasons"], sep="\n  ", file=sys.stderr)
        result = command("eval", run, "--env", env, "--episodes", 48, "--seed", 10_000 * FIRST_SEED)
        return result["normalized_score"]

    with one_worker_a_core() as pool:
        chosen = list(pool.map(one, LEFT_OUT))
    data = {name: {"path": str(path), "env": env} for name, (path, env) in sources.items()}
    methods = {name: {"method": "slimdt", **own} for name, own in CANDIDATES.items()}
    plan = {"data": data, "methods": methods, "seeds": [FIRST_SEED], "episodes": 48}
    means = seqrl.grid(plan, CACHE / "auto-candidates", progress=True).groups[""].mean
    table = np.array(
        [
            [own, *(x[name] for x in means.values())]
            for own, name in zip(chosen, LEFT_OUT, strict=True)
        ]
    )
    print_header("Data", "`auto`", *means)
    for name, row in zip([*LEFT_OUT, "**Mean**"], [*table, table.mean(0)], strict=True):
        print_row(name, *(f"{x:.1f}" for x in row))
    print(f"\nThe mean of the candidates is {table[:, 1:].mean():.1f}.")


def grid():
    """Eight runs of 1,500 updates, each scored on 10 episodes."""
    data, env = data_and_env("hopper-medium-v2-sample")
    flags = [
        "--data",
        data,
        "--env",
        env,
        "--method",
        "slimdt",
        "bc",
        "--seeds",
        "0-3",
        "--steps",
        "1500",
    ]
    times = []
    for cores in ("0", "0,1"):
        with tempfile.TemporaryDirectory() as out:
            began, words = time.perf_counter(), [sys.executable, "-m", "seqrl", "grid", *flags]
            subprocess.run(
                ["taskset", "-c", cores, *words, "--out", out], check=True, capture_output=True
            )
            times.append(time.perf_counter() - began)
    print_header("One core", "Two cores", "Faster by")
    print_row(*(f"{x:.1f} s" for x in times), f"{times[0] / times[1]:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["sweep", "auto", "grid"])
    {"sweep": sweeps, "auto": auto, "grid": grid}[parser.parse_args().check]()
