"""Defaults for the settings that a user leaves open, as functions of the data."""

import math

import numpy as np
import torch

from seqrl.data.dataset import Dataset
from seqrl.data.returns import ReturnExtrapolator, running_total
from seqrl.data.sizes import step_numbers, thinned, within_a_batch
from seqrl.nn.baseline import Baseline

STEPS_IN_A_BATCH = 512
STAGES = 20
LONGEST = 4  # times the usual updates, given much data


def updates(data: Dataset, factor: int) -> int:
    return max(2500, round(factor * math.sqrt(data.steps)), 2 * data.steps // STEPS_IN_A_BATCH)


def most_updates(data: Dataset, usual: int) -> int:
    """However much time there is. A small log would only be learned by heart."""
    return round(usual * (LONGEST - (LONGEST - 1) * scarcity(data)))


def weight_decay(data: Dataset) -> float:
    """On short logs the input noise already does this job."""
    return round(0.3 - 0.29 * scarcity(data), 3)


def batch_size(data: Dataset, context: int, frames: int) -> int:
    window = context * step_numbers(data.observation_space, data.action_space, frames)
    return within_a_batch(max(8, STEPS_IN_A_BATCH // context), window)


def scripted_share(data: Dataset) -> float:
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


def input_noise(data: Dataset) -> float:
    """Noise fills the space between logged states. There is more to fill when the log is short,
    and when it moves so slowly that its steps are near copies of each other."""
    pace = paces(data)
    if not (pace >= 0).any():
        return 0.0
    typical = float(np.sqrt(np.mean(pace[pace >= 0] ** 2)))
    return round(scarcity(data) * 0.025 / max(typical, 0.125), 3)


def noise_limits(data: Dataset) -> np.ndarray:
    """The most noise for each continuous column: what it moves in a step, or less if the actions
    are smooth. A controller that moves finely answers to differences that noise would hide."""
    actions = paces(data, of_actions=True)
    roughness = np.sqrt(np.mean(actions[actions >= 0] ** 2)) if (actions >= 0).any() else 1
    return np.nan_to_num(paces(data)) * min(1, roughness)


def paces(data: Dataset, of_actions: bool = False) -> np.ndarray:
    """How far each continuous column moves in a step, in its deviations. NaN if it is constant."""
    space = data.action_space if of_actions else data.observation_space
    packed = data.packed_actions if of_actions else data.packed_observations
    rows, continuous = (
        thinned(data.some_transitions(), 5 * space.size),
        np.equal(space.categories, 0),
    )
    if len(rows) < 2:
        return np.full(continuous.sum(), np.nan)
    now, then = (packed(x)[:, continuous] for x in (rows, rows + 1))
    return (then - now).std(0) / np.where(now.std(0) > 0, now.std(0), np.nan)


def critic_discount(data: Dataset) -> float:
    """Values look as far ahead as the slowest column takes to move by four deviations, from 20
    steps to 100. The nearer they look, the better a short run tells what an action did."""
    pace = paces(data)
    if data.terminated.any() or rewards_come_late(data) or not (pace > 0).any():
        return 0.99
    return round(1 - float(np.clip(pace[pace > 0].min() / 4, 0.01, 0.05)), 3)


def scarcity(data: Dataset) -> float:
    """1 up to ten thousand steps, which a model can learn by heart, then falling."""
    return min(1.0, math.sqrt(10_000 / data.steps))


def return_noise(data: Dataset) -> float:
    """The typical distance between the returns of two episodes, on the model's scale of 4.

    Among few episodes an exact return names one of them, and the model would copy that one alone.
    A look-ahead's exact mean is mostly chance, however long the log.
    """
    return 0.3 if data.continuing else round(min(0.5, 4 / data.episodes), 3)


def rewards_come_late(data: Dataset) -> bool:
    """Whether nearly all of the reward comes at the very end of episodes.

    The total still to come is then steady over an episode, and its rate is not.
    """
    if data.rewards is None:
        return False
    totals = running_total(np.abs(data.rewards))
    late = totals[data.ends] - totals[data.ends - 1 - data.lengths // 50]
    return bool(late.sum() > 0.5 * totals[-1])


def baseline_share(data: Dataset) -> float:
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
    x = torch.from_numpy(openings).float()
    y = torch.from_numpy(extrapolator.returns[episodes, None])
    # An episode that was logged twice must not vouch for itself from another fold.
    distinct, copies = torch.cat([x, y], dim=1).unique(dim=0, return_inverse=True)
    return Baseline(x.shape[1]).fit(x, y, copies if len(distinct) >= 30 else torch.arange(len(x)))
