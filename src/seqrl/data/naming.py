"""Names of columns and datasets: matching, ordering and listing them."""

import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any
from unicodedata import normalize


def key_of(name: str) -> str:
    """Names match whatever their letter case, and a space is as good as an underscore."""
    return re.sub(r"[\s_]+", "_", name.strip().casefold())


def spelling_of(label: str) -> str:
    """What Heat, heat and heat. have in common."""
    return normalize("NFKC", label).casefold().strip().rstrip(".\0")


def unit_key(text: str) -> str:
    """[°C], deg C and C are one unit. Letter case stays in a prefix: mW is not MW."""
    text = re.sub(r"[\s\[\]()°º]|^\W*deg(?:rees?)?(?=[\s_]*[CFK]\W*$)_?", "", text, flags=re.I)
    return text[:1] + text[1:].casefold() if text[:1] in "mM" else text.casefold()


def natural_order(name: object) -> list[Any]:
    """A sort key that puts log2 before log10."""
    return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d{1,30})", str(name)))]


def listed(names: Sequence[str], most: int = 30) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(name[:80] for name in names[:most]) + more


def names_of(sources: Sequence[str]) -> list[str]:
    """Each is named after its file or id and, where those are alike, numbered. All differ."""
    paths = [x.parent if "*" in x.name and x.parent.name else x for x in map(PurePath, sources)]
    names = [x.stem if x.suffix or x.is_absolute() else x.as_posix() for x in paths]
    while len(set(alike := [name.casefold() for name in names])) < len(names):
        names = [
            f"{x}-{i + 1}" if alike.count(x.casefold()) > 1 else x for i, x in enumerate(names)
        ]
    return names
