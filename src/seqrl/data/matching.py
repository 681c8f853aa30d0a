"""Which element of a space without column names, such as an environment's, each column is."""

import re
from collections.abc import Sequence

from seqrl.data.leaves import Leaf
from seqrl.data.naming import key_of
from seqrl.data.spaces import Space
from seqrl.data.trees import Key


def _path_key(leaf: Leaf) -> tuple[Key, ...]:
    return tuple(key_of(x) if isinstance(x, str) else x for x in leaf.path)


def counterparts(ours: Space, theirs: Space) -> list[int] | None:
    """For each of our leaves, which of theirs has its keys. None if any is missing."""
    found = {_path_key(leaf): i for i, leaf in enumerate(theirs.leaves)}
    found |= {leaf.path: i for i, leaf in enumerate(theirs.leaves)}  # keys may differ only in case
    indices = [found.get(leaf.path, found.get(_path_key(leaf), -1)) for leaf in ours.leaves]
    return None if -1 in indices or len(set(indices)) < len(indices) else indices


def order_among(ours: Space, theirs: Space) -> list[int]:
    """Where each of our packed elements stands among theirs, or −1 if they lack its column."""
    if ours.named and theirs.named:
        columns = {key_of(name): i for i, name in enumerate(theirs.names(""))}
        return [columns.get(key_of(name), -1) for name in ours.names("")]
    if ours.named:
        return places_of(ours.names(""), theirs)
    if theirs.named:
        return sorted(range(theirs.size), key=places_of(theirs.names(""), ours).__getitem__)
    return list(range(ours.size))


def places_of(names: Sequence[str], space: Space) -> list[int]:
    """Where each column stands in the packed vector of `space`, which has as many elements.

    Columns that name a key of a dict belong to that key, and numbered ones go by their numbers.
    Whatever the names leave open goes by position.
    """
    words = [_words(name) for name in names]
    free, owned = dict.fromkeys(range(len(names))), {}
    keys = {
        i: _words("_".join(map(str, leaf.path)))
        for i, (leaf, _) in enumerate(space.packed)
        if any(isinstance(key, str) for key in leaf.path)
    }
    # goal_pos chooses before pos, which its columns also name.
    for i in sorted(keys, key=lambda i: -len(keys[i])):
        named = [c for c in free if keys[i] in words[c]]
        exact = [c for c in named if re.search(rf"{keys[i]}(\d+_)*$", words[c])]
        size = space.packed[i][0].size
        if own := next((x for x in (exact, named) if len(x) == size), None):
            owned[i] = _by_number(own, words)
            for column in own:
                del free[column]
    rest = iter(_by_number(list(free), words))
    columns = [
        column
        for i, (leaf, _) in enumerate(space.packed)
        for column in owned.get(i) or [next(rest) for _ in range(leaf.size)]
    ]
    return sorted(range(len(names)), key=columns.__getitem__)


def _words(name: str) -> str:
    """Both obs[2] and Obs2 become _obs_2_."""
    return "_" + "".join(f"{word}_" for word in re.findall(r"\d+|[^\W\d_]+", key_of(name)))


def _by_number(columns: list[int], words: list[str]) -> list[int]:
    """Each family, such as obs_2, obs_0, obs_1, sorted among the places that it holds.

    Only numbers that count up from 0 or 1 are positions. Others are tags, such as TI_305.
    """
    families: dict[str, list[tuple[tuple[int, ...], int]]] = {}
    for column in columns:
        stem = words[column].rstrip("0123456789_")
        if numbers := tuple(map(int, re.findall(r"\d+", words[column][len(stem) :]))):
            families.setdefault(stem, []).append((numbers, column))
    moved: dict[int, int] = {}
    for family in families.values():
        firsts = {numbers[0] for numbers, _ in family}
        if min(firsts) <= 1 and max(firsts) - min(firsts) < len(firsts):
            moved |= {old: new for (_, old), (_, new) in zip(family, sorted(family), strict=True)}
    return [moved.get(column, column) for column in columns]
