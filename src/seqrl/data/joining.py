"""One space for the rows of several datasets, whose columns and categories are matched by name."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seqrl.data import storage
from seqrl.data.leaves import Label, Leaf
from seqrl.data.matching import counterparts, order_among
from seqrl.data.naming import key_of, listed, unit_key
from seqrl.data.reading import Reading
from seqrl.data.spaces import Space
from seqrl.data.trees import Tree
from seqrl.errors import SeqrlError

JITTER = 0.1  # as a share of the step


class Part(NamedTuple):
    """Where one dataset keeps a leaf of the joint space."""

    place: int
    """Among its own leaves."""
    leaf: Leaf
    order: np.ndarray
    """Which of its elements each of the joint leaf's is."""


class JointSpace:
    """That of the first dataset, with room for the values of all."""

    def __init__(self, spaces: Sequence[Space], role: str) -> None:
        self.spaces, self.role = spaces, role
        self.parts = [_parts(spaces[0], x, role, i) for i, x in enumerate(spaces)]
        self.space = Space(leaves=tuple(map(_widest, zip(*self.parts, strict=True))))

    def joined(self, trees: Sequence[Tree]) -> Tree:
        """The rows of each dataset, end to end."""
        own = [x.split(tree, self.role) for x, tree in zip(self.spaces, trees, strict=True)]
        arrays = []
        for leaf, *parts in zip(self.space.leaves, *self.parts, strict=True):
            moved = [_moved(leaf, x, y[x.place]) for x, y in zip(parts, own, strict=True)]
            arrays.append(end_to_end(moved))
        return self.space.join(arrays)

    def masks(self, masks: Sequence[np.ndarray]) -> np.ndarray:
        """[N, L] The legal actions of all. A category that a dataset lacks was not legal in it."""
        joined, starts = [], np.cumsum([0, *self.space.categories])
        for space, parts, mask in zip(self.spaces, self.parts, masks, strict=True):
            places = {x.path: at.start for x, at in space.packed}
            firsts = np.cumsum([0, *space.categories])
            joined.append(out := np.zeros((len(mask), starts[-1]), bool))
            for (leaf, at), (_, own, order) in zip(self.space.packed, parts, strict=True):
                for i, element in enumerate(order) if leaf.categorical else ():
                    first, last = firsts[places[own.path] + element :][:2]
                    values = np.arange(last - first) + int(own.low[element])
                    codes = _recoded(leaf, own, values) - int(leaf.low[i])
                    out[:, starts[at.start + i] + codes] = mask[:, first:last]
        return end_to_end(joined)


def end_to_end(arrays: Sequence[np.ndarray]) -> np.ndarray:
    shape = (sum(map(len, arrays)), *arrays[0].shape[1:])
    return np.concatenate(arrays, out=storage.allocate(shape, np.result_type(*arrays)))


def joint_reading(readings: Sequence[Reading]) -> Reading:
    """The options if all were read with the same, and whatever any says of steps and units."""
    clocks = [x for x in readings if x.dated and x.step] or [x for x in readings if x.step]
    steps = sorted(x.step or 0 for x in clocks)
    if steps and not math.isclose(steps[0], steps[-1], rel_tol=JITTER):
        raise SeqrlError(
            f"A step lasts {steps[0]:g} in one dataset and {steps[-1]:g} in another"
            f"{', in seconds' * clocks[0].dated}. Read them with the same resample."
        )
    units: dict[str, tuple[str, str]] = {}
    for name, unit in (item for x in readings for item in x.units.items() if item[1]):
        if unit_key(first := units.setdefault(key_of(name), (name, unit))[1]) != unit_key(unit):
            raise SeqrlError(
                f"{name} is in {first} in one dataset and in {unit} in another. Convert the column."
            )
    alike = all(x.options == readings[0].options for x in readings)
    return (clocks or readings)[0].replace(
        options=readings[0].options if alike else {}, units=dict(units.values())
    )


