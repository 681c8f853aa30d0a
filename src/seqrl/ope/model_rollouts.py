"""A policy's episodes in a learned model, and the range of returns that they allow."""

from typing import NamedTuple

import numpy as np
import torch

from seqrl.data.dataset import Dataset
from seqrl.data.task import logged_outcomes
from seqrl.ope.diagnostics import ModelDiagnostics
from seqrl.ope.dynamics import MEMBERS, DynamicsEnsemble
from seqrl.policy.batch import BatchActor
from seqrl.policy.policy import Policy
from seqrl.policy.request import Request

# Shares of the model's noise. Some of it is the task's and some its own error; the log cannot tell.
NOISE_LEVELS = (0.0, 0.25, 0.5, 1.0)
REPEATS = 6  # episodes for each member and level
WINDOW, UNCERTAIN_SHARE = 20, 0.3  # of recent steps, past which an episode is out of distribution
ENDLESS_STEPS, WARM_UP = 1000, 0.1  # for a task that never ends, and the share that is not counted
NORMAL = 1.645  # deviations that hold 90%
SPREAD = NORMAL * (1 + 1 / MEMBERS) ** 0.5  # the truth counts as one more member
FLOOR = 0.04  # of the logged range: members share errors that their spread cannot show


class ModelReturns(NamedTuple):
    """Each is [levels, members, repeats]. For a task that never ends, returns are per step."""

    returns: np.ndarray
    pessimistic: np.ndarray
    """Here an episode that left the data goes on as poorly as the worst logged one."""
    ood_share: np.ndarray
    """This share of its steps was out of distribution."""
    lengths: np.ndarray

    @property
    def expected(self) -> np.ndarray:
        return (self.returns + self.pessimistic) / 2

    def bounds(self, logged_range: float) -> tuple[float, float]:
        """The bounds are meant to hold the true mean nine times in ten."""
        members, levels = self.expected.mean((0, 2)), self.expected.mean((1, 2))
        by_start = self.expected.mean(1) - levels[:, None]
        sampling = NORMAL * by_start.std(ddof=len(levels)) / by_start.size**0.5
        errors = [SPREAD * members.std(ddof=1), np.ptp(levels) / 2, sampling, FLOOR * logged_range]
        margin = np.linalg.norm(errors)
        return float(self.pessimistic.mean() - margin), float(self.returns.mean() + margin)


def model_rollouts(
    ensemble: DynamicsEnsemble,
    diagnostics: ModelDiagnostics,
    policy: Policy,
    request: Request,
    seed: int,
) -> ModelReturns:
    """Episodes begin at logged states, and what no action affects follows the log from there."""
    data, task, rng = ensemble.data, policy.task, np.random.default_rng(seed)
    shape = (len(NOISE_LEVELS), MEMBERS, REPEATS)
    levels, members, repeats = (torch.from_numpy(x.ravel()) for x in np.indices(shape))
    starts, steps = _start_rows(data, task.deadline(request.horizon or task.horizon), rng)
    # Each member meets every start, so that the members differ only in what they believe.
    rows = torch.from_numpy(starts)[levels + len(NOISE_LEVELS) * repeats]
    ends = torch.from_numpy(data.ends[data.episodes_of(rows.numpy())])
    actor = BatchActor(policy, [policy.commands(request)] * len(rows), seed)
    noise, generator = torch.tensor(NOISE_LEVELS)[levels], torch.Generator().manual_seed(seed)

    observations = ensemble.sampler.observations(rows)
    rewards, alive = np.zeros(len(rows)), np.ones(len(rows), bool)
    uncertain, ood = np.zeros((WINDOW, len(rows))), ~alive
    sums, first = np.zeros((4, len(rows))), int(WARM_UP * steps) * data.continuing
    for step in range(steps):
        actions = actor.act_packed(observation=observations.numpy(), reward=rewards[:, None])
        after = ensemble.step(observations, torch.from_numpy(actions), members, noise, generator)
        exogenous = ensemble.given & (rows + step + 1 < ends)[:, None]
        logged = ensemble.sampler.observations(torch.minimum(rows + step + 1, ends - 1))
        observations = torch.where(exogenous, logged, after.observations)
        rewards = after.rewards.numpy()
        uncertain[step % WINDOW] = after.disagreement.numpy() > diagnostics.usual_disagreement
        # A plant can find its way back. In an episode, one error may settle all the rest.
        ood = (uncertain.mean(0) > UNCERTAIN_SHARE) | (ood & (not data.continuing))
        if step >= first:
            sums += alive * np.stack([rewards, rewards * ood, ood, np.ones(len(rows))])
        alive &= data.continuing | (rng.random(len(rows)) > after.ending.numpy())
        if not alive.any():
            break

    returns, ood_returns, ood_steps, lengths = sums.reshape(4, *shape)
    pessimistic = returns - np.maximum(0, ood_returns - ood_steps * _worst_rate(data))
    per = lengths if data.continuing else 1
    return ModelReturns(returns / per, pessimistic / per, ood_steps / lengths, lengths)


def _worst_rate(data: Dataset) -> float:
    """Return what a step earns in the poorest episode, or after a termination."""
    assert data.returns is not None
    rates = logged_outcomes(data) if data.continuing else data.returns / data.lengths
    return min(float(rates.min()), 0.0 if data.terminated.any() else np.inf)


def _start_rows(data: Dataset, horizon: int, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """Return first rows, spread over the log, and the steps to play from them."""
    count = len(NOISE_LEVELS) * REPEATS
    marks = (np.arange(count) + rng.random()) / count
    if not data.continuing:
        return data.starts[(marks * data.episodes).astype(int)], horizon
    steps = min(ENDLESS_STEPS, max(1, data.typical_length // 2))
    room = np.maximum(data.lengths - steps + 1, 0)
    places = (marks * room.sum()).astype(int)
    episodes = np.searchsorted(room.cumsum(), places, side="right")
    return data.starts[episodes] + places - (room.cumsum() - room)[episodes], steps
