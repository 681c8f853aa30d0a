"""The options of an export, which also takes a `Request`."""

from seqrl.records import Record

RateLimit = float | list[float] | dict[str, float]


class ExportOptions(Record):
    rate_limit: RateLimit | None = None
    """A continuous action may change by at most this much in a step. Give one number, one for
    each action, or limits by name."""
    task: str | None = None
    """A policy of several tasks exports the one of this name."""
    overwrite: bool = False
    """A file that is already there is replaced."""
