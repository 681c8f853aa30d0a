"""A file as text: decompressed, decoded, and cut into pieces of whole lines."""

import io
import lzma
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from seqrl.data.formats.source import Source
from seqrl.errors import SeqrlError

PIECE = 2**21  # characters
REMARKS = ("#", "//", "```")  # how lines start that people put among the data
COMPRESSED = (".gz", ".bz2", ".zst", ".xz", ".zip")


def suffix_of(path: Path) -> str:
    """Of what is inside, if the file is compressed."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def open_text(path: Path, encoding: str | None) -> io.TextIOWrapper:
    try:
        return io.TextIOWrapper(_open_bytes(path), encoding or "utf-8-sig")
    except LookupError:
        raise SeqrlError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from None


def pieces(
    source: Source, encoding: str | None, name: str, longest: int, size: int = PIECE
) -> Iterator[str]:
    """Each ends at the end of a line, and outside quotes. `source` bounds what it unpacks to."""
    try:
        with open_text(source.file(source.path), encoding) as text:
            while piece := text.read(size):
                piece += (rest := text.readline(longest))
                if len(rest) == longest:
                    raise SeqrlError(
                        f"{name} has a line of more than {longest >> 20} MB, so it is damaged or "
                        "no table. Give a file with one line a step."
                    )
                more, quoted = list[str](), '"' in piece and piece.count('"') % 2
                while quoted and len(more) < 1000 and (line := text.readline(longest)):
                    more.append(line)
                    quoted ^= line.count('"') % 2
                source.spend(len(piece := piece + "".join(more)))
                yield piece.removeprefix("\ufeff")
    except UnicodeError:
        raise not_text(name, encoding) from None


def not_text(name: str, encoding: str | None) -> SeqrlError:
    return SeqrlError(
        f"{name} is not {encoding or 'UTF-8'} text. Save it as UTF-8, or give its --encoding, "
        "such as cp1252 or utf-16."
    )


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
