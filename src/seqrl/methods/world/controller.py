"""A clone of the controller that made a log, with its memory and its own noise."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrl.methods.contract import Tensors
from seqrl.methods.world import history
from seqrl.methods.world.dynamics import Batch
from seqrl.methods.world.logbook import Logbook, Scene
from seqrl.nn.encoders import constant
from seqrl.nn.heads.regression import gaussian_nll
from seqrl.nn.mlp import Ensemble
from seqrl.nn.sampling import gumbel

WIDTH, LAYERS = 64, 2


class ControllerClone(nn.Module):
    """It sees its last action too, which stands in for an integral that is not logged."""

    def __init__(self, log: Logbook) -> None:
        super().__init__()
        self.log, self.history, encode = log, history.History(log), log.encode_action
        self.sizes = [encode.continuous_size, encode.continuous_size, sum(encode.counts)]
        inputs = 2 * log.encode.size + encode.size + 1 + history.WIDTH
        self.network = Ensemble(1, inputs, sum(self.sizes), WIDTH, LAYERS)
        self.low, self.high = (
            constant(x)[encode.continuous] for x in (log.chosen.min, log.chosen.max)
        )

    def forward(self, scene: Scene) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Means and log deviations of standardised actions, and the logits of discrete ones."""
        encode, begun = self.log.encode_action, (scene.steps > 0)[:, None]
        last = encode(scene.actions[:, -1]) * begun
        x = [scene.states[:, -2:].flatten(1), last, begun, self.history(self.log, scene)]
        means, spreads, logits = self.network(torch.cat(x, -1)[None])[0].split(self.sizes, -1)
        return means, 2.5 * spreads.tanh() - 2, encode.choices(logits)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        encode, (means, log_stds, logits) = self.log.encode_action, self(batch.scene)
        logged, size = encode(batch.transitions.actions), self.sizes[0]
        nll = gaussian_nll((means - logged[:, :size]).square(), log_stds)
        loss = (log_stds.detach().exp() * nll).sum(-1).mean()
        return loss + sum(map(F.cross_entropy, logits, encode.choices(logged[:, size:]))), {}

    def act(self, scene: Scene, generator: torch.Generator) -> Tensor:
        """[n, A] A sample, in raw units."""
        means, log_stds, logits = self(scene)
        values = means + log_stds.exp() * torch.randn(means.shape, generator=generator)
        scores = [x + gumbel(torch.randn(x.shape, generator=generator)) for x in logits]
        return self.log.encode_action.decode(values, scores, (self.low, self.high))
