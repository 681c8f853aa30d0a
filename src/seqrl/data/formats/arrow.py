"""Columns of Parquet and Arrow files as arrays. Slow to import, so readers do it late."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet

from seqrl.data.fields import name_of
from seqrl.data.formats.source import Source
from seqrl.errors import SeqrlError


def count_rows(source: Source, path: Path) -> int:
    return _open(source, path).count_rows()


def read_columns(source: Source, path: Path, names: Sequence[str] | None = None) -> dict[str, Any]:
    """Structs become dicts, and lists become further axes."""
    file = _open(source, path)
    names = names or file.schema.names
    size = file.count_rows() * sum(_row_bytes(file.schema.field(x).type) for x in names)
    if path.suffix == ".parquet":  # lists of any length show their size only here
        metadata = pyarrow.parquet.read_metadata(path)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        parts = [group.column(i) for group in groups for i in range(group.num_columns)]
        parts = [x for x in parts if x.path_in_schema.startswith(tuple(names))]
        size = max(size, sum(max(x.num_values, x.total_uncompressed_size) for x in parts))
    source.spend(size)
    table = file.to_table(columns=list(names), use_threads=False)
    table.validate(full=True)
    return {name: _array(table[name].combine_chunks(), name) for name in names}


def _open(source: Source, path: Path) -> Any:
    kind = "parquet" if path.suffix == ".parquet" else "arrow"
    return pyarrow.dataset.dataset(source.file(path).absolute(), format=kind)


def _row_bytes(kind: pa.DataType) -> int:
    if pa.types.is_struct(kind):
        return sum(_row_bytes(field.type) for field in kind)
    if pa.types.is_fixed_size_list(kind):
        return kind.list_size * _row_bytes(kind.value_type)
    return -(-kind.bit_width // 8) if pa.types.is_primitive(kind) and kind != pa.null() else 8


def _array(column: pa.Array, name: str) -> Any:
    if pa.types.is_struct(column.type):
        fields = [x.name for x in column.type]
        if name == "infos":  # which may hold anything
            fields = [x for x in fields if name_of("legal_actions", [x])]
        return {field: _array(column.field(field), f"{name}.{field}") for field in fields}
    if not isinstance(column, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return column.to_numpy(zero_copy_only=False)
    sizes = column.value_lengths().to_numpy(zero_copy_only=False)
    if len(uneven := np.flatnonzero(sizes != sizes[:1])):
        raise SeqrlError(
            f"Row {uneven[0]} of {name} is missing or differs in length from the first. Give "
            "every row the same shape."
        )
    values = _array(column.flatten(), name)
    return values.reshape(len(column), int(sizes.max(initial=0)), *values.shape[1:])
