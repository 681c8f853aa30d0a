"""HDF5 through h5py's low-level calls, whose cost for each array is a fraction of the usual.

HDF5 can name other files as the home of a group or an array. Those are refused, never opened.
"""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5g, h5l, h5o, h5s

from seqrl.data.formats.source import Source
from seqrl.errors import SeqrlError

# The work of opening a node or finding a chunk, as bytes for `Source.spend`.
NODE_COST = 4096
CHUNK_COST = 1024
CHUNKS_AT_ONCE = 2048  # HDF5 takes kilobytes of memory for each chunk in a read


def is_hdf5(source: Source) -> bool:
    return source.path.is_file() and h5py.is_hdf5(source.path)


def root(source: Source, path: Path | None = None) -> "Group":
    file = source.enter_context(h5py.File(source.file(path or source.path), "r"))
    return Group(source, file["/"].id)


class Array:
    def __init__(self, source: Source, node: h5d.DatasetID, name: str) -> None:
        self.source, self.node = source, node
        properties = node.get_create_plist()
        layout = properties.get_layout()
        if layout == h5d.VIRTUAL or properties.get_external_count():
            raise _outside(name)
        self.shape: tuple[int, ...] = node.shape
        self.dtype: np.dtype = node.dtype
        self.rows_at_once = None
        if layout == h5d.CHUNKED:
            chunk = properties.get_chunk()
            counts = [-(-size // step) for size, step in zip(self.shape, chunk, strict=True)]
            chunks = math.prod(counts)
            padding = chunks * math.prod(chunk) - math.prod(self.shape)
            source.spend(chunks * CHUNK_COST + padding * self.dtype.itemsize)
            if chunks > CHUNKS_AT_ONCE:
                self.rows_at_once = chunk[0] * max(1, CHUNKS_AT_ONCE * counts[0] // chunks)

    def read_into(self, out: np.ndarray) -> None:
        assert out.shape == self.shape  # HDF5 would write past the end of a smaller one
        if self.rows_at_once is None:
            self.node.read(h5s.ALL, h5s.ALL, out)
            return
        array = h5py.Dataset(self.node)
        for first in range(0, len(out), self.rows_at_once):
            rows = slice(first, first + self.rows_at_once)
            out[rows] = array[rows]

    def value(self) -> Any:
        """The content as h5py gives it, for scalars, text and rows of unequal length."""
        self.source.spend(math.prod(self.shape) * max(self.dtype.itemsize, 8))
        return h5py.Dataset(self.node)[()]


class Group(Mapping[str, Any]):
    """Opens each member when it is asked for."""

    def __init__(self, source: Source, node: h5g.GroupID) -> None:
        self.source, self.node = source, node

    @property
    def attributes(self) -> Mapping[str, Any]:
        return h5py.Group(self.node).attrs

    def __getitem__(self, name: str) -> Any:
        first, _, rest = name.partition("/")  # a step at a time, so that every link is checked
        try:
            link = self.node.links.get_info(first.encode())
        except RuntimeError:
            if first in self:
                raise
            raise KeyError(name) from None
        if link.type != h5l.TYPE_HARD:
            raise _outside(name)
        self.source.spend(NODE_COST)
        node = h5o.open(self.node, first.encode())
        if isinstance(node, h5d.DatasetID):
            return Array(self.source, node, name)
        group = Group(self.source, node)
        return group[rest] if rest else group

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and "/" not in name and self.node.links.exists(name.encode())

    def __iter__(self) -> Iterator[str]:
        names: list[bytes] = []
        self.node.links.iterate(names.append)
        return (name.decode() for name in names)

    def __len__(self) -> int:
        return len(self.node)

    def numbered(self, prefix: str) -> list[str]:
        """The names that are `prefix` and a number, in the order of those numbers."""
        numbers = {name: name[len(prefix) :] for name in self if name.startswith(prefix)}
        return sorted((x for x in numbers if numbers[x].isdecimal()), key=lambda x: int(numbers[x]))


def _outside(name: str) -> SeqrlError:
    return SeqrlError(
        f"'{name}' is a link or is stored in another file, and seqrl reads nothing outside a "
        "dataset. Copy the array itself into the file."
    )
