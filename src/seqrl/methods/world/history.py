"""A summary of the steps that led to the present one, which shows delays and hidden state."""

import torch
from torch import Tensor, nn

from seqrl.methods.world.logbook import HISTORY, Logbook, Scene
from seqrl.nn.backbones import MIXERS, Shape, Stack

WIDTH = 32
WILDEST = 5.0  # usual changes; a jump of a set point must not drown the rest of its token


class History(nn.Module):
    """A backbone over one token a step: the action, and the change of state that followed."""

    def __init__(self, log: Logbook) -> None:
        super().__init__()
        self.embed = nn.Linear(
            log.encode.size + log.encode_action.size + log.hunches.shape[1], WIDTH
        )
        self.backbone = Stack(
            Shape(WIDTH, 1, 1, HISTORY, 1, 2, "gelu", 0.0, 1e-5), MIXERS["convolution"]
        )

    def forward(self, log: Logbook, scene: Scene) -> Tensor:
        """[n, WIDTH]"""
        states, size = scene.states[:, -HISTORY - 1 :], len(log.pace)
        changes = (states[:, 1:, :size] - states[:, :-1, :size]) * log.per_pace
        actions = log.encode_action(scene.actions[:, -HISTORY:])
        ago = torch.arange(HISTORY, 0, -1, device=scene.rows.device)
        hunches = log.hunches_at(scene.rows[:, None] - ago)
        changes = changes.clamp(-WILDEST, WILDEST)
        tokens = torch.cat([changes, states[:, :-1, size:], actions, hunches], dim=-1)
        mask = scene.steps[:, None] >= ago.to(tokens.device)
        tokens = self.embed(tokens * mask[..., None])
        return self.backbone(tokens, mask, None, slice(-1, None))[0][:, 0].float()
