"""A policy's episodes in a learned model, and the range of returns that they allow."""

from typing import NamedTuple

import numpy as np
import torch

from seqrl.data.dataset import Dataset
from seqrl.data.task import logged_outcomes
from seqrl.ope.diagnostics import ModelDiagnostics
from seqrl.ope.dynamics import MEMBERS, DynamicsEnsemble
from seqrl.policy.batch import BatchActor, at_step
from seqrl.policy.policy import Policy
from seqrl.policy.request import Request

# Shares of the model's noise. Some of it is the task's and some its own error; the log cannot tell.
NOISE_LEVELS = (0.0, 0.25, 0.5, 1.0)
REPEATS = 6  # episodes for each member and level
MEMORY, PATIENCE = 20, 0.3  # an episode is lost once this share of its recent steps is in doubt
ENDLESS_STEPS, WARM_UP = 1000, 0.1  # for a task that never ends, and the share that is not counted
NORMAL = 1.645  # deviations that hold 90%
SPREAD = NORMAL * (1 + 1 / MEMBERS) ** 0.5  # the truth counts as one more member
FLOOR = 0.04  # of the logged range: members share errors that their spread cannot show


class Imagined(NamedTuple):
    """Each is [levels, members, repeats]; per step, for a task that never ends."""

    returns: np.ndarray
    cautious: np.ndarray
    """If an episode that left the data went on as poorly as the worst logged one."""
    lost: np.ndarray
    """The share of its steps that came after leaving the data."""
    lengths: np.ndarray

    @property
    def expected(self) -> np.ndarray:
        return (self.returns + self.cautious) / 2

    def bounds(self, logged_range: float) -> tuple[float, float]:
        """Meant to hold the true mean nine times in ten."""
        members, levels = self.expected.mean((0, 2)), self.expected.mean((1, 2))
        openings = self.expected.mean(1) - levels[:, None]
        chance = NORMAL * openings.std(ddof=len(levels)) / openings.size**0.5
        doubts = [SPREAD * members.std(ddof=1), np.ptp(levels) / 2, chance, FLOOR * logged_range]
        margin = np.linalg.norm(doubts)
        return float(self.cautious.mean() - margin), float(self.returns.mean() + margin)


def model_rollouts(
    ensemble: DynamicsEnsemble,
    diagnostics: ModelDiagnostics,
    policy: Policy,
    request: Request,
    seed: int,
) -> Imagined:
    """Episodes begin at logged states, and what no action affects follows the log from there."""
    data, task, rng = ensemble.data, policy.task, np.random.default_rng(seed)
    shape = (len(NOISE_LEVELS), MEMBERS, REPEATS)
    levels, members, repeats = (torch.from_numpy(x.ravel()) for x in np.indices(shape))
    starts, steps = _openings(data, task.deadline(request.horizon or task.horizon), rng)
    # Each member meets every opening, so that the members differ only in what they believe.
    rows = torch.from_numpy(starts)[levels + len(NOISE_LEVELS) * repeats]
    ends = torch.from_numpy(data.ends[data.episodes_of(rows.numpy())])
    actor = BatchActor(policy.runtime_factory()(len(rows)), seed)
    commands = request.commands(task, actor.runtime.inputs)
    noise, generator = torch.tensor(NOISE_LEVELS)[levels], torch.Generator().manual_seed(seed)

    observations, actions = ensemble.sampler.observations(rows), None
    rewards, alive = np.zeros(len(rows)), np.ones(len(rows), bool)
    doubted, lost = np.zeros((MEMORY, len(rows))), ~alive
    sums, first = np.zeros((4, len(rows))), int(WARM_UP * steps) * data.continuing
    for step in range(steps):
        actions = actor.act(
            observation=observations.numpy(),
            reward=rewards[:, None],
            previous_action=actions,
            **at_step(commands, step),
        )
        after = ensemble.step(observations, torch.from_numpy(actions), members, noise, generator)
        given = ensemble.given & (rows + step + 1 < ends)[:, None]
        logged = ensemble.sampler.observations(torch.minimum(rows + step + 1, ends - 1))
        observations, rewards = (
            torch.where(given, logged, after.observations),
            after.rewards.numpy(),
        )
        doubted[step % MEMORY] = after.disagreement.numpy() > diagnostics.usual_disagreement
        # A plant can find its way back. In an episode, one error may settle all the rest.
        lost = (doubted.mean(0) > PATIENCE) | (lost & (not data.continuing))
        if step >= first:
            sums += alive * np.stack([rewards, rewards * lost, lost, np.ones(len(rows))])
        alive &= data.continuing | (rng.random(len(rows)) > after.ending.numpy())
        if not alive.any():
            break

    returns, unsure, lost_steps, lengths = sums.reshape(4, *shape)
    cautious = returns - np.maximum(0, unsure - lost_steps * _worst_rate(data))
    per = lengths if data.continuing else 1
    return Imagined(returns / per, cautious / per, lost_steps / lengths, lengths)


def _worst_rate(data: Dataset) -> float:
    """What a step earns in the poorest episode, or after a termination."""
    assert data.returns is not None
    rates = logged_outcomes(data) if data.continuing else data.returns / data.lengths
    return min(float(rates.min()), 0.0 if data.terminated.any() else np.inf)


def _openings(data: Dataset, horizon: int, rng: np.random.Generator) -> tuple[np.ndarray, int]:
    """First rows, spread over the log, and the steps to play from them."""
    count = len(NOISE_LEVELS) * REPEATS
    marks = (np.arange(count) + rng.random()) / count
    if not data.continuing:
        return data.starts[(marks * data.episodes).astype(int)], horizon
    steps = min(ENDLESS_STEPS, max(1, data.typical_length // 2))
    room = np.maximum(data.lengths - steps + 1, 0)
    places = (marks * room.sum()).astype(int)
    episodes = np.searchsorted(room.cumsum(), places, side="right")
    return data.starts[episodes] + places - (room.cumsum() - room)[episodes], steps
