"""Twelve policies for a dataset, with their true returns, for `estimates.py`. They are kept."""

import json
import sys

import numpy as np
from common import CACHE, ROOT, data_and_env

import seqrl

sys.path.append(str(ROOT / "examples"))
import building

# Method, updates, and the target's place between the data's worst and best episode.
POLICIES = [
    *((seqrl.SlimDT(critic=False), steps, 1.0) for steps in (30, 100, 300, 1000, 3000)),
    (seqrl.DT(), 400, 1.0),
    (seqrl.SlimDT(), 1500, 0.2),
    (seqrl.SlimDT(injector="concat"), 800, 0.4),
    (seqrl.SlimDT(), 1500, 0.6),
    (seqrl.SlimDT(placement="before"), 800, 0.8),
    (seqrl.SlimDT(), 200, 0.7),
    (seqrl.SlimDT(), 600, 1.2),
]


def building_log(folder, seed):
    building.write_log(log := folder / "building.csv", seed)
    columns = {"action_columns": "heater", "cost_column": "cost", "time_column": "time"}
    seen = "indoor,outdoor,sun,price,occupied,hour"
    return seqrl.load_dataset(log, continuing=True, observation_columns=seen, **columns)


def true_return(policy, wish, env, seed):
    """For the building, the reward per step over a year of weather that is not in the log."""
    if env:
        return seqrl.evaluate(policy, env, episodes=48, seed=1000 * seed, **wish).mean_return
    actor = policy.actor(**wish)
    cost = building.daily_cost(lambda now: actor.act(now)[0], 1000 + seed, days=360)
    return -cost / building.STEPS_A_DAY


def policies_of(name, seed):
    """The data, and for each policy: itself, what it is asked for, and what it truly earns."""
    folder = CACHE / "estimated-policies" / f"{name}-{seed}"
    folder.mkdir(parents=True, exist_ok=True)
    path, env = (None, None) if name == "building" else data_and_env(name)
    data = seqrl.load_dataset(path) if path else building_log(folder, seed)
    logged = data.returns if path else np.convolve(data.rewards, np.ones(50) / 50, "valid")
    low, high = (logged.min(), logged.max()) if path else np.quantile(logged, [0.05, 0.9])
    found = []
    for i, (method, steps, place) in enumerate(POLICIES):
        wish = {"target_return" if path else "target_reward": float(low + place * (high - low))}
        run = folder / str(i)
        if not (truth := run / "truth.json").exists():
            policy = seqrl.train(data, method, steps=steps, seed=100 * seed + i, env=env)
            (policy := policy.with_runtime("torch")).save(run, overwrite=True)
            truth.write_text(json.dumps(true_return(policy, wish, env, seed)))
        found.append(
            (seqrl.load_policy(run).with_runtime("torch"), wish, json.loads(truth.read_text()))
        )
    return data, found
