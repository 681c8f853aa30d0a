"""The default on the plants: 120 s on one pinned core, with no simulator in training or choosing.

python benchmarks/improvement.py                  all seven plants, with three seeds
python benchmarks/improvement.py dmsd --seeds 1

Each candidate that the default passed over is scored too, on a quarter of the episodes.
"""

import argparse
import json
import statistics
import sys
from unittest import mock

from common import FIRST_SEED, ONE_THREAD, last_json, one_worker_a_core, print_header, print_row
from plant_logs import NAMES, log_of, true_score

import seqrl
from seqrl.learning.choice import Candidate
from seqrl.learning.course import Course

CANDIDATES = {
    "Imitation": None,
    "Model": Candidate("model", 1.0),
    "Model, 75%": Candidate("model", 0.75),
    "Model, 50%": Candidate("model", 0.5),
    "Model, 25%": Candidate("model", 0.25),
    "Log": Candidate("log", 1.0),
}


def one_run(name, seed, seconds):
    with mock.patch.object(Course, "run", autospec=True, side_effect=Course.run) as spy:
        policy = seqrl.train(log_of(name, seed), seconds=seconds, seed=seed)
    score = true_score(name, policy.with_runtime("torch"), seed)
    result = {"score": score, "chose": "Imitation", **policy.config.provenance["improvement"]}
    for course in (call.args[0] for call in spy.call_args_list):
        for label, x in CANDIDATES.items():
            if x == course.kept:
                result[label] = score[0]
            elif x is None or x.source in course.sources:
                result[label] = true_score(
                    name, course.policy(x).with_runtime("torch"), seed, 0.25
                )[0]
        if kept := course.kept:
            result["chose"] = f"{kept.source.title()}, {kept.reach:g}"
    return result


def main(args):
    seeds = range(args.first_seed, args.first_seed + args.seeds)
    names, words = args.plants or NAMES, [sys.executable, __file__, "--seconds", args.seconds]
    print_header("Plant", "Seed", "Default", "It chose", *CANDIDATES)
    with one_worker_a_core() as pool:
        runs = {
            name: [pool.submit(last_json, [*words, name, "--run", x], ONE_THREAD) for x in seeds]
            for name in names
        }
        for name, own in runs.items():
            digits = 3 if name == "sepsis" else 1
            for seed, x in zip(seeds, (run.result() for run in own), strict=True):
                others = (f"{x[k]:.{digits}f}" if k in x else "" for k in CANDIDATES)
                score = "{0:.{2}f} ± {1:.{2}f}".format(*x["score"], digits)
                print_row(name, seed, score, x["chose"], *others)
                print(x["reason"], x["evidence"], file=sys.stderr)
            mean = statistics.mean(run.result()["score"][0] for run in own)
            print_row(
                f"**{name}**", "mean", f"**{mean:.{digits}f}**", *[""] * (1 + len(CANDIDATES))
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("plants", nargs="*", metavar="PLANT", help=", ".join(NAMES))
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--run", type=int, metavar="SEED", help="one run, as a line of JSON")
    args = parser.parse_args()
    if args.run is None:
        main(args)
    else:
        print(json.dumps(one_run(args.plants[0], args.run, args.seconds)))
