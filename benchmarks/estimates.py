"""Estimates from logs alone, against the true returns of twelve policies on each dataset.

python benchmarks/estimates.py                  two stand-ins and the building
python benchmarks/estimates.py walker2d-mixed --fitted-q
"""

import argparse
import time

import numpy as np
from common import FIRST_SEED, print_header, print_row
from estimated_policies import policies_of
from fitted_q import fitted_q
from scipy.stats import spearmanr

import seqrl


def correlations(truths, guesses):
    """Over all policies, and over the better half. A refusal ranks last."""
    guesses, better = np.nan_to_num(guesses, nan=-1e30), np.argsort(truths)[len(truths) // 2 :]
    return [f"{spearmanr(truths[x], guesses[x]).statistic:.2f}" for x in (slice(None), better)]


def row(name, args):
    data, policies = policies_of(name, args.seed)
    estimator, times, results = seqrl.Estimator(data=data, seed=args.seed, cache=False), [], []
    for policy, wish, truth in policies:
        began = time.perf_counter()
        results.append(found := seqrl.estimate(policy, estimator, **wish))
        times.append(time.perf_counter() - began)
        if args.each:
            print(f"{truth:.4g}", found.estimated_return, found.interval, found.reason, flush=True)
    truths = np.array([truth for *_, truth in policies])
    guesses = np.array([x.estimated_return for x in results], float)
    low, high = np.array([x.interval or (np.nan, np.nan) for x in results]).T
    given = ~np.isnan(guesses)
    cells = [
        *correlations(truths, guesses),
        correlations(truths, np.array([sum(wish.values()) for _, wish, _ in policies]))[0],
        f"{((low <= truths) & (truths <= high)).sum()} of {given.sum()}",
        f"{np.nanmedian(high - low) / np.ptp(truths):.2f}",
        f"{times[0]:.0f} s, then {np.median(times):.1f} s",
    ]
    if args.fitted_q:
        values = np.array([fitted_q(policy, data, wish) for policy, wish, _ in policies])
        cells.append(", ".join(correlations(truths, values)))
    print_row(name, *cells)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "sets", nargs="*", default=["hopper-mixed", "halfcheetah-mixed", "building"]
    )
    parser.add_argument("--seed", type=int, default=FIRST_SEED)
    parser.add_argument("--fitted-q", action="store_true", help="also try fitted Q evaluation")
    parser.add_argument("--each", action="store_true", help="print every estimate")
    args = parser.parse_args()
    columns = ["Rank correlation", "Better half", "By the target", "Covered", "Width", "Time"]
    print_header("Data", *columns, *["Fitted Q"] * args.fitted_q)
    for name in args.sets:
        row(name, args)
