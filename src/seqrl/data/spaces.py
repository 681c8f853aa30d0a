"""What an observation or an action looks like, and how it becomes one flat vector.

A space is a list of leaves, one for each array in a nest of dicts and tuples. Models see the
leaves packed side by side as one float32 vector in raw units. Media, which are images and text,
travel beside it in arrays of their own.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import Field

from seqrl.data.naming import key_of, listed, spelling_of
from seqrl.data.text import LONGEST_TEXT, as_bytes
from seqrl.data.trees import Key, Tree, dotted, nest, subscripted, walk
from seqrl.errors import SeqrlError
from seqrl.records import Record

if TYPE_CHECKING:
    import gymnasium

Label = str | int | float | bool

LARGEST_VALUE = 1e30  # leaves room for sums in float32
MAX_CATEGORIES = 10_000
SMALLEST_IMAGE = 8
BYTE_LEVELS = (0.0, 255.0)
LEVELS_APART = 16  # pixels whose ranges differ by this factor are on different scales


class Leaf(Record):
    """One array of a space."""

    kind: Literal["box", "image", "text", "discrete", "multi_discrete", "multi_binary"]
    shape: tuple[int, ...]
    dtype: str
    path: tuple[Key, ...] = ()
    """Dict keys and tuple positions that lead to the array."""
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    """Inclusive bounds of each element, or its first and last category. Media have none."""
    names: tuple[str, ...] = ()
    """The table column behind each element."""
    labels: tuple[Label, ...] = ()
    """What users call the categories 0, 1, ... of a discrete leaf."""
    levels: tuple[float, ...] = Field(default=(), repr=False)
    """Black and white, in an image that a policy has learned. They are no part of the data."""

    @classmethod
    def of(
        cls, kind: Any, shape: tuple[int, ...], dtype: Any, low: Any, high: Any, **fields: Any
    ) -> Self:
        """A leaf whose bounds are broadcast to its shape. A box of bytes becomes an image."""
        dtype = np.dtype(dtype).name
        if kind == "box" and dtype == "uint8" and fits_an_image(shape):
            return cls(kind="image", shape=shape, dtype=dtype, **fields)
        low, high = (np.broadcast_to(x, shape).astype(float).ravel() for x in (low, high))
        if kind != "box" and (count := (high - low).max() + 1) > MAX_CATEGORIES:
            raise SeqrlError(
                f"Whole numbers from {low.min():.0f} to {high.max():.0f} would make {count:,.0f} "
                f"categories; the limit is {MAX_CATEGORIES:,}. If they are quantities, store them "
                "as floats or declare a Box space."
            )
        fields |= {"low": low.tolist(), "high": high.tolist()}
        return cls(kind=kind, shape=shape, dtype=dtype, **fields)

    @classmethod
    def text(cls, length: int = 0, path: tuple[Key, ...] = ()) -> Self:
        """UTF-8, padded with zeros to `length` bytes. A length of 0 is left to the data."""
        return cls(kind="text", shape=(length,), dtype="uint8", path=path)

    @classmethod
    def declared_text(cls, length: int, charset: Iterable[str], path: tuple[Key, ...]) -> Self:
        """With room for `length` characters, as far as the limit allows."""
        widest = max((len(x.encode()) for x in charset), default=1)
        return cls.text(min(int(length) * widest, LONGEST_TEXT), path)

    @property
    def is_media(self) -> bool:
        return self.kind in ("image", "text")

    @property
    def categorical(self) -> bool:
        return self.kind != "box" and not self.is_media

    @property
    def counted(self) -> bool:
        """Whether it holds quantities that are whole numbers."""
        return self.kind == "box" and not self.dtype.startswith("float")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def input_dtype(self) -> str:
        """That in which a model takes this leaf."""
        return self.dtype if self.is_media and self.dtype in ("uint8", "bool") else "float32"

    def title(self, role: str) -> str:
        return subscripted(role, self.path)

    def code_of(self, label: Any) -> int | None:
        """The category with this label, or else the only one that is spelled much like it."""
        if label in self.labels:
            return self.labels.index(label)
        key = spelling_of(label) if isinstance(label, str) else None
        codes = [
            i for i, x in enumerate(self.labels) if isinstance(x, str) and spelling_of(x) == key
        ]
        return codes[0] if len(codes) == 1 else None

    def read(self, value: Any, role: str) -> np.ndarray:
        """Check one value that a user passed, and return it as numbers in this leaf's shape."""
        if self.kind == "text" and getattr(value, "dtype", None) != np.uint8:
            if not isinstance(value, str):
                raise SeqrlError(f"{self.title(role)} is {value!r:.80}. Pass a string.")
            return as_bytes(np.array([value]), self.size, self.title(role))[0, : self.size]
        if self.labels:
            if np.ndim(value) or (code := self.code_of(value)) is None:
                raise SeqrlError(f"{self.title(role)} is {value!r}. Use one of {self.labels}.")
            return np.array(code)
        try:
            array = np.asarray(value, np.float32 if self.input_dtype == "float32" else None)
        except (TypeError, ValueError):
            raise SeqrlError(f"{self.title(role)} is {value!r:.80}. Pass numbers.") from None
        if array.shape != self.shape and not array.size == self.size == 1:
            raise SeqrlError(
                f"{self.title(role)} has shape {array.shape}, but the policy was trained on shape "
                f"{self.shape}. Pass one {role} at a time, laid out as in the data."
            )
        if self.input_dtype == "float32" and not abs(array).max() < LARGEST_VALUE:
            raise SeqrlError(
                f"{self.title(role)} holds NaN or infinity, or a value past {LARGEST_VALUE:g}. "
                "Pass finite numbers."
            )
        if self.kind == "image":
            self._check_pixels(array, role)
        elif self.categorical and self.strays(array.reshape(1, -1)).any():
            raise SeqrlError(
                f"{self.title(role)} is {value}. Use whole numbers from {min(self.low):.0f} to "
                f"{max(self.high):.0f}."
            )
        return array

    def _check_pixels(self, frame: np.ndarray, role: str) -> None:
        flags = self.dtype == "bool" and np.isin(frame, (0, 1)).all()
        if frame.dtype != self.input_dtype and not flags:
            raise SeqrlError(f"{self.title(role)} is {frame.dtype}. Pass pixels as {self.dtype}.")
        if self.levels and overexposed(frame, *self.levels):
            raise self.other_levels(role, frame.min(), frame.max())

    def other_levels(self, role: str, low: float, high: float) -> SeqrlError:
        return SeqrlError(
            f"{self.title(role)} has pixels from {low:g} to {high:g}, but the policy learned from "
            f"{self.levels[0]:g} to {self.levels[1]:g}. Scale them as in its data."
        )

    def strays(self, rows: np.ndarray) -> np.ndarray:
        """Which values of `rows` [N, size] are not categories of this leaf."""
        return (rows < self.low) | (rows > self.high) | (rows != np.floor(rows))

    def present(self, values: np.ndarray) -> Any:
        """Packed values [size] as a user expects them: own shape and dtype, or the label."""
        if self.labels:
            return self.labels[int(values[0])]
        return self.typed(values).reshape(self.shape)[()]

    def typed(self, values: np.ndarray) -> np.ndarray:
        if self.dtype == "float64":  # a bound such as 0.1 is a little larger in float32
            return values.astype(self.dtype).clip(self.low, self.high)
        whole = not self.dtype.startswith("float")
        return (values.round() if whole else values).astype(self.dtype)