def _parts(ours: Space, theirs: Space, role: str, number: int) -> list[Part]:
    def described(space: Space) -> str:
        columns = f" with the columns {listed(space.names(role))}" if space.named else ""
        return f"{space}{columns}"

    unlike = SeqrlError(
        f"The {role}s of dataset {number} are {described(theirs)}, and those of dataset 0 are "
        f"{described(ours)}. Join only logs of one task, read with the same options."
    )
    indices = [0] if len(ours.leaves) == 1 else counterparts(ours, theirs)
    if indices is None or len(ours.leaves) != len(theirs.leaves):
        raise unlike
    parts = []
    for leaf, index in zip(ours.leaves, indices, strict=True):
        other = theirs.leaves[index]
        if _form(leaf) != _form(other):
            raise unlike
        order = order_among(Space(leaves=(leaf,)), Space(leaves=(other,)))
        if -1 in order or (leaf.path and other.path and counterparts(ours, theirs) is None):
            raise unlike
        parts.append(Part(index, other, np.array(order, int)))
    return parts


def _form(leaf: Leaf) -> object:
    """What two leaves must share."""
    if leaf.is_media:
        return leaf.kind == "text" or (leaf.shape, leaf.dtype)
    words = any(isinstance(x, str) for x in leaf.labels)
    return leaf.categorical, words, leaf.shape if leaf.size > 1 else ()


def _labels(leaf: Leaf) -> Sequence[Label]:
    return leaf.labels or range(int(leaf.low[0]), int(leaf.high[0]) + 1)


def _widest(parts: Sequence[Part]) -> Leaf:
    leaf = parts[0].leaf
    place = {"path": leaf.path, "names": leaf.names}
    if leaf.is_media:
        return leaf.replace(shape=max(x.leaf.shape for x in parts))
    if any(x.leaf.labels for x in parts):
        leaf = leaf.replace(labels=tuple(_labels(leaf)))
        for part in parts[1:]:
            new = [x for x in _labels(part.leaf) if leaf.code_of(x) is None]
            leaf = leaf.replace(labels=(*leaf.labels, *new))
        labels = sorted(leaf.labels)
        return Leaf.of(leaf.kind, leaf.shape, "int64", 0, len(labels) - 1, labels=labels, **place)
    low = np.min([np.take(x.leaf.low, x.order) for x in parts], 0).reshape(leaf.shape)
    high = np.max([np.take(x.leaf.high, x.order) for x in parts], 0).reshape(leaf.shape)
    dtype = np.result_type(*(x.leaf.dtype for x in parts))
    kind = next((x.leaf.kind for x in parts if x.leaf.kind != "multi_binary"), leaf.kind)
    return Leaf.of(kind, leaf.shape, dtype, low, high, **place)


def _recoded(leaf: Leaf, own: Leaf, values: np.ndarray) -> np.ndarray:
    if not leaf.labels:
        return values
    codes = np.array([leaf.code_of(x) for x in _labels(own)])
    return codes[values.astype(int) - int(own.low[0])]


def _moved(leaf: Leaf, part: Part, array: np.ndarray) -> np.ndarray:
    if leaf.is_media:
        spare = leaf.shape[0] - array.shape[1]  # only a text can be shorter
        return np.pad(array, [(0, 0), (0, spare)]) if spare else array
    if (np.diff(part.order) < 0).any():
        array = array.reshape(len(array), -1)[:, part.order]
    return _recoded(leaf, part.leaf, array).reshape(-1, *leaf.shape)


def joint_dither(parts: Sequence[tuple[int, np.ndarray | None]]) -> np.ndarray | None:
    """From each part's steps and dither. A part without any had none added."""
    widths = {x.shape[1] for _, x in parts if x is not None}
    if len(widths) > 1:
        raise SeqrlError(
            f"Some of the datasets have {min(widths)} columns of dither, and some {max(widths)}. "
            "Name the same --dither-column for all that have any."
        )
    if not widths:
        return None
    return np.vstack([np.zeros((n, *widths), np.float32) if x is None else x for n, x in parts])
