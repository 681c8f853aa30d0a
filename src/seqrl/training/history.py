"""What was measured of a run, kept in its folder for reports."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from seqrl.files import append
from seqrl.version import versions

RESULTS = "results.jsonl"


class Entry(NamedTuple):
    kind: str
    """train, eval, estimate or sweep."""
    command: str
    date: str
    versions: dict[str, str]
    weights: str
    result: dict[str, Any]


def entry(kind: str, command: str, weights: str, result: dict[str, Any]) -> Entry:
    return Entry(kind, command, f"{datetime.now(UTC):%Y-%m-%d}", versions(), weights, result)


def remember(folder: Path, kind: str, command: str, weights: str, result: dict[str, Any]) -> None:
    """The result has been shown already, so a folder that is read-only goes without."""
    with suppress(OSError):
        append(folder / RESULTS, json.dumps(entry(kind, command, weights, result)._asdict()) + "\n")


def recall(folder: Path, weights: str) -> list[Entry]:
    """Oldest first, and only of these weights: the folder may have held others."""
    rows = (row for row in json_lines(folder / RESULTS) if row.keys() == {*Entry._fields})
    return [Entry(**row) for row in rows if row["weights"] == weights]


def json_lines(path: Path) -> list[dict[str, Any]]:
    """Without any line that a crash cut short."""
    rows = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            rows.append(json.loads(line))
    return [row for row in rows if isinstance(row, dict)]
