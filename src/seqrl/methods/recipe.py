"""The one rule that fills in the settings that a user leaves open."""

import math
from typing import TYPE_CHECKING, Any

from seqrl.data.dataset import Dataset

if TYPE_CHECKING:
    from seqrl.methods.settings import Conditioned


def recipe(settings: "Conditioned", data: Dataset) -> dict[str, Any]:
    context = settings.context or _context(settings)
    choices = {
        "width": settings.heads * math.ceil(128 / settings.heads),
        "context": context,
        "batch_size": max(8, 512 // context),
        "dropout": 0.0,
        "input_noise": 0.0,
        "learning_rate": 3e-3,
        "weight_decay": 0.01,
        "updates": 3000,
        "baseline": False,
        "favour": 0.0,
    }
    return {field: x for field, x in choices.items() if getattr(settings, field, x) is None}


def _context(settings: "Conditioned") -> int:
    if settings.backbone in ("attention", "state-space"):
        return 8
    tokens = settings.tokens_per_step
    return math.ceil((settings.layers * (settings.span * tokens - 1) + 2) / tokens)
