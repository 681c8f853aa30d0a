"""A head from outside may have its own loss, noise and state."""

import torch
from torch import nn
from toy_tasks import TINY, sign_data

import seqrl
from seqrl.nn.heads import Head


class Sticky(Head):
    """Draws its action around a mean, and then holds on to it."""

    noise_size = 2

    def __init__(self, width, task):
        super().__init__(width, task)
        self.mean = nn.Linear(width, self.encode.size)

    def forward(self, hidden, legal):
        return hidden

    def loss(self, prediction, targets):
        return (self.mean(prediction) - targets).abs().sum(-1)

    def act(self, prediction, noise=None):
        return self.encode.decode(self.mean(prediction) + noise, [])

    def initial_state(self, batch):
        return {"held": torch.zeros(batch, 2)}

    def step(self, state, prediction, noise):
        action = torch.where(state["step"] == 0, self.act(prediction, noise), state["held"])
        return action, {"held": action}


class StickySlimDT(seqrl.SlimDT):
    name = "sticky"

    def build_head(self, task):
        return Sticky(self.width, task)


def test_a_generative_head_gets_its_noise_and_keeps_its_state(no_onnx):
    data = sign_data(episodes=2)
    policy = seqrl.train(data, StickySlimDT(**TINY), steps=2)
    actors = [policy.actor(seed=seed) for seed in (0, 1)]
    one, other = ([x.act(row, 1.0).tolist() for row in data.observations[:2]] for x in actors)
    assert one[0] == one[1] != other[0]
