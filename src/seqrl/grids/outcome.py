"""What a finished cell leaves behind."""

import json
from pathlib import Path

from seqrl.errors import SeqrlError
from seqrl.grids.plan import Cell
from seqrl.records import Record

SUMMARY = "grid.json"
RESULT = "cell.json"  # written last, so a cell that has it is finished


class Outcome(Record):
    cell: Cell
    data_sha256: str = ""
    mean_return: float | None = None
    """In the environment or, where there is none, as estimated from the data."""
    normalized_score: float | None = None
    logged_range: tuple[float, float] | None = None
    loss: float | None = None
    """At the end of training."""
    error: str | None = None
    """Why there is no return."""


def stored_outcome(folder: Path) -> Outcome | None:
    try:
        return Outcome(**json.loads((folder / RESULT).read_bytes()))
    except FileNotFoundError:
        return None
    except (ValueError, TypeError):
        raise SeqrlError(
            f"{folder / RESULT} is damaged. Delete it to score that run again."
        ) from None
