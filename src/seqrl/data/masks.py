"""Gymnasium's action masks, which are nested as the action space is, as flat flags."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from seqrl.data.leaves import Leaf
from seqrl.data.spaces import Space
from seqrl.errors import SeqrlError


def flat_mask(space: Space, masks: Any) -> np.ndarray:
    """[L] One flag for each category. `masks` may also be flat, or just list the parts in order."""
    tops = {leaf.path[:1] for leaf in space.leaves}
    in_step = isinstance(masks, tuple) and tops == {(i,) for i in range(len(masks))}
    if not (in_step or isinstance(masks, Mapping) or tops == {()}):
        return np.hstack(masks) if len(masks) else np.zeros(0)
    parts = [np.zeros(0)]
    for leaf in (x for x in space.leaves if x.categorical):
        mask = masks
        for key in leaf.path:
            mask = mask.get(key) if isinstance(mask, Mapping) else mask and mask[key]
        parts.append(leaf_mask(leaf, mask))
    return np.concatenate(parts)


def leaf_mask(leaf: Leaf, mask: Any, rows: tuple[int, ...] = ()) -> np.ndarray:
    """[*rows, categories] From one action's masks, where None allows everything."""
    if mask is None:
        return np.ones((*rows, sum(Space(leaves=(leaf,)).categories)), bool)
    if isinstance(mask, tuple | list) and mask and np.ndim(mask[0]):  # one for each element
        return np.concatenate(mask, axis=-1)
    if leaf.kind == "multi_binary" and np.size(mask) == math.prod(rows) * leaf.size:
        mask = np.stack([np.not_equal(mask, 1), np.not_equal(mask, 0)], axis=-1)  # 2 is either
    return np.reshape(mask, (*rows, -1))


def check_legal(
    legal: np.ndarray, space: Space, actions: list[np.ndarray], locate: Callable[[int], str]
) -> None:
    """`legal` [N, L] must allow the logged `actions`, which are an array for each leaf."""
    expected = (len(legal), sum(space.categories))
    if legal.shape != expected:
        raise SeqrlError(
            f"legal_actions has shape {legal.shape}, but the actions ({space}) need {expected}: "
            "one flag for each category. If some never occur in the data, declare action_space."
        )
    offset, rows = 0, np.arange(len(legal))
    for leaf, array in zip(space.leaves, actions, strict=True):
        for i, column in enumerate(array.reshape(len(legal), -1).T if leaf.categorical else ()):
            allowed = legal[rows, offset + column.astype(int) - int(leaf.low[i])]
            if not allowed.all():
                raise SeqrlError(
                    f"The action at {locate(int(allowed.argmin()))} is not among its "
                    "legal_actions. Row t of the mask must describe the action of row t."
                )
            offset += int(leaf.high[i] - leaf.low[i]) + 1
