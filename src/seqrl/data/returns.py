"""Hindsight labels made from rewards."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.sizes import within_a_sample

BLOCK = 2**16
IMPARTIAL = 0.3  # the share of draws that ignores the scores


def blocks(data: Dataset, width: int = 1) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """All rows with their episodes, a block at a time, so that a pass needs little memory even if
    it makes `width` numbers of each row."""
    size = within_a_sample(BLOCK, width)
    for first in range(0, data.steps, size):
        rows = np.arange(first, min(first + size, data.steps))
        episodes = np.arange(data.episodes_of(first), data.episodes_of(rows[-1]) + 1)
        counts = np.diff(np.minimum(data.ends[episodes], rows[-1] + 1), prepend=first)
        yield rows, np.repeat(episodes, counts)


def each_row(
    data: Dataset, label: Callable[[np.ndarray, np.ndarray], Any], width: int = 1
) -> np.ndarray:
    """[N] `label(rows, episodes)` of all rows, as float32."""
    labels = np.empty(data.steps, np.float32)
    for rows, episodes in blocks(data, width):
        labels[rows[0] : rows[-1] + 1] = label(rows, episodes)
    return labels


def running_total(rewards: np.ndarray) -> np.ndarray:
    """[N + 1] Entry i is the sum of the first i rewards."""
    totals = np.zeros(len(rewards) + 1)
    totals[1:] = rewards
    return np.cumsum(totals, out=totals)


def returns_to_go(data: Dataset, tails: np.ndarray, discount: float = 1.0) -> np.ndarray:
    """[N] R_t = r_t + γ R_{t+1} within each episode, where R after its last row is `tails` [E]."""
    assert data.rewards is not None
    if discount == 1:
        totals = running_total(data.rewards)
        finals = totals[data.ends] + tails
        return each_row(data, lambda rows, episodes: finals[episodes] - totals[rows])
    returns = data.rewards.astype(np.float64)
    returns[data.ends - 1] += discount * tails
    carried = np.full(data.steps, discount)
    carried[data.ends - 1] = 0
    return _backward_sums(returns, carried).astype(np.float32)


def mean_reward_ahead(data: Dataset, lookahead: int) -> np.ndarray:
    """[N] The mean of r_t ... r_{t+n−1}. Steps past the end of a stretch count as its average."""
    assert data.rewards is not None and data.returns is not None
    totals, averages = running_total(data.rewards), data.returns / data.lengths

    def mean(rows: np.ndarray, episodes: np.ndarray) -> np.ndarray:
        seen = np.minimum(data.ends[episodes] - rows, lookahead)
        unseen = (lookahead - seen) * averages[episodes]
        return (totals[rows + seen] - totals[rows] + unseen) / lookahead

    return each_row(data, mean)


def favoured(scores: np.ndarray, among: np.ndarray, favour: float) -> np.ndarray:
    """Sampling weights exp(favour × rank), with ranks from 0 to 1 so that units do not matter.

    Without the impartial draws, a policy would not learn what a low target means.
    """
    among = np.sort(among)

    def preference(values: np.ndarray) -> np.ndarray:
        ranks = np.searchsorted(among, values).astype(np.float32) / len(among)
        return np.exp(favour * (ranks - 1))

    return preference(scores) * ((1 - IMPARTIAL) / preference(among).mean()) + IMPARTIAL


class ReturnExtrapolator:
    """What episodes that were cut short would have gone on to earn.

    A truncated episode's logged return says as much about its length as about its quality: with
    costs, the shortest looks best. So each is completed with what other episodes earned from that
    step on, moved by how far it had been ahead of them. After n steps:

        tail = Σ_{t≥n} γ^{t−n} p_t (r̄_t + lead),    lead = Σ_{t<n} (r_t − r̄_t) / max(n, L)

    r̄_t is the mean reward at step t, p_t the chance of lasting to it, and L the typical length.
    """

    def __init__(self, data: Dataset, horizon: int) -> None:
        assert data.rewards is not None
        self.data, self.horizon, self.longest = data, horizon, int(data.lengths.max())
        running = np.bincount(data.lengths - 1)[::-1].cumsum()[::-1]  # episodes at each step
        self._rewards = np.zeros(self.longest)
        for rows, episodes in blocks(data):
            np.add.at(self._rewards, rows - data.starts[episodes], data.rewards[rows].astype(float))
        self._rewards /= running
        self._totals = running_total(data.rewards)
        self._survival = 1 - np.bincount(data.lengths - 1, data.terminated) / running

    def within(self, horizon: int) -> "ReturnExtrapolator":
        other = copy.copy(self)
        other.horizon = horizon
        return other

    @property
    def reliable(self) -> np.ndarray:
        """[E] Which episodes were seen for long enough to count as evidence of a return."""
        data = self.data
        return data.terminated | (2 * data.lengths >= min(self.horizon, data.typical_length))

    @property
    def returns(self) -> np.ndarray:
        """[E] Each episode's return within the horizon."""
        return self._earned() + self.tails()

    def tails(self, discount: float = 1.0) -> np.ndarray:
        """[E] The return expected between each episode's last row and the horizon."""
        data, tails = self.data, np.zeros(self.data.episodes)
        cut = np.flatnonzero(~data.terminated & (data.lengths < self.horizon))
        if len(cut):
            lengths, rewards = data.lengths[cut], self._extended(self._rewards)
            carried = discount * self._extended(self._survival)
            sums = np.stack([rewards, np.ones_like(rewards)])
            typical, steps_left = _backward_sums(sums, carried)
            lead = self._earned()[cut] - np.cumsum(rewards)[lengths - 1]
            # Dividing by a full episode's length trusts the lead as far as it was observed.
            lead /= np.maximum(lengths, min(self.horizon, data.typical_length))
            tails[cut] = typical[lengths] + lead * steps_left[lengths]
        return tails

    def _earned(self) -> np.ndarray:
        starts, lengths = self.data.starts, np.minimum(self.data.lengths, self.horizon)
        return self._totals[starts + lengths] - self._totals[starts]

    def _extended(self, profile: np.ndarray) -> np.ndarray:
        """Past the longest episode, things go on as in its second half."""
        beyond = np.full(max(0, self.horizon - self.longest), profile[self.longest // 2 :].mean())
        return np.concatenate([profile[: self.horizon], beyond])


def _backward_sums(values: np.ndarray, carried: np.ndarray) -> np.ndarray:
    """V_t = values_t + carried_t V_{t+1} along the last axis. It overwrites both arrays."""
    span = 1
    while span < len(carried) and carried[:-span].max() > 1e-12:  # each pass doubles the steps
        values[..., :-span] += carried[:-span] * values[..., span:]
        carried[:-span] *= carried[span:]
        span *= 2
    return values
