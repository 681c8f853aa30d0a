"""The plant benchmark's logs, simulators and scores, from the script that comes with the data."""

import sys

import gymnasium
import numpy as np
from common import CACHE, REAL_DATA

import seqrl

sys.path.append(str(REAL_DATA.parent / "tools"))
import plants

NAMES = list(plants.PLANTS)


def log_of(name, seed=0):
    """The reactor, the shop and sepsis are recorded anew for each seed."""
    folder = CACHE / "plants" / str(seed if name in plants.LOGS else 0)
    folder.mkdir(parents=True, exist_ok=True)
    path = next(folder.glob(f"{name}.*"), None) or plants.record(name, folder, seed)
    return seqrl.load_dataset(path, **plants.reading(name))


def score_of(name, returns):
    """The mean and its standard error: a NeoRL-2 score, a share who survive, or else a gain."""
    if name == "sepsis":
        scores = np.asarray(returns)
    else:
        scale = plants.gain if plants.PLANTS[name].random is None else plants.neorl2_score
        scores = np.array([scale(name, [x]) for x in returns])
    return float(scores.mean()), float(scores.std(ddof=1) / len(scores) ** 0.5)


def true_returns(name, policy, seed, share=1.0):
    """`policy` is ours, or a function of the observation. It plays a `share` of the episodes."""
    episodes = max(2, round(share * plants.PLANTS[name].episodes))
    return seqrl.evaluate(
        policy, lambda: gymnasium.make(f"{name}-v0"), episodes=episodes, seed=100_000 * seed
    ).returns


def true_score(name, policy, seed, share=1.0):
    return score_of(name, true_returns(name, policy, seed, share))
