"""Scores after a fixed time on one pinned core: the final weights and the default target.

python benchmarks/scores.py                     the nine stand-ins and the six real samples
python benchmarks/scores.py --peer 60           beside d3rlpy, whose scores are measured once
python benchmarks/scores.py door-human --seconds 300 --seeds 3 --episodes 100
python benchmarks/scores.py hopper-mixed --train='--method dt' --train='--method bc'
"""

import argparse
import json
import shlex
import statistics
import tempfile

from common import (
    CACHE,
    FIRST_SEED,
    ONE_THREAD,
    OTHERS,
    SAMPLES,
    STAND_INS,
    cell_text,
    command,
    d3rlpy_job,
    data_and_env,
    one_worker_a_core,
    print_header,
    print_row,
)

from seqrl.data.known_tasks import task_of_env


def our_score(name, flags, seed, args):
    """Through the command line. Where D4RL has no references, the score is the mean return."""
    data, env = data_and_env(name, args.recording)
    with tempfile.TemporaryDirectory() as run:
        budget = ["--seconds", args.seconds] if args.seconds else []
        command(
            "train", data, "--out", run, "--seed", seed, "--env", env, *budget, *shlex.split(flags)
        )
        result = command(
            "eval", run, "--env", env, "--episodes", args.episodes, "--seed", 1000 * seed
        )
    return result["mean_return" if result["normalized_score"] is None else "normalized_score"]


def peer_score(name, seconds):
    (data, env), kept = data_and_env(name), CACHE / "d3rlpy-scores" / f"{name}-{seconds}s.json"
    if not kept.exists():
        job = {"data": data, "env": env, "seconds": seconds, "seed": FIRST_SEED, "episodes": 20}
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(d3rlpy_job("score", ONE_THREAD, **job)))
    task, achieved = task_of_env(env), json.loads(kept.read_text())["mean_return"]
    return 100 * (achieved - task.random_return) / (task.expert_return - task.random_return)


def interval(scores):
    """Student's 95% interval of the mean."""
    from scipy import stats

    return (
        f" ± {stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores):.1f}"
        if len(scores) > 1
        else ""
    )


def main(args):
    names, variants = args.sets or STAND_INS + SAMPLES, args.train or [""]
    seeds, means = range(args.first_seed, args.first_seed + args.seeds), {}
    for name in names:
        data_and_env(name, args.recording)  # record what is missing before anything is timed
    print_header(
        "Data", *(f"seqrl {x}".strip() for x in variants), *(f"d3rlpy, {x} s" for x in args.peer)
    )
    with one_worker_a_core() as pool:
        runs = {
            name: [
                [pool.submit(our_score, name, x, seed, args) for seed in seeds] for x in variants
            ]
            + [[pool.submit(peer_score, name, seconds)] for seconds in args.peer]
            for name in names
        }
        for name, cells in runs.items():
            scores = [[run.result() for run in cell] for cell in cells]
            means[name] = list(map(statistics.mean, scores))
            print_row(name, *(cell_text(x) + interval(x) * args.intervals for x in scores))
    for label, group in (("stand-ins", STAND_INS), ("real samples", SAMPLES)):
        if len(rows := [means[name] for name in group if name in means]) > 1:
            columns = zip(*rows, strict=True)
            print_row(
                f"**Mean of {len(rows)} {label}**",
                *(f"**{statistics.mean(x):.1f}**" for x in columns),
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "sets",
        nargs="*",
        metavar="SET",
        help=", ".join([*STAND_INS, "door-mixed", *SAMPLES, *OTHERS]),
    )
    parser.add_argument("--seconds", type=float, default=60, help="0 lets training pick its length")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--recording", type=int, default=0, help="the seed of the stand-ins")
    parser.add_argument("--intervals", action="store_true", help="95%%, over the seeds")
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument(
        "--train", action="append", metavar="FLAGS", help="a column; may be repeated"
    )
    parser.add_argument("--peer", type=int, action="append", default=[], metavar="SECONDS")
    main(parser.parse_args())
