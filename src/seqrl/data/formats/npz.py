"""NumPy archives: Stable-Baselines, imitation, OGBench, or flat arrays under the usual names."""

import math
import zipfile
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from seqrl.data.dataset import Dataset
from seqrl.data.formats import keys
from seqrl.data.formats.episodes import join_episodes, noted
from seqrl.data.formats.flat import load_fields, split_rows
from seqrl.data.formats.source import Source
from seqrl.data.spaces import nest
from seqrl.errors import SeqrlError

BLOCK_BYTES = 2**22
OGBENCH_KEYS = {"observations", "actions", "terminals"}
OGBENCH_STATE_KEYS = {"qpos", "qvel", "button_states"}


def recognises(source: Source) -> bool:
    if not source.magic.startswith(b"PK\x03\x04"):
        return False
    with zipfile.ZipFile(source.path) as archive:
        return any(name.endswith(".npy") for name in archive.namelist())


def read(source: Source) -> Dataset:
    archive = source.enter_context(zipfile.ZipFile(source.file(source.path)))
    entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
    arrays = nest({tuple(x.filename[:-4].split("/")): _Member(archive, x) for x in entries})
    if "indices" in arrays and "acts" in arrays:
        return _imitation(source, arrays)
    fields = load_fields(source, arrays)
    if arrays.keys() - OGBENCH_STATE_KEYS == OGBENCH_KEYS:
        return _ogbench(source, fields)
    return split_rows(source, fields)


def _imitation(source: Source, arrays: Mapping[str, Any]) -> Dataset:
    fields = {field: source.load(x, field) for field, x in keys.fields(arrays).items()}
    cuts = source.load(arrays["indices"], "indices").astype(np.int64)
    lengths = np.diff(cuts, prepend=0, append=len(fields["actions"]))
    if lengths.min() < 0:
        raise ValueError("'indices' does not rise within the rows of 'acts'")
    numbers = np.arange(1, len(cuts) + 1)
    # An episode has T + 1 observations and a single flag.
    field_cuts = {"observations": cuts + numbers, "terminations": numbers}
    pieces = [np.split(x, field_cuts.get(field, cuts)) for field, x in fields.items()]
    episodes = (dict(zip(fields, parts, strict=True)) for parts in zip(*pieces, strict=True))
    return join_episodes(source, lengths.tolist(), episodes)


def _ogbench(source: Source, fields: Mapping[str, Any]) -> Dataset:
    rows = len(fields["observations"])
    if not rows == len(fields["actions"]) == len(fields["terminations"]):
        return split_rows(source, dict(fields))  # which names the arrays that differ
    lasts = np.union1d(np.flatnonzero(fields["terminations"]), [rows - 1])
    firsts = np.append(0, lasts[:-1] + 1)
    episodes = (
        {"observations": fields["observations"][a : z + 1], "actions": fields["actions"][a:z]}
        for a, z in zip(firsts, lasts, strict=True)
    )
    return noted(
        join_episodes(source, (lasts - firsts).tolist(), episodes),
        "Read as OGBench: 'terminals' marks each final observation, whose action is left out. If "
        "those rows are real steps, name the flags 'terminations'.",
    )


class _Member:
    """An array of the archive. Unlike `np.load`, it reads into an array that may be on disk."""

    def __init__(self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> None:
        self.archive, self.entry = archive, entry
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # The other methods unpack without a bound on memory.
            raise SeqrlError("NumPy did not compress it. Save it with numpy.savez_compressed.")
        with archive.open(entry) as file:
            self.shape, self.by_column, self.dtype = _header(file)

    def read_into(self, out: np.ndarray) -> None:
        # Reversed axes turn column order into row order.
        rows = np.atleast_1d(out.T if self.by_column else out)
        row_bytes = math.prod(rows.shape[1:]) * self.dtype.itemsize
        step = max(1, BLOCK_BYTES // max(1, row_bytes))
        with self.archive.open(self.entry) as file:
            _header(file)
            for first in range(0, len(rows), step):
                block = rows[first : first + step]
                content = file.read(block.nbytes)
                if len(content) < block.nbytes:
                    raise ValueError(f"{self.entry.filename} is shorter than it declares")
                block[...] = np.frombuffer(content, self.dtype).reshape(block.shape)


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    first_version = npy.read_magic(file) == (1, 0)
    return npy.read_array_header_1_0(file) if first_version else npy.read_array_header_2_0(file)
