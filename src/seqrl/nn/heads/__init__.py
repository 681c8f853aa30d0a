"""From the backbone's output to an action in raw units, and the loss on logged actions."""

from seqrl.nn.heads.base import Head, WholeCounts
from seqrl.nn.heads.regression import Gaussian, Regression, SquashedGaussian, Tanh

HEADS: dict[str, type[Head]] = {
    "linear": Regression,
    "tanh": Tanh,
    "gaussian": Gaussian,
    "squashed": SquashedGaussian,
}

__all__ = ["HEADS", "Head", "WholeCounts"]
