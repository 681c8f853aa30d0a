"""What every method promises, whatever its family."""

from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from run_onnx import OnnxController
from toy_tasks import TINY, FollowTheSign, Reach, reach_data, row, sign_data, through_torch

import seqrl
from seqrl.methods import BUILT_IN, method_loader
from seqrl.training import loop, run

SMALL = {"width": 32, "batch_size": 64}
METHODS = {
    "slimdt": seqrl.SlimDT(**TINY, critic=True, injector="hybrid"),
    "dt": seqrl.DT(**TINY),
    "bc": seqrl.BC(**TINY),
    "goal": seqrl.Goal(**SMALL),
    "udrl": seqrl.UDRL(**TINY),
    "gdt": seqrl.GDT(**TINY),
    "multi-game-dt": seqrl.MultiGameDT(**TINY),
    "online-dt": seqrl.OnlineDT(**TINY),
    "trajectory-transformer": seqrl.TrajectoryTransformer(**SMALL, plan_steps=2),
    "diffuser": seqrl.Diffuser(**SMALL, sampling_steps=3, candidates=2),
    "decision-diffuser": seqrl.DecisionDiffuser(**SMALL, sampling_steps=3, warm_start=0.5),
    "generalist": seqrl.Generalist(**TINY),
}
NAMES = [name for name in BUILT_IN if name != "auto"]  # which trains a slimdt
each_method = pytest.mark.parametrize("name", NAMES)


def task_for(name, actions="mixed"):
    """Data, an environment, and the least mean return that counts as having learned it."""
    if name == "goal":
        return reach_data(), Reach, 10
    # Only a method that tells good from bad can learn from a minority of good episodes.
    data = sign_data(actions, good_share=0.7 if name == "bc" else 0.4)
    return data, partial(FollowTheSign, actions), 11


def packed(policy, action):
    return np.hstack(policy.task.action_space.split(action, "action"))


@each_method
def test_it_learns_and_acts_alike_in_torch_in_onnx_and_exported(name, tmp_path):
    data, env, good = task_for(name)
    trained = seqrl.train(data, METHODS[name], steps=400)
    with mock.patch.object(seqrl.Policy, "graph", None):
        trained.save(tmp_path)
        policy = seqrl.load_policy(tmp_path)
        assert seqrl.evaluate(policy, env, episodes=20).mean_return >= good
        together = seqrl.collect(env, policy, episodes=3, seed=5).episode(2)
        alone = seqrl.collect(env, policy, episodes=1, seed=7)
    for ours, theirs in zip(together.action_arrays, alone.action_arrays, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-2)

    policy.export(tmp_path / "policy.onnx")
    deployed, actor = (
        OnnxController(tmp_path / "policy.onnx", seed=3),
        through_torch(trained).actor(seed=3),
    )
    space = policy.task.observation_space
    for step in range(6):
        observation, others = row(data.observations, step), {"reward": float(step > 1)}
        if name == "goal":
            others["goal"] = observation["desired_goal"]
        action, _ = deployed.act(np.hstack(space.split(observation, "observation")), **others)
        expected = actor.act(observation, others["reward"])
        np.testing.assert_allclose(action, packed(policy, expected), atol=1e-2)


@each_method
def test_a_seed_repeats_and_a_broken_run_resumes_to_the_same_weights(name, tmp_path, no_onnx):
    data, method = task_for(name, "continuous")[0], METHODS[name]
    method = method.replace(average=0.9) if "diffuser" in name else method
    train = partial(seqrl.train, data, method, steps=6)
    with (
        mock.patch.object(loop, "REPORT_EVERY", 2),
        mock.patch.multiple(run, CHECKPOINT_SECONDS=0, CHECKPOINT_SHARE=1e9),
        mock.patch("os.fsync", side_effect=[None] * 3 + [KeyboardInterrupt]),
        pytest.raises(KeyboardInterrupt),
    ):
        train(out=tmp_path)
    assert (tmp_path / "checkpoint.safetensors").exists()
    policies = train(out=tmp_path, resume=True), train(), train(seed=1)
    resumed, unbroken, other = (policy.config.weights_sha256 for policy in policies)
    assert resumed == unbroken != other


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@each_method
def test_it_learns_on_a_gpu(name, no_onnx):
    data, env, good = task_for(name)
    policy = seqrl.train(data, METHODS[name], steps=400, device="cuda")
    assert seqrl.evaluate(policy, env, episodes=20).mean_return >= good


@pytest.mark.parametrize("name", [x for x in NAMES if x != "goal"])
def test_it_takes_only_legal_actions(name, no_onnx):
    data = sign_data("discrete", episodes=4)
    actor = seqrl.train(data, METHODS[name], steps=3).actor(seed=0)
    for step, legal in enumerate(np.tile(np.eye(3), (2, 1))):
        assert actor.act(data.observations[step], 1.0, legal=legal) == 5 + legal.argmax()


SHRUNK = {
    "generalist": {"width": 32, "layers": 1},
    "multi-game-dt": {"width": 40, "layers": 1},
    "online-dt": {"width": 16},
    "diffuser": {"width": 8, "candidates": 2, "sampling_steps": 4},
    "decision-diffuser": {"width": 8, "sampling_steps": 4},
    "trajectory-transformer": {"width": 16, "beams": 2, "plan_steps": 6, "layers": 1},
}


@each_method
def test_its_paper_preset_trains_and_acts(name, no_onnx):
    data, env, _ = task_for(name, "continuous")
    method = method_loader(name)().paper().replace(batch_size=4, **SHRUNK.get(name, {}))
    fitted = seqrl.train(data, method, steps=2)
    assert seqrl.evaluate(fitted, env, episodes=2, max_steps=3).lengths == [3, 3]
    assert not any(
        (fitted.method.muon, fitted.method.input_noise, getattr(fitted.method, "critic", 0))
    )


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_field_is_a_documented_flag(name, cli):
    text = cli.text("train", "--method", name, "--help")
    for field, about in method_loader(name)().model_fields.items():
        assert about.description and f"--model.{field}" in text