class Space(Record):
    leaves: tuple[Leaf, ...]

    @cached_property
    def packed(self) -> list[tuple[Leaf, slice]]:
        """The leaves of the packed vector, each with its place in it."""
        leaves = [leaf for leaf in self.leaves if not leaf.is_media]
        ends = np.cumsum([leaf.size for leaf in leaves]).tolist()
        return [(x, slice(end - x.size, end)) for x, end in zip(leaves, ends, strict=True)]

    @cached_property
    def media(self) -> dict[str, Leaf]:
        """By the name of a model's input for each."""
        leaves = (leaf for leaf in self.leaves if leaf.is_media)
        return {f"{leaf.kind}_{i}": leaf for i, leaf in enumerate(leaves)}

    @cached_property
    def size(self) -> int:
        return sum(leaf.size for leaf, _ in self.packed)

    @property
    def low(self) -> list[float]:
        return [bound for leaf in self.leaves for bound in leaf.low]

    @property
    def high(self) -> list[float]:
        return [bound for leaf in self.leaves for bound in leaf.high]

    @property
    def categories(self) -> list[int]:
        """How many categories each packed element has; 0 for a continuous one."""
        return [
            int(high - low) + 1 if leaf.categorical else 0
            for leaf in self.leaves
            for low, high in zip(leaf.low, leaf.high, strict=True)
        ]

    @property
    def counted(self) -> list[bool]:
        """Which packed elements are counts."""
        return [leaf.counted for leaf in self.leaves for _ in leaf.low]

    @cached_property
    def named(self) -> bool:
        return all(leaf.names for leaf in self.leaves)

    @cached_property
    def _column_keys(self) -> list[str]:
        return [key_of(name) for leaf in self.leaves for name in leaf.names]

    def names(self, role: str) -> list[str]:
        """A name for each packed element: its column, else its place."""
        names: list[str] = []
        for leaf, _ in self.packed:
            stem = dotted(role, *leaf.path)
            numbered = [f"{stem}_{i}" for i in range(leaf.size)] if leaf.shape else [stem]
            names += leaf.names or numbered
        return names

    def with_images_of(self, other: "Space") -> "Space":
        """This space, but where it and a policy's disagree on what is an image, the policy's view.

        Only data can show whether floats are pictures, and two logs of one task may differ on it.
        """
        by_place = {(x.path, x.shape): x for x in other.leaves}

        def leaf(own: Leaf) -> Leaf:
            theirs = by_place.get((own.path, own.shape), own)
            inferred = own.kind == "image" and own.dtype != "uint8"
            return theirs if inferred or theirs.kind == "image" else own

        return Space(leaves=tuple(map(leaf, self.leaves)))

    def split(self, tree: Tree, role: str) -> list[Any]:
        """The part of `tree` that belongs to each leaf."""
        parts = []
        for leaf in self.leaves:
            part = tree
            try:
                for key in leaf.path:
                    part = part[key]
            except (LookupError, TypeError):
                raise SeqrlError(f"{leaf.title(role)} is missing. Expected {self}.") from None
            parts.append(part)
        return parts

    def vectors(self, parts: Sequence[Any]) -> list[Any]:
        """Of a part for each leaf, those that are no media."""
        return [x for leaf, x in zip(self.leaves, parts, strict=True) if not leaf.is_media]

    def join(self, parts: Sequence[Any]) -> Tree:
        """The inverse of `split`."""
        return nest({leaf.path: part for leaf, part in zip(self.leaves, parts, strict=True)})

    def pack(self, value: Tree, vector: np.ndarray, media: Sequence[np.ndarray], role: str) -> None:
        """Check one value that a user passed, and copy it into `vector` [size] and `media`."""
        parts = self._columns(value, role) if self.named else self.split(value, role)
        start, medium = 0, iter(media)
        for leaf, part in zip(self.leaves, parts, strict=True):
            array = leaf.read(part, role)
            if leaf.is_media:
                next(medium)[...] = array
            else:
                vector[start : start + array.size] = array.ravel()
                start += array.size

    def unpack(self, vector: np.ndarray) -> Tree:
        if not self.leaves[0].path:
            return self.leaves[0].present(vector)
        return self.join([leaf.present(vector[place]) for leaf, place in self.packed])

    def unpack_rows(self, vectors: np.ndarray, media: Sequence[np.ndarray] = ()) -> Tree:
        """Packed rows [n, size], laid out as a dataset holds them."""
        medium = iter(media)
        parts = {x.path: x.typed(vectors[:, at]).reshape(-1, *x.shape) for x, at in self.packed}
        return self.join([parts[x.path] if x.path in parts else next(medium) for x in self.leaves])

    def _columns(self, value: Tree, role: str) -> list[Any]:
        """A table's row, given by name or in column order, as one part per leaf."""
        names = self.names(role)
        if hasattr(value, "keys"):
            cells = self._by_name(value, role)
        elif len(self.leaves) == 1:
            return [value]
        elif len(cells := list(np.atleast_1d(np.asarray(value, object)))) != len(names):
            raise SeqrlError(f"The {role} has {len(cells)} values. It needs the columns {names}.")
        return [cells[place] if leaf.shape else cells[place.start] for leaf, place in self.packed]

    def _by_name(self, row: Any, role: str) -> list[Any]:
        """A cell for each column. A key that is spelled just as the column wins over others."""
        names, spellings = self.names(role), defaultdict(list)
        for given in list(row.keys()):
            spellings[key_of(str(given))].append(given)
        found = [spellings[key] for key in self._column_keys]
        if missing := [name for name, keys in zip(names, found, strict=True) if not keys]:
            raise SeqrlError(f"The {role} lacks {missing}. It needs the columns {listed(names)}.")
        cells = []
        for name, keys in zip(names, found, strict=True):
            if len(keys) > 1 and name not in keys:
                raise SeqrlError(f"The {role}'s keys {keys} all name {name!r}. Give one of them.")
            cells.append(row[name if len(keys) > 1 else keys[0]])
        return cells

    def __str__(self) -> str:
        def describe(leaf: Leaf) -> str:
            text = f"{leaf.kind} {leaf.shape}"
            if leaf.kind == "text":
                text = "text"
            elif leaf.kind == "discrete":
                text = f"discrete ({leaf.high[0] - leaf.low[0] + 1:.0f} choices)"
            return f"{dotted(*leaf.path)}: {text}" if leaf.path else text

        return ", ".join(map(describe, self.leaves))

    @classmethod
    def infer(cls, tree: Tree, role: Literal["observation", "action"]) -> Self:
        """The space of logged arrays [N, ...] that declare none. Their dtype decides.

        Floats are continuous. Whole-number actions are categories, and so is an observation that
        is a single small whole number; several whole numbers in an observation are quantities.
        """
        leaves = []
        for path, array in walk(tree):
            shape, dtype = array.shape[1:], array.dtype
            leaf = Leaf.of("box", shape, dtype, -np.inf, np.inf, path=path)
            if dtype.kind in "SU":
                leaf = Leaf.text(path=path)
            elif dtype.kind == "b":
                leaf = Leaf.of("multi_binary", shape, dtype, 0, 1, path=path)
            elif dtype.kind in "iu" and (role == "action" or not shape):
                low, high = array.min(0), array.max(0)
                if role == "action" or int(high) - int(low) < 1024:
                    kind = "multi_discrete" if shape else "discrete"
                    leaf = Leaf.of(kind, shape, dtype, low, high, path=path)
            leaves.append(leaf)
        return cls(leaves=tuple(leaves))

    @classmethod
    def from_gymnasium(cls, space: "gymnasium.Space") -> Self:
        return cls(leaves=tuple(_gymnasium_leaves(space, ())))


