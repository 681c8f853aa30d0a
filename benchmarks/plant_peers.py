"""d3rlpy's TD3+BC, IQL and ReBRAC on the plants. Each is trained once, and its score is kept.

python benchmarks/plant_peers.py
python benchmarks/plant_peers.py dmsd shop --seconds 1200
"""

import argparse
import json

import numpy as np
import torch
from common import CACHE, FIRST_SEED, ONE_THREAD, d3rlpy_job, print_header, print_row
from plant_logs import NAMES, log_of, true_score

PEERS = {"TD3+BC": "TD3PlusBC", "IQL": "IQL", "ReBRAC": "ReBRAC"}
CONTINUOUS = [name for name in NAMES if name != "sepsis"]  # all that these three can learn


def peer_score(name, algorithm, seconds):
    folder = CACHE / "d3rlpy-plants"
    if not (kept := folder / f"{name}-{algorithm}-{seconds}s.json").exists():
        folder.mkdir(exist_ok=True)
        data, file = log_of(name, FIRST_SEED), kept.with_suffix(".pt")
        rows = np.arange(data.steps)
        np.savez(
            arrays := kept.with_suffix(".npz"),
            observations=data.packed_observations(rows).astype("f4"),
            actions=data.packed_actions(rows).astype("f4"),
            rewards=data.rewards,
            terminals=data.terminations,
            timeouts=data.truncations,
        )
        job = {"data": arrays, "algorithm": algorithm, "seconds": seconds, "seed": FIRST_SEED}
        d3rlpy_job("control", ONE_THREAD, **job, file=file)
        kept.write_text(json.dumps(true_score(name, acting(file), FIRST_SEED)[0]))
    return json.loads(kept.read_text())


def acting(file):
    network = torch.jit.load(file)
    return lambda seen: network(torch.from_numpy(seen).float()[None])[0].detach().numpy()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("plants", nargs="*", metavar="PLANT", help=", ".join(CONTINUOUS))
    parser.add_argument("--seconds", type=int, default=120, help="of processor time")
    args = parser.parse_args()
    print_header("Plant", *PEERS)
    for name in args.plants or CONTINUOUS:
        print_row(name, *(f"{peer_score(name, x, args.seconds):.1f}" for x in PEERS.values()))
