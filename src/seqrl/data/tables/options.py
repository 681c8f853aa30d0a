"""What a user can say about a table."""

from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from seqrl.data.options import LogOptions
from seqrl.errors import SeqrlError

Names = str | tuple[str, ...] | None  # names or globs: a list, or one string with commas
REWARD_FIELDS = ("reward_column", "cost_column", "reward_expression")


class TableOptions(LogOptions):
    """Columns are given by names or globs, with commas between them."""

    episode_column: Names = None
    """This tells episodes, or machines, apart. The default is episode."""
    time_column: Names = None
    """This orders the rows, and may be date,time. By default it is found by name or content."""
    observation_columns: Names = None
    """These hold the observations. The default is obs*."""
    action_columns: Names = None
    """These hold the actions. The default is action*."""
    terminated_column: Names = None
    """This is true where the task ended an episode. The default is terminated."""
    truncated_column: Names = None
    """This is true where a time limit ended an episode. The default is truncated."""
    probability_column: Names = None
    """This holds the probability of the logged action. The default is action_prob."""
    dither_column: Names = None
    """This holds a random amount that was added to an action on purpose. Give one for each."""
    categorical_columns: Names = None
    """These hold categories, even if they look like numbers."""
    ignore_columns: Names = None
    """No default may take these."""
    action_type: Literal["continuous", "count", "discrete"] | None = None
    """This says whether actions that are whole numbers are settings, counts or codes."""
    tag_column: Names = None
    """In a table with one reading a row, this names the sensor. The default is tag."""
    value_column: Names = None
    """In such a table, this holds the reading. The default is value."""

    reward_column: Names = None
    """This holds the reward. The default is reward."""
    cost_column: Names = None
    """Minimise this column instead: the reward is its negative."""
    reward_expression: str | None = None
    """Compute the reward from columns instead, as in '-power - abs(temp - 21)'."""

    file_episodes: Literal["separate", "shared"] | None = None
    """This says whether each file has its own episodes, or an episode can go on in another."""
    max_gap: float | str | None = None
    """A longer pause than this is a gap. The default is 1.5 usual intervals."""
    resample: float | str | None = None
    """Make one step of each such interval, such as 15min."""
    resample_reward: Literal["sum", "mean"] = "sum"
    """The rewards within an interval combine in this way."""

    date_order: Literal["day-first", "month-first", "year-first"] | None = None
    """Read a date such as 01/02/24 in this order."""
    time_zone: str | None = None
    """Times that state no offset are in this zone, such as Europe/Berlin."""
    separator: str | None = None
    """This character, or tab or space, separates the cells. By default it is found."""
    decimal: Literal[".", ","] | None = None
    """This is the decimal mark. By default it is found."""
    header_line: PositiveInt | None = None
    """This line, counted from 1, names the columns. By default it is found."""
    encoding: str | None = None
    """Text files have this encoding. The default is UTF-8."""
    sheet: str | None = None
    """Read this sheet of a spreadsheet. The default is the largest table."""
    hints: dict[str, Any] = Field(default={}, exclude=True)
    """No flag: an earlier log's decimal, date_order and dither_column, for where they fit."""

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


def names_in(given: Names) -> list[str]:
    return given.split(",") if isinstance(given, str) else list(given or ())
