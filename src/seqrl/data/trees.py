"""Nests of dicts and tuples of arrays, and the paths of keys that lead into them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

Tree = Any  # an array, or dicts and tuples of arrays
Key = str | int


def walk(tree: Tree, path: tuple[Key, ...] = ()) -> Iterator[tuple[tuple[Key, ...], Any]]:
    """Each array of a nest of dicts and tuples, with its path."""
    if isinstance(tree, Mapping | tuple):
        for key, branch in tree.items() if isinstance(tree, Mapping) else enumerate(tree):
            yield from walk(branch, (*path, key))
    else:
        yield path, tree


def nest(arrays: Mapping[tuple[Key, ...], Any]) -> Tree:
    """The inverse of `walk`."""
    if () in arrays:
        return arrays[()]
    groups: dict[Key, dict[tuple[Key, ...], Any]] = defaultdict(dict)
    for path, array in arrays.items():
        groups[path[0]][path[1:]] = array
    branches = {key: nest(group) for key, group in groups.items()}
    return tuple(branches.values()) if isinstance(next(iter(groups)), int) else branches


def mapped(function: Callable[[Any], Any], tree: Tree) -> Tree:
    """`function` of each array. None, for arrays that a log lacks, stays None."""
    return None if tree is None else nest({path: function(x) for path, x in walk(tree)})


def dotted(*keys: object) -> str:
    return ".".join(map(str, keys))


def subscripted(name: str, keys: Iterable[object]) -> str:
    """As Python would reach the array: observations['arm'][0]."""
    return name + "".join(f"[{key!r}]" for key in keys)
