"""How long a run lasts."""

from typing import Self

from pydantic import PositiveInt, model_validator

from seqrl.errors import SeqrlError
from seqrl.records import Positive, Record


class Budget(Record):
    steps: PositiveInt | None = None
    """Make exactly this many updates."""
    seconds: Positive | None = None
    """Train for this many seconds instead. With no budget, the length follows from the data."""
    env_steps: PositiveInt | None = None
    """When learning online, take this many steps in the environment. The default is 100,000."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = [name for name in Budget.model_fields if getattr(self, name)]
        if len(given) > 1:
            raise SeqrlError(f"Both {given[0]} and {given[1]} are given. Choose one budget.")
        return self

    def spent(self, steps: float, seconds: float, setup: float = 0.0) -> float:
        """The share that is used up, of the steps or of the seconds that `setup` left over.

        Every run makes at least one update.
        """
        if self.steps:
            return steps / self.steps
        assert self.seconds
        if steps < 1:
            return 1e-3 * steps
        return (seconds - setup) / (self.seconds - setup) if self.seconds > setup else 1.0
