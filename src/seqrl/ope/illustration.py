"""A few curves that show why an estimate came out as it did, for the report to draw."""

from typing import Literal

import numpy as np
import torch

from seqrl.methods.world.logbook import Logbook
from seqrl.ope.backtest import Backtest
from seqrl.records import Record

OBSERVATIONS, ACTIONS = 2, 1  # the most that are shown
DIGITS = 5

Role = Literal["reward", "observation", "action"]


class Curves(Record):
    """One column over some steps, in two accounts."""

    role: Role
    name: str
    first: list[float]
    second: list[float]


class Illustration(Record):
    same_stretch: list[Curves]
    """The policy, then the controller, from one start and with the same disturbances."""
    forecast: list[Curves]
    """What the model forecast for a stretch that it never saw, then what happened."""


def same_stretch(log: Logbook, traces: np.ndarray) -> list[Curves]:
    """From `Played.traces` of the controller and a policy. The episode's gain is the median."""
    gains = np.nansum(traces[1, ..., -1], axis=1) - np.nansum(traces[0, ..., -1], axis=1)
    pair = traces[[1, 0], gains.argsort()[len(gains) // 2]]  # [2, steps, ·]
    states, actions, rewards = np.split(pair, [log.encode.size, -1], axis=-1)
    apart = np.nanmean(np.square(actions[0] - actions[1]), 0) / (np.square(log.chosen.std) + 1e-30)
    names = log.data.action_space.names("action")
    chosen = [_curves("action", names[i], actions[..., i]) for i in (-apart).argsort()[:ACTIONS]]
    return [_curves("reward", "", rewards[..., 0]), *chosen, *_observations(log, states)]


def forecast(log: Logbook, backtest: Backtest) -> list[Curves]:
    """Of the longer stretches, the one whose error is the median."""
    lengths = backtest.counted.sum(1)
    long = np.flatnonzero(lengths >= np.median(lengths))
    i = long[np.abs(backtest.missed[long]).argsort()[len(long) // 2]]
    steps = slice(lengths[i])
    rows = torch.from_numpy(backtest.rows[i, steps])
    rewards = np.stack([backtest.rewards[i, steps], log.transitions.rewards[rows].numpy()])
    states = np.stack([backtest.states[i, steps], log.states(rows).numpy()])
    return [_curves("reward", "", rewards), *_observations(log, states)]


def _observations(log: Logbook, states: np.ndarray) -> list[Curves]:
    """Of the quantities that actions affect, those in which `states` [2, steps, S] differ most."""
    size, names = log.encode.continuous_size, log.data.observation_space.names("observation")
    affected = np.flatnonzero(~log.exogenous[:size].numpy())
    apart = np.nanmean(np.square(states[0] - states[1]), 0)[affected]
    raw = log.encode.decode_joined(torch.from_numpy(states)).numpy()
    elements = log.encode.sources[affected[(-apart).argsort()[:OBSERVATIONS]]].tolist()
    return [_curves("observation", names[i], raw[..., i]) for i in elements]


def _curves(role: Role, name: str, pair: np.ndarray) -> Curves:
    first, second = ([float(f"{x:.{DIGITS}g}") for x in own[np.isfinite(own)]] for own in pair)
    return Curves(role=role, name=name, first=first, second=second)
