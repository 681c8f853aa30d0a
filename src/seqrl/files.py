"""Writes that either finish or leave the old file as it was."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from seqrl.errors import SeqrlError

PARTIAL, LOCK = ".seqrl-partial", ".lock"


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


@contextmanager
def locked(folder: Path, work: str) -> Iterator[None]:
    """Make `folder`, and keep other processes from doing the same `work` in it."""
    import filelock

    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(folder / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise SeqrlError(
            f"Another process is {work} in {folder}. Wait for it, or choose another folder."
        ) from None
    with held:
        yield


def check_new_file(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise SeqrlError(
            f"{path} already exists. Choose another path, or replace it with --overwrite "
            "(overwrite=True)."
        )


def check_not_input(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse to write over a file or folder that is being read, by whatever name or link."""
    if not path.exists():
        return
    for read in (x.resolve() for x in inputs if x.exists()):
        holds = any(path.samefile(x) for x in (read, *read.parents))
        if holds or any(read.samefile(x) for x in path.resolve().parents):
            raise SeqrlError(
                f"Writing {path} would replace {read.name}, or a part of it, which this command "
                "reads. Choose another path."
            )


def read_own_json(path: Path) -> dict[str, Any] | None:
    """The content of a JSON file that seqrl wrote, or None for any other file."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError, RecursionError):
        return None
    return content if isinstance(content, dict) and content.get("library") == "seqrl" else None
