"""A whole method from outside the package: reward-weighted regression.

It clones the log, and weighs each step by exp(z / temperature), where z is the standardised return
of its episode. It gains resuming, evaluation, export, grids and reports. Run it with:
python examples/own_method.py
"""

import tempfile

import numpy as np
import torch
from torch import nn

import seqrl
from seqrl.learning.demo import ENV, record_mixed_skill


class Rwr(seqrl.Method):
    """The fields are the method's settings, and a saved policy keeps them."""

    name = "rwr"

    width: int = 32
    temperature: float = 0.5
    """Lower values favour the best episodes more."""

    def fitted_to(self, data):
        if data.rewards is None or data.action_space.leaves[0].kind != "discrete":
            raise seqrl.SeqrlError("rwr needs rewards and one discrete action.")
        return super().fitted_to(data)

    def build(self, task):
        return RwrModel(task, self.width, self.temperature)


class RwrModel(seqrl.Model):
    def __init__(self, task, width, temperature):
        super().__init__()
        self.temperature, self.first = temperature, task.action_space.low[0]
        self.mean = nn.Buffer(torch.tensor(task.observations.mean))
        self.std = nn.Buffer(torch.tensor(task.observations.std).clamp(min=1e-6))
        (choices,) = task.action_space.categories
        self.layers = nn.Sequential(
            nn.Linear(len(self.mean), width), nn.Tanh(), nn.Linear(width, choices)
        )

    def forward(self, observations):
        return self.layers((observations - self.mean) / self.std)

    # Training: the loop calls `prepare` once. Each update then runs every phase on one `sample`.

    def prepare(self, data):
        scores = (data.returns - data.returns.mean()) / (data.returns.std() or 1)
        weights = np.repeat(np.exp(scores / self.temperature), data.lengths)
        columns = data.packed_observations(np.arange(data.steps)), data.actions, weights
        self.data = [torch.tensor(x, dtype=torch.float32, device=self.mean.device) for x in columns]

    def sample(self):
        rows = torch.randint(len(self.data[0]), (256,))
        return [x[rows] for x in self.data]

    def loss(self, batch):
        observations, actions, weights = batch
        chosen = (actions - self.first).long()
        errors = nn.functional.cross_entropy(self(observations), chosen, reduction="none")
        return (weights * errors).sum() / weights.sum(), {"unweighted": errors.mean()}

    def phases(self):
        return [seqrl.Phase(self.loss, [torch.optim.Adam(self.parameters(), 0.01)])]

    # Acting: one pure `step` serves the actor, evaluation and the ONNX file.

    def inputs(self, batch):
        return {"observation": torch.zeros(batch, len(self.mean))}

    def initial_state(self, batch):
        return {}

    def step(self, state, inputs):
        choice = self(inputs["observation"]).argmax(-1, keepdim=True)
        return choice.float() + self.first, state


def main(folder, episodes=200, steps=400, seeds=(0, 1)):
    """Compare it with behaviour cloning, in a grid and a report."""
    seqrl.save_dataset(record_mixed_skill(episodes, seed=0), log := f"{folder}/log.parquet")
    plan = {"data": {"cartpole": {"path": log, "env": ENV}}, "methods": [Rwr, "bc"]}
    result = seqrl.grid(plan, f"{folder}/grid", steps=steps, seeds=seeds)
    seqrl.report(f"{folder}/grid", f"{folder}/report.html")
    return result


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(main(scratch))
