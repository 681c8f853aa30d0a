"""A file as text: decompressed, decoded, and cut into pieces of whole lines."""

import io
import lzma
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from seqrl.data.formats.source import Source
from seqrl.data.tables.options import TableOptions
from seqrl.errors import SeqrlError

LONGEST_LINE = 2**21
REMARKS = ("#", "//", "```")  # how lines start that people put among the data
COMPRESSED = (".gz", ".bz2", ".zst", ".xz", ".zip")


def suffix_of(path: Path) -> str:
    """Of what is inside, if the file is compressed."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSED else path).suffix.lower()


@dataclass
class TextFile:
    path: Path
    name: str
    options: TableOptions

    def pieces(self, size: int, longest: int = LONGEST_LINE) -> Iterator[str]:
        """Of about `size` characters. Each ends at the end of a line, and outside quotes."""
        encoding = self.options.encoding or "UTF-8"
        try:
            with io.TextIOWrapper(_open_bytes(self.path), encoding) as text:
                while piece := text.read(size):
                    lines = [piece]
                    quotes = piece.count('"') if '"' in piece else 0
                    while len(lines) == 1 or (quotes % 2 and lines[-1] and len(lines) < 1000):
                        lines.append(text.readline(longest))
                        quotes += lines[-1].count('"')
                        if len(lines[-1]) == longest:
                            raise SeqrlError(
                                f"{self.name} has a line of more than {longest >> 20} MB, so it "
                                "is damaged or no table. Give a file with one line a step."
                            )
                    yield "".join(lines).removeprefix("\ufeff")
        except UnicodeError:
            raise SeqrlError(
                f"{self.name} is not {encoding} text. Save it as UTF-8, or give its --encoding, "
                "such as cp1252 or utf-16."
            ) from None
        except LookupError:
            raise SeqrlError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from None

    def most_lines(self) -> int:
        """Arrays are made before they are filled. This also bounds what the file unpacks to."""
        lines, source = 1, Source(self.path, self.options)
        with _open_bytes(source.file(self.path)) as file:
            while block := file.read(2**18):
                source.spend(len(block))
                ends = (octets := np.frombuffer(block, np.uint8)) == 10
                if b"\r" in block:
                    ends |= (octets == 13) & ~np.append(ends[1:], False)
                lines += int(np.count_nonzero(ends))
        return lines


def _open_bytes(path: Path) -> Any:
    match path.suffix.lower():
        case ".xz":
            return lzma.open(path)
        case ".zip":
            with zipfile.ZipFile(path) as archive:
                names = [x for x in archive.namelist() if not x.startswith("__MACOSX")]
                if len(files := [x for x in names if not x.endswith("/")]) != 1:
                    raise SeqrlError(f"{path.name} holds {len(files)} files. Unpack it first.")
                return archive.open(files[0])
        case ".gz" | ".bz2" | ".zst" as suffix:
            return pa.input_stream(path, {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}[suffix])
    return path.open("rb")
