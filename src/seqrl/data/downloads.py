"""Cached downloads, checked against the hash that they had the first time."""

from pathlib import Path

import h5py
import pooch
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

from seqrl.data.storage import cache_folder
from seqrl.errors import SeqrlError
from seqrl.files import write_atomically

TIMEOUT_SECONDS = 30


def download_hdf5(url: str, name: str) -> Path:
    path = cache_folder() / "d4rl" / f"{name}.hdf5"
    record = path.with_suffix(".sha256")
    known_hash = record.read_text().strip() if record.exists() else None

    def download(url: str, partial: str, _: object) -> None:
        columns = (name, BarColumn(), DownloadColumn(), TimeRemainingColumn())
        with Progress(*columns, console=Console(stderr=True)) as progress:
            bar = _Bar(progress)
            pooch.HTTPDownloader(bar, 2**16, timeout=TIMEOUT_SECONDS)(url, partial, None)
        # Without a declared length, a cut shows only here. Its hash must not be recorded.
        h5py.File(partial, "r").close()

    try:
        pooch.retrieve(url, known_hash, path.name, path.parent, downloader=download)
    except OSError as error:
        raise SeqrlError(
            f"The download of {name} from {url} failed or was cut short ({error}). Try again, set "
            "SEQRL_D4RL_URL to a mirror, or download the file yourself and give its path."
        ) from error
    except ValueError as error:
        raise SeqrlError(
            f"{url} does not have the hash that it had at the first download. If you trust the "
            f"new file, delete {record} and try again."
        ) from error
    if known_hash is None:
        write_atomically({record: f"{pooch.file_hash(str(path))}\n".encode()})
    return path


class _Bar:
    """A rich progress bar with the methods that pooch expects of tqdm's."""

    def __init__(self, progress: Progress) -> None:
        self.progress, self.task, self.total = progress, progress.add_task(""), 0

    def update(self, size: int) -> None:
        self.progress.update(self.task, advance=size, total=self.total or None)

    def reset(self) -> None:
        self.progress.update(self.task, completed=0)

    def close(self) -> None:
        self.progress.refresh()
