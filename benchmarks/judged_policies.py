"""Six policies for each log, with their true gains, for `verdicts.py`. They are kept."""

import json

import numpy as np
import plant_logs
from common import CACHE, ENVS, SAMPLES, data_and_env

import seqrl
from seqrl.data.known_tasks import task_of_env
from seqrl.data.task import logged_outcomes

LOCOMOTION = [f"{x}-mixed" for x in ("hopper", "halfcheetah", "walker2d")] + SAMPLES[::4]
LOGS = plant_logs.NAMES + LOCOMOTION
RUNS = {
    "barely": (seqrl.SlimDT(critic=False), {"steps": 30}),
    "clone": (seqrl.BC(), {"seconds": 10}),
    "default": (seqrl.SlimDT(), {"seconds": 120}),
    "model": (seqrl.SlimDT(critic=True, critic_source="model"), {"seconds": 25}),
    "log": (seqrl.SlimDT(critic=True, critic_source="log"), {"seconds": 15}),
}
POLICIES = {  # a run, and its pull
    "barely trained": ("barely", None),
    "cloned": ("clone", None),
    "default, half": ("default", 0.5),
    "default": ("default", 1.0),
    "reckless, model": ("model", 2.0),
    "reckless, log": ("log", 5.0),
}


def log_of(name, seed):
    """Stand-ins are recorded anew for each seed, as three of the plants are."""
    if name in plant_logs.NAMES:
        return plant_logs.log_of(name, seed)
    return seqrl.load_dataset(data_and_env(name, seed)[0])


def points_of(name):
    """What a gain of 1, as `estimate` counts it, is worth in `plants.gain` or as a D4RL score."""
    if name in plant_logs.NAMES:
        plant = plant_logs.plants.PLANTS[name]
        return 100 * (plant.steps if name == "reactor" else 1) / (plant.reference - plant.logged)
    task = task_of_env(f"{ENVS[name.partition('-')[0]]}-v5")
    return 100 / (task.expert_return - task.random_return)


def true_gain(name, data, policy, seed):
    """In those points, with its standard error."""
    if name in plant_logs.NAMES:
        returns = plant_logs.true_returns(
            name, policy, seed, 0.5 if name == "simglucose" else 1
        )  # it is slow
        gains = np.array([plant_logs.plants.gain(name, [x]) for x in returns])
    else:
        env = data_and_env(name, seed)[1]
        returns = seqrl.evaluate(policy, env, episodes=32, seed=1000 * seed).returns
        gains = (np.array(returns) - logged_outcomes(data).mean()) * points_of(name)
    return gains.mean(), gains.std(ddof=1) / len(gains) ** 0.5


def folder_of(name, seed):
    return CACHE / "judged-policies" / f"{name}-{seed}"


def policies_of(name, seed):
    """The log, and by label each policy and its true gain. A default that imitates has no pull."""
    data, folder, found = log_of(name, seed), folder_of(name, seed), {}
    for label, (run, pull) in POLICIES.items():
        if not (folder / run).exists():
            method, budget = RUNS[run]
            # As in scores.py, the default on locomotion knows the environment's bounds.
            env = data_and_env(name, seed)[1] if run == "default" and name in LOCOMOTION else None
            trained = seqrl.train(data, method, seed=seed, env=env, **budget)
            trained.with_runtime("torch").save(folder / run)
        policy = seqrl.load_policy(folder / run)
        pull = pull if policy.config.settings.get("critic") else None
        policy = (policy.with_settings(critic_pull=pull) if pull else policy).with_runtime("torch")
        if not (truth := folder / f"{run}-{pull}.json").exists():
            truth.write_text(json.dumps(true_gain(name, data, policy, seed)))
        found[label] = policy, json.loads(truth.read_text())
    return data, found
