"""Writing a dataset in a format that other tools read too."""

import os
import tempfile
from pathlib import Path

from seqrl.data.dataset import Dataset
from seqrl.data.formats.minari import is_data_folder
from seqrl.data.formats.minari_writer import write_minari
from seqrl.errors import SeqrlError
from seqrl.files import PARTIAL, check_new_file


def save_dataset(data: Dataset, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write a Parquet table if `path` ends in .parquet, and a Minari folder otherwise."""
    path = Path(path).expanduser().absolute()
    check_destination(path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(PARTIAL, ".", path.parent) as scratch:
        new = Path(scratch, f"new{path.suffix}")
        if _is_parquet(path):
            from seqrl.data.tables import write_parquet

            write_parquet(data, new)
        else:
            (new / "data").mkdir(parents=True)
            write_minari(data, new / "data", path.name)
        for file in [new] if new.is_file() else (new / "data").iterdir():
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        check_destination(path, overwrite)  # again, since writing takes a while
        if path.is_dir():
            _swap(new / "data", path / "data", Path(scratch, "old"))
        else:
            new.replace(path)


def check_destination(path: Path, overwrite: bool) -> None:
    """Even with `overwrite`, only a dataset is replaced, and only by one of its own kind."""
    if path.is_dir() and not _is_parquet(path) and not any(path.iterdir()):
        return
    check_new_file(path, overwrite)
    replaceable = path.is_file() if _is_parquet(path) else is_data_folder(path / "data")
    if path.exists() and not replaceable:
        kind = "Parquet file" if _is_parquet(path) else "Minari dataset"
        raise SeqrlError(
            f"{path} is not a {kind}, so it will not be replaced. Choose another path."
        )


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


def _swap(new: Path, path: Path, old: Path) -> None:
    """A folder cannot be renamed over another, so the old one steps aside first."""
    try:
        if path.exists():
            path.rename(old)
        new.rename(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
