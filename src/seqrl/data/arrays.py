"""Checking and shaping the arrays that a dataset is made from."""

from typing import Any, Literal

import numpy as np

from seqrl.data.images import as_image
from seqrl.data.leaves import Leaf
from seqrl.data.spaces import Space
from seqrl.data.text import as_bytes
from seqrl.data.trees import Tree, dotted, nest, subscripted, walk
from seqrl.errors import SeqrlError


def as_arrays(tree: Tree, name: str) -> Tree:
    arrays = {}
    for path, value in walk(tree):
        title = subscripted(name, path)
        try:
            array = np.asanyarray(value.detach().cpu() if hasattr(value, "detach") else value)
        except ValueError:
            raise SeqrlError(f"The rows of {title} differ in shape. Give one array.") from None
        may_be_text = name.endswith("observations") and array.ndim == 1
        if may_be_text and array.dtype.kind in "OT" and all(isinstance(x, str) for x in array):
            array = np.array(array.tolist(), str)
        if array.dtype.kind not in "biuf" + "SU" * may_be_text or array.ndim == 0:
            raise SeqrlError(
                f"{title} is {array.dtype} with shape {array.shape}. Give an array of numbers with "
                "one row a step."
            )
        if array.size == 0:
            raise SeqrlError(f"{title} is empty. A dataset needs at least one step.")
        if np.ma.is_masked(array) and array.dtype.kind in "biuf":
            if array.dtype.kind != "f":
                raise SeqrlError(f"{title} has masked whole numbers. Fill them, or give floats.")
            array = np.ma.filled(array, np.nan)
        array = array if isinstance(array, np.memmap) else np.asarray(array)
        arrays[path] = array.astype(array.dtype.newbyteorder("="), copy=False)
    if not arrays:
        raise SeqrlError(f"{name} is empty. Give at least one array.")
    return nest(arrays)


def as_column(values: Any, name: str) -> np.ndarray:
    array = as_arrays(list(values) if isinstance(values, tuple) else values, name)
    if not isinstance(array, np.ndarray) or array.size != len(array):
        raise SeqrlError(f"{name} has shape {np.shape(array)}. Give one number a step.")
    return array.reshape(-1)


def as_dither(values: Any) -> np.ndarray:
    """[N, K] A missing value counts as none, which only leaves that step's dither unused."""
    array = as_arrays(values, "dither")
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf" or not array.size:
        raise SeqrlError("dither must be one array of numbers, with a row for each step.")
    return np.nan_to_num(array.reshape(len(array), -1).astype(np.float32), posinf=0, neginf=0)


def common_length(trees: dict[str, Tree]) -> int:
    lengths = {
        dotted(name, *path): len(array)
        for name, tree in trees.items()
        if tree is not None
        for path, array in walk(tree)
    }
    if len(set(lengths.values())) > 1:
        counts = ", ".join(f"{name} has {length}" for name, length in lengths.items())
        raise SeqrlError(
            f"The arrays differ in length: {counts}. Give each one row a step; an episode's last "
            "observation belongs in final_observations."
        )
    return next(iter(lengths.values()))


def episode_ends(flat: dict[str, np.ndarray], steps: int) -> tuple[Any, Any, tuple[str, ...]]:
    """Episode ends, which of them are terminations, and a note on rows after the last flag."""
    flagged = {}
    for name in ("terminations", "truncations"):
        flags = flat.get(name, np.zeros(0))
        flagged[name] = rows = np.flatnonzero(flags)
        if len(wrong := rows[flags[rows] != 1]):
            raise SeqrlError(f"{name} is {flags[wrong[0]]} at row {wrong[0]}. Use only 0 and 1.")
    last_rows = np.union1d(*flagged.values())
    notes: tuple[str, ...] = ()
    if tail := steps - 1 - int(last_rows.max(initial=-1)):
        last_rows = np.append(last_rows, steps - 1)
        notes = (f"The last {tail:,} rows have no end flag. They are kept as a truncated episode.",)
    return last_rows + 1, np.isin(last_rows, flagged["terminations"]), notes


def shaped(
    tree: Tree, space: Space | None, role: Literal["observation", "action"]
) -> tuple[Tree, Space]:
    """The arrays in the shapes of their space, and that space."""
    if space is None:
        if role == "action" and isinstance(tree, np.ndarray) and tree.size == len(tree):
            # As Gymnasium has them: a lone category is a scalar, a lone quantity a vector.
            tree = tree.reshape((-1, 1) if tree.dtype.kind == "f" else -1)
        space = Space.infer(tree, role)
    arrays, leaves = [], []
    for leaf, array in zip(space.leaves, space.split(tree, f"{role}s"), strict=True):
        if isinstance(array, np.ndarray) and array.dtype.kind in "SU":
            if leaf.kind != "text":
                raise SeqrlError(f"{leaf.title(f'{role}s')} is text, but the space is {space}.")
            array = as_bytes(array, leaf.size, leaf.title(f"{role}s"))
            leaf = Leaf.text(array.shape[1], leaf.path)
        shape = getattr(array, "shape", (0, -1))[1:]
        if shape != leaf.shape and not np.prod(shape) == leaf.size == 1:
            raise SeqrlError(
                f"Rows of {leaf.title(f'{role}s')} have shape {shape}, but the space declares "
                f"{leaf.shape}. Correct the data or the space."
            )
        arrays.append(array.reshape(-1, *leaf.shape))
        leaves.append(as_image(leaf, array) if role == "observation" else leaf)
    return space.join(arrays), Space(leaves=tuple(leaves))
