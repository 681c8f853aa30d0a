"""A pickle of episodes, as Decision Transformer keeps them, of steps, or of a dict of arrays."""

import mmap

from seqrl.data.dataset import Dataset
from seqrl.data.formats.objects import read_object
from seqrl.data.formats.source import Source
from seqrl.data.formats.unpickling import unpickled


def recognises(source: Source) -> bool:
    return source.magic[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def read(source: Source) -> Dataset:
    with (
        source.file(source.path).open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view,
    ):
        content = unpickled(view)
    return read_object(source, content)
