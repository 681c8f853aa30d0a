"""Opening a dataset of any known format."""

import os
from pathlib import Path
from typing import Any

from seqrl.data.dataset import Dataset
from seqrl.data.formats import FORMATS, read_known_format
from seqrl.data.ids import fetch
from seqrl.data.options import LogOptions
from seqrl.data.reading import Reading
from seqrl.errors import SeqrlError
from seqrl.files import user_path


def load_dataset(source: Any, *, continuing: bool = False, **table_options: Any) -> Dataset:
    """Read logged episodes from a file, a folder, an id, a glob or list of tables, or a frame.

    `continuing` says that the task never ends. `table_options` are the fields of
    `seqrl.data.tables.options.TableOptions`. Of those, `missing`, `sentinels`, `short_episodes`
    and `reward_next_row` apply to every format.
    """
    return read_like(source, Reading(), continuing=continuing, **table_options)


def read_like(source: Any, like: Reading, **options: Any) -> Dataset:
    """Read `source` as an earlier log was read. Any `options` that are given come first."""
    given = {name: x for name, x in options.items() if x is not None}
    if not given.get("continuing"):
        given.pop("continuing", None)
    path = user_path(source) if isinstance(source, str | os.PathLike) else None
    if path is not None:
        # Only text can be an id, and a file of that name comes first.
        fetched = fetch(source) if isinstance(source, str) and not path.exists() else None
        if data := _read_arrays(fetched or path, given, like):
            return data.replace(source=source) if fetched else data

    from seqrl.data.tables.reader import read_table
    from seqrl.data.tables.sources import find_files, is_table

    if is_table(source):
        try:
            data = read_table(source, given, like.options)
        except SeqrlError as error:
            hint = " It is read with the policy's own table options, unless you give others."
            raise SeqrlError(f"{error}{hint * bool(like.options)}") from None
        files = find_files(source)[0] if path or isinstance(source, list) else []
        return data.replace(paths=tuple(x.absolute() for x in files))
    if isinstance(source, list):
        raise SeqrlError(
            "Several sources can be read together only if each is a table that exists. Check the "
            "paths, or give one dataset. For arrays, use Dataset.from_arrays."
        )
    if path is None:
        raise SeqrlError(
            f"Cannot load a {type(source).__name__}. Give a path, a dataset id or a data frame; "
            "for arrays, use Dataset.from_arrays."
        )
    if not path.exists():
        raise SeqrlError(
            f"{source}: no such file or folder. Check the path, or give a dataset id such as "
            "hopper-medium-v2 or minari:D4RL/door/human-v2."
        )
    raise SeqrlError(
        f"{source} is empty, damaged or in no known format. Give a table (CSV, TSV, Excel, "
        f"Parquet, JSON Lines) or one of: {', '.join(FORMATS)}."
    )


def _read_arrays(path: Path, given: dict[str, Any], like: Reading) -> Dataset | None:
    """None unless it is in a format other than a table."""
    known = LogOptions.model_fields
    # What a table needed, such as its rewards moved or a column filled, says nothing of arrays.
    remembered = ["continuing"] if like.options.keys() - known.keys() else known
    fields = {name: x for name, x in like.options.items() if name in remembered}
    options = LogOptions.merged(fields, {name: x for name, x in given.items() if name in known})
    if (data := read_known_format(path, options)) is None:
        return None
    if others := given.keys() - known.keys():
        raise SeqrlError(
            f"{path} is not a table, so {', '.join(sorted(others))} cannot apply to it. Leave out "
            "the table options."
        )
    used = data.reading.options | options.model_dump(mode="json", exclude_defaults=True)
    return data.replace(
        paths=data.paths or (path.absolute(),), reading=data.reading.replace(options=used)
    )
