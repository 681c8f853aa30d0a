"""d3rlpy's TD3+BC, IQL and ReBRAC on the plants. Each is trained once, and its score is kept.

python benchmarks/plant_peers.py
python benchmarks/plant_peers.py reactor rocket
"""

import argparse
import json

import numpy as np
import torch
from common import CACHE, FIRST_SEED, ONE_THREAD, d3rlpy_job, print_header, print_row
from plant_logs import NAMES, log_of, true_score

PEERS = {"TD3+BC": "TD3PlusBC", "IQL": "IQL", "ReBRAC": "ReBRAC"}
CONTINUOUS = [name for name in NAMES if name != "sepsis"]  # all that these three can learn
SECONDS = 120, 1200  # of processor time
LONG_RUNS = "dmsd", "shop"  # only these go on to the second


def peer_scores(name, algorithm):
    folder = CACHE / "d3rlpy-plants"
    if not (kept := folder / f"{name}-{algorithm}.json").exists():
        folder.mkdir(exist_ok=True)
        data, spans = log_of(name, FIRST_SEED), SECONDS[: 1 + (name in LONG_RUNS)]
        rows = np.arange(data.steps)
        np.savez(
            arrays := kept.with_suffix(".npz"),
            observations=data.packed_observations(rows).astype("f4"),
            actions=data.packed_actions(rows).astype("f4"),
            rewards=data.rewards,
            terminals=data.terminations,
            timeouts=data.truncations,
        )
        files = [(x, kept.with_suffix(f".{x}.pt")) for x in spans]
        job = {"data": arrays, "algorithm": algorithm, "seed": FIRST_SEED, "files": files}
        d3rlpy_job("control", ONE_THREAD, **job)
        kept.write_text(json.dumps([true_score(name, acting(x), FIRST_SEED)[0] for _, x in files]))
    return json.loads(kept.read_text())


def acting(file):
    network = torch.jit.load(file)
    return lambda seen: network(torch.from_numpy(seen).float()[None])[0].detach().numpy()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("plants", nargs="*", metavar="PLANT", help=", ".join(CONTINUOUS))
    args = parser.parse_args()
    print_header("Plant", "Seconds", *PEERS)
    for name in args.plants or CONTINUOUS:
        columns = [peer_scores(name, x) for x in PEERS.values()]
        for seconds, *scores in zip(SECONDS, *columns, strict=False):
            print_row(name, seconds, *(f"{x:.1f}" for x in scores))
