"""Short names for datasets."""

from collections.abc import Sequence
from pathlib import PurePath


def names_of(sources: Sequence[str]) -> list[str]:
    """Each is named after its file or id and, where those are alike, numbered. All differ."""
    paths = [x.parent if "*" in x.name and x.parent.name else x for x in map(PurePath, sources)]
    names = [x.stem if x.suffix or x.is_absolute() else x.as_posix() for x in paths]
    while len(set(alike := [name.casefold() for name in names])) < len(names):
        names = [
            f"{x}-{i + 1}" if alike.count(x.casefold()) > 1 else x for i, x in enumerate(names)
        ]
    return names
