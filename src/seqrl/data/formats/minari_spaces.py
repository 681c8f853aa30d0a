"""Spaces to and from Minari's JSON."""

import math
import string
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from seqrl.data.formats.source import Source
from seqrl.data.leaves import Leaf
from seqrl.data.spaces import Space
from seqrl.data.trees import Key

BOUND_COST = 64  # bytes that the two bounds of an element take as Python floats


def parts(space: Mapping[str, Any], path: tuple[Key, ...] = ()) -> Iterator[tuple[Any, Any]]:
    """The path and the description of each space inside Dicts and Tuples."""
    if space["type"] not in ("Dict", "Tuple"):
        yield path, space
        return
    members = space["subspaces"]
    for key, member in members.items() if space["type"] == "Dict" else enumerate(members):
        yield from parts(member, (*path, key))


def read_leaf(source: Source, path: tuple[Key, ...], part: Mapping[str, Any]) -> Leaf | None:
    """None for what a model cannot take."""
    start = np.asarray(part.get("start", 0))
    match part["type"]:
        case "Box":
            kind, shape, low, high = "box", part["shape"], part["low"], part["high"]
        case "Discrete":
            kind, shape, low, high = "discrete", (), start, start + part["n"] - 1
        case "MultiDiscrete":
            counts = np.asarray(part["nvec"])
            kind, shape, low, high = "multi_discrete", counts.shape, start, start + counts - 1
        case "MultiBinary":
            kind, shape, low, high = "multi_binary", np.atleast_1d(part["n"]).tolist(), 0, 1
        case "Text":
            return Leaf.declared_text(part["max_length"], part.get("charset", ""), path)
        case _:
            return None
    source.spend(math.prod(map(int, shape)) * BOUND_COST)
    dtype = part.get("dtype", "int8" if kind == "multi_binary" else "int64")
    return Leaf.of(kind, shape, dtype, low, high, path=path)


def describe(space: Space) -> dict[str, Any]:
    def branch(tree: Any) -> dict[str, Any]:
        if isinstance(tree, dict):
            return {"type": "Dict", "subspaces": {key: branch(x) for key, x in tree.items()}}
        if isinstance(tree, tuple):
            return {"type": "Tuple", "subspaces": [branch(x) for x in tree]}
        return _describe_leaf(tree)

    return branch(space.join(space.leaves))


def _describe_leaf(leaf: Leaf) -> dict[str, Any]:
    if leaf.kind == "text":
        return {
            "type": "Text",
            "min_length": 0,
            "max_length": leaf.size,
            "charset": string.printable,
        }
    if leaf.kind == "multi_binary":
        return {"type": "MultiBinary", "n": leaf.size if len(leaf.shape) == 1 else leaf.shape}
    low, high = _bounds(leaf)
    if not leaf.categorical:
        box = {"type": "Box", "dtype": leaf.dtype, "shape": leaf.shape}
        return {**box, "low": low.tolist(), "high": high.tolist()}
    kind, counts = ("Discrete", "n") if leaf.kind == "discrete" else ("MultiDiscrete", "nvec")
    start = low.astype(np.int64)
    sizes = high.astype(np.int64) - start + 1
    return {"type": kind, "dtype": "int64", "start": start.tolist(), counts: sizes.tolist()}


def _bounds(leaf: Leaf) -> tuple[np.ndarray, np.ndarray]:
    if leaf.kind == "image" and leaf.dtype == "uint8":
        return np.zeros(leaf.shape, np.uint8), np.full(leaf.shape, 255)
    bounds: list[Any] = [*leaf.low, *leaf.high]
    if leaf.kind == "image":
        ends = [0, 1] if leaf.dtype == "bool" else [-np.inf, np.inf]
        bounds = np.repeat(ends, leaf.size).tolist()
    if np.dtype(leaf.dtype).kind in "iu":  # whole numbers have no infinity
        limits = np.iinfo(leaf.dtype)
        bounds = [int(min(max(x, limits.min), limits.max)) for x in bounds]
    both = np.array(bounds, object).reshape(2, *leaf.shape)
    return both[0, ...], both[1, ...]
