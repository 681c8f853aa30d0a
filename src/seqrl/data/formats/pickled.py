"""A pickled list of episodes, as Decision Transformer keeps them, or one dict of flat arrays.

Unpickling calls whatever a file names. Here it may name only the parts of a NumPy array, and gets
inert stand-ins even for those, since NumPy's own constructors trust their arguments.
"""

import mmap
import pickle
import pickletools
from collections.abc import Mapping
from typing import Any

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.formats import keys
from seqrl.data.formats.episodes import join_episodes, length
from seqrl.data.formats.flat import load_fields, split_rows
from seqrl.data.formats.source import Source
from seqrl.errors import SeqrlError

ITEM_COST = 256  # the work of converting a Python object, as bytes for `Source.spend`


def recognises(source: Source) -> bool:
    return source.magic[:2] in (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


def read(source: Source) -> Dataset:
    with source.file(source.path).open("rb") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
            _check_sizes(view)
        content = _ArraysOnly(file, encoding="latin1").load()
    if isinstance(content, dict):
        return split_rows(source, load_fields(source, _fields(source, content)))
    if not isinstance(content, list | tuple) or not all(isinstance(x, dict) for x in content):
        raise SeqrlError(
            "It is not a list of episodes. Pickle one dict of arrays for each episode."
        )
    episodes = [_fields(source, episode) for episode in content]
    return join_episodes(source, [length(x["actions"]) for x in episodes], episodes)


def _check_sizes(view: Any) -> None:
    """Walk the file without running it. The unpickler allocates whatever a length or index asks."""
    for operation, argument, position in pickletools.genops(view):
        if operation.name.endswith("PUT") and argument > position:  # type: ignore[operator]
            raise ValueError(f"it refers to object {argument} at byte {position}")


def _fields(source: Source, episode: Mapping[str, Any]) -> dict[str, Any]:
    return {field: _arrays(source, x) for field, x in keys.fields(episode).items()}


def _arrays(source: Source, value: Any) -> Any:
    """`value` with real arrays. A list has an item for each step, and these are stacked."""
    source.spend(ITEM_COST)
    if isinstance(value, _Array):
        return value.real()
    if isinstance(value, dict):
        return {str(key): _arrays(source, x) for key, x in value.items()}
    if isinstance(value, tuple):
        return tuple(_arrays(source, x) for x in value)
    if isinstance(value, list):
        return _stacked(source, [_arrays(source, x) for x in value])
    if not isinstance(value, int | float):
        raise _not_numbers(type(value).__name__)
    return np.asarray(value)


def _stacked(source: Source, steps: list[Any]) -> Any:
    if steps and isinstance(steps[0], dict):
        return {key: _stacked(source, [x[key] for x in steps]) for key in steps[0]}
    if steps and isinstance(steps[0], tuple):
        return tuple(_stacked(source, list(x)) for x in zip(*steps, strict=True))
    source.spend(sum(x.nbytes for x in steps))
    return np.array(steps)


def _not_numbers(kind: Any) -> SeqrlError:
    return SeqrlError(f"An episode holds values of type {kind}. Store arrays of plain numbers.")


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

    def real(self) -> np.ndarray:
        dtype = np.dtype(self.dtype.byte_order + self.dtype.code)
        if dtype.kind not in "biuf":
            raise _not_numbers(dtype)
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
        raise SeqrlError(
            f"Unpickling it would run {module}.{name}, and seqrl runs no code from a file. Save "
            "only lists and dicts of NumPy arrays."
        )
