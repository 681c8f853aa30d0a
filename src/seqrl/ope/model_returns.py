"""The range of returns that a policy's episodes in a world model allow."""

from typing import NamedTuple

import numpy as np

from seqrl.ope.judge import MEMBERS, Judge
from seqrl.ope.model_rollouts import play, steps_to_play
from seqrl.policy.policy import Policy
from seqrl.policy.request import Request

# Shares of the model's noise. Some of it is the task's and some its own error; the log cannot tell.
NOISE_LEVELS = (0.0, 0.25, 0.5, 1.0)
REPEATS = 6  # episodes for each member and level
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


def model_returns(judge: Judge, policy: Policy, request: Request, seed: int) -> ModelReturns:
    task, noise = policy.task, np.tile(NOISE_LEVELS, REPEATS)
    steps = steps_to_play(judge.log.data, task.deadline(request.horizon or task.horizon))
    played = play(judge, [(policy, request)], noise, steps, seed)
    return ModelReturns(*(x.reshape(MEMBERS, REPEATS, -1).transpose(2, 0, 1) for x in played))
