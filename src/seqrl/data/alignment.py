"""Laying a dataset out the way that a trained policy expects."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.images import check_levels
from seqrl.data.leaves import Leaf
from seqrl.data.matching import counterparts, order_among
from seqrl.data.naming import listed
from seqrl.data.spaces import Space
from seqrl.data.task import Task
from seqrl.data.text import as_bytes, as_strings
from seqrl.data.trees import Tree
from seqrl.errors import SeqrlError


def aligned(data: Dataset, task: Task) -> Dataset:
    """A table orders its columns and numbers its categories by what it holds, so go by name."""
    if data.continuing != task.continuing:
        kind = "never ends: add" if task.continuing else "has episodes: leave out"
        raise SeqrlError(f"The policy's task {kind} --continuing (continuing=True).")
    return laid_out(data, task.observation_space, task.action_space)


def laid_out(data: Dataset, seen: Space, chosen: Space) -> Dataset:
    convert = partial(in_space, seen, data.observation_space, role="observation")
    return data.seen_in(seen, convert).replace(
        actions=in_space(chosen, data.action_space, data.actions, "action"),
        legal_actions=_legal(data, chosen),
        action_space=chosen,
    )


def in_space(ours: Space, theirs: Space, tree: Tree, role: str) -> Tree:
    """Rows of `theirs` as rows of `ours`."""
    if ours == theirs:
        return tree
    arrays, theirs = theirs.split(tree, role), theirs.with_images_of(ours)
    parts = []
    for leaf, sources in zip(ours.leaves, _sources(ours, theirs, role), strict=True):
        index = sources[0][0]
        if leaf.is_media or sources == [(index, i) for i in range(theirs.leaves[index].size)]:
            part = _recoded(leaf, theirs.leaves[index], arrays[index], role)
        else:
            cells = (
                (theirs.leaves[x], arrays[x].reshape(len(arrays[x]), -1)[:, i]) for x, i in sources
            )
            part = np.stack([_recoded(leaf, *cell, role) for cell in cells], axis=1)
        parts.append(part.reshape(-1, *leaf.shape))
    return ours.join(parts)


def _sources(ours: Space, theirs: Space, role: str) -> list[list[tuple[int, int]]]:
    """For each element of each of our leaves: which leaf of theirs holds it, and where."""
    unlike = SeqrlError(
        f"The data's {role}s are {theirs}, but the policy's are {ours}. Give data of the task that "
        "it was trained on."
    )
    indices = counterparts(ours, theirs)
    if indices is None and (ours.named or theirs.named):
        by_name = ours.named and theirs.named
        if ours.media or theirs.media or not (by_name or ours.size == theirs.size):
            raise unlike
        cells = [(x, i) for x, leaf in enumerate(theirs.leaves) for i in range(leaf.size)]
        places = _places(ours, theirs, role)
        return [[cells[i] for i in places[span]] for _, span in ours.packed]
    if indices is None:
        keyed = (any(isinstance(key, str) for key in x.leaves[0].path) for x in (ours, theirs))
        if len(ours.leaves) != len(theirs.leaves) or (all(keyed) and len(ours.leaves) > 1):
            raise unlike
        indices = list(range(len(ours.leaves)))
    sources = []
    for leaf, index in zip(ours.leaves, indices, strict=True):
        other = theirs.leaves[index]
        if _form(leaf) != _form(other) and not (leaf.names and other.names):
            raise unlike
        pair = Space(leaves=(leaf,)), Space(leaves=(other,))
        sources.append([(index, i) for i in ([0] if leaf.is_media else _places(*pair, role))])
    return sources


def _places(ours: Space, theirs: Space, role: str) -> list[int]:
    """Where each of our packed elements stands among theirs."""
    places = order_among(ours, theirs)
    if missing := [name for name, i in zip(ours.names(role), places, strict=True) if i < 0]:
        raise SeqrlError(
            f"The policy needs the {role} columns {listed(missing)}, and the data has "
            f"{listed(theirs.names(role))}. Name them with --{role}-columns, or rename them."
        )
    return places


def _legal(data: Dataset, ours: Space) -> np.ndarray | None:
    """The data's mask, with a flag for each of our categories. One that it lacks is not legal."""
    theirs = data.action_space
    if data.legal_actions is None or ours == theirs:
        return data.legal_actions
    cells = [(x, i) for x, leaf in enumerate(theirs.leaves) for i in range(leaf.size)]
    flags = [(x, y) for x, own in zip(cells, choices(theirs), strict=True) for y in own]
    places = {flag: place for place, flag in enumerate(flags)}
    sources = [cell for own in _sources(ours, theirs, "action") for cell in own]
    for leaf, cell in zip((x for x in ours.leaves for _ in x.low), sources, strict=True):
        for label in theirs.leaves[cell[0]].labels:
            if (code := leaf.code_of(label)) is not None:
                places.setdefault((cell, leaf.labels[code]), places[cell, label])
    pairs = zip(sources, choices(ours), strict=True)
    wanted = np.array([places.get((cell, x), -1) for cell, own in pairs for x in own])
    return data.legal_actions[:, wanted] & (wanted >= 0)


def choices(space: Space) -> list[Sequence[Any]]:
    """The categories of each packed element, and none for a continuous one."""
    return [
        (leaf.labels or range(int(low), int(high) + 1)) if leaf.categorical else ()
        for leaf in space.leaves
        for low, high in zip(leaf.low, leaf.high, strict=True)
    ]


def _form(leaf: Leaf) -> object:
    return "text" if leaf.kind == "text" else leaf.shape if leaf.is_media else leaf.size


def _recoded(ours: Leaf, theirs: Leaf, array: np.ndarray, role: str) -> np.ndarray:
    name = listed(ours.names) or ours.title(role)
    if ours.kind == "text" and ours.size != theirs.size:
        return as_bytes(as_strings(array), ours.size, name)
    if ours.kind == "image" and ours.levels:
        check_levels(ours, array)
    if ours.labels:
        values, places = np.unique(array, return_inverse=True)
        labels = [theirs.labels[x] for x in values] if theirs.labels else values.tolist()
        if None in (codes := list(map(ours.code_of, labels))):
            unknown = labels[codes.index(None)]
            raise SeqrlError(f"{name} holds {unknown!r}. The policy knows only {ours.labels}.")
        return np.array(codes)[places].reshape(array.shape)
    if role == "action" and theirs.categorical and not (ours.categorical or ours.counted):
        raise SeqrlError(f"{name} is discrete in the data, but the policy's is continuous.")
    if any(isinstance(label, str) for label in theirs.labels):
        raise SeqrlError(f"{name} holds text, but the policy was trained on numbers there.")
    array = np.array(theirs.labels)[array] if theirs.labels else array
    if ours.categorical and ours.strays(array.reshape(len(array), -1)).any():
        raise SeqrlError(f"{name} holds categories that the policy was not trained on.")
    return array
