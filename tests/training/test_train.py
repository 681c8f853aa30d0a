import json
import shutil

import numpy as np
import pytest
import torch
from toy_tasks import TINY, FollowTheSign, sign_data

import seqrl
from seqrl.data.task import Task
from seqrl.nn.optimizers import Muon, warm_up
from seqrl.training.budget import Budget
from seqrl.training.loop import Trainer

DATA, METHOD = sign_data(episodes=10), seqrl.SlimDT(**TINY)
BACKBONES = ["attention", "local-attention", "convolution", "state-space"]
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_run_makes_exactly_the_steps_asked_for(sign_run):
    rows = [json.loads(line) for line in (sign_run / "metrics.jsonl").read_text().splitlines()]
    assert rows[-1]["step"] == 300 and rows[-1]["loss"] < rows[0]["loss"]
    assert seqrl.train(DATA, METHOD, steps=7).config.provenance["steps"] == 7
    assert seqrl.train(DATA, METHOD.replace(updates=3)).config.provenance["steps"] == 3


def test_seconds_fit_the_whole_schedule():
    budget = Budget(seconds=60)
    assert [budget.spent(9, seconds) for seconds in (15, 60)] == [0.25, 1]
    assert [warm_up(0.1, True, spent) for spent in (0.05, 0.1, 0.55, 1)] == pytest.approx(
        [0.5, 1, 0.5, 0]
    )
    assert budget.spent(0.5, 20, setup=20) < 0.001 and budget.spent(9, 30, setup=20) == 0.25
    assert warm_up(0.1, False, 0.9) == 1
    assert seqrl.train(DATA, METHOD, seconds=1e-9).config.provenance["steps"] == 1
    assert seqrl.train(DATA, METHOD, seconds=0.3).config.provenance["seconds"] >= 0.3


def test_training_leaves_the_callers_state_and_data_alone():
    state, threads, before = (
        torch.get_rng_state(),
        torch.get_num_threads(),
        DATA.observations.copy(),
    )
    with torch.no_grad():
        seqrl.train(DATA, METHOD.replace(input_noise=0.5), steps=2)
    assert torch.equal(torch.get_rng_state(), state) and torch.get_num_threads() == threads
    np.testing.assert_array_equal(DATA.observations, before)


def test_a_diverging_run_saves_no_policy(tmp_path):
    with pytest.raises(seqrl.SeqrlError, match=r"diverged.*learning_rate"):
        seqrl.train(DATA, METHOD.replace(learning_rate=1e30), steps=20, out=tmp_path)
    assert not list(tmp_path.glob("*.safetensors"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "already exists"),
        ({"overwrite": True, "steps": 0}, "steps cannot be 0"),
        ({"overwrite": True, "seconds": 1}, "Choose one budget"),
        ({"overwrite": True, "env": "CartPole-v1"}, "observations of CartPole-v1"),
        ({"overwrite": True, "device": "tpu"}, "no device 'tpu'"),
        ({"overwrite": True, "data": DATA.replace(rewards=None)}, "has none"),
        ({"resume": True}, "other data"),
        ({"resume": True, "data": sign_data(), "steps": 300}, "action_tokens was True, not False"),
    ],
)
def test_a_refused_run_changes_nothing(sign_run, tmp_path, options, message):
    folder = shutil.copytree(sign_run, tmp_path / "run")
    with pytest.raises(seqrl.SeqrlError, match=message):
        seqrl.train(**{"data": DATA, "method": METHOD, "steps": 1, "out": folder} | options)
    assert contents(folder) == contents(sign_run)


@pytest.mark.parametrize("method", [seqrl.SlimDT, seqrl.Diffuser])
@pytest.mark.parametrize("digits", [15, 18.3, 30, 400])
def test_a_huge_batch_is_refused(method, digits):
    with pytest.raises(seqrl.SeqrlError, match=r"Lower .*batch.size"):
        seqrl.train(DATA, method(batch_size=int(10**digits)), steps=1)


def test_muon_matches_torchs():
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(shape)) for shape in ((8, 16), (16, 8), (8, 8))]
    theirs = [torch.nn.Parameter(matrix.detach().clone()) for matrix in ours]
    oracle = torch.optim.Muon(theirs, lr=0.1, weight_decay=0.2, adjust_lr_fn="match_rms_adamw")
    optimizers = Muon(ours, 0.1, 0.2), oracle
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_loss_never_reads_a_value_back_from_its_device(backbone):
    """Tensors on the meta device hold no values, so whatever would stall a GPU fails here."""
    data = sign_data("mixed", episodes=4)
    method = METHOD.replace(backbone=backbone, dropout=0.1, action_tokens=True, input_noise=0.1)
    model = method.fitted_to(data).build(Task.of(data))
    model.prepare(data)
    model.to("meta")
    for name, value in vars(model.sampler).items():
        if isinstance(value, torch.Tensor | torch.device):
            moved = value.to("meta") if isinstance(value, torch.Tensor) else torch.device("meta")
            setattr(model.sampler, name, moved)
        elif isinstance(value, list):
            value[:] = [tensor.to("meta") for tensor in value]
    model.loss(model.sample())[0].backward()
    assert all(parameter.grad.is_meta for parameter in model.parameters())


def test_float32_training_learns_too():
    model = METHOD.fitted_to(DATA).build(Task.of(DATA))
    model.prepare(DATA)
    losses = []
    Trainer(model, torch.device("cpu"), float32=True).run(
        Budget(steps=200), lambda _, x: losses.append(x["loss"])
    )
    assert losses[-1] < losses[0] / 2


@needs_gpu
@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_policy_trained_on_a_gpu_acts_on_a_cpu(backbone, tmp_path):
    method = METHOD.replace(backbone=backbone, dropout=0.1)
    seqrl.train(sign_data(), method, steps=300, device="cuda", out=tmp_path)
    policy = seqrl.load_policy(tmp_path)
    assert policy.config.provenance["device"] == "cuda"
    assert seqrl.evaluate(policy, FollowTheSign).mean_return >= 11


@needs_gpu
def test_data_that_does_not_fit_a_gpu_stays_on_the_host(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    policy = seqrl.train(sign_data(), METHOD, steps=300, device="cuda")
    assert seqrl.evaluate(policy, FollowTheSign).mean_return >= 11