def _gymnasium_leaves(space: Any, path: tuple[Key, ...]) -> Iterator[Leaf]:
    from gymnasium import spaces

    def leaf(kind: str, low: Any, high: Any) -> Leaf:
        return Leaf.of(kind, space.shape, space.dtype, low, high, path=path)

    match space:
        case spaces.Dict():
            if not all(isinstance(key, str) for key in space.spaces):
                raise SeqrlError(f"The keys of {space} must be strings. Wrap the environment.")
            for key, part in space.spaces.items():
                yield from _gymnasium_leaves(part, (*path, key))
        case spaces.Tuple():
            for i, part in enumerate(space.spaces):
                yield from _gymnasium_leaves(part, (*path, i))
        case spaces.Box():
            yield leaf("box", space.low, space.high)
        case spaces.Discrete():
            yield leaf("discrete", space.start, space.start + space.n - 1)
        case spaces.MultiDiscrete():
            yield leaf("multi_discrete", space.start, space.start + space.nvec - 1)
        case spaces.MultiBinary():
            yield leaf("multi_binary", 0, 1)
        case spaces.Text():
            yield Leaf.declared_text(space.max_length, space.character_set, path)
        case _ if space.dtype is not None and space.dtype.kind == "U":
            yield Leaf.text(path=path)  # such as MiniGrid's missions
        case _:
            raise SeqrlError(
                f"The space {space} is not supported. Use Box, Discrete, MultiDiscrete, "
                "MultiBinary, Text, or a Dict or Tuple of those."
            )


def fits_an_image(shape: Sequence[int]) -> bool:
    return len(shape) in (2, 3) and sorted(shape)[-2] >= SMALLEST_IMAGE


def overexposed(frame: np.ndarray, black: float, white: float) -> bool:
    """Whether most of what is lit, and not just a hot pixel, is on a far larger scale."""
    beyond = np.count_nonzero(frame > black + LEVELS_APART * (white - black))
    return bool(beyond and 2 * beyond > np.count_nonzero(frame > black))
