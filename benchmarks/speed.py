"""seqrl beside d3rlpy and transformers, in one run. Ratios are against the faster peer.

python benchmarks/speed.py [--device cuda]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import gymnasium
import numpy as np
import torch
from common import CACHE, d3rlpy_job, last_json, print_header, print_row, shown, stand_in
from timing import median_seconds

import seqrl
from seqrl.data.task import Task
from seqrl.training.hardware import choose_device, training_on
from seqrl.training.loop import Trainer

FIRST_ACTION = """
import sys, time, numpy, seqrl
began = time.perf_counter()
seqrl.load_policy(sys.argv[1]).actor().act(numpy.zeros(11))
print(time.perf_counter() - began)
"""


def update_seconds(method, data, device="cpu", float32=False, seconds=4.0):
    """One update, sampling and optimiser included."""
    device = choose_device(device)
    with training_on(device, seed=0):
        model = (method := method.fitted_to(data)).build(method.task_of(data)).to(device)
        model.prepare(data)
        trainer = Trainer(model, device, float32)

        def update():
            trainer.update(0.5)
            if device.type == "cuda":
                torch.cuda.synchronize()

        return median_seconds(update, warmup=5, seconds=seconds)


def action_seconds(policy, seconds=2.0):
    actor, observation = policy.actor(), np.zeros(policy.task.observation_space.size, "f4")
    return median_seconds(lambda: actor.act(observation, 1.0), warmup=30, seconds=seconds)


def evaluation_seconds(policy):
    """For each environment step, with starting the workers and the simulators included."""
    began = time.perf_counter()
    result = seqrl.evaluate(policy, "Hopper-v5", episodes=100)
    return (time.perf_counter() - began) / sum(result.lengths)


def simulator_seconds(data):
    env, began = gymnasium.make("Hopper-v5"), time.perf_counter()
    env.reset(seed=0)
    for action in data.actions[:10_000]:
        if any(env.step(action)[2:4]):
            env.reset()
    return (time.perf_counter() - began) / 10_000


def million_step_minari(data):
    """Five copies of `data`, written by Minari itself. Returns its root folder and its id."""
    root, dataset_id = CACHE / "minari-benchmark", "hopper/million-v0"
    if not (root / dataset_id).exists():
        import minari
        from minari.data_collector import EpisodeBuffer

        os.environ["MINARI_DATASETS_PATH"] = str(root)
        episodes = [
            EpisodeBuffer(
                observations=np.vstack([data.observations[a:b], final]).astype(float),
                actions=data.actions[a:b],
                rewards=data.rewards[a:b].astype(float),
                terminations=(np.arange(a, b) == b - 1) & ended,
                truncations=(np.arange(a, b) == b - 1) & ~ended,
            )
            for a, b, ended, final in zip(
                data.starts, data.ends, data.terminated, data.final_observations, strict=True
            )
        ]
        with warnings.catch_warnings(action="ignore"):  # about authors and descriptions
            minari.create_dataset_from_buffers(
                dataset_id, 5 * episodes, gymnasium.make("Hopper-v5")
            )
    return root, dataset_id


def loading_seconds(path):
    """From the path to a model that is ready for its first update."""
    began = time.perf_counter()
    data = seqrl.load_dataset(path)
    seqrl.SlimDT().fitted_to(data).build(Task.of(data)).prepare(data)
    return time.perf_counter() - began


def main(device):
    path = stand_in("hopper-medium-expert")
    data, peers = seqrl.load_dataset(path), Path(__file__).parent
    # Each peer gets a process of its own, so that our allocator settings do not reach it.
    program = (
        f"import sys, json, seqrl; sys.path.insert(0, {str(peers)!r});"
        "from peers.transformers_worker import speed;"
        f"print(json.dumps(speed(seqrl.load_dataset({str(path)!r}), {json.dumps(device)})))"
    )
    theirs = (
        d3rlpy_job("speed", data=path, device=device),
        last_json([sys.executable, "-c", program]),
    )
    root, dataset_id = million_step_minari(data)
    theirs[0].update(
        d3rlpy_job("load_minari", {"MINARI_DATASETS_PATH": str(root)}, dataset_id=dataset_id)
    )

    def compare(label, job, ours):
        times = [peer.get(job) for peer in theirs]
        ratio = min(filter(None, times)) / ours
        print_row(label, *(shown(x) if x else "" for x in (*times, ours)), f"{ratio:.1f}x")

    print_header(f"Measure (training on {device})", "d3rlpy", "transformers", "seqrl", "Ratio")
    for name, method, float32 in (
        ("SlimDT", seqrl.SlimDT.paper(), False),
        ("SlimDT, float32", seqrl.SlimDT.paper(), True),
        ("DT", seqrl.DT.paper(), False),
        ("DT, float32", seqrl.DT.paper(), True),
    ):
        compare(
            f"Training step, paper {name}", "train", update_seconds(method, data, device, float32)
        )
    for name, method in (("DT", seqrl.DT.paper()), ("SlimDT", seqrl.SlimDT.paper())):
        compare(
            f"One action, paper {name}", "act", action_seconds(seqrl.train(data, method, steps=1))
        )
    policy = seqrl.train(data, steps=1500, device=device)
    compare("One action, default", "act", action_seconds(policy))
    compare("Evaluation, per environment step", "evaluate", evaluation_seconds(policy))
    compare("Minari, a million steps, ready to train", "load", loading_seconds(root / dataset_id))

    print_header("For reference", "Time")
    print_row("transformers, 100 environments batched, per step", shown(theirs[1]["batched"]))
    print_row("The bare simulator on one core, per step", shown(simulator_seconds(data)))
    with tempfile.TemporaryDirectory() as folder:
        policy.save(folder)
        first = last_json([sys.executable, "-c", FIRST_ACTION, folder])
    print_row("From `load_policy` to the first action, imports included", shown(first))
    for words in (["--help"], ["train", "--help"]):
        command = [sys.executable, "-m", "seqrl", *words]
        seconds = median_seconds(
            lambda c=command: subprocess.run(c, capture_output=True), seconds=0
        )
        print_row(f"`seqrl {' '.join(words)}`", shown(seconds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    main(parser.parse_args().device)
