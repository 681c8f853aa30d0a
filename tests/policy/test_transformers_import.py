"""transformers' DecisionTransformerModel is the oracle for our DT."""

import numpy as np
import pytest
import torch
from toy_tasks import through_torch
from transformers import DecisionTransformerConfig, DecisionTransformerModel

import seqrl

MEAN, STD, CONTEXT = np.array([5.0, -3, 0, 100]), np.array([2.0, 1, 0.1, 30]), 5


def saved_model(folder, **options):
    torch.manual_seed(0)
    sizes = {"state_dim": 4, "act_dim": 2, "hidden_size": 16, "n_layer": 2, "max_ep_len": 50}
    model = DecisionTransformerModel(DecisionTransformerConfig(**sizes | options)).eval()
    for parameter in model.parameters():  # their zero biases and unit gains would hide a mix-up
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model


@torch.no_grad()
def assert_same_actions(model, actor, target):
    rng = np.random.default_rng(0)
    observations, rewards = MEAN + STD * rng.normal(size=(14, 4)), rng.uniform(0, 200, 14)
    states = torch.tensor((observations - MEAN) / STD).float()[None]
    returns = torch.tensor(target - np.cumsum([0, *rewards[:-1]])).float()[None, :, None] / 1000
    actions, steps = torch.zeros(1, 14, 2), torch.arange(14)[None]
    for t, observation in enumerate(observations):
        seen = slice(max(0, t + 1 - CONTEXT), t + 1)
        outputs = model(states[:, seen], actions[:, seen], None, returns[:, seen], steps[:, seen])
        actions[0, t] = outputs.action_preds[0, -1]
        np.testing.assert_allclose(actor.act(observation, rewards[t - 1]), actions[0, t], atol=1e-4)


def test_the_command_gives_a_policy_with_the_same_outputs(tmp_path, cli):
    model = saved_model(tmp_path / "theirs")
    np.save(tmp_path / "std.npy", STD)
    statistics = ("--state-mean", MEAN.tolist(), "--state-std", tmp_path / "std.npy")
    options = ("--out", tmp_path / "ours", "--context", CONTEXT, "--target-return", 3600)
    cli.text("import", tmp_path / "theirs", *statistics, *options)
    assert_same_actions(model, seqrl.load_policy(tmp_path / "ours").actor(), 3600)


@pytest.mark.parametrize(
    "options",
    [
        {"n_head": 4, "activation_function": "gelu", "n_inner": 32, "layer_norm_epsilon": 0.01},
        {
            "action_tanh": False,
            "scale_attn_weights": False,
            "scale_attn_by_inverse_layer_idx": True,
        },
    ],
)
def test_their_options_are_honoured(tmp_path, options):
    model = saved_model(tmp_path, **options)
    policy = seqrl.import_transformers(tmp_path, state_mean=MEAN, state_std=STD, context=CONTEXT)
    assert_same_actions(model, through_torch(policy).actor(1800), 1800)
    with pytest.raises(seqrl.SeqrlError, match="no default target"):
        policy.actor()


def test_what_cannot_be_matched_is_refused(tmp_path):
    saved_model(tmp_path / "swish", activation_function="silu")
    saved_model(tmp_path / "plain")
    for name, std, message in (
        ("swish", STD, "activation_function silu"),
        ("plain", STD[:3], "give 4 finite means"),
        ("missing", STD, "Cannot read a model"),
    ):
        with pytest.raises(seqrl.SeqrlError, match=message):
            seqrl.import_transformers(tmp_path / name, state_mean=MEAN, state_std=std)
