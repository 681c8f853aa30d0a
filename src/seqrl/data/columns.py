"""Columns of the observation that a user names: as a goal, a feature or a label."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from seqrl.data.dataset import Dataset
from seqrl.data.leaves import Leaf
from seqrl.data.naming import key_of
from seqrl.data.spaces import Space
from seqrl.data.trees import Tree, dotted
from seqrl.errors import SeqrlError

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"  # keys of Gymnasium's goal environments
SHOWN = 12
MOST_SKILLS = 32  # planning makes one pass of the network for each


def _as_text(items: Any) -> Any:
    if isinstance(items, int | np.integer):
        return str(items)
    listed = isinstance(items, list | tuple | range | np.ndarray)
    return ",".join(map(str, items)) if listed else items


Columns = Annotated[str, BeforeValidator(_as_text)]
"""Comma-separated column names, globs, keys of a dict or positions; in Python also a list."""


def find_columns(space: Space, wanted: str, purpose: str) -> list[int]:
    """Places in the packed observation, in the order that `wanted` names them."""
    names = space.names("observation")
    folded, keys = [key_of(name) for name in names], keys_of(space)
    found: list[int] = []
    for item in map(key_of, wanted.split(",")):
        places = [i for i, name in enumerate(folded) if name == item]
        places = places or [i for i, key in enumerate(keys) if f"{key}.".startswith(f"{item}.")]
        if not places and item.removeprefix("-").isdecimal() and -len(names) <= int(item):
            places = list(range(len(names))[int(item) :][:1])
        places = places or [i for i, name in enumerate(folded) if fnmatchcase(name, item)]
        if not item or not places:
            choices = list(dict.fromkeys(key or x for key, x in zip(keys, names, strict=True)))
            raise SeqrlError(
                f"{purpose} is '{item}', which is not in the observation. Give a position below "
                f"{len(names)} or one of: {', '.join(choices[:SHOWN])}"
                f"{', ...' * (len(choices) > SHOWN)}. An image cannot be used."
            )
        found += places
    return list(dict.fromkeys(found))


def keys_of(space: Space) -> list[str]:
    """The dotted key, in lower case, of the array that each packed element belongs to."""
    return [key_of(dotted(*x.path)) for x, _ in space.packed for _ in range(x.size)]


def space_of(space: Space, places: Sequence[int]) -> Space:
    """Those elements as a space of their own, which takes a list or a dict by name."""
    names, owners = space.names("observation"), [x for x, _ in space.packed for _ in x.low]
    if not any(owners[i].categorical for i in places):
        shape, chosen = (len(places),), [names[i] for i in places]
        return Space(leaves=(Leaf.of("box", shape, "float32", -np.inf, np.inf, names=chosen),))
    low, high, leaves = space.low, space.high, []
    for i in places:
        kind = "discrete" if owners[i].categorical else "box"
        naming = {"path": (names[i],), "names": (names[i],), "labels": owners[i].labels}
        leaves.append(Leaf.of(kind, (), owners[i].dtype, low[i], high[i], **naming))
    return Space(leaves=tuple(leaves))


def values_of(space: Space, observations: Tree, places: Sequence[int]) -> np.ndarray:
    """[n, len(places)] Those elements of n observations, without packing all the others."""
    vectors = space.vectors(space.split(observations, "observations"))
    columns = [column for x in vectors for column in x.reshape(len(x), -1).T]
    return np.stack([columns[i] for i in places], axis=1, dtype=np.float32)


def without_columns(data: Dataset, places: Sequence[int]) -> Dataset:
    """The data as a policy that must not see those elements is to see it."""
    space, leaves, kept = data.observation_space, [], []
    spans = {leaf.path: range(place.start, place.stop) for leaf, place in space.packed}
    for index, leaf in enumerate(space.leaves):
        own = [i for i, place in enumerate(spans.get(leaf.path, ())) if place not in places]
        whole = leaf.is_media or len(own) == leaf.size
        if whole or own:
            fields = {name: getattr(leaf, name) for name in ("low", "high", "names")}
            fields = {name: [x[i] for i in own] for name, x in fields.items() if x}
            leaves.append(leaf if whole else leaf.replace(shape=(len(own),), **fields))
            kept.append((index, None if whole else own))
    if not leaves:
        raise SeqrlError("That leaves nothing of the observation. Name fewer columns.")
    smaller = Space(leaves=tuple(leaves))

    def reduced(tree: Tree) -> Tree:
        arrays = space.split(tree, "observations")
        pairs = ((arrays[index], own) for index, own in kept)
        return smaller.join([x.reshape(len(x), -1)[:, own] if own else x for x, own in pairs])

    return data.seen_in(smaller, reduced)


def with_skills(data: Dataset, wanted: str) -> Dataset:
    """The data with those columns moved from the observation to `skills`.

    A column of zeros and ones is one skill under its own name. Each value of a categorical column
    is one, under its label, or as NAME=VALUE where the label alone would not tell them apart.
    """
    space = data.observation_space
    places, skills = find_columns(space, wanted, "skills"), {}
    columns = values_of(space, data.observations, places).T
    for place, values in zip(places, columns, strict=True):
        (leaf,), seen = space_of(space, [place]).leaves, np.unique(values)
        name = leaf.names[0].removeprefix("observation.")
        labels = [leaf.labels[int(x)] for x in seen] if leaf.labels else seen.tolist()
        if set(labels) <= {0, 1}:
            skills[name] = np.isin(values, seen[np.equal(labels, 1)])
        elif len(seen) > MOST_SKILLS or not (leaf.labels or (seen == seen.round()).all()):
            raise SeqrlError(
                f"The skill column {name} has {len(seen):,} values. Give flags (0 or 1), or up to "
                f"{MOST_SKILLS} categories."
            )
        else:
            for value, label in zip(seen, labels, strict=True):
                text = label if isinstance(label, str) else f"{name}={label:g}"
                bare = isinstance(label, str) and len(places) > 1
                skills[f"{name}={text}" if bare else text] = values == value
    if len(skills) > MOST_SKILLS:
        raise SeqrlError(f"There are {len(skills)} skills, and the limit is {MOST_SKILLS}.")
    if never := [name for name, flags in skills.items() if not flags.any()]:
        raise SeqrlError(f"The skill {never[0]} never occurs in the data. Leave it out.")
    return without_columns(data, places).replace(skills=skills)
