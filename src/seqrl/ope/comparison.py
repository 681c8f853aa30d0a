"""How much better than the logging controller are these policies? Pairing removes the luck."""

from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np

from seqrl.data.task import logged_outcomes
from seqrl.ope.diagnostics import ModelDiagnostics
from seqrl.ope.judge import MEMBERS, Judge
from seqrl.ope.model_rollouts import Player, play, steps_to_play

STEPS = 25_000  # for each player, in all of its episodes
FEWEST_EPISODES, MOST_EPISODES = 6, 256  # in each member
LONGEST, LEAST_EFFORT = 1000, 0.2  # steps of an episode that are played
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
    infidelity: float = 0.0
    """The clone misses the log's own mean return by this much more than luck explains."""
    logged_spread: float = 0.0
    span: str = "an episode"
    """Returns are counted over this."""

    def gain(self, player: int) -> Gain:
        """Over the first player. It gets no credit for what it earns beyond the log."""
        gain = paired_gain(self.credited[player] - self.returns[0])
        return Gain(gain.mean, gain.margin + self.infidelity)

    def is_ahead(self, player: int, over: int) -> bool:
        """In every member, and also without credit for what it earns beyond the log."""
        agreed = ((self.returns[player] - self.returns[over]).mean(1) > 0).all()
        return bool(agreed and self.credited[player].mean() > self.credited[over].mean())

    def is_better(self, player: int) -> bool:
        """Whether it is clearly better than the first player."""
        known = self.ood_share[player].mean() < MOSTLY_KNOWN
        return bool(known and self.is_ahead(player, 0) and self.gain(player).clear)


def paired_gain(differences: np.ndarray) -> Gain:
    """From [members, episodes]. The truth counts as one more member, and episodes are a sample."""
    members, episodes = differences.mean(1), differences.mean(0)
    doubt = members.var(ddof=1) * (1 + 1 / len(members)) if len(members) > 1 else 0.0
    luck = episodes.var(ddof=1) / len(episodes)
    return Gain(float(differences.mean()), CLEAR * float(np.sqrt(doubt + luck)))


def compare(
    judge: Judge, players: Sequence[Player], horizon: int, seed: int, effort: float = 1.0
) -> Comparison:
    """Player i of the result is `players[i − 1]`. With less `effort` they play fewer steps."""
    data, share = judge.log.data, effort * judge.world.affordable
    steps = min(steps_to_play(data, horizon), round(max(effort, LEAST_EFFORT) * LONGEST))
    lasting = steps if data.continuing else min(steps, data.typical_length * 2)
    episodes = int(np.clip(share * STEPS / (MEMBERS * lasting), FEWEST_EPISODES, MOST_EPISODES))
    played = play(judge, [None, *players], np.ones(episodes), steps, seed)

    logged, cloned = logged_outcomes(data.replace(horizon=steps)), played.returns[0].mean(0)
    luck = np.sqrt(logged.var() / len(logged) + cloned.var(ddof=1) / len(cloned))
    counted = 1 if data.continuing else min(steps, data.typical_length)
    spread = max(float(logged.std()), LEAST_SPREAD * judge.log.reward_spread * counted)
    span = "an episode" if steps == horizon else f"in the first {steps:,} steps of an episode"
    return Comparison(
        *played[:3],
        infidelity=max(0.0, float(abs(cloned.mean() - logged.mean()) - luck)),
        logged_spread=spread,
        span="a step" if data.continuing else span,
    )


class Finding(Enum):
    FOLLOWS, LOST, BLIND, CONFOUNDED = range(4)

    @property
    def sentence(self) -> str:
        return (
            "A model follows the task.",
            "No model of the task could reproduce the log's episodes.",
            "No observation shows an effect of the actions.",
            "The logged actions seem to answer to something that is not logged.",
        )[self.value]


def model_finding(judge: Judge, horizon: int, seed: int, effort: float = 1.0) -> Finding:
    """A model follows its task if the logging controller does in it what the log shows."""
    diagnostics = ModelDiagnostics.of(judge.world)
    if diagnostics.confounded:
        return Finding.CONFOUNDED
    # It would replay the log whatever a policy did, and so overlook any slow effect.
    if judge.log.exogenous.all() and judge.log.data.typical_length > 1:
        return Finding.BLIND
    found = compare(judge, [], horizon, seed, effort)
    follows = found.ood_share.mean() < AT_HOME and found.infidelity < FAITHFUL * found.logged_spread
    return Finding.FOLLOWS if follows else Finding.LOST
