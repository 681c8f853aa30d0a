"""The one rule that fills in the settings that a user leaves open."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from seqrl.data.dataset import Dataset
from seqrl.data.returns import Outlook
from seqrl.methods.conditions import sample_rows
from seqrl.nn.baseline import Baseline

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
        "favour": 3.0,
    }
    if getattr(settings, "baseline", False) is None:
        choices["baseline"] = data.continuing or _luck(data) > 0.25
    return {field: x for field, x in choices.items() if getattr(settings, field, x) is None}


def _luck(data: Dataset) -> float:
    """The share of the variance in returns that is settled before an episode's first action."""
    outlook, horizon = Outlook(data), data.horizon or int(data.lengths.max())
    episodes = np.flatnonzero(outlook.reliable(horizon))
    episodes = episodes[sample_rows(len(episodes))]
    if len(episodes) < 30 or not data.observation_space.size:
        return 0.0
    openings = data.packed_observations(data.starts[episodes])
    openings = (openings - openings.mean(0)) / (openings.std(0) + 1e-30)
    x, y = (
        torch.from_numpy(openings).float(),
        torch.from_numpy(outlook.returns(horizon)[episodes, None]),
    )
    return Baseline(x.shape[1]).fit(x, y, torch.arange(len(x)))


def _context(settings: "Conditioned") -> int:
    if settings.backbone in ("attention", "state-space"):
        return 8
    tokens = settings.tokens_per_step
    return math.ceil((settings.layers * (settings.span * tokens - 1) + 2) / tokens)
