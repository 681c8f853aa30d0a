"""What a user can say about a log of any format."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator

from seqrl.records import Record


# These import NumPy only when they run, because `--help` reads this file.
def _sentinels(given: Any) -> Any:
    from seqrl.data.sentinels import parse_sentinels

    return parse_sentinels(given)


def _checked(missing: Any) -> Any:
    from seqrl.data.missing import Rules

    Rules(missing)
    return missing


class LogOptions(Record):
    """Each field is also a flag of the commands that read data."""

    continuing: bool = False
    """The task never ends. A table is cut at gaps in time."""
    short_episodes: Literal["terminated", "truncated"] | None = None
    """This says whether short episodes ended by themselves or were cut short, if no flag does."""
    reward_next_row: bool = False
    """An action's reward is logged on the following row."""
    missing: Annotated[float | str | dict[str, float | str], AfterValidator(_checked)] = "refuse"
    """Treat missing values by refuse, previous, drop or a number, or by column:
    previous,reward=0."""
    sentinels: Annotated[tuple[float, ...] | None, BeforeValidator(_sentinels)] = None
    """These numbers mean "no reading": -9999, say, or none. By default they are found."""
