"""The options of `evaluate`, `sweep` and `collect`, each of which also takes a `Request`."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, NonNegativeInt, PositiveInt

from seqrl.policy.request import Target, listed
from seqrl.records import Record


class PlayOptions(Record):
    episodes: PositiveInt = 10
    """This many episodes are played."""
    seed: NonNegativeInt = 0
    """Episode i starts from the seed (seed + i) % 2**32."""
    max_steps: PositiveInt | None = None
    """An episode is cut off after this many steps, and at the environment's time limit."""
    options: dict[str, Any] | None = None
    """Each episode starts from `reset(options=...)` with these reset options."""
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
    info_keys: Annotated[tuple[str, ...], BeforeValidator(listed)] = ()
    """For these keys of `info`, each episode's sum, mean and last value are reported. A dot leads
    into a nested dict."""
    video: Path | None = None
    """The first episode is written to this GIF file."""
    overwrite: bool = False
    """A video that is already there is replaced."""


class SweepOptions(ScoringOptions):
    targets: tuple[Target, ...] | None = None
    """These targets are tried. By default, 14 run from below the data's worst episode to twice
    its range."""
