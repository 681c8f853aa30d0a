"""What a backbone must do, and the stack of residual blocks that the built-in ones share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from seqrl.nn.dropout import Dropout

EVERY = slice(None)


class Backbone(Protocol):
    """A causal sequence model. One function serves training and acting: a call with the memory of
    earlier tokens must give what one call on all the tokens gives."""

    @property
    def reach(self) -> float | None:
        """How many earlier tokens can affect an output: a count, `math.inf` for a recurrent
        model, or None if no memory of a fixed size can stand in for them."""

    def parameters(self) -> Iterator[nn.Parameter]: ...

    def empty_memory(self, batch: int) -> list[Tensor]:
        """Zeros [B, ...] that stand for no history."""

    def __call__(
        self, tokens: Tensor, mask: Tensor | None, memory: list[Tensor] | None, wanted: slice
    ) -> tuple[Tensor, list[Tensor]]:
        """Outputs [B, Q, D] at the `wanted` positions of `tokens` [B, T, D], and the new memory.

        `mask` [B, T] is false for padding, and None where there is none. A memory of None is empty.
        """


@dataclass(frozen=True)
class Shape:
    width: int
    layers: int
    heads: int
    span: int
    """Tokens that one layer of local attention or convolution sees, its own included."""
    tokens_per_step: int
    expansion: int
    activation: str
    dropout: float
    norm_eps: float


class Mixer(nn.Module):
    """The part of a block that looks back in time: a `Backbone` of one layer and one memory."""

    reach: float | None = None
    memory_shape: tuple[int, ...] = (0,)

    def __init__(self, shape: Shape) -> None:
        super().__init__()


class Block(nn.Module):
    def __init__(self, shape: Shape, mixer: Mixer) -> None:
        super().__init__()
        self.mixer_norm = nn.LayerNorm(shape.width, shape.norm_eps)
        self.mixer = mixer
        self.mlp_norm = nn.LayerNorm(shape.width, shape.norm_eps)
        self.expand = nn.Linear(shape.width, shape.expansion * shape.width)
        self.activation = nn.ReLU(inplace=True) if shape.activation == "relu" else nn.GELU()
        self.contract = nn.Linear(shape.expansion * shape.width, shape.width)
        self.dropout = Dropout(shape.dropout)

    def forward(
        self, x: Tensor, mask: Tensor | None, memory: Tensor | None, wanted: slice
    ) -> tuple[Tensor, Tensor]:
        mixed, memory = self.mixer(self.mixer_norm(x), mask, memory, wanted)
        x = x[:, wanted] + self.dropout(mixed)
        rows = self.mlp_norm(x).flatten(0, 1)  # in place on a view, ReLU would copy its gradient
        change = self.contract(self.activation(self.expand(rows)))
        return x + self.dropout(change).view(x.shape), memory


class Stack(nn.Module):
    """GPT-2's pre-norm blocks around any mixer."""

    def __init__(self, shape: Shape, mixer: type[Mixer]) -> None:
        super().__init__()
        mixers = [mixer(shape) for _ in range(shape.layers)]
        self.blocks = nn.ModuleList(Block(shape, mixer) for mixer in mixers)
        self.norm = nn.LayerNorm(shape.width, shape.norm_eps)
        self.reach = None if mixers[0].reach is None else mixers[0].reach * shape.layers
        self.memory_shapes = [mixer.memory_shape for mixer in mixers]

    def empty_memory(self, batch: int) -> list[Tensor]:
        return [self.norm.weight.new_zeros(batch, *shape) for shape in self.memory_shapes]

    def forward(
        self, tokens: Tensor, mask: Tensor | None, memory: list[Tensor] | None, wanted: slice
    ) -> tuple[Tensor, list[Tensor]]:
        new_memory = []
        for layer, block in enumerate(self.blocks):
            # Nothing reads the last layer's other outputs, so they are never computed.
            needed = wanted if layer == len(self.blocks) - 1 else EVERY
            tokens, kept = block(tokens, mask, memory[layer] if memory else None, needed)
            new_memory.append(kept)
        return self.norm(tokens), new_memory


def with_history(x: Tensor, mask: Tensor | None, memory: Tensor | None, count: int) -> Tensor:
    """[B, count + T, D] The `count` remembered tokens, then `x`. What is missing is zero."""
    if mask is not None:
        x = x * mask[..., None]
    history = x.new_zeros(x.shape[0], count, x.shape[2]) if memory is None else memory.to(x.dtype)
    return torch.cat([history, x], dim=1)
