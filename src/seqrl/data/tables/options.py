"""What a user can say about a table."""

from typing import Any, Literal, Self

from pydantic import FiniteFloat, PositiveInt, ValidationError, field_validator, model_validator

from seqrl.errors import SeqrlError
from seqrl.records import Record

Names = str | tuple[str, ...] | None  # names or globs: a list, or one string with commas


class TableOptions(Record):
    """Each field is also a flag of the commands that read data."""

    episode_column: Names = None
    """What tells episodes apart. Default: episode."""
    time_column: Names = None
    """What orders the rows, or a date and a time. Default: time, timestamp or step."""
    observation_columns: Names = None
    """Default: obs*."""
    action_columns: Names = None
    """Default: action*."""
    terminated_column: Names = None
    """True where the task ended an episode. Default: terminated."""
    truncated_column: Names = None
    """True where a time limit ended an episode. Default: truncated."""
    categorical_columns: Names = None
    """Columns whose values are categories even if they look like numbers."""
    action_type: Literal["continuous", "discrete"] | None = None
    """What actions that are whole numbers mean."""

    reward_column: Names = None
    """Default: reward."""
    cost_column: Names = None
    """A column to minimise: the reward is its negative."""
    reward_expression: str | None = None
    """Arithmetic over columns, such as -power - abs(temp - 21)."""
    reward_next_row: bool = False
    """An action's reward is logged on the following row."""

    short_episodes: Literal["terminated", "truncated"] | None = None
    """Without end flags: whether short episodes ended by themselves or were cut short."""
    file_episodes: Literal["separate", "shared"] | None = None
    """Whether each file has its own episodes, or one id means one episode in all of them."""
    continuing: bool = False
    """The task never ends. The log is cut at gaps in time."""
    max_gap: float | str | None = None
    """The longest pause that is not a gap. Default: 1.5 usual intervals."""
    resample: float | str | None = None
    """Make one step of each such interval."""
    resample_reward: Literal["sum", "mean"] = "sum"
    """How the rewards within an interval combine."""

    missing: Literal["refuse", "previous", "drop"] | FiniteFloat = "refuse"
    """What to do with missing and non-numeric values, or a number to put in their place."""
    date_order: Literal["day-first", "month-first"] | None = None
    """How to read 01/02/2024."""
    time_zone: str | None = None
    """The zone of times that state none, such as Europe/Berlin."""
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    header_line: PositiveInt | None = None
    """The line that names the columns, from 1."""
    encoding: str | None = None
    """Of text files. Default: UTF-8."""

    @field_validator("missing", mode="wrap")
    @classmethod
    def _check_missing(cls, value: Any, check: Any) -> Any:
        try:
            return check(value)
        except ValidationError:
            raise SeqrlError(
                f"--missing is {value!r}. Give refuse, previous, drop or a number."
            ) from None

    @model_validator(mode="after")
    def _check(self) -> Self:
        rewards = (self.reward_column, self.cost_column, self.reward_expression)
        if sum(reward is not None for reward in rewards) > 1:
            raise SeqrlError(
                "The reward is given more than once. Use only one of --reward-column, "
                "--cost-column and --reward-expression."
            )
        if not self.continuing and (self.max_gap, self.resample) != (None, None):
            raise SeqrlError(
                "--max-gap and --resample are for tasks that never end. Add --continuing, or "
                "leave them out."
            )
        if self.resample is None and self.resample_reward != "sum":
            raise SeqrlError("--resample-reward needs an interval. Give one with --resample.")
        return self


def flag(field: str) -> str:
    return "--" + field.replace("_", "-")
