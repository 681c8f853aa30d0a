"""How much better than the logging controller are these policies? Pairing removes the luck."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seqrl.data.task import logged_outcomes
from seqrl.ope.diagnostics import ModelDiagnostics
from seqrl.ope.judge import MEMBERS, Judge
from seqrl.ope.model_rollouts import Player, play, steps_to_play

STEPS = 25_000  # for each player, in all of its episodes
FEWEST_EPISODES, MOST_EPISODES = 6, 256  # in each member
CLEAR = 2.0  # standard errors
MOSTLY_KNOWN = 0.25  # the largest share of its steps that a better policy may spend off the log
AT_HOME = 0.05  # and that the clone may, which truly never leaves it
FAITHFUL = 0.5  # of the deviation of logged returns, within which the clone must come to their mean
LEAST_SPREAD = (
    0.1  # in deviations of the reward, for each step of a log whose returns are all alike
)


class Gain(NamedTuple):
    mean: float
    margin: float
    """The mean must pass this to be more than the doubt about it."""

    @property
    def clear(self) -> bool:
        return self.mean > self.margin


class Comparison(NamedTuple):
    """The first player is the clone, and each array is [players, members, episodes]."""

    returns: np.ndarray
    credited: np.ndarray
    ood_share: np.ndarray
    infidelity: float
    """The clone misses the log's own mean return by this much more than luck explains."""

    def gain(self, player: int, over: int = 0) -> Gain:
        """Neither gets credit for what it earns beyond the log."""
        gain = paired_gain(self.credited[player] - self.credited[over])
        return Gain(gain.mean, gain.margin + self.infidelity * (over == 0))

    def is_better(self, player: int, over: int = 0) -> bool:
        agreed = ((self.returns[player] - self.returns[over]).mean(1) > 0).all()
        known = self.ood_share[player].mean() < MOSTLY_KNOWN
        return bool(agreed and known and self.gain(player, over).clear)


def paired_gain(differences: np.ndarray) -> Gain:
    """From [members, episodes]. The truth counts as one more member, and episodes are a sample."""
    members, episodes = differences.mean(1), differences.mean(0)
    doubt = members.var(ddof=1) * (1 + 1 / len(members)) if len(members) > 1 else 0.0
    luck = episodes.var(ddof=1) / len(episodes)
    return Gain(float(differences.mean()), CLEAR * float(np.sqrt(doubt + luck)))


def compare(
    judge: Judge, players: Sequence[Player], horizon: int, seed: int, effort: float = 1.0
) -> Comparison:
    """Player i of the result is `players[i − 1]`. With less `effort` they play fewer episodes."""
    data = judge.log.data
    steps, share = steps_to_play(data, horizon), effort * judge.world.affordable
    lasting = steps if data.continuing else min(steps, data.typical_length * 2)
    episodes = int(np.clip(share * STEPS / (MEMBERS * lasting), FEWEST_EPISODES, MOST_EPISODES))
    played = play(judge, [None, *players], np.ones(episodes), steps, seed)
    logged, cloned = logged_outcomes(data.replace(horizon=horizon)), played.returns[0].mean(0)
    luck = np.sqrt(logged.var() / len(logged) + cloned.var(ddof=1) / len(cloned))
    infidelity = max(0.0, float(abs(cloned.mean() - logged.mean()) - luck))
    return Comparison(played.returns, played.credited, played.ood_share, infidelity)


def why_not_followed(judge: Judge, horizon: int, seed: int) -> str | None:
    """A model follows its task if the logging controller does in it what the log shows."""
    if ModelDiagnostics.of(judge.world).confounded:
        return "The logged actions seem to answer to something that is not logged."
    found = compare(judge, [], horizon, seed)
    logged = logged_outcomes(judge.log.data.replace(horizon=horizon))
    steps = 1 if judge.log.data.continuing else judge.log.data.typical_length
    spread = max(float(logged.std()), LEAST_SPREAD * judge.log.reward_spread * steps)
    if found.ood_share.mean() > AT_HOME or found.infidelity > FAITHFUL * spread:
        return "No model of the task could reproduce the log's episodes."
    return None
