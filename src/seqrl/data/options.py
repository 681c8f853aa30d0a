"""What a user can say about a log of any format."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from seqrl.data.missing import Rules
from seqrl.data.sentinels import parse_sentinels
from seqrl.records import Record


def _checked(missing: Any) -> Any:
    Rules(missing)
    return missing


class LogOptions(Record):
    """Each field is also a flag of the commands that read data."""

    continuing: bool = False
    """The task never ends. A table is cut at gaps in time."""
    short_episodes: Literal["terminated", "truncated"] | None = None
    """Where no flag says: whether short episodes ended by themselves or were cut short."""
    reward_next_row: bool = False
    """An action's reward is logged on the following row."""
    missing: Annotated[float | str | dict[str, float | str], AfterValidator(_checked)] = "refuse"
    """What to do with missing values: refuse, previous, drop or a number, also by column."""
    sentinels: Annotated[tuple[float, ...] | None, BeforeValidator(parse_sentinels)] = None
    """The numbers that mean "no reading", or none. By default they are found in each column."""
