"""A clone of the controller that made a log, with its memory and its own noise."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqrl.data import regression
from seqrl.data.dataset import Dataset
from seqrl.data.returns import ReturnExtrapolator
from seqrl.data.support import Departures
from seqrl.methods.contract import Tensors
from seqrl.methods.world import history
from seqrl.methods.world.dynamics import Batch, log_scales_of
from seqrl.methods.world.logbook import Logbook, Scene
from seqrl.nn.encoders import constant
from seqrl.nn.heads.regression import gaussian_nll
from seqrl.nn.mlp import Ensemble
from seqrl.nn.sampling import gumbel

WIDTH, LAYERS = 64, 2
SKILLS = -1.5, -0.5, 0.5, 1.2, 1.7  # standardised ranks, which stand for all of several controllers
FAMILIAR, STRANGE = 0.5, 1.5  # distances from a controller's mean, in its own deviations
LEAST_DEVIATION = 0.1  # of the logged actions', which a controller's own count as at the least
RARE = 0.02  # a choice's chance, beside the likeliest one's


class ControllerClone(nn.Module):
    """It sees its last action too, which stands in for an integral that is not logged.

    Where several controllers made the log, it is told how well an episode's own did, by rank.
    """

    def __init__(self, log: Logbook) -> None:
        super().__init__()
        self.log, self.history, encode = log, history.History(log), log.encode_action
        self.sizes = [encode.continuous_size, encode.continuous_size, sum(encode.counts)]
        inputs = 2 * log.encode.size + encode.size + 2 + history.WIDTH + log.hunches.shape[1]
        self.skills = constant(_skills(log.data))
        self.network = Ensemble(1, inputs, sum(self.sizes), WIDTH, LAYERS)
        self.low, self.high = (
            constant(x)[encode.continuous] for x in (log.chosen.min, log.chosen.max)
        )

    def forward(
        self, scene: Scene, skill: float | None = None
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Means and log deviations of standardised actions, and the logits of discrete ones."""
        encode, begun = self.log.encode_action, (scene.steps > 0)[:, None]
        last = encode(scene.actions[:, -1]) * begun
        x = [scene.states[:, -2:].flatten(1), last, begun, self.history(self.log, scene)]
        skills = self.skills[self.log.sampler.episodes_of(scene.rows)]
        x += [self.log.hunches_at(scene.rows), skills if skill is None else 0 * skills + skill]
        means, spreads, logits = self.network(torch.cat(x, -1)[None])[0].split(self.sizes, -1)
        return means, log_scales_of(spreads, 2.5), encode.choices(logits)

    def loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        """Half of the batch will do, since a controller is simpler than its task."""
        rows = slice(len(batch.scene.rows) // 4, -(len(batch.scene.rows) // 4))
        means, log_stds, logits = self(Scene(*(x[rows] for x in batch.scene)))
        encode, size = self.log.encode_action, self.sizes[0]
        logged = encode(batch.transitions.actions[rows])
        nll = gaussian_nll((means - logged[:, :size]).square(), log_stds)
        loss = (log_stds.detach().exp() * nll).sum(-1).mean()
        return loss + sum(map(F.cross_entropy, logits, encode.choices(logged[:, size:]))), {}

    def departure(self, scene: Scene, actions: Tensor) -> Tensor:
        """[n, ·] Encoded `actions`, less the mean of the controller's."""
        means, _, logits = self(scene)
        usual = torch.cat([means, *(x.softmax(-1) for x in logits)], dim=-1)
        return self.log.encode_action(actions) - usual

    def chances(self, rows: Tensor) -> Tensor:
        """[n] Those of the logged actions, which are all discrete."""
        encode, logits = self.log.encode_action, self(self.log.scene(rows))[2]
        taken = encode.choices(encode(self.log.sampler.actions_at(rows)))
        each = ((x.softmax(-1) * hot).sum(-1) for x, hot in zip(logits, taken, strict=True))
        return torch.stack([*each]).prod(0)

    def strangeness(self, scene: Scene, actions: Tensor) -> Tensor:
        """[n] From 0 where some logged controller acts like that, to 1 where none comes near."""
        encode, size = self.log.encode_action, self.sizes[0]
        taken, views = encode(actions), []
        for skill in SKILLS if self.skills.any() else [None]:
            means, log_stds, logits = self(scene, skill)
            errors = (taken[:, :size] - means) / log_stds.exp().clamp(min=LEAST_DEVIATION)
            distance = errors.norm(dim=-1) / max(size, 1) ** 0.5
            strange = ((distance - FAMILIAR) / (STRANGE - FAMILIAR)).clamp(0, 1)
            for x, hot in zip(logits, encode.choices(taken[:, size:]), strict=True):
                strange[((x * hot).sum(-1) - x.amax(-1)).exp() < RARE] = 1
            views.append(strange)
        return torch.stack(views).amin(0)

    def act(self, scene: Scene, generator: torch.Generator) -> Tensor:
        """[n, A] A sample, in raw units."""
        means, log_stds, logits = self(scene)
        values = means + log_stds.exp() * torch.randn(means.shape, generator=generator)
        scores = [x + gumbel(torch.randn(x.shape, generator=generator)) for x in logits]
        return self.log.encode_action.decode(values, scores, (self.low, self.high))


def _skills(data: Dataset) -> np.ndarray:
    """[E, 1] With one controller, a return would only give away the episode's luck."""
    if data.continuing or not (regression.is_narrow(data) and Departures.of(data).several(data)):
        return np.zeros((data.episodes, 1))
    returns = ReturnExtrapolator(data, data.time_limit).returns
    return regression.standardised(np.searchsorted(np.sort(returns), returns)[:, None])
