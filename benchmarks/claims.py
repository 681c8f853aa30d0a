"""The SlimDT paper's claims, on a short budget and the data at hand.

python benchmarks/claims.py scores      a grid, which is kept in the cache
python benchmarks/claims.py inference

Networks are the paper's. Training is not: 800 updates of 16 windows, with Muon and annealing, where
the paper has 100,000 of 128. The target is the data's best return.
"""

import argparse
import sys
import time

import numpy as np
from common import CACHE, FIRST_SEED, data_and_env, print_header, print_row, shown

import seqrl
from seqrl.evaluation.statistics import mean_difference, mean_interval

SHORT = {"batch_size": 16, "muon": True, "learning_rate": 3e-3, "anneal": True, "warmup": 0.02}
LOCOMOTION = ["hopper-mixed", "walker2d-mixed"]
HUMAN, CLONED, ADROIT = ["door-human"], ["door-cloned"], ["door-human", "door-mixed"]
SMALLEST = 1.0  # a difference in score that is worth a verdict
VARIANTS = {
    "DT": ({"method": "dt"}, LOCOMOTION + ADROIT + CLONED),
    "adaLN after": ({"injector": "adaln", "placement": "after"}, LOCOMOTION + ADROIT),
    "adaLN before": ({"injector": "adaln", "placement": "before"}, LOCOMOTION),
    "K-QV": ({}, ADROIT + CLONED),
    "K-QV masked": ({"causal": True}, HUMAN + CLONED),
    "K-QV after": ({"placement": "after"}, ADROIT + CLONED),
    "K-QV both": ({"placement": "both"}, ADROIT),
    **{x.upper(): ({"injector": x}, ADROIT) for x in ("q-kv", "kv-q", "qv-k")},
    **{f"concat {x}": ({"injector": "concat", "projection": x}, ADROIT) for x in (0, 32, 64, 128)},
}
# Each says that the first variant scores above the second.
CLAIMS = [
    ("SlimDT beats DT on locomotion", "adaLN after", "DT", LOCOMOTION),
    ("SlimDT beats DT on Adroit", "K-QV", "DT", ADROIT + CLONED),
    ("After the backbone beats before it on locomotion", "adaLN after", "adaLN before", LOCOMOTION),
    ("adaLN fails on Adroit", "K-QV", "adaLN after", ADROIT),
    ("Raw concatenation fails on Adroit", "concat 64", "concat 0", ADROIT),
    ("Half the width beats a quarter", "concat 64", "concat 32", ADROIT),
    ("Half the width beats the whole", "concat 64", "concat 128", ADROIT),
    ("K→QV beats Q→KV", "K-QV", "Q-KV", ADROIT),
    ("Cross-attention beats concatenation", "K-QV", "concat 64", ADROIT),
    ("KV→Q does not converge", "K-QV", "KV-Q", ADROIT),
    ("QV→K does not converge", "K-QV", "QV-K", ADROIT),
    ("The mask helps on human data", "K-QV masked", "K-QV", HUMAN),
    ("The mask hurts on cloned data", "K-QV", "K-QV masked", CLONED),
    ("Before the backbone wins on cloned data", "K-QV", "K-QV after", CLONED),
    ("Both places land below before", "K-QV", "K-QV both", ADROIT),
    ("Both places land above after", "K-QV both", "K-QV after", ADROIT),
]


def cloned():
    """As D4RL makes its own: the demonstrations, and as many steps of their imitator."""
    if not (path := CACHE / "standins" / "door-cloned.npz").exists():
        file, env = data_and_env("door-human")
        human = seqrl.load_dataset(file)
        copies = seqrl.collect(env, seqrl.train(human, "bc", env=env), episodes=human.steps // 200)
        names = ("observations", "actions", "rewards")
        arrays = {x: np.concatenate([getattr(human, x), getattr(copies, x)]) for x in names}
        ends = np.concatenate([human.ends, human.steps + copies.ends])
        np.savez(path, **arrays, timeouts=np.isin(np.arange(ends[-1]), ends - 1))
    return path, "AdroitHandDoor-v1"


def judged(difference):
    if abs(difference.value) < SMALLEST:
        return "undecided"
    return "holds" if difference.low > 0 else "fails" if difference.high < 0 else "undecided"


def scores(args):
    sources = {
        x: cloned() if x in CLONED else data_and_env(x) for x in LOCOMOTION + ADROIT + CLONED
    }
    shared = {"method": "slimdt", "preset": "paper", "target_return": "none", **SHORT}
    plan = {
        "data": {name: {"path": str(path), "env": env} for name, (path, env) in sources.items()},
        "methods": {name: shared | own | {"on": on} for name, (own, on) in VARIANTS.items()},
        "seeds": range(FIRST_SEED, FIRST_SEED + args.seeds),
    }
    result = seqrl.grid(plan, CACHE / "claims", steps=800, episodes=24, progress=True)
    found = result.groups[""].scores
    print(result, file=sys.stderr)
    print_header("Claim", "Data", "First", "Second", "Difference [95%]", "Verdict")
    for claim, first, second, sets in CLAIMS:
        ours, theirs = ([found[x][name] for name in sets] for x in (first, second))
        means = (f"{x} {np.mean(own):.1f}" for x, own in ((first, ours), (second, theirs)))
        difference = mean_difference(ours, theirs)
        print_row(claim, ", ".join(sets), *means, difference.text(), judged(difference))
    print_header("Variant, on door-human", "Final loss [95%]")
    for label in ("K-QV", "Q-KV", "KV-Q", "QV-K"):
        losses = [x.loss for x in result.cells if x.cell.label == label and x.cell.data in HUMAN]
        print_row(label, mean_interval(losses).text(".3f"))


def inference(args):
    """One action with a full window, through the actor, in turns so that drift hits all alike."""
    data = seqrl.collect("Hopper-v4", episodes=3)
    crossed = seqrl.SlimDT.paper().replace(injector="k-qv", placement="before", causal=False)
    print_header("Context", "DT", "adaLN: claimed 0.44", "Cross-attention: claimed 0.56")
    for context in (20, 100, 300, 1000):
        methods = [
            x.replace(context=context, batch_size=1)
            for x in (seqrl.DT.paper(), seqrl.SlimDT.paper(), crossed)
        ]
        actors, count = (
            [seqrl.train(data, x, steps=1).actor() for x in methods],
            max(2, 2000 // context),
        )
        times = np.zeros((8, 3))
        for turn, i in np.ndindex(times.shape):
            began = time.perf_counter()
            for _ in range(count):
                actors[i].act(data.observations[0], 1.0)
            times[turn, i] = (time.perf_counter() - began) / count
        ratios = [mean_interval(times[1:, i] / times[1:, 0]).text(".2f") for i in (1, 2)]
        print_row(context, shown(np.median(times[:, 0])), *ratios)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["scores", "inference"])
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    {"scores": scores, "inference": inference}[args.check](args)
