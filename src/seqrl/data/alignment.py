"""Laying a dataset out the way that a trained policy expects."""

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.spaces import Leaf, Space, Tree
from seqrl.data.task import Task
from seqrl.data.text import as_bytes, as_strings
from seqrl.errors import SeqrlError


def aligned(data: Dataset, task: Task) -> Dataset:
    """A table orders its columns and numbers its categories by what it holds, so go by name."""
    seen, chosen = task.observation_space, task.action_space
    if data.continuing != task.continuing:
        kind = "never ends: add" if task.continuing else "has episodes: leave out"
        raise SeqrlError(f"The policy's task {kind} --continuing (continuing=True).")
    if data.legal_actions is not None and data.action_space.categories != chosen.categories:
        raise SeqrlError(f"The data's legal actions are not the policy's, which are {chosen}.")
    finals = data.final_observations
    return data.replace(
        observations=_as(seen, data.observation_space, data.observations, "observation"),
        actions=_as(chosen, data.action_space, data.actions, "action"),
        final_observations=(
            None if finals is None else _as(seen, data.observation_space, finals, "observation")
        ),
        observation_space=seen,
        action_space=chosen,
    )


def _as(ours: Space, theirs: Space, tree: Tree, role: str) -> Tree:
    pairs = list(zip(theirs.leaves, theirs.split(tree, role), strict=True))
    if ours.named and theirs.named:
        columns = {
            name.casefold(): (leaf, array.reshape(len(array), -1)[:, i])
            for leaf, array in pairs
            for i, name in enumerate(leaf.names)
        }
        if missing := [name for name in ours.names(role) if name.casefold() not in columns]:
            raise SeqrlError(
                f"The policy needs the {role} columns {missing}. Read the data with the table "
                "options that it was trained with."
            )
        if ours == theirs:
            return tree
        parts = [
            np.stack([_recoded(leaf, *columns[x.casefold()], role) for x in leaf.names], axis=1)
            for leaf in ours.leaves
        ]
    else:
        by_path = {leaf.path: (leaf, array) for leaf, array in pairs}
        if all(leaf.path in by_path for leaf in ours.leaves):
            pairs = [by_path[leaf.path] for leaf in ours.leaves]
        if list(map(_form, ours.leaves)) != [_form(leaf) for leaf, _ in pairs]:
            raise SeqrlError(
                f"The data's {role}s are {theirs}, but the policy's are {ours}. Give data of the "
                "task that it was trained on."
            )
        parts = [_recoded(leaf, *pair, role) for leaf, pair in zip(ours.leaves, pairs, strict=True)]
    return ours.join(
        [x.reshape(-1, *leaf.shape) for leaf, x in zip(ours.leaves, parts, strict=True)]
    )


def _form(leaf: Leaf) -> object:
    return "text" if leaf.kind == "text" else leaf.shape if leaf.is_media else leaf.size


def _recoded(ours: Leaf, theirs: Leaf, array: np.ndarray, role: str) -> np.ndarray:
    name = ", ".join(ours.names) or ours.title(role)
    if ours.kind == "text" and ours.size != theirs.size:
        return as_bytes(as_strings(array), ours.size, name)
    if ours.labels:
        values, places = np.unique(array, return_inverse=True)
        labels = [theirs.labels[x] for x in values] if theirs.labels else values.tolist()
        if unknown := [x for x in labels if x not in ours.labels]:
            raise SeqrlError(f"{name} holds {unknown[0]!r}. The policy knows only {ours.labels}.")
        return np.array([ours.labels.index(x) for x in labels])[places].reshape(array.shape)
    if role == "action" and theirs.categorical and not ours.categorical:
        raise SeqrlError(f"{name} is discrete in the data, but the policy's is continuous.")
    if any(isinstance(label, str) for label in theirs.labels):
        raise SeqrlError(f"{name} holds text, but the policy was trained on numbers there.")
    array = np.array(theirs.labels)[array] if theirs.labels else array
    if ours.categorical and ours.strays(array.reshape(len(array), -1)).any():
        raise SeqrlError(f"{name} holds categories that the policy was not trained on.")
    return array
