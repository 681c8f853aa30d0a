"""What an observation or an action looks like, and how it becomes one flat vector.

A space is a list of leaves, one for each array in a nest of dicts and tuples. Models see the
leaves packed side by side as one float32 vector in raw units. Media, which are images and text,
travel beside it in arrays of their own.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from seqrl.data.leaves import Leaf, gymnasium_leaves
from seqrl.data.naming import key_of, listed
from seqrl.data.trees import Tree, dotted, nest, walk
from seqrl.errors import SeqrlError
from seqrl.records import Record

if TYPE_CHECKING:
    import gymnasium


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
        return cls(leaves=tuple(gymnasium_leaves(space, ())))
