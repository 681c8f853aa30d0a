"""How long a run lasts."""

from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from seqrl.errors import SeqrlError
from seqrl.records import Record


class Budget(Record):
    steps: PositiveInt | None = None
    seconds: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    env_steps: PositiveInt | None = None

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
