"""How a log was read. A policy keeps this, so that later logs are read the same way."""

from typing import Any

from seqrl.records import Record


class Reading(Record):
    options: dict[str, Any] = {}  # noqa: RUF012
    """The keywords of `load_dataset` that were given."""
    step: float | None = None
    """The usual time between rows: seconds if `dated`, else in the time column's own unit."""
    dated: bool = False
    units: dict[str, str] = {}  # noqa: RUF012
    """By column, where the file has a row of units."""
