"""From raw observations and actions to features of unit scale."""

from seqrl.nn.encoders.media import MEDIA_FEATURES, ImageEncoder, TextEncoder, blank
from seqrl.nn.encoders.vectors import InputNoise, VectorEncoder, constant

ENCODERS = {"image": ImageEncoder, "text": TextEncoder}  # by the kind of leaf

__all__ = ["ENCODERS", "MEDIA_FEATURES", "InputNoise", "VectorEncoder", "blank", "constant"]
