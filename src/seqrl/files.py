"""Writes that either finish or leave the old file as it was."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqrl.errors import SeqrlError

PARTIAL = ".seqrl-partial"


def write_atomically(contents: Mapping[Path, bytes]) -> None:
    """Put every file on disk under another name, then rename them in the order given."""
    partials = {path: path.with_name(f".{path.name}.{os.getpid()}{PARTIAL}") for path in contents}
    try:
        for path, partial in partials.items():
            with partial.open("wb") as file:
                file.write(contents[path])
                file.flush()
                os.fsync(file.fileno())
        for path, partial in partials.items():
            partial.replace(path)
    finally:
        for partial in partials.values():
            if partial.exists():
                partial.unlink()


def check_new_file(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise SeqrlError(
            f"{path} already exists. Choose another path, or replace it with --overwrite "
            "(overwrite=True)."
        )


def read_own_json(path: Path) -> dict[str, Any] | None:
    """The content of a JSON file that seqrl wrote, or None for any other file."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError, RecursionError):
        return None
    return content if isinstance(content, dict) and content.get("library") == "seqrl" else None
