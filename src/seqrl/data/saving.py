"""Writing a dataset in a format that other tools read too."""

import os
import re
import tempfile
from pathlib import Path

from seqrl.data.dataset import Dataset
from seqrl.data.formats.minari import is_data_folder
from seqrl.data.formats.minari_writer import write_minari
from seqrl.errors import SeqrlError
from seqrl.files import PARTIAL, check_new_file, check_not_input, making, user_path

TABLES = (".parquet", ".pq", ".csv", ".tsv")
FILE_SUFFIX = re.compile(r"\.(?!minari$|v\d)[a-z]\w{0,7}")  # a folder may be called log.v2


def save_dataset(data: Dataset, path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Write a table if `path` ends in .parquet, .csv or .tsv. No suffix means a Minari folder."""
    path = user_path(path).absolute()
    check_not_input(path, data.paths)
    check_destination(path, overwrite)
    with making(path.parent), tempfile.TemporaryDirectory(PARTIAL, ".", path.parent) as scratch:
        new = Path(scratch, f"new{path.suffix}")
        if _is_table(path):
            from seqrl.data.tables.written import write_table

            write_table(data, new)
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
    suffix, table = path.suffix.lower(), _is_table(path)
    if not (table or path.is_dir()) and FILE_SUFFIX.fullmatch(suffix):
        raise SeqrlError(
            f"seqrl does not write {suffix} files. Give a name that ends in .parquet, .csv or "
            ".tsv, or one without a suffix for a Minari folder."
        )
    if path.is_dir() and not table and not any(path.iterdir()):
        return
    check_new_file(path, overwrite)
    replaceable = path.is_file() if table else is_data_folder(path / "data")
    if path.exists() and not replaceable:
        kind = "file" if table else "Minari dataset"
        raise SeqrlError(
            f"{path} is not a {kind}, so it will not be replaced. Choose another path."
        )


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLES


def _swap(new: Path, path: Path, old: Path) -> None:
    """A folder cannot be renamed over another, so the old one steps aside first."""
    try:
        if path.exists():
            path.rename(old)
        new.rename(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
