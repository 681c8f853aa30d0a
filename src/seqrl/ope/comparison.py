"""How much better than the logging controller are these policies? Pairing removes the luck."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

ONE_SIDE = 0.95  # of a 90% interval
NORMAL = 1.645  # standard errors to it
MOSTLY_KNOWN = 0.25  # the largest share of its steps that a better policy may spend off the log
CREDIT = 0.3  # how far from the truth a model's effects are expected to be, as a share of them
MOST_UNDERRATED = 3.0  # the largest factor by which a model is thought to understate an effect


class Gain(NamedTuple):
    """With its 90% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def around(cls, mean: float, *margins: float) -> "Gain":
        margin = float(np.linalg.norm(margins))
        return cls(float(mean), float(mean) - margin, float(mean) + margin)

    def covering(self, other: "Gain") -> "Gain":
        return Gain(self.mean, min(self.low, other.low), max(self.high, other.high))


class TrackRecord(NamedTuple):
    """How well the models reproduce the log, in the units of returns. By default, perfectly."""

    slope: tuple[float, float] = (1.0, 0.0)
    """The share of the effects that they claim which came true, and its standard error."""
    resolution: float = 0.0
    """The standard error of a mean return, from all that they cannot forecast in the log."""
    logged: float | None = None
    """What the controller really earned, where its clone should earn the same."""
    luck: float = 0.0
    """The standard error of the clone's miss of that."""


class Comparison(NamedTuple):
    """The first player is the clone, and each array is [players, worlds, episodes]."""

    returns: np.ndarray
    credited: np.ndarray
    ood_share: np.ndarray
    distances: np.ndarray | None = None
    """[players] How far their actions are from the controller's, over how far its own vary."""
    record: TrackRecord = TrackRecord()

    def gain(self, player: int) -> Gain:
        """Over the first player. The low end has no credit for what is earned beyond the log."""
        record = self.record
        distance = 1.0 if self.distances is None else max(1.0, float(self.distances[player]))
        growth = distance**0.5  # of errors, which is slower since a model has some structure
        unseen = NORMAL * record.resolution * growth

        def over(others: np.ndarray | float, *margins: float) -> Gain:
            best, worst = (
                paired_gain(x[player] - others, *margins) for x in (self.returns, self.credited)
            )
            return best.covering(worst)._replace(mean=(best.mean + worst.mean) / 2)

        gain = over(self.returns[0], unseen)
        if record.logged is not None:
            # Either the models err alike for both players, or the clone is unfaithful and they do
            # not. The steadier comparison stands, stretched to where the other one lies.
            paired, alone = gain, over(record.logged, unseen, NORMAL * record.luck)
            gain, other = sorted((paired, alone), key=lambda x: x.high - x.low)
            shift, luck = other.mean - gain.mean, record.luck * (gain is paired)
            shift = np.sign(shift) * max(0, abs(shift) - luck)
            gain = gain.covering(Gain(*(x + shift for x in gain)))
        slope, error = record.slope
        least = min(1, slope - NORMAL * error)
        least = least**growth if least > 0 else max(least, -1)
        # Networks flatten out beyond their data, where no backtest can vouch for them.
        errors = distance * error, distance * (slope - 1), CREDIT * (1 - 1 / distance)
        most = min(1 + NORMAL * float(np.linalg.norm(errors)), MOST_UNDERRATED)
        ends = np.outer([least, most], [gain.low, gain.high])
        return Gain(gain.mean, float(ends.min()), float(ends.max()))

    def is_ahead(self, player: int, over: int) -> bool:
        """In every world, and also without credit for what it earns beyond the log."""
        agreed = ((self.returns[player] - self.returns[over]).mean(1) > 0).all()
        return bool(agreed and self.credited[player].mean() > self.credited[over].mean())

    def is_better(self, player: int) -> bool:
        """Whether it is clearly better than the first player, and mostly keeps within the log."""
        return bool(self.ood_share[player].mean() < MOSTLY_KNOWN and self.gain(player).low > 0)


def paired_gain(differences: np.ndarray, *margins: float) -> Gain:
    """From [worlds, episodes]. The truth counts as one more world, and episodes are a sample."""
    worlds, episodes = differences.mean(1), differences.mean(0)
    luck = stdtrit(len(episodes) - 1, ONE_SIDE) * episodes.std(ddof=1) / len(episodes) ** 0.5
    if (count := len(worlds)) > 1:
        margins += (stdtrit(count - 1, ONE_SIDE) * worlds.std(ddof=1) * (1 + 1 / count) ** 0.5,)
    return Gain.around(differences.mean(), luck, *margins)
