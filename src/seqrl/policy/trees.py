"""Between values for one step each, and nests of arrays with a leading axis."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from seqrl.data.spaces import Space
from seqrl.data.trees import Key, Tree
from seqrl.errors import SeqrlError


def stack(values: Iterable[Tree], space: Space) -> Tree:
    """Give values of `space` a leading axis. Text and labels stay as they are."""
    columns = zip(*(space.split(value, "step") for value in values), strict=True)
    dtypes = (None if x.labels or x.kind == "text" else x.dtype for x in space.leaves)
    return space.join([np.array(x, dtype) for x, dtype in zip(columns, dtypes, strict=True)])


def unstack(batch: Tree, count: int, role: str, space: Space | None = None) -> list[Tree]:
    """Split `batch` along its leading axis, which must have `count` rows. None gives Nones.

    A tuple is that axis itself, as for Gymnasium's batches of text, unless `space` nests one there.
    """
    tuples = (
        {x.path[:i] for x in space.leaves for i, key in enumerate(x.path) if isinstance(key, int)}
        if space
        else set()
    )

    def rows(part: Any, path: tuple[Key, ...]) -> list[Tree]:
        if hasattr(part, "columns"):  # a data frame
            part = {name: np.asarray(part[name]) for name in part.columns}
        if isinstance(part, Mapping):
            columns = {key: rows(x, (*path, key)) for key, x in part.items()}
            return [{key: x[i] for key, x in columns.items()} for i in range(count)]
        if isinstance(part, tuple) and part and path in tuples:
            return list(zip(*(rows(x, (*path, i)) for i, x in enumerate(part)), strict=True))
        if part is None:
            return [None] * count
        sized = isinstance(part, list | tuple) or np.ndim(part)
        if not sized or len(part) != count:
            raise SeqrlError(
                f"{role}{''.join(f'[{key!r}]' for key in path)} has "
                f"{f'{len(part)} rows' if sized else 'no leading axis'}. Give one row for each of "
                f"the actor's {count} slots."
            )
        return list(part)

    return rows(batch, ())
