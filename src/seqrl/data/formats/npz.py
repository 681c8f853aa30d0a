"""NumPy archives: Stable-Baselines, imitation, OGBench, Dreamer, or arrays under the usual names.

A folder or a glob of archives is one dataset.
"""

import glob
import math
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from seqrl.data.dataset import Dataset
from seqrl.data.formats.episodes import join_episodes
from seqrl.data.formats.flat import length, split_rows
from seqrl.data.formats.groups import read_episodes
from seqrl.data.formats.members import Fields, find_fields
from seqrl.data.formats.objects import Deferred, Members, read_object
from seqrl.data.formats.source import Source
from seqrl.data.formats.stacked import unstacked
from seqrl.data.formats.unpickling import unpickled
from seqrl.data.naming import natural_order
from seqrl.data.trees import nest
from seqrl.errors import SeqrlError

BLOCK_BYTES = 2**22
OGBENCH_KEYS = {"observations", "actions", "terminals"}
OGBENCH_STATE_KEYS = {"qpos", "qvel", "button_states"}
TABLES = {".csv", ".tsv", ".parquet", ".xlsx"}
CHUNK_NAME = re.compile(r"[^-]+-(?P<own>\w{22})-(?P<next>\w{22})-\d+\.npz")  # DreamerV3's


def recognises(source: Source) -> bool:
    if not source.path.is_file():
        return bool(_archives(source.path))
    if not source.magic.startswith(b"PK\x03\x04"):
        return False
    with zipfile.ZipFile(source.path) as archive:
        return any(name.endswith(".npy") for name in archive.namelist())


def read(source: Source) -> Dataset:
    if not source.path.is_file():
        return _several(source, _archives(source.path))
    arrays = _arrays(source, source.path)
    if "indices" in arrays and "acts" in arrays:
        return _imitation(source, arrays)
    if arrays.keys() - OGBENCH_STATE_KEYS == OGBENCH_KEYS:
        shapes = [getattr(arrays[x], "shape", ()) for x in ("terminals", "observations", "actions")]
        if len(shapes[0]) == 1 and len({shape[:1] for shape in shapes}) == 1:
            return _ogbench(source, source.load_all({x: arrays[x] for x in OGBENCH_KEYS}))
    return read_object(source, arrays)


def _archives(path: Path) -> list[Path]:
    """Those in a folder that holds no tables, or all that a glob matches."""
    if path.is_dir():
        files = [x for x in path.iterdir() if not x.name.startswith(".")]
        tables = any(TABLES.intersection(x.suffixes) for x in files)
        files = [] if tables else [x for x in files if x.suffix == ".npz"]
    else:
        files = [Path(x) for x in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    return sorted(files, key=natural_order) if all(x.suffix == ".npz" for x in files) else []


def _arrays(source: Source, path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(source.file(path)) as archive:
        entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
        members = {tuple(x.filename[:-4].split("/")): _Member(archive, x) for x in entries}

    def lazily(member: _Member) -> Any:
        return Deferred(lambda: member.objects(source)) if member.dtype == object else member

    return nest({path: lazily(x) for path, x in members.items()}) if members else {}


def _several(source: Source, paths: list[Path]) -> Dataset:
    paths, continued = _chained(paths)
    episodes: list[Fields] = []
    for path in paths:
        try:
            fields = find_fields(source, Members(source, _arrays(source, path)))
        except (SeqrlError, zipfile.BadZipFile) as error:
            raise SeqrlError(f"{path.name}: {error}") from None
        episodes += unstacked(source, fields, listed=True) or [fields]
    if any(continued):
        lengths = [length(x["actions"]) for x in episodes]
        fields, evidence = join_episodes(source, lengths, episodes)
        evidence.ids = np.repeat(np.cumsum(np.logical_not(continued)), lengths)
        data = split_rows(source, fields, evidence)
    else:
        data = read_episodes(source, episodes)
    return data.replace(paths=tuple(x.absolute() for x in paths))


def _chained(paths: list[Path]) -> tuple[list[Path], list[bool]]:
    """DreamerV3 cuts each worker's steps into chunks, whose names tell which comes next.

    Returns the files in that order, and which of them carry on from the one before.
    """
    names = {x: found for x in paths if (found := CHUNK_NAME.fullmatch(x.name))}
    by_id, left = {found["own"]: x for x, found in names.items()}, set(paths)
    ordered, continued = [], []
    for first in paths:  # they are named by time, so a chain is met at its start
        path: Path | None = first
        while path and path in left:
            left.remove(path)
            ordered.append(path)
            continued.append(path != first)
            path = by_id.get(names[path]["next"]) if path in names else None
    return ordered, continued


def _imitation(source: Source, arrays: dict[str, Any]) -> Dataset:
    fields = find_fields(source, Members(source, {x: arrays[x] for x in arrays if x != "infos"}))
    cuts = source.load(arrays["indices"], "indices").astype(np.int64)
    lengths = np.diff(cuts, prepend=0, append=length(fields["actions"]))
    if lengths.min() < 0:
        raise ValueError("'indices' does not rise within the rows of 'acts'")
    return split_rows(source, fields | {"lengths": lengths})


def _ogbench(source: Source, arrays: dict[str, np.ndarray]) -> Dataset:
    observations, actions = arrays["observations"], arrays["actions"]
    lasts = np.union1d(np.flatnonzero(arrays["terminals"]), [len(actions) - 1])
    firsts = np.append(0, lasts[:-1] + 1)
    cut = {"truncations": {"timeouts": np.array(True)}}
    episodes = (
        {"observations": observations[a : z + 1], "actions": actions[a:z], **cut}
        for a, z in zip(firsts, lasts, strict=True)
    )
    source.note(
        "Read as OGBench: 'terminals' marks each final observation, whose action is left out. If "
        "those rows are real steps, name the flags 'terminations'."
    )
    return split_rows(source, *join_episodes(source, (lasts - firsts).tolist(), episodes))


class _Member:
    """An array of an archive. Unlike `np.load`, it reads into an array that may be on disk."""

    def __init__(self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> None:
        self.path, self.entry = str(archive.filename), entry
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            # The other methods unpack without a bound on memory.
            raise SeqrlError("NumPy did not compress it. Save it with numpy.savez_compressed.")
        with archive.open(entry) as file:
            self.shape, self.by_column, self.dtype = read_header(file)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Anew each time, since a folder may hold more archives than can be open at once."""
        with zipfile.ZipFile(self.path) as archive, archive.open(self.entry) as file:
            read_header(file)
            yield file

    def objects(self, source: Source) -> Any:
        source.spend(self.entry.file_size)
        with self.open() as file:
            return unpickled(file.read(self.entry.file_size))

    def read_into(self, out: np.ndarray) -> None:
        # Reversed axes turn column order into row order.
        rows = np.atleast_1d(out.T if self.by_column else out)
        row_bytes = math.prod(rows.shape[1:]) * self.dtype.itemsize
        step = max(1, BLOCK_BYTES // max(1, row_bytes))
        with self.open() as file:
            for first in range(0, len(rows), step):
                block = rows[first : first + step]
                content = file.read(block.nbytes)
                if len(content) < block.nbytes:
                    raise ValueError(f"{self.entry.filename} is shorter than it declares")
                block[...] = np.frombuffer(content, self.dtype).reshape(block.shape)


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    first_version = npy.read_magic(file) == (1, 0)
    return npy.read_array_header_1_0(file) if first_version else npy.read_array_header_2_0(file)
