"""A method with a critic and a method that samples fit the contract, with no loop of their own."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from toy_tasks import FollowTheSign, sign_data

import seqrl
from seqrl.data.windows import WindowSampler
from seqrl.methods.contract import Method, Model, Phase


class NoisyActorCritic(Model):
    """Two phases, two optimisers, a target network, noise at acting time, and no export."""

    exports = False

    def __init__(self):
        super().__init__()
        self.actor = nn.Linear(1, 1)
        self.critic = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 1))
        self.target = copy.deepcopy(self.critic).requires_grad_(False)

    def prepare(self, data):
        self.sampler = WindowSampler(data, 1, 1, torch.device("cpu"))
        self.sampler.label(data.rewards[:, None].astype("f4"), None)

    def sample(self):
        windows = self.sampler.gather(self.sampler.draw_rows(64))
        signs, sides = (
            (windows.observations[..., :1] - 1000) / 50,
            (windows.actions[..., :1] - 20) / 8,
        )
        return signs, sides, windows.labels

    def phases(self):
        def critic_loss(batch):
            values = self.critic(torch.cat(batch[:2], -1))
            return (values - batch[2]).square().mean(), {"value": values.mean()}

        def actor_loss(batch):
            return -self.target(torch.cat([batch[0], self.actor(batch[0]).tanh()], -1)).mean(), {}

        def follow():
            for slow, fast in zip(self.target.parameters(), self.critic.parameters(), strict=True):
                slow.lerp_(fast, 0.2)

        critic, actor = (torch.optim.Adam(x.parameters(), 0.03) for x in (self.critic, self.actor))
        return [
            Phase(critic_loss, [critic], after_step=follow),
            Phase(actor_loss, [actor], lambda x: x),
        ]

    def inputs(self, batch):
        return {"observation": torch.zeros(batch, 3), "noise": torch.zeros(batch, 1)}

    def initial_state(self, batch):
        return {}

    def step(self, state, inputs):
        side = self.actor((inputs["observation"][:, :1] - 1000) / 50).tanh()
        return torch.cat([20 + 8 * side, inputs["noise"].tanh()], -1), state


class WithCritic(Method):
    name = "with-critic"

    def build(self, task):
        return NoisyActorCritic()


def test_it_trains_loads_acts_and_is_scored(tmp_path):
    seqrl.train(sign_data(good_share=0.5), WithCritic(), steps=300, out=tmp_path)
    assert all(
        f'"{name}"' in (tmp_path / "metrics.jsonl").read_text() for name in ("value", "loss_1")
    )
    policy = seqrl.load_policy(tmp_path, methods=[WithCritic])
    assert seqrl.evaluate(policy, FollowTheSign).mean_return == 12

    first, again, other = (policy.actor(seed=seed).act([1050, 7, 0]) for seed in (1, 1, 2))
    assert first[1] == again[1] != other[1]
    together = seqrl.collect(FollowTheSign, policy, episodes=3).actions[-12:]
    np.testing.assert_allclose(
        together, seqrl.collect(FollowTheSign, policy, episodes=1, seed=2).actions, 1e-5
    )
    with pytest.raises(seqrl.SeqrlError, match="does not convert to ONNX"):
        policy.export(tmp_path / "policy.onnx")
