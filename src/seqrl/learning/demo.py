"""The demo: logs of mixed skill in, one policy out that delivers the return it is asked for."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.errors import SeqrlError
from seqrl.evaluation.scoring import evaluate
from seqrl.learning.job import Job
from seqrl.learning.offline import train_offline
from seqrl.methods.conditioned.slimdt import SlimDT

ENV, HORIZON = "CartPole-v1", 200
REQUESTED = (50.0, 200.0)


def record_mixed_skill(episodes: int, seed: int) -> Dataset:
    """A controller that can balance the pole, with a sensor that is off by a little or a lot."""
    env, rng, rows = gymnasium.make(ENV, max_episode_steps=HORIZON), np.random.default_rng(seed), []
    for _ in range(episodes):
        observation, _ = env.reset(seed=int(rng.integers(2**31)))
        error = 1.4 * rng.random() ** 2.5
        for _ in range(HORIZON):
            push = observation @ [0.1, 0.3, 4.0, 1.0] + rng.normal(error, 0.15)
            action = int(push > 0)
            following, reward, terminated, truncated, _ = env.step(action)
            rows.append((observation, action, reward, terminated, truncated))
            observation = following
            if terminated:
                break
    names = ("observations", "actions", "rewards", "terminations", "truncations")
    columns = dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
    return Dataset.from_arrays(**columns)  # type: ignore[arg-type]


def run_demo(seed: int, tell: Callable[[str], None]) -> dict[str, Any]:
    if seed < 0:
        raise SeqrlError(f"seed cannot be {seed}. Give 0 or more.")
    data = record_mixed_skill(300, seed)
    assert data.returns is not None
    tell(
        f"Recorded {data.episodes} episodes of {ENV}, with returns from {data.returns.min():.0f} "
        f"to {data.returns.max():.0f}. Training SlimDT."
    )
    policy = train_offline(data, SlimDT(), (), Job(steps=800, seed=seed, progress=True))
    results = [
        evaluate(policy, ENV, episodes=20, target_return=target, seed=seed, max_steps=HORIZON)
        for target in REQUESTED
    ]
    return {
        "env": ENV,
        "data_mean_return": float(data.returns.mean()),
        "requested": list(REQUESTED),
        "achieved": [result.mean_return for result in results],
    }
