"""What a user can say about a table."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from seqrl.data.options import LogOptions
from seqrl.errors import SeqrlError

Names = str | tuple[str, ...] | None  # names or globs: a list, or one string with commas
REWARD_FIELDS = ("reward_column", "cost_column", "reward_expression")


class TableOptions(LogOptions):
    """Each field is also a flag of the commands that read data."""

    episode_column: Names = None
    """What tells episodes, or machines, apart."""
    time_column: Names = None
    """What orders the rows, or a date and a time."""
    observation_columns: Names = None
    """Default: obs*."""
    action_columns: Names = None
    """Default: action*."""
    terminated_column: Names = None
    """True where the task ended an episode."""
    truncated_column: Names = None
    """True where a time limit ended an episode."""
    probability_column: Names = None
    """The probability with which the logged action was taken."""
    categorical_columns: Names = None
    """Columns whose values are categories even if they look like numbers."""
    ignore_columns: Names = None
    """Columns that no default may take."""
    action_type: Literal["continuous", "count", "discrete"] | None = None
    """What actions that are whole numbers mean."""
    tag_column: Names = None
    value_column: Names = None
    """In a table with one reading a row: which sensor it is from, and the reading."""

    reward_column: Names = None
    """Default: reward."""
    cost_column: Names = None
    """A column to minimise: the reward is its negative."""
    reward_expression: str | None = None
    """Arithmetic over columns, such as -power - abs(temp - 21)."""

    file_episodes: Literal["separate", "shared"] | None = None
    """Whether each file has its own episodes, or one id means one episode in all of them."""
    max_gap: float | str | None = None
    """The longest pause that is not a gap. Default: 1.5 usual intervals."""
    resample: float | str | None = None
    """Make one step of each such interval."""
    resample_reward: Literal["sum", "mean"] = "sum"
    """How the rewards within an interval combine."""

    date_order: Literal["day-first", "month-first", "year-first"] | None = None
    """How to read 01/02/24."""
    time_zone: str | None = None
    """The zone of times that state no offset, such as Europe/Berlin."""
    separator: str | None = None
    decimal: Literal[".", ","] | None = None
    header_line: PositiveInt | None = None
    """The line that names the columns, from 1."""
    encoding: str | None = None
    """Of text files. Default: UTF-8."""
    sheet: str | None = None
    hints: dict[str, str] = Field(default={}, exclude=True)
    """No flag: an earlier log's decimal and date_order, for a file that does not show its own."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(getattr(self, field) is not None for field in REWARD_FIELDS) > 1:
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
