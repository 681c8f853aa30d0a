"""A backbone from outside the package: SlimDT on a GRU.

It gains every injector, exact streaming and export. Run it with: python examples/own_backbone.py
"""

import math
import tempfile

import torch
from torch import nn

import seqrl
from seqrl.learning.demo import ENV, HORIZON, record_mixed_skill


class Gru(nn.Module):
    """Follows `seqrl.nn.backbones.Backbone`."""

    reach = math.inf  # recurrent, so training carries its memory through whole episodes

    def __init__(self, width):
        super().__init__()
        self.cell = nn.GRUCell(width, width)

    def empty_memory(self, batch):
        return [self.cell.weight_hh.new_zeros(batch, self.cell.hidden_size)]

    def forward(self, tokens, mask, memory, wanted):
        (hidden,), outputs = memory or self.empty_memory(tokens.shape[0]), []
        for t in range(tokens.shape[1]):
            updated = self.cell(tokens[:, t], hidden)
            hidden = updated if mask is None else torch.where(mask[:, t, None], updated, hidden)
            outputs.append(hidden)
        return torch.stack(outputs, dim=1)[:, wanted], [hidden]


class GruSlimDT(seqrl.SlimDT):
    name = "gru-slimdt"  # what a saved policy records

    def build_backbone(self):
        return Gru(self.width)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        seqrl.train(record_mixed_skill(300, seed=0), GruSlimDT(), steps=800, out=folder)
        policy = seqrl.load_policy(folder, methods=[GruSlimDT])
        print("Mean return:", seqrl.evaluate(policy, ENV, max_steps=HORIZON).mean_return)
