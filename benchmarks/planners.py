"""Each planner's score and its time for one action, from the same saved policy.

python benchmarks/planners.py                  three planners on three sets, and the paper presets
python benchmarks/planners.py --method diffuser --seconds 300 hopper-mixed
"""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
from common import (
    FIRST_SEED,
    cell_text,
    command,
    data_and_env,
    last_json,
    one_worker_a_core,
    print_header,
    print_row,
    shown,
)

import seqrl
from seqrl.methods import method_loader

UNGUIDED = {
    "diffuser": ("--model.guidance", 0),
    "decision-diffuser": ("--model.guidance", 0),
    "trajectory-transformer": ("--model.ranked", "false"),
}
SETS = ["hopper-medium-expert", "hopper-mixed", "hopper-medium-v2-sample"]
PEER = f"""
import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})
from peers.transformers_worker import action_seconds, new_model
print(action_seconds(new_model()))
"""


def scores(run, method, name, seed, seconds):
    """With guidance and, on mixed data, without."""
    data, env = data_and_env(name)
    budget = ["--seconds", seconds] if seconds else []
    trained = command(
        "train", data, "--method", method, "--out", run, "--env", env, "--seed", seed, *budget
    )
    variants = [(), UNGUIDED[method]] if name.endswith("mixed") else [()]
    results = [command("eval", run, "--env", env, "--seed", 1000 * seed, *x) for x in variants]
    return trained["seconds"], [result["normalized_score"] for result in results]


def decision_seconds(policy, env_id, count):
    """Of each action, along real episodes. Every one of them makes a new plan."""
    env, actor, times = gymnasium.make(env_id), policy.actor(seed=0), []
    (observation, _), reward = env.reset(seed=0), None
    while len(times) < count:
        began = time.perf_counter()
        action = actor.act(observation, reward)
        times.append(time.perf_counter() - began)
        observation, reward, *ended, _ = env.step(action)
        if any(ended):
            observation, _ = env.reset()
            actor.reset()
    return times


def paper_seconds(method):
    """The median of three decisions on both cores, with the weights of a single update."""
    data, env = data_and_env(SETS[0])
    settings = method_loader(method)().paper().replace(batch_size=2)
    settings = settings.replace(cache=False) if hasattr(settings, "cache") else settings
    return statistics.median(decision_seconds(seqrl.train(data, settings, steps=1), env, 3))


def main(args, folder):
    methods, names = args.method or list(UNGUIDED), args.sets or SETS
    seeds = range(FIRST_SEED, FIRST_SEED + args.seeds)
    cells = [(method, name) for method in methods[::-1] for name in names]
    for name in names:
        data_and_env(name)  # record what is missing before anything is timed
    with one_worker_a_core() as pool:
        runs = {
            cell: [
                pool.submit(scores, folder / f"{cell}-{x}", *cell, x, args.seconds) for x in seeds
            ]
            for cell in cells
        }
    print_header("Method", "Data", "Training", "Score", "Unguided", "Action, 95th percentile")
    slowest = dict.fromkeys(methods, 0.0)
    for (method, name), row in runs.items():
        seconds, results = zip(*(run.result() for run in row), strict=True)
        policy = seqrl.load_policy(folder / f"{method, name}-{FIRST_SEED}")
        action = np.quantile(decision_seconds(policy, data_and_env(name)[1], 300), 0.95)
        slowest[method] = max(slowest[method], action)
        texts = [*map(cell_text, zip(*results, strict=True)), ""][:2]
        print_row(method, name, f"{statistics.mean(seconds):.0f} s", *texts, shown(action))
    if not args.no_paper:
        peer = last_json([sys.executable, "-c", PEER])
        print_header(
            "Method",
            "Default",
            "Paper preset",
            "Faster by",
            f"In actions of transformers' DT ({shown(peer)})",
        )
        for method, ours in slowest.items():
            paper = paper_seconds(method)
            print_row(
                method, shown(ours), shown(paper), f"{paper / ours:,.0f}x", f"{ours / peer:.2f}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sets", nargs="*", metavar="SET", help="as for scores.py")
    parser.add_argument("--method", action="append", choices=UNGUIDED, help="may be repeated")
    parser.add_argument("--seconds", type=float, help="of training (default: the data decides)")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument(
        "--no-paper", action="store_true", help="skip the paper presets, which take minutes"
    )
    with tempfile.TemporaryDirectory() as folder:
        main(parser.parse_args(), Path(folder))
