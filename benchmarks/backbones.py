"""Each backbone with the return as its own token and injected: score, update and action times.

python benchmarks/backbones.py [--seconds 30]
"""

import argparse
import itertools
import statistics

import torch
from common import FIRST_SEED, one_worker_a_core, print_header, print_row, shown, stand_in
from scores import our_score
from speed import action_seconds, update_seconds

import seqrl
from seqrl.nn.backbones import MIXERS

SETS = ("hopper-mixed", "walker2d-mixed")
KINDS = {"own token": seqrl.DT, "injected": seqrl.SlimDT}


def main(args):
    data, cells = (
        seqrl.load_dataset(stand_in(SETS[0])),
        list(itertools.product(args.backbones or MIXERS, KINDS)),
    )
    with one_worker_a_core() as pool:
        runs = {}
        for backbone, kind in cells:
            flags = f"--method {KINDS[kind].name} --model.backbone {backbone}"
            flags += " --model.action-tokens false"
            runs[backbone, kind] = [
                pool.submit(our_score, x, flags, FIRST_SEED, args) for x in SETS
            ]
    torch.set_num_threads(1)
    print_header("Backbone", "Return", *SETS, "Mean", "Update", "Action")
    for backbone, kind in cells:
        scores = [run.result() for run in runs[backbone, kind]]
        method = KINDS[kind](backbone=backbone, action_tokens=False)
        update = update_seconds(method, data, seconds=0.5)
        action = action_seconds(seqrl.train(data, method, steps=1), seconds=0.3)
        figures = (f"{score:.1f}" for score in (*scores, statistics.mean(scores)))
        print_row(backbone, kind, *figures, shown(update), shown(action))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backbones", nargs="*", metavar="BACKBONE")
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--episodes", type=int, default=20)
    main(parser.parse_args())
