import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from toy_tasks import TINY, sign_data
from two_processes import METHODS, train_all

import seqrl


@pytest.mark.slow
def test_two_processes_match_one_at_the_same_total_batch(tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    script = Path(__file__).with_name("two_processes.py")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    loopback = ["--master-addr", "127.0.0.1", "--master-port", str(port)]
    variables = {"GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [*torchrun, *loopback, script, tmp_path / "two"],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["steps"] >= 1  # the timed run, reported by one process alone

    with pytest.MonkeyPatch.context() as patch:
        train_all(tmp_path / "one", patch)
    for name in METHODS:
        one, two = (tmp_path / x / name for x in ("one", "two"))
        assert json.loads((two / "run.json").read_text())["processes"] == 2
        weights = [safetensors.torch.load_file(x / "model.safetensors") for x in (one, two)]
        torch.testing.assert_close(
            *weights, atol=2e-3, rtol=2e-3, msg=lambda x, n=name: f"{n}: {x}"
        )
        losses = [
            json.loads((x / "metrics.jsonl").read_text().splitlines()[-1]) for x in (one, two)
        ]
        assert losses[0]["step"] == losses[1]["step"] == 12
        assert losses[0].keys() == losses[1].keys()
        assert losses[0]["held_out_loss"] == pytest.approx(losses[1]["held_out_loss"], rel=0.02)


def test_what_cannot_be_shared_is_refused(monkeypatch):
    for name, value in {"WORLD_SIZE": "2", "RANK": "0", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(seqrl.SeqrlError, match="without torchrun"):
        seqrl.train(sign_data(), "auto")


def test_tensorboard_gets_the_metrics(tmp_path, no_onnx):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    seqrl.train(sign_data(), seqrl.BC(**TINY), steps=60, out=tmp_path, tensorboard=True)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    rows = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert [(x.step, x.value) for x in events] == [
        (x["step"], pytest.approx(x["loss"])) for x in rows
    ]
