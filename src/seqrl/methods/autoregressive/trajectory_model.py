"""The Trajectory Transformer's joint model of rewards, values, states and actions.

A row of D numbers is one step, and starts with the outcome of the step before:

    reward  value  state ...  action ...

Each number is a class among its own bins. A token stands for a group of neighbouring numbers, and
its output predicts the next group. No token is shown a value, which would give the future away.
"""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from seqrl.data.task import Task
from seqrl.methods.settings import Blocks
from seqrl.nn.attention import MASKED
from seqrl.nn.bins import Bins
from seqrl.nn.dropout import Dropout
from seqrl.nn.encoders import VectorEncoder, constant

REWARD, VALUE, STATE = 0, 1, 2  # places in a row


class TrajectoryModel(nn.Module):
    """With "scalar" tokens a group is one number, looked up by its bin.

    With "grouped" tokens a step has two, which embed the row so far with one linear map, and
    continuous states are predicted as changes. A plan then takes 2 passes a step instead of D.
    """

    def __init__(self, task: Task, blocks: Blocks, scalar: bool, count: int, context: int) -> None:
        """`count` is the bins of each number, and `context` the rows in a window."""
        super().__init__()
        space, actions, width = task.observation_space, task.action_space, blocks.width
        assert width
        self.action, self.size = STATE + space.size, STATE + space.size + actions.size
        self.scalar, self.context = scalar, context
        ends = list(range(self.size + 1)) if self.scalar else [0, self.action, self.size]
        self.groups = [slice(*pair) for pair in pairwise(ends)]
        self.categories = np.array([0, 0, *space.categories, *actions.categories])
        self.first = np.array([0, 0, *space.low, *actions.low])
        places = np.arange(self.size)
        is_state = (places >= STATE) & (places < self.action)
        self.changes = constant(is_state & (self.categories == 0) & (not self.scalar))
        self.continuous = constant(self.categories == 0, torch.bool)
        self.bins = Bins(self.size, count)

        if self.scalar:
            self.table = nn.Embedding(self.size * count, width)
            nn.init.normal_(self.table.weight, std=0.02)
        else:  # a spread of 0 hides the reward and the value
            mean, std = (
                [0, 0, *getattr(task.observations, x), *getattr(task.actions, x)]
                for x in ("mean", "std")
            )
            self.encoders = nn.ModuleList(
                VectorEncoder(*(x[:end] for x in (self.categories, self.first, mean, std)))
                for end in ends[1:]
            )
            self.embedders = nn.ModuleList(nn.Linear(x.size, width) for x in self.encoders)  # type: ignore[arg-type]
        tokens = len(self.groups)
        absolute = blocks.backbone == "attention"  # the others know only distances
        self.positions = (
            nn.Parameter(torch.zeros(self.context * tokens, width)) if absolute else None
        )
        self.dropout = Dropout(blocks.dropout)
        self.backbone = blocks.build_stack(span=max(2, tokens), tokens_per_step=1)
        self.heads = nn.ModuleList(
            nn.Linear(width, (x.stop - x.start) * count) for x in self.groups
        )
        reach = self.backbone.reach
        self.streams = reach is not None and reach <= (self.context - 1) * tokens
        """Whether dropping the oldest row of a full window changes nothing."""

    def embed(self, rows: Tensor, group: int) -> Tensor:
        """[..., width] The token of one group, from `rows` [..., D]."""
        part = self.groups[group]
        if not self.scalar:
            return self.embedders[group](self.encoders[group](rows[..., : part.stop]))
        bins = self.bins(rows[..., part], part)[..., 0] * (group != VALUE)
        return self.table(group * self.bins.centres.shape[1] + bins)

    def tokens(self, rows: Tensor) -> Tensor:
        """[B, K × groups, width] from `rows` [B, K, D]."""
        return torch.stack([self.embed(rows, i) for i in range(len(self.groups))], 2).flatten(1, 2)

    def forward(
        self,
        tokens: Tensor,
        mask: Tensor | None,
        memory: list[Tensor] | None,
        first: int,
        wanted: slice,
    ) -> tuple[Tensor, list[Tensor]]:
        """The backbone on `tokens` that start at place `first` of the window."""
        if self.positions is not None:
            tokens = tokens + self.positions[first : first + tokens.shape[1]]
        return self.backbone(self.dropout(tokens), mask, memory, wanted)

    def logits(self, hidden: Tensor, group: int) -> Tensor:
        """[..., numbers in the group, bins] from the output of the token before that group."""
        used = self.bins.used[self.groups[group]]
        return torch.where(
            used, self.heads[group](hidden).float().unflatten(-1, used.shape), MASKED
        )

    def targets(self, rows: Tensor) -> Tensor:
        """[B, K, D] What is discretised. Row 0's changes are unknown, and never predicted."""
        return rows - self.changes * rows.roll(1, dims=1)

    def losses(self, rows: Tensor, shown: Tensor, mask: Tensor) -> Tensor:
        """[B, K, D] Each number's cross-entropy. The model reads `shown`, which may be noisy."""
        count, classes = len(self.groups), self.bins(self.targets(rows))
        hidden, _ = self(self.tokens(shown), mask.repeat_interleave(count, 1), None, 0, slice(None))
        before = hidden.roll(1, dims=1).unflatten(1, (-1, count))
        logits = torch.cat([self.logits(before[:, :, i], i) for i in range(count)], dim=2)
        return -logits.log_softmax(-1).gather(-1, classes[..., None])[..., 0]
