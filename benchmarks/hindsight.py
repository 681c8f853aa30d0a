"""Goals, histograms and online learning, through the command line, each run on one pinned core.

python benchmarks/hindsight.py goals       PointMaze, from 200,000 steps of wandering
python benchmarks/hindsight.py histograms  matching the speed of held-out HalfCheetah episodes
python benchmarks/hindsight.py cartpole    udrl from no data
python benchmarks/hindsight.py finetune    200,000 steps of Hopper, after hopper-medium
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import (
    CACHE,
    FIRST_SEED,
    ROOT,
    cell_text,
    command,
    one_worker_a_core,
    print_header,
    print_row,
    stand_in,
)
from scipy.stats import wasserstein_distance

import seqrl

SPEED = 8  # HalfCheetah's forward velocity, in its observation
HELD_OUT = 2  # slow episodes, and fast ones


def wandering(env, rewards):
    path = CACHE / "mazes" / f"{env}-{'rewards' if rewards else 'goals'}.parquet"
    if not path.exists():
        sys.path.append(str(ROOT / "examples"))
        from maze import wander

        data = wander(env)
        path.parent.mkdir(parents=True, exist_ok=True)
        seqrl.save_dataset(data, path.with_name(f"{env}-rewards.parquet"), overwrite=True)
        seqrl.save_dataset(
            data.replace(rewards=None), path.with_name(f"{env}-goals.parquet"), overwrite=True
        )
    return path


def success(folder, seed, data, env, method, seconds):
    command(
        "train",
        data,
        "--method",
        method,
        "--out",
        folder,
        "--seed",
        seed,
        "--env",
        env,
        "--seconds",
        seconds,
    )
    result = command("eval", folder, "--env", env, "--episodes", 100, "--seed", 1000 * seed)
    return [100 * result["success_rate"]]


def goals(args):
    methods = args.method or ["goal", "slimdt"]
    rows = {
        f"{method}, {env}": (
            success,
            wandering(env, method == "slimdt"),
            env,
            method,
            args.seconds or 20,
        )
        for env in ("PointMaze_UMaze-v3", "PointMaze_Medium-v3")
        for method in methods
    }
    return ["Success, %"], rows


def distances(folder, seed, data, demonstrations, seconds, *flags):
    env = "HalfCheetah-v5"
    command(
        "train", data, "--out", folder, "--seed", seed, "--env", env, "--seconds", seconds, *flags
    )
    policy, found = seqrl.load_policy(folder), []
    for episode in demonstrations:
        shown = None if policy.config.method == "bc" else episode
        played = seqrl.collect(env, policy, episodes=3, seed=1000 * seed, demonstration=shown)
        speeds = np.split(played.observations[:, SPEED], played.ends[:-1])
        found.append(
            np.mean([wasserstein_distance(x, episode.observations[:, SPEED]) for x in speeds])
        )
    return [np.mean(found[:HELD_OUT]), np.mean(found[HELD_OUT:]), np.mean(found)]


def histograms(args):
    """The stand-in's first half is slow and its second fast, so its two ends are held out."""
    data = seqrl.load_dataset(stand_in("halfcheetah-medium-expert"))
    rows = slice(data.starts[HELD_OUT], data.starts[-HELD_OUT])
    path = CACHE / "standins" / "halfcheetah-held-out.npz"
    arrays = {name: getattr(data, name)[rows] for name in ("observations", "actions", "rewards")}
    np.savez(path, **arrays, timeouts=np.isin(np.arange(data.steps), data.ends - 1)[rows])
    demonstrations = [data.episode(i) for i in (*range(HELD_OUT), *range(-HELD_OUT, 0))]
    variants = ("bc", f"gdt --model.feature {SPEED}", "gdt --model.summary learned")
    common = (distances, path, demonstrations, args.seconds or 30, "--method")
    return ["Slow, m/s", "Fast, m/s", "Mean, m/s"], {x: (*common, *x.split()) for x in variants}


def from_nothing(folder, seed):
    env = "CartPole-v1"
    trained = command("train", "--method", "udrl", "--env", env, "--out", folder, "--seed", seed)
    result = command("eval", folder, "--env", env, "--episodes", 100, "--seed", 1000 * seed)
    return [result["mean_return"], trained["seconds"]]


def cartpole(args):
    return ["Return", "Seconds"], {"udrl": (from_nothing,)}


def before_and_after(folder, seed, data):
    env, runs = "Hopper-v5", [folder / "offline", folder / "online"]
    command("train", data, "--out", runs[0], "--seed", seed, "--env", env)
    tuned = command(
        "finetune", runs[0], "--out", runs[1], "--seed", seed, "--env", env, "--env-steps", 200_000
    )
    results = [
        command("eval", x, "--env", env, "--episodes", 20, "--seed", 1000 * seed) for x in runs
    ]
    return [*(result["normalized_score"] for result in results), tuned["seconds"]]


def finetune(args):
    return ["Offline", "Fine-tuned", "Seconds"], {
        "slimdt": (before_and_after, stand_in("hopper-medium"))
    }


def in_a_folder(job, seed, *arguments):
    with tempfile.TemporaryDirectory() as folder:
        return job(Path(folder), seed, *arguments)


def main(args):
    with one_worker_a_core() as pool:
        seeds, tables = range(FIRST_SEED, FIRST_SEED + args.seeds), []
        for columns, rows in [CHECKS[name](args) for name in args.checks]:
            runs = {
                label: [pool.submit(in_a_folder, job, seed, *arguments) for seed in seeds]
                for label, (job, *arguments) in rows.items()
            }
            tables.append((columns, runs))
        for columns, runs in tables:
            print_header("Method", *columns)
            for label, row in runs.items():
                cells = zip(*(run.result() for run in row), strict=True)
                print_row(label, *(cell_text(x, 2 if max(x) < 10 else 1) for x in cells))


CHECKS = {check.__name__: check for check in (goals, histograms, cartpole, finetune)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("checks", nargs="+", choices=CHECKS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, help="of offline training")
    parser.add_argument("--method", action="append", help="for goals; may be repeated")
    main(parser.parse_args())
