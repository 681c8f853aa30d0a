"""Writes that either finish or leave the old file as it was."""

import errno
import itertools
import json
import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from seqrl.errors import SeqrlError

PARTIAL, LOCK = ".seqrl-partial", ".lock"
PATIENCE = 10.0  # seconds to wait for another program to close a file


class CannotWrite(SeqrlError, OSError):
    """An `OSError` too, for code that can go without what it was writing."""


class DiskFull(CannotWrite):
    """Or the user's quota is used up."""


class FileInUse(CannotWrite):
    """Windows lets nobody rename or replace a file that a reader holds open."""


def user_path(path: str | os.PathLike[str]) -> Path:
    """With ~ expanded as a shell does it: one that names no user is an ordinary character."""
    if not isinstance(path, str | os.PathLike):
        raise SeqrlError(f"{path!r:.80} is not a path. Give a string or a Path.")
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own would raise RuntimeError


def write_atomically(contents: Mapping[Path, bytes], wait: bool = True) -> None:
    """Put every file on disk under another name, then rename them in the order given."""
    partials = {path: partial_name(path) for path in contents}
    with ExitStack() as stack:
        for path, partial in partials.items():
            stack.enter_context(making(path.parent))
            stack.callback(partial.unlink, missing_ok=True)
            with explaining_full_disk(path), partial.open("wb") as file:
                file.write(contents[path])
                file.flush()
                os.fsync(file.fileno())
        for path, partial in partials.items():
            rename(partial, path, wait)


def partial_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{threading.get_native_id()}{PARTIAL}")


def remove_partials(folder: Path) -> None:
    """Only for whoever knows that nobody else is writing there."""
    for leftover in folder.glob(f".*{PARTIAL}"):
        leftover.unlink()


def rename(old: Path, new: Path, wait: bool = True) -> None:
    deadline = time.monotonic() + PATIENCE * wait
    while True:
        try:
            old.replace(new)
            return
        except PermissionError:
            if time.monotonic() >= deadline:
                held = old if new.name.endswith(PARTIAL) else new
                raise FileInUse(
                    f"{held} cannot be replaced: another program has it open, or it is protected. "
                    "Close it there, and try again."
                ) from None
            time.sleep(0.05)


def append(path: Path, text: str) -> None:
    """All of `text` or none, since half a line would spoil the next one too."""
    size = path.stat().st_size if path.exists() else None
    try:
        with explaining_full_disk(path), path.open("ab") as file:
            file.write(text.encode())
    except OSError:
        if size is None:
            path.unlink(missing_ok=True)
        else:
            os.truncate(path, size)
        raise


@contextmanager
def explaining_full_disk(path: Path | None = None) -> Iterator[None]:
    """The system names no file when a write fails, or else our temporary one."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        where = f" ({name})" if (name := path or error.filename) else ""
        raise DiskFull(
            f"{os.strerror(error.errno)}{where}. Free some space, or choose another disk."
        ) from None


@contextmanager
def making(folder: Path) -> Iterator[None]:
    """Make `folder`. If the work fails, remove whichever new folders it has left empty."""
    new = list(itertools.takewhile(lambda x: not x.exists(), (folder, *folder.parents)))
    if not (nearest := new[-1].parent if new else folder).is_dir():
        raise CannotWrite(f"{nearest} is a file, so nothing can go into it. Choose another path.")
    try:
        with explaining_full_disk(folder):
            folder.mkdir(parents=True, exist_ok=True)
            yield
    except BaseException:
        remove_empty(new)
        raise


def remove_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


@contextmanager
def locked(folder: Path, work: str) -> Iterator[None]:
    """Make `folder`, and keep other processes from doing the same `work` in it."""
    import filelock

    with making(folder):
        try:
            held = filelock.FileLock(folder / LOCK).acquire(blocking=False)
        except filelock.Timeout:
            raise SeqrlError(
                f"Another process is {work} in {folder}. Wait for it, or choose another folder."
            ) from None
        try:
            with held:
                yield
        finally:
            if [x.name for x in folder.iterdir()] == [LOCK]:
                (folder / LOCK).unlink()


def check_output_file(path: Path, overwrite: bool, inputs: Iterable[Path]) -> None:
    if path.exists() and not path.is_file():
        raise SeqrlError(f"{path} is a {'folder' if path.is_dir() else 'device'}. Name a file.")
    check_not_input(path, inputs)
    check_new_file(path, overwrite)


def check_new_file(path: Path, overwrite: bool) -> None:
    if Path(os.path.realpath(path)).exists() and not overwrite:
        raise SeqrlError(
            f"{path} already exists. Choose another path, or replace it with --overwrite "
            "(overwrite=True)."
        )


def check_not_input(path: Path, inputs: Iterable[Path]) -> None:
    """Refuse to write over a file or folder that is being read, by whatever name or link."""
    target = Path(os.path.realpath(path))  # `new/../log.csv` exists once we have made `new`
    if not target.exists():
        return
    for read in (x.resolve() for x in inputs if x.exists()):
        holds = any(target.samefile(x) for x in (read, *read.parents))
        if holds or any(read.samefile(x) for x in target.parents):
            raise SeqrlError(
                f"Writing {path} would replace {read.name}, or a part of it, which this command "
                "reads. Choose another path."
            )


def read_own_json(path: Path) -> dict[str, Any] | None:
    """The content of a JSON file that seqrl wrote, or None for any other file."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, IsADirectoryError, ValueError, RecursionError):
        return None
    return content if isinstance(content, dict) and content.get("library") == "seqrl" else None
