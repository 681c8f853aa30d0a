"""Verdicts from logs alone, against the true gains of six policies for each of twelve logs.

python benchmarks/verdicts.py --seed 105
python benchmarks/verdicts.py dmsd shop
python benchmarks/verdicts.py --times           on an idle machine, with all of its cores
"""

import argparse
import json
import sys
import time

from common import FIRST_SEED, ONE_THREAD, last_json, one_worker_a_core, print_header, print_row
from judged_policies import LOCOMOTION, LOGS, POLICIES, folder_of, points_of, policies_of

import seqrl

DESIGNED_ON = "dmsd", "reactor", "shop", "safety-halfcheetah", "hopper-mixed", "halfcheetah-mixed"
CLEAR_CASES = "dmsd", "reactor", "shop"


def judged(name, seed):
    """A row for each policy, in the points of `points_of`."""
    (data, policies), rows, found = policies_of(name, seed), [], {}
    estimator, points = seqrl.Estimator(data=data, seed=seed, cache=False), points_of(name)
    for label, (policy, (truth, error)) in policies.items():
        began, key = time.perf_counter(), policy.config.model_dump_json()
        x = found[key] = found.get(key) or seqrl.estimate(policy, estimator)
        gain = None if x.reason else [points * y for y in (x.gain, *x.gain_interval)]
        row = {"log": name, "policy": label, "truth": truth, "error": error, "gain": gain}
        row["deviation"] = x.deviation
        rows.append(row | {"verdict": x.verdict, "seconds": time.perf_counter() - began})
    return rows


def kept(name, seed):
    if not (path := folder_of(name, seed) / "verdicts.json").exists():
        rows = last_json([sys.executable, __file__, name, "--seed", seed, "--run"], ONE_THREAD)
        path.write_text(json.dumps(rows))
    return json.loads(path.read_text())


def checks(rows):
    def share(flags):
        return f"{sum(flags := list(flags))} of {len(flags)}"

    def better(among):
        return share(x["verdict"] == "better" for x in among)

    def miss(x):
        return max(x["gain"][1] - x["truth"], x["truth"] - x["gain"][2], 0)

    def well_ranked(own):
        first = max(
            own, key=lambda x: (True, x["gain"][0]) if x["gain"] else (False, -x["deviation"])
        )
        return first["truth"] >= max(x["truth"] for x in own) - 10

    given = [x for x in rows if x["gain"]]
    large = [x for x in rows if x["truth"] >= (10 if x["log"] in LOCOMOTION else 25)]
    logs = [[x for x in rows if x["log"] == name] for name in {x["log"] for x in rows}]
    return {
        '"Better", of those that are no better': better(x for x in rows if x["truth"] <= 0),
        '"Better", of those 10 or more below': better(x for x in rows if x["truth"] <= -10),
        '"Better", of large gains on dmsd, the reactor and the shop': better(
            x for x in large if x["log"] in CLEAR_CASES
        ),
        '"Better", of all large gains': better(large),
        "An interval is given": share(bool(x["gain"]) for x in rows),
        "It holds the truth": share(not miss(x) for x in given),
        "It misses by more than its width": share(
            miss(x) > x["gain"][2] - x["gain"][1] for x in given
        ),
        "The first run is within 10 of the best": share(map(well_ranked, logs)),
    }


def cell(x):
    estimate = "refused" if not x["gain"] else "{:z.0f} ({:z.0f} to {:z.0f})".format(*x["gain"])
    estimate = f"**{estimate}**" if x["verdict"] == "better" else estimate
    return f"{x['truth']:z.0f}: {estimate}".replace("-", "−")


def main(args):
    with one_worker_a_core() as pool:
        logs = list(pool.map(lambda name: kept(name, args.seed), args.logs or LOGS))
    print_header("Log", *map(str.capitalize, POLICIES))
    for rows in logs:
        print_row(rows[0]["log"], *map(cell, rows))
    rows = [x for own in logs for x in own]
    every, others = checks(rows), checks([x for x in rows if x["log"] not in DESIGNED_ON])
    print_header("Check", "All logs", "Those not designed on")
    for check in every:
        print_row(check, every[check], others[check])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("logs", nargs="*", metavar="LOG", help=", ".join(LOGS))
    parser.add_argument("--seed", type=int, default=FIRST_SEED)
    parser.add_argument("--times", action="store_true", help="of each estimate, on dmsd by default")
    parser.add_argument("--run", action="store_true", help="one log, as a line of JSON")
    args = parser.parse_args()
    if args.run:
        print(json.dumps(judged(args.logs[0], args.seed)))
    elif args.times:
        for name in args.logs or ["dmsd"]:
            print_row(name, *(f"{x['seconds']:.1f} s" for x in judged(name, args.seed)))
    else:
        main(args)
