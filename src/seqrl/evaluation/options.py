"""The options of `evaluate`, `sweep` and `collect`, each of which also takes a `Request`."""

from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from seqrl.policy.request import Target
from seqrl.records import Record


class PlayOptions(Record):
    episodes: PositiveInt = 10
    """This many episodes are played."""
    seed: NonNegativeInt = 0
    """Episode i starts from the seed (seed + i) % 2**32."""
    max_steps: PositiveInt | None = None
    """An episode is cut off after this many steps, and at the environment's time limit."""
    task: str | None = None
    """A policy of several tasks plays this one. By default it plays the only one that fits."""

    @property
    def seeds(self) -> range:
        return range(self.seed, self.seed + self.episodes)


class CollectOptions(PlayOptions):
    episodes: PositiveInt = 100
    """This many episodes are recorded."""


class ScoringOptions(PlayOptions):
    workers: PositiveInt | None = None
    """This many processes play. By default a long run of a physics task uses all cores."""


class EvaluateOptions(ScoringOptions):
    prompt: Any = None
    """A policy of several tasks plays the one that this episode shows."""


class SweepOptions(ScoringOptions):
    targets: tuple[Target, ...] | None = None
    """These targets are tried. By default, 14 run from below the data's worst episode to twice
    its range."""
