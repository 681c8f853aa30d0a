"""The one rule that fills in the settings that a user leaves open, from properties of the data."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from seqrl.data.dataset import Dataset
from seqrl.data.returns import ReturnExtrapolator, running_total
from seqrl.data.sizes import step_numbers, thinned, within_a_batch
from seqrl.nn.baseline import Baseline

STEPS_IN_A_BATCH = 512
STAGES = 20


def recipe(settings: Any, data: Dataset) -> dict[str, Any]:
    """A value for each field that the settings have, and leave as None."""
    rules: dict[str, Callable[[], Any]] = {
        "width": lambda: settings.heads * math.ceil(128 / settings.heads),
        "context": lambda: _context(settings),
        "batch_size": lambda: _batch_size(settings, data),
        "timestep_embedding": lambda: _scripted(data) > 0.25,
        # On short logs the input noise already does this job.
        "weight_decay": lambda: round(0.3 - 0.29 * scarcity(data), 3),
        "input_noise": lambda: _input_noise(data),
        "return_noise": lambda: _return_noise(data),
        "return_encoding": lambda: "total" if _rewards_come_late(data) else "rate",
        "baseline": lambda: data.continuing or _luck(data) > 0.25,
        "critic": lambda: False,  # offline, its gain is too uneven to impose
        "updates": lambda: max(
            2500, round(15 * math.sqrt(data.steps)), 2 * data.steps // STEPS_IN_A_BATCH
        ),
    }
    return {field: rule() for field, rule in rules.items() if getattr(settings, field, 0) is None}


def _context(settings: Any) -> int:
    if given := getattr(settings, "context", 1):
        return given
    if settings.backbone in ("attention", "state-space"):
        return 8
    # The shortest window that holds all that the last token can see, so that streaming is exact.
    tokens = settings.tokens_per_step
    reach = settings.layers * (settings.span * tokens - 1)
    return math.ceil((reach + 1 + settings.action_tokens) / tokens)


def _batch_size(settings: Any, data: Dataset) -> int:
    context, frames = _context(settings), getattr(settings, "frames", 1)
    window = context * step_numbers(data.observation_space, data.action_space, frames)
    return within_a_batch(max(8, STEPS_IN_A_BATCH // context), window)


def _scripted(data: Dataset) -> float:
    """The share of the variance in actions that the time into the episode explains.

    It is high in demonstrations that go through the same stages, where a clock keeps a policy
    from stalling. Elsewhere a clock is only one more thing to overfit.
    """
    if data.continuing or data.episodes < 10:
        return 0.0
    rows = thinned(data.some_rows(), data.action_space.size)
    steps = rows - data.starts[data.episodes_of(rows)]
    stages = np.minimum(STAGES * steps // data.typical_length, STAGES)
    actions = data.packed_actions(rows)
    actions = (actions - actions.mean(0)) / (actions.std(0) + 1e-30)
    sums = np.stack([np.bincount(stages, column) for column in actions.T])
    explained = (sums**2 / np.maximum(np.bincount(stages), 1)).sum()
    return float(explained / max(np.square(actions).sum(), 1))


def _input_noise(data: Dataset) -> float:
    """Noise fills the space between logged states. There is more to fill when the log is short,
    and when it moves so slowly that its steps are near copies of each other."""
    rows = thinned(data.some_transitions()[::5], data.observation_space.size)
    continuous = np.array(data.observation_space.categories) == 0
    if len(rows) < 2 or not continuous.any():
        return 0.0
    now, then = (data.packed_observations(x)[:, continuous] for x in (rows, rows + 1))
    if not (varies := now.var(0) > 0).any():
        return 0.0
    pace = np.sqrt(np.mean((then - now).var(0)[varies] / now.var(0)[varies]))
    return round(scarcity(data) * 0.025 / max(float(pace), 0.125), 3)


def scarcity(data: Dataset) -> float:
    """1 up to ten thousand steps, which a model can learn by heart, then falling."""
    return min(1.0, math.sqrt(10_000 / data.steps))


def _return_noise(data: Dataset) -> float:
    """The typical distance between the returns of two episodes, on the model's scale of 4.

    Among few episodes an exact return names one of them, and the model would copy that one alone.
    A look-ahead's exact mean is mostly chance, however long the log.
    """
    return 0.3 if data.continuing else round(min(0.5, 4 / data.episodes), 3)


def _rewards_come_late(data: Dataset) -> bool:
    """Whether nearly all of the reward comes at the very end of episodes.

    The total still to come is then steady over an episode, and its rate is not.
    """
    if data.rewards is None:
        return False
    totals = running_total(np.abs(data.rewards))
    late = totals[data.ends] - totals[data.ends - 1 - data.lengths // 50]
    return bool(late.sum() > 0.5 * totals[-1])


def _luck(data: Dataset) -> float:
    """The share of the variance in returns that is settled before an episode's first action."""
    if data.rewards is None:
        return 0.0
    extrapolator = ReturnExtrapolator(data, data.time_limit)
    episodes = np.unique(data.episodes_of(data.some_rows(extrapolator.reliable)))
    episodes = thinned(episodes, data.observation_space.size)
    if len(episodes) < 30 or not data.observation_space.size:
        return 0.0
    openings = data.packed_observations(data.starts[episodes])
    openings = (openings - openings.mean(0)) / (openings.std(0) + 1e-30)
    x, y = (
        torch.from_numpy(openings).float(),
        torch.from_numpy(extrapolator.returns[episodes, None]),
    )
    # An episode that was logged twice must not vouch for itself from another fold.
    distinct, copies = torch.cat([x, y], dim=1).unique(dim=0, return_inverse=True)
    return Baseline(x.shape[1]).fit(x, y, copies if len(distinct) >= 30 else torch.arange(len(x)))
