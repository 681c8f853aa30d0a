"""The options of an export, and the way from a verb's keywords to its records."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from seqrl.errors import SeqrlError
from seqrl.policy.request import Request
from seqrl.records import Record

Options = TypeVar("Options", bound=Record)
Verb = TypeVar("Verb", bound=Callable[..., Any])
RateLimit = float | list[float] | dict[str, float]


class ExportOptions(Record):
    rate_limit: RateLimit | None = None
    """A continuous action may change by at most this much in a step. Give one number, one for
    each action, or limits by name."""
    task: str | None = None
    """A policy of several tasks exports the one of this name."""
    overwrite: bool = False
    """A file that is already there is replaced."""


def split_request(record: type[Options], keywords: Mapping[str, Any]) -> tuple[Options, Request]:
    """Share a verb's keywords between the record of its own options and a request."""
    known = [*record.model_fields, *Request.model_fields]
    if unknown := [name for name in keywords if name not in known]:
        raise SeqrlError(f"There is no option '{unknown[0]}'. Choose from {', '.join(known)}.")
    own = {name: x for name, x in keywords.items() if name in record.model_fields}
    return record(**own), Request(**{name: x for name, x in keywords.items() if name not in own})


def takes(*records: type[Record]) -> Callable[[Verb], Verb]:
    """Add the fields of `records` to a verb's docstring, so that `help` explains its keywords."""

    def document(verb: Verb) -> Verb:
        lines = [inspect.cleandoc(verb.__doc__ or ""), "", "Keyword Args:"]
        for name, field in (x for record in records for x in record.model_fields.items()):
            text = f"    {name} (default {field.default!r}): {field.description}"
            lines.append(text.replace("\n", "\n        "))
        verb.__doc__ = "\n".join(lines)
        return verb

    return document
