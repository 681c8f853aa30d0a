"""Hindsight labels made from rewards."""

import numpy as np

from seqrl.data.dataset import Dataset


def steps_in_episode(data: Dataset) -> np.ndarray:
    """[N] Each row's step within its episode, from 0."""
    steps = np.arange(data.steps, dtype=np.int32)
    steps -= np.repeat(data.starts.astype(np.int32), data.lengths)
    return steps


def steps_after(data: Dataset) -> np.ndarray:
    """[N] How many rows of the same episode follow each row."""
    return np.repeat(data.lengths.astype(np.int32) - 1, data.lengths) - steps_in_episode(data)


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
        returns = np.repeat(totals[data.ends] + tails, data.lengths)
        returns -= totals[:-1]
        return returns.astype(np.float32)
    returns = data.rewards.astype(np.float64)
    returns[data.ends - 1] += discount * tails
    after, span = steps_after(data), 1
    # Each pass doubles the number of steps that a row has summed.
    while span < data.lengths.max() and discount**span > 1e-12:
        returns[:-span] += discount**span * returns[span:] * (after[:-span] >= span)
        span *= 2
    return returns.astype(np.float32)


def mean_reward_ahead(data: Dataset, lookahead: int) -> np.ndarray:
    """[N] The mean of r_t ... r_{t+n−1}. Steps past the end of a stretch count as its average."""
    assert data.rewards is not None and data.returns is not None
    totals, rows = running_total(data.rewards), np.arange(data.steps)
    seen = np.minimum(steps_after(data) + 1, lookahead)
    average = np.repeat(data.returns / data.lengths, data.lengths)
    sums = totals[rows + seen] - totals[:-1] + (lookahead - seen) * average
    return (sums / lookahead).astype(np.float32)


class Outlook:
    """What episodes that were cut short would have gone on to earn.

    A truncated episode's logged return says as much about its length as about its quality: with
    costs, the shortest looks best. So each is completed with what other episodes earned from that
    step on, moved by how far it had been ahead of them.
    """

    def __init__(self, data: Dataset) -> None:
        assert data.rewards is not None
        self.data, self.longest = data, int(data.lengths.max())
        self.totals = running_total(data.rewards)
        steps = steps_in_episode(data)
        running = np.bincount(steps)
        ending = np.bincount(data.lengths[data.terminated] - 1, minlength=self.longest)
        self.rewards = np.bincount(steps, data.rewards) / running  # [longest] mean at each step
        self.survival = 1 - ending / running

    def tails(self, horizon: int, discount: float = 1.0) -> np.ndarray:
        """[E] The return expected between each episode's last row and `horizon`."""
        data = self.data
        cut = np.flatnonzero(~data.terminated & (data.lengths < horizon))
        tails = np.zeros(data.episodes)
        if len(cut):
            lengths = data.lengths[cut]
            rewards = self._extended(self.rewards, horizon)
            carried = discount * self._extended(self.survival, horizon)
            typical, steps_left = _backward_sums(np.stack([rewards, np.ones(horizon)]), carried)
            earned = self.totals[data.ends[cut]] - self.totals[data.starts[cut]]
            # Dividing by a full episode's length trusts the lead as far as it was observed.
            lead = (earned - np.cumsum(rewards)[lengths - 1]) / min(horizon, self.longest)
            tails[cut] = typical[lengths] + lead * steps_left[lengths]
        return tails

    def returns(self, horizon: int) -> np.ndarray:
        """[E] Each episode's return over `horizon` steps."""
        data = self.data
        ends = data.starts + np.minimum(data.lengths, horizon)
        return self.totals[ends] - self.totals[data.starts] + self.tails(horizon)

    def reliable(self, horizon: int) -> np.ndarray:
        """[E] Which episodes were seen for long enough to count as evidence of a return."""
        return self.data.terminated | (2 * self.data.lengths >= min(horizon, self.longest))

    def best_return(self, horizon: int) -> float:
        return float(self.returns(horizon)[self.reliable(horizon)].max())

    def _extended(self, profile: np.ndarray, horizon: int) -> np.ndarray:
        """Past the longest episode, things go on as in its second half."""
        beyond = np.full(max(0, horizon - self.longest), profile[self.longest // 2 :].mean())
        return np.concatenate([profile[:horizon], beyond])


def _backward_sums(values: np.ndarray, carried: np.ndarray) -> np.ndarray:
    """V_t = values_t + carried_t V_{t+1} along the last axis, by doubling."""
    values, carried, span = values.copy(), carried.copy(), 1
    while span < len(carried):
        values[:, :-span] += carried[:-span] * values[:, span:]
        carried[:-span] = carried[:-span] * carried[span:]
        span *= 2
    return values
