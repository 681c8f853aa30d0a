"""A pickle of episodes, as Decision Transformer keeps them, of steps, or of a dict of arrays.

It may be compressed with gzip, or stand in a .npy file, as `numpy.save` writes Python objects.
"""

import gzip
import mmap
import zlib
from contextlib import suppress

from seqrl.data.dataset import Dataset
from seqrl.data.formats.npz import BLOCK_BYTES, read_header
from seqrl.data.formats.objects import read_object
from seqrl.data.formats.source import Source
from seqrl.data.formats.unpickling import unpickled
from seqrl.errors import SeqrlError

PICKLE = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
GZIP, NPY = b"\x1f\x8b", b"\x93NUMPY"


def recognises(source: Source) -> bool:
    if source.magic.startswith(GZIP):
        with suppress(OSError, EOFError, zlib.error), gzip.open(source.path) as file:
            return file.read(2) in PICKLE
    return source.magic.startswith((*PICKLE, NPY))


def read(source: Source) -> Dataset:
    with source.file(source.path).open("rb") as file:
        if source.magic.startswith(GZIP):
            blocks, packed = [], gzip.GzipFile(fileobj=file)
            while block := packed.read(BLOCK_BYTES):
                source.spend(len(block))
                blocks.append(block)
            content = unpickled(b"".join(blocks))
        elif source.magic.startswith(NPY):
            if read_header(file)[2].kind != "O":
                raise SeqrlError(
                    "It is a single array. Save observations, actions and end flags under those "
                    "names, with numpy.savez."
                )
            content = unpickled(file.read())
        else:
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
                content = unpickled(view)
    return read_object(source, content)
