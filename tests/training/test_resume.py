"""However a run stops, resuming it ends in the weights of one that never did."""

import json
import multiprocessing
import os
import random
import signal
import time
from unittest import mock

import pytest
import safetensors.torch
from toy_tasks import TINY, sign_data

import seqrl
from seqrl.methods.conditioned.model import ConditionedModel
from seqrl.training import loop, run

STEPS = 60


def train(folder, backbone="state-space", **options):
    """With noise, dropout, two optimisers, carried memory, and a checkpoint every 5 steps."""
    method = seqrl.SlimDT(**TINY, backbone=backbone, context=4, dropout=0.1, input_noise=0.1)
    with (
        mock.patch.object(loop, "REPORT_EVERY", 5),
        mock.patch.multiple(run, CHECKPOINT_SECONDS=0, CHECKPOINT_SHARE=1e9),
        mock.patch.object(ConditionedModel, "exports", False),
    ):
        return seqrl.train(sign_data(episodes=10), method, steps=STEPS, out=folder, **options)


def train_and_tell(folder, started):
    started.set()
    train(folder, resume=True)


def outcome(folder):
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    steps = [row["step"] for row in rows if row["step"] % 5 == 0]
    return (folder / "model.safetensors").read_bytes(), steps


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    train(folder := tmp_path_factory.mktemp("unbroken"))
    return outcome(folder)


@pytest.mark.skipif(os.name != "posix", reason="needs fork and SIGKILL")
@pytest.mark.slow
def test_twenty_kills_at_random_moments(unbroken, tmp_path):
    context, rng = multiprocessing.get_context("forkserver"), random.Random(0)
    context.set_forkserver_preload(
        ["seqrl.api", "seqrl.methods.conditioned.slimdt", "torch._dynamo"]
    )

    def attempt(folder, seconds):
        started = context.Event()
        process = context.Process(target=train_and_tell, args=(folder, started))
        process.start()
        assert started.wait(120)
        began = time.perf_counter()
        process.join(seconds)
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        return process.exitcode != 0, time.perf_counter() - began

    _, duration = attempt(tmp_path / "timed", None)
    kills = 0
    for index in range(200):
        killed, _ = attempt(folder := tmp_path / str(index), rng.uniform(0, duration))
        train(folder, resume=True)
        assert outcome(folder) == unbroken
        if (kills := kills + killed) == 20:
            break
    assert kills == 20


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left on device")])
@pytest.mark.parametrize("write", [0, 2, 6, 14, 15])  # the plan, checkpoints, then the policy
def test_ctrl_c_or_a_full_disk_during_any_write(unbroken, tmp_path, failure, write):
    with (
        mock.patch("os.fsync", side_effect=[None] * write + [failure]),
        pytest.raises(type(failure)),
    ):
        train(tmp_path)
    if (metrics := tmp_path / "metrics.jsonl").exists():
        metrics.write_text(metrics.read_text() + '{"step": 9')
    train(tmp_path, resume=True)
    assert outcome(tmp_path) == unbroken


def test_resuming_goes_on_from_the_checkpoint(tmp_path):
    with (
        mock.patch("os.fsync", side_effect=[None] * 10 + [KeyboardInterrupt]),
        pytest.raises(KeyboardInterrupt),
    ):
        train(tmp_path, "local-attention")
    with mock.patch.object(
        loop.Trainer, "update", autospec=True, side_effect=loop.Trainer.update
    ) as update:
        resumed = train(tmp_path, "local-attention", resume=True)
    assert update.call_count <= STEPS - 30
    assert resumed.config.weights_sha256 == train(None, "local-attention").config.weights_sha256


def test_two_writers_cannot_share_a_run(tmp_path):
    def second_writer(*_):
        train(tmp_path, resume=True)

    with (
        mock.patch.object(run.Run, "record", second_writer),
        pytest.raises(seqrl.SeqrlError, match="Another process"),
    ):
        train(tmp_path)


def test_a_damaged_checkpoint_and_another_seed_are_refused(tmp_path):
    train(tmp_path)
    with pytest.raises(seqrl.SeqrlError, match="seed was 0, not 1"):
        train(tmp_path, resume=True, seed=1)
    (tmp_path / "checkpoint.safetensors").write_bytes(b"damaged")
    with pytest.raises(seqrl.SeqrlError, match="Delete it to resume from the start"):
        train(tmp_path, resume=True)
    assert train(tmp_path, overwrite=True, seed=1).config == seqrl.load_policy(tmp_path).config


class Stepping(seqrl.BC):
    name = "stepping"
    steps: int = 3


def test_a_setting_is_kept_apart_from_the_budget_of_the_same_name(tmp_path, no_onnx):
    def run(budget, setting):
        method = Stepping(**TINY, steps=setting)
        return seqrl.train(sign_data(episodes=3), method, steps=budget, out=tmp_path, resume=True)

    run(2, 3)
    with pytest.raises(seqrl.SeqrlError, match="steps was 2, not 5"):
        run(5, 3)
    with pytest.raises(seqrl.SeqrlError, match="steps was 3, not 4"):
        run(2, 4)

    plan = json.loads((tmp_path / "run.json").read_text())
    settings = plan.pop("settings")
    (tmp_path / "run.json").write_text(json.dumps(plan | settings | {"format_version": 1}))
    assert run(2, 3).config.provenance["steps"] == 2
    with pytest.raises(seqrl.SeqrlError, match="steps was 3, not 4"):
        run(2, 4)


def test_a_run_resumes_without_settings_and_constants_that_were_added_since(unbroken, tmp_path):
    with (
        mock.patch("os.fsync", side_effect=[None] * 5 + [KeyboardInterrupt]),
        pytest.raises(KeyboardInterrupt),
    ):
        train(tmp_path)
    plan = json.loads((tmp_path / "run.json").read_text())
    del plan["settings"]["critic_pull"]
    (tmp_path / "run.json").write_text(json.dumps(plan))
    tensors = safetensors.torch.load((tmp_path / "checkpoint.safetensors").read_bytes())
    del tensors["model/encode.order"]
    safetensors.torch.save_file(tensors, tmp_path / "checkpoint.safetensors")
    train(tmp_path, resume=True)
    assert outcome(tmp_path) == unbroken
