"""What torchrun starts in test_processes.py."""

import sys
from pathlib import Path

import pytest
import torch
from toy_tasks import FollowTheSign, Tank, save_d4rl, sign_data, tank_data

import seqrl
from seqrl.cli import main

SMALL = {"width": 16, "batch_size": 16}
WATCHED = {"hold_out": 0.1, "evaluate_every": 8}
METHODS = {
    "default": seqrl.SlimDT(**SMALL),
    "dropout": seqrl.DT(**SMALL, dropout=0.2, critic=True, max_gradient_norm=0.1),
    "recurrent": seqrl.SlimDT(**SMALL, backbone="state-space"),
    "goal": seqrl.Goal(**SMALL),
    "diffusion": seqrl.DecisionDiffuser(**SMALL),
    "several": seqrl.Generalist(**SMALL),
}


def train_all(folder, patch):
    """In float32, since bfloat16 rounds half a batch differently from a whole one."""
    for module in ("training.loop", "nn.optimizers"):
        patch.setattr(f"seqrl.{module}.fast_dtype", lambda device: torch.float32)
    patch.setattr(seqrl.Policy, "graph", None)
    for name, method in METHODS.items():
        data = [tank_data(), sign_data()] if method.takes_several else tank_data()
        env = [Tank, FollowTheSign] if method.takes_several else None if name == "goal" else Tank
        seqrl.train(data, method, steps=12, out=folder / name, env=env, **WATCHED)
    # Only the first process reads the checkpoint, and hands it to the other.
    again = seqrl.train(
        tank_data(),
        METHODS["default"],
        steps=12,
        out=folder / "default",
        resume=True,
        env=Tank,
        **WATCHED,
    )
    assert (
        again.config.weights_sha256 == seqrl.load_policy(folder / "default").config.weights_sha256
    )


if __name__ == "__main__":
    train_all(folder := Path(sys.argv[1]), pytest.MonkeyPatch())
    data = save_d4rl(tank_data(), folder / f"tank-{torch.distributed.get_rank()}.hdf5")
    sys.exit(
        main(["train", str(data), "--out", str(folder / "timed"), "--seconds", "0.5", "--json"])
    )
