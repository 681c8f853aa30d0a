"""SlimDT's ways to merge a condition into the state, without spending a token on it.

An injector maps states [B, K, size], conditions [B, K, C] and the mask [B, K] to [B, K, D]. Its
`pointwise` says whether step t's output depends on step t alone, which exact streaming needs.
"""

import math

import torch
from torch import Tensor, nn

from seqrl.nn.attention import attend, mask_bias
from seqrl.nn.dropout import Dropout
from seqrl.nn.mlp import Mlp
from seqrl.nn.parts import Removable, SelfTrained

PULL_WIDTH = 96


class Concatenation(nn.Module):
    """E([E_R(R); s]), equation 10. A `projection` of 0 joins the condition as it is."""

    pointwise = True

    def __init__(self, state_size: int, condition_size: int, width: int, projection: int) -> None:
        super().__init__()
        self.project = nn.Linear(condition_size, projection) if projection else nn.Identity()
        self.merge = nn.Linear((projection or condition_size) + state_size, width)

    def forward(self, states: Tensor, conditions: Tensor, mask: Tensor | None) -> Tensor:
        return self.merge(torch.cat([self.project(conditions).to(states.dtype), states], dim=-1))


class AdaptiveNorm(nn.Module):
    """g ⊙ LN(E_s(s)) + b, with g and b linear in the condition: adaLN, equation 11.

    The paper's two linear maps in a row, E_R and then the modulation, are one linear map here.
    """

    pointwise = True

    def __init__(self, embed: nn.Module, condition_size: int, width: int) -> None:
        super().__init__()
        self.embed = embed
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.gain = nn.Linear(condition_size, width)
        self.shift = nn.Linear(condition_size, width)
        for layer, start in ((self.gain, 1.0), (self.shift, 0.0)):
            nn.init.normal_(layer.weight, std=0.1)
            nn.init.constant_(layer.bias, start)

    def forward(self, states: Tensor, conditions: Tensor, mask: Tensor | None) -> Tensor:
        return self.gain(conditions) * self.norm(self.embed(states)) + self.shift(conditions)


class Product(nn.Module):
    """sigmoid(E_s(s)) ⊙ sigmoid(E_c(c)), as in upside-down reinforcement learning."""

    pointwise = True

    def __init__(self, embed: nn.Module, condition_size: int, width: int) -> None:
        super().__init__()
        self.embed, self.embed_condition = embed, nn.Linear(condition_size, width)

    def forward(self, states: Tensor, conditions: Tensor, mask: Tensor | None) -> Tensor:
        return self.embed(states).sigmoid() * self.embed_condition(conditions).sigmoid()


class CrossAttention(nn.Module):
    """Attention over the window, equations 12 and 13: E_s(s) + softmax(q kᵀ / √d) v.

    `from_condition` holds the roles, out of q, k and v, that the condition plays. States play the
    rest. The paper has no `residual`, and so no first term.
    """

    pointwise = False

    def __init__(
        self,
        embed: nn.Module,
        condition_size: int,
        width: int,
        *,
        from_condition: str,
        heads: int,
        causal: bool,
        residual: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        self.from_condition, self.heads = from_condition, heads
        self.causal, self.residual = causal, residual
        self.embed = embed
        self.embed_condition = nn.Linear(condition_size, width)
        self.roles = nn.ModuleDict({role: nn.Linear(width, width) for role in "qkv"})
        self.dropout = Dropout(dropout)

    def forward(self, states: Tensor, conditions: Tensor, mask: Tensor) -> Tensor:
        states, conditions = self.embed(states), self.embed_condition(conditions)
        q, k, v = (
            project(conditions if role in self.from_condition else states)
            for role, project in self.roles.items()
        )
        mixed = attend(q, k, v, mask_bias(mask, slice(None), self.causal), self.heads, self.dropout)
        return states + mixed if self.residual else mixed


class Hybrid(nn.Module):
    """A blend that goes from a point-wise injector to a sequence-wise one as rewards get abrupt.

        (1 − g) smooth + g abrupt,    g = sigmoid(sharpness × log(jump / threshold))

    The conditions' last element is that jump. Training sets where the gate opens and how
    sharply, but it can only ever open further for larger jumps.
    """

    pointwise = False

    def __init__(self, smooth: nn.Module, abrupt: nn.Module) -> None:
        super().__init__()
        self.smooth, self.abrupt = smooth, abrupt
        self.log_threshold = nn.Parameter(torch.tensor([math.log(0.2)]))
        self.log_sharpness = nn.Parameter(torch.tensor([math.log(2.0)]))

    def gate(self, abruptness: Tensor) -> Tensor:
        excess = (abruptness + 1e-3).log() - self.log_threshold
        return (self.log_sharpness.exp() * excess).sigmoid()

    def forward(self, states: Tensor, conditions: Tensor, mask: Tensor) -> Tensor:
        conditions, gate = conditions[..., :-1], self.gate(conditions[..., -1:])
        smooth, abrupt = (part(states, conditions, mask) for part in (self.smooth, self.abrupt))
        return smooth + gate * (abrupt - smooth)


class Pull(SelfTrained, Removable):
    """h + u f([h; s; u]): the pull u joins the state by concatenation, in a block that it gates.

    Improvement trains this block alone. So at u = 0, and under an explicit target, the policy is
    exactly the one that imitation left.
    """

    def __init__(self, state_size: int, width: int) -> None:
        super().__init__()
        self.block = Mlp(width + state_size + 1, width, PULL_WIDTH)
        nn.init.zeros_(self.block.output.weight)
        self.emphasis = max(1.0, width / max(state_size, 1)) ** 0.5  # s weighs as much as h
        self.reach = nn.Buffer(torch.ones(1))
        """What a user's pull of 1 stands for. The evidence may support less than was trained."""

    def forward(self, hidden: Tensor, states: Tensor, pulls: Tensor) -> Tensor:
        """From `hidden` [n, D], `states` [n, S] and `pulls` [n, 1]."""
        joined = torch.cat([hidden, self.emphasis * states, 4 * pulls.clamp(max=1) - 2], dim=-1)
        return hidden + pulls * self.block(joined)
