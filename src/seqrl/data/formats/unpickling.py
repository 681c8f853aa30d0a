"""Unpickling that runs no code.

Unpickling calls whatever a file names. Here it may name only containers and the parts of a NumPy
array, and gets inert stand-ins for those, since NumPy's own constructors trust their arguments.
"""

import io
import mmap
import pickle
import pickletools
from typing import Any

import numpy as np

from seqrl.errors import SeqrlError


def unpickled(content: bytes | mmap.mmap) -> Any:
    """The object in `content`. Pass each item of a container in it through `real`."""
    file: Any = io.BytesIO(content) if isinstance(content, bytes) else content
    # The unpickler allocates whatever a length or index asks, so walk the file first.
    for operation, argument, position in pickletools.genops(file):
        if operation.name.endswith("PUT") and argument > position:  # type: ignore[operator]
            raise ValueError(f"it refers to object {argument} at byte {position}")
    file.seek(0)
    return real(_ArraysOnly(file, encoding="latin1").load())


def real(value: Any) -> Any:
    """An array in place of its stand-in, or lists if it holds Python objects."""
    return value.real() if isinstance(value, _Array) else value


class _Dtype:
    def __init__(self, code: str, *_: Any) -> None:
        self.code, self.byte_order = code, "="

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.byte_order = state[1]


class _Array:
    def __init__(
        self, content: Any, dtype: Any, shape: Any, order: Any = "C", axes: Any = None
    ) -> None:
        self.content, self.dtype, self.shape = content, dtype, shape
        self.order, self.axes = order, axes

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        *_, self.shape, self.dtype, by_column, self.content = state
        self.order = "F" if by_column else "C"

    def real(self) -> Any:
        dtype = np.dtype(self.dtype.byte_order + self.dtype.code)
        if dtype.kind == "O":
            return (
                np.fromiter(self.content, object).reshape(self.shape).tolist()
                if self.content
                else []
            )
        if dtype.kind not in "biufSU":
            raise SeqrlError(f"It holds values of type {dtype}. Store arrays of plain numbers.")
        content = self.content.encode("latin1") if isinstance(self.content, str) else self.content
        values = np.frombuffer(content, dtype)
        if self.axes is not None:
            return values.reshape(self.shape).transpose(self.axes)
        return values.reshape(self.shape, order=self.order)


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        match module.partition(".")[0], name:
            case "numpy", "ndarray" | "_reconstruct":
                return lambda *_: _Array(b"", None, ())
            case "numpy", "_frombuffer":
                return lambda *parts: _Array(*parts)
            case "numpy", "scalar":
                return lambda dtype, content: _Array(content, dtype, ())
            case "numpy", "dtype":
                return lambda *parts: _Dtype(*parts)
            case "_codecs", "encode":  # how protocol 2 spells bytes
                return lambda text, _: text.encode("latin1")
            case "builtins" | "__builtin__", "bytes" | "list":
                return lambda: b"" if name == "bytes" else []
            case "collections", "OrderedDict" | "defaultdict":
                return lambda *_: {}
            case "collections", "deque":
                return lambda items=(), *_: items if isinstance(items, list) else []
        raise SeqrlError(
            f"Unpickling it would run {module}.{name}, and seqrl runs no code from a file. Save "
            "only lists and dicts of NumPy arrays."
        )
