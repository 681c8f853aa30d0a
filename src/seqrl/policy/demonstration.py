"""One episode for a policy to imitate."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.spaces import Space, Tree, nest, walk
from seqrl.errors import SeqrlError


def as_episode(demonstration: Any, seen: Space) -> Dataset:
    """From a dataset of one episode, or from its observations alone, in the policy's layout.

    Each step is packed as the actor would, since a table numbers its categories by what it holds.
    """
    rows = _rows(demonstration, seen.named)
    vectors = np.empty((len(rows), seen.size), np.float32)
    media = [np.empty((len(rows), *leaf.shape), np.uint8) for leaf in seen.media.values()]
    for t, row in enumerate(rows):
        seen.pack(row, vectors[t], [x[t] for x in media], "demonstration")
    last = np.arange(len(rows)) == len(rows) - 1
    return Dataset.from_arrays(
        observations=seen.unpack_rows(vectors, media),
        actions=np.zeros(len(rows)),
        rewards=demonstration.rewards if isinstance(demonstration, Dataset) else None,
        truncations=last,
        observation_space=seen,
    )


def _rows(given: Any, by_name: bool) -> list[Tree]:
    """One observation for each step, as `Actor.act` would take it."""
    if isinstance(given, Dataset):
        return _logged_rows(given, by_name)
    if hasattr(given, "columns"):  # a data frame
        given = {name: np.asarray(given[name]) for name in given.columns}
    if isinstance(given, Mapping | tuple):
        arrays = {path: np.atleast_1d(x) for path, x in walk(given)}
        if len({len(x) for x in arrays.values()}) == 1:
            steps = zip(*arrays.values(), strict=True)
            given = [nest(dict(zip(arrays, step, strict=True))) for step in steps]
    if not isinstance(given, list | np.ndarray) or not len(given):
        raise SeqrlError(
            f"The demonstration is {given!r:.60}. Give an episode, such as "
            "load_dataset(path).episode(0), or its observations with one row a step."
        )
    return list(given)


def _logged_rows(data: Dataset, by_name: bool) -> list[Tree]:
    if data.episodes > 1:
        raise SeqrlError(
            f"The demonstration has {data.episodes} episodes. Pick one, with data.episode(i) or "
            "--demonstration-episode."
        )
    space, names = data.observation_space, data.observation_space.names("observation")
    pairs = list(zip(space.leaves, data.observation_arrays, strict=True))
    steps = [
        [leaf.labels[x[t]] if leaf.labels else x[t] for leaf, x in pairs] for t in range(data.steps)
    ]
    if not (by_name and space.named):
        return [space.join(parts) for parts in steps]
    cells = ([x for part in parts for x in np.ravel(part).tolist()] for parts in steps)
    return [dict(zip(names, row, strict=True)) for row in cells]
