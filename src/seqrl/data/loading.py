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


def load_dataset(source: Any, *, continuing: bool = False, **table_options: Any) -> Dataset:
    """Read logged episodes from a file, a folder, an id, a glob or list of tables, or a frame.

    `continuing` says that the task never ends. `table_options` are the fields of
    `seqrl.data.tables.TableOptions`, and apply to tables only.
    """
    return read_like(source, Reading(), continuing=continuing, **table_options)


def read_like(source: Any, like: Reading, **options: Any) -> Dataset:
    """Read `source` as an earlier log was read. Any `options` that are given come first."""
    table_options = {name: x for name, x in options.items() if x is not None}
    continuing = bool(table_options.pop("continuing", False) or like.options.get("continuing"))
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if path is not None:
        # Only text can be an id, and a file of that name comes first.
        fetched = fetch(source) if isinstance(source, str) and not path.exists() else None
        shared = {x: table_options.pop(x) for x in LogOptions.model_fields if x in table_options}
        known = {x: value for x, value in like.options.items() if x in LogOptions.model_fields}
        data = read_known_format(
            fetched or path, LogOptions.merged(known, shared, continuing=continuing)
        )
        if not data:
            table_options |= shared
        else:
            if table_options:
                raise SeqrlError(
                    f"{source} is not a table, so {', '.join(table_options)} cannot apply to it. "
                    "Leave out the table options."
                )
            data = data.replace(paths=((fetched or path).absolute(),))
            return data.replace(source=source) if fetched else data

    from seqrl.data.tables import TableOptions, is_table, read_table

    if is_table(source):
        table_options = like.options | table_options | {"continuing": continuing}
        data = read_table(source, TableOptions(**table_options))
        paths = (path.absolute(),) if path else ()
        return data.replace(reading=Reading(options=table_options), paths=paths)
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
        f"{source} is empty, damaged or in no known format. Give a table (CSV, TSV, Parquet, JSON "
        f"Lines) or one of: {', '.join(FORMATS)}."
    )


def as_dataset(data: Any, like: Reading | None = None) -> Dataset:
    return data if isinstance(data, Dataset) else read_like(data, like or Reading())
