"""d3rlpy's side of the benchmarks. It runs in d3rlpy's own environment and prints one JSON line.

d3rlpy_worker.py JOB '{"argument": value}'
"""

import json
import sys
import time
from pathlib import Path

import d3rlpy
import gymnasium
import h5py
import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))
from timing import median_seconds


def read_buffer(path):
    with h5py.File(path) as file:
        keys = ("observations", "actions", "rewards", "terminals", "timeouts")
        return d3rlpy.dataset.MDPDataset(**{key: file[key][()] for key in keys})


def build(buffer, batch_size=128, learning_rate=1e-4, warmup=10_000, device="cpu"):
    """The settings of d3rlpy's own Decision Transformer reproduction."""
    algorithm = d3rlpy.algos.DecisionTransformerConfig(
        batch_size=batch_size,
        learning_rate=learning_rate,
        optim_factory=d3rlpy.optimizers.AdamWFactory(
            weight_decay=1e-4,
            clip_grad_norm=0.25,
            lr_scheduler_factory=d3rlpy.optimizers.WarmupSchedulerFactory(warmup_steps=warmup),
        ),
        encoder_factory=d3rlpy.models.VectorEncoderFactory([128], exclude_last_activation=True),
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        reward_scaler=d3rlpy.preprocessing.MultiplyRewardScaler(0.001),
        context_size=20,
        num_heads=1,
        num_layers=3,
        max_timestep=1000,
    ).create(device="cuda:0" if device == "cuda" else "cpu:0")
    d3rlpy.algos.utility.build_scalers_with_trajectory_slicer(algorithm, buffer)
    algorithm.build_with_dataset(buffer)
    return algorithm


def update(algorithm, buffer):
    algorithm.update(buffer.sample_trajectory_batch(algorithm.config.batch_size, length=20))


def roll_out(actor, env, seed):
    actor.reset()
    observation, _ = env.reset(seed=seed)
    rewards, ended = [0.0], False
    while not ended:
        action = actor.predict(observation.astype(np.float32), rewards[-1])
        observation, reward, terminated, truncated, _ = env.step(action)
        rewards.append(float(reward))
        ended = terminated or truncated
    return rewards[1:]


def score(data, env, seconds, seed, episodes):
    """Train for `seconds` of processor time, with settings that suit a short run, and evaluate."""
    d3rlpy.seed(seed)
    buffer = read_buffer(data)
    algorithm = build(buffer, batch_size=32, learning_rate=1e-3, warmup=50)
    start, steps = time.process_time(), 0
    while time.process_time() - start < seconds:
        update(algorithm, buffer)
        steps += 1
    target = max(episode.compute_return() for episode in buffer.episodes)
    actor, simulator = algorithm.as_stateful_wrapper(target), gymnasium.make(env)
    returns = [sum(roll_out(actor, simulator, 1000 * seed + i)) for i in range(episodes)]
    return {"steps": steps, "mean_return": float(np.mean(returns))}


def control(data, algorithm, seed, files):
    """Train with the defaults, and save the policy after each of these spans of processor time."""
    d3rlpy.seed(seed)
    buffer = d3rlpy.dataset.MDPDataset(**np.load(data))
    learner = getattr(d3rlpy.algos, f"{algorithm}Config")(
        batch_size=256,
        observation_scaler=d3rlpy.preprocessing.StandardObservationScaler(),
        action_scaler=d3rlpy.preprocessing.MinMaxActionScaler(),
        reward_scaler=d3rlpy.preprocessing.StandardRewardScaler(),
    ).create(device="cpu:0")
    d3rlpy.algos.utility.build_scalers_with_transition_picker(learner, buffer)
    learner.build_with_dataset(buffer)
    start = time.process_time()
    for seconds, file in files:
        while time.process_time() - start < seconds:
            learner.update(buffer.sample_transition_batch(256))
        learner.save_policy(file)
    return {"steps": learner.grad_step}


def speed(data, device):
    buffer = read_buffer(data)
    algorithm = build(buffer, device=device)
    train = median_seconds(lambda: update(algorithm, buffer))
    actor, env = algorithm.as_stateful_wrapper(3600), gymnasium.make("Hopper-v5")
    observation = np.zeros(11, np.float32)
    act = median_seconds(lambda: actor.predict(observation, 1.0), warmup=30)
    start = time.perf_counter()
    steps = sum(len(roll_out(actor, env, seed)) for seed in range(100))
    return {"train": train, "act": act, "evaluate": (time.perf_counter() - start) / steps}


def load_minari(dataset_id):
    start = time.perf_counter()
    buffer, _ = d3rlpy.datasets.get_minari(dataset_id)
    build(buffer)
    return {"load": time.perf_counter() - start}


if __name__ == "__main__":
    job = {x.__name__: x for x in (score, control, speed, load_minari)}[sys.argv[1]]
    print(json.dumps(job(**json.loads(sys.argv[2]))))
