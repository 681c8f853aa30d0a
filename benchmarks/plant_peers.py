"""d3rlpy's TD3+BC, IQL and ReBRAC on the plants. Each is trained once, and its score is kept.

python benchmarks/plant_peers.py [PLANT ...]
"""

import json
import sys

import numpy as np
import torch
from common import CACHE, FIRST_SEED, ONE_THREAD, d3rlpy_job, print_header, print_row
from plant_logs import NAMES, log_of, true_score

PEERS = {"TD3+BC": "TD3PlusBC", "IQL": "IQL", "ReBRAC": "ReBRAC"}
SECONDS, LONGER = 120, {"dmsd": 1200, "shop": 1200}
CONTINUOUS = [name for name in NAMES if name != "sepsis"]  # all that these three can learn


def peer_scores(name, algorithm):
    """By the seconds of processor time. The rates are constant, so one run serves every length."""
    folder = CACHE / "d3rlpy-plants"
    if not (kept := folder / f"{name}-{algorithm}.json").exists():
        folder.mkdir(exist_ok=True)
        data, lengths = log_of(name, FIRST_SEED), sorted({SECONDS, LONGER.get(name, SECONDS)})
        rows = np.arange(data.steps)
        np.savez(
            arrays := kept.with_suffix(".npz"),
            observations=data.packed_observations(rows).astype("f4"),
            actions=data.packed_actions(rows).astype("f4"),
            rewards=data.rewards,
            terminals=data.terminations,
            timeouts=data.truncations,
        )
        stops = {str(kept.with_suffix(f".{x}.pt")): x for x in lengths}
        job = {"data": arrays, "algorithm": algorithm, "seed": FIRST_SEED, "stops": stops}
        d3rlpy_job("control", ONE_THREAD, **job)
        scores = {x: true_score(name, acting(file), FIRST_SEED)[0] for file, x in stops.items()}
        kept.write_text(json.dumps(scores))
    return json.loads(kept.read_text())


def acting(file):
    network = torch.jit.load(file)
    return lambda seen: network(torch.from_numpy(seen).float()[None])[0].detach().numpy()


if __name__ == "__main__":
    print_header("Plant", "Seconds", *PEERS)
    for name in sys.argv[1:] or CONTINUOUS:
        scores = [peer_scores(name, algorithm) for algorithm in PEERS.values()]
        for seconds in scores[0]:
            print_row(name, seconds, *(f"{x[seconds]:.1f}" for x in scores))
