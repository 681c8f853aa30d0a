"""The file or folder being read, and the limits that keep a bad one from doing harm."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from seqrl.data import storage
from seqrl.data.options import LogOptions
from seqrl.data.trees import Tree, mapped
from seqrl.errors import SeqrlError

ALWAYS_ALLOWED_BYTES = 2**28
MAX_EXPANSION = 200


class Stored(Protocol):
    """An array that is still on disk, so that it can be read straight to its final place."""

    shape: tuple[int, ...]
    dtype: np.dtype

    def read_into(self, out: np.ndarray) -> None: ...


class Source(ExitStack):
    """Keeps files open for a reader, and counts what they unpack to against their size."""

    def __init__(self, path: Path, options: LogOptions) -> None:
        super().__init__()
        self.path, self.options = path, options
        self.notes: list[str] = []
        self._files: set[Path] = set()
        self._stored = self._unpacked = 0
        expansion = os.environ.get("SEQRL_MAX_EXPANSION", str(MAX_EXPANSION))
        if not expansion.isdecimal():
            raise SeqrlError(f"SEQRL_MAX_EXPANSION is {expansion!r}. Set it to a whole number.")
        self._expansion = int(expansion)

    @cached_property
    def magic(self) -> bytes:
        """The file's first bytes. A folder has none."""
        if not self.path.is_file():
            return b""
        with self.path.open("rb") as file:
            return file.read(8)

    def note(self, *notes: str) -> None:
        """Tell the user of a decision, once."""
        self.notes += [x for x in notes if x not in self.notes]

    def file(self, path: Path) -> Path:
        """`path`, now counted as part of the dataset."""
        if path not in self._files:
            if not path.is_file():
                raise SeqrlError(f"{path} is missing. Copy or download the dataset again.")
            self._files.add(path)
            self._stored += path.stat().st_size
        return path

    def json(self, path: Path) -> Any:
        return json.loads(self.file(path).read_bytes())

    def spend(self, size: int) -> None:
        """Account for `size` bytes, or as much work, before they are unpacked."""
        self._unpacked += size
        if self._unpacked > max(ALWAYS_ALLOWED_BYTES, self._expansion * self._stored):
            raise SeqrlError(
                f"Its {self._stored:,} bytes would unpack to {self._unpacked:,} or more, over "
                f"{self._expansion} times as many, so it is probably damaged. If it is sound, set "
                "SEQRL_MAX_EXPANSION to a larger factor."
            )

    def allocate(self, shape: Sequence[int], dtype: np.dtype, name: str) -> np.ndarray:
        if dtype.kind not in "biufSU":
            raise SeqrlError(f"{name} holds values of type {dtype}. Store it as plain numbers.")
        self.spend(math.prod(shape) * dtype.itemsize)
        return storage.allocate(shape, dtype.newbyteorder("="))

    def load(self, array: Stored | np.ndarray, name: str) -> np.ndarray:
        if isinstance(array, np.ndarray):
            return array
        out = self.allocate(array.shape, array.dtype, name)
        array.read_into(out)
        return out

    def load_all(self, fields: Mapping[str, Tree]) -> dict[str, Tree]:
        return {name: mapped(partial(self.load, name=name), x) for name, x in fields.items()}
