"""One array of a space: its kind and bounds, and the checks on a value that a user passes."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from seqrl.data.naming import spelling_of
from seqrl.data.text import LONGEST_TEXT, as_bytes
from seqrl.data.trees import Key, subscripted
from seqrl.errors import SeqrlError
from seqrl.records import Record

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


def gymnasium_leaves(space: Any, path: tuple[Key, ...]) -> Iterator[Leaf]:
    from gymnasium import spaces

    def leaf(kind: str, low: Any, high: Any) -> Leaf:
        return Leaf.of(kind, space.shape, space.dtype, low, high, path=path)

    match space:
        case spaces.Dict():
            if not all(isinstance(key, str) for key in space.spaces):
                raise SeqrlError(f"The keys of {space} must be strings. Wrap the environment.")
            for key, part in space.spaces.items():
                yield from gymnasium_leaves(part, (*path, key))
        case spaces.Tuple():
            for i, part in enumerate(space.spaces):
                yield from gymnasium_leaves(part, (*path, i))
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
