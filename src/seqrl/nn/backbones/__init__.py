"""Sequence models that mix tokens over time. They differ only in the mixer of each block."""

from seqrl.nn.backbones.convolution import Convolution
from seqrl.nn.backbones.full_attention import FullAttention
from seqrl.nn.backbones.local_attention import LocalAttention
from seqrl.nn.backbones.stack import Backbone, Mixer, Shape, Stack
from seqrl.nn.backbones.state_space import StateSpace

MIXERS: dict[str, type[Mixer]] = {
    "attention": FullAttention,
    "local-attention": LocalAttention,
    "convolution": Convolution,
    "state-space": StateSpace,
}

__all__ = ["MIXERS", "Backbone", "Shape", "Stack"]
