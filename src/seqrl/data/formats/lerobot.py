"""LeRobot v2, with a Parquet file for each episode, and v3, with many episodes in a file."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.formats import keys
from seqrl.data.formats.episodes import join_episodes, noted
from seqrl.data.formats.source import Source
from seqrl.data.spaces import Key, Space, nest
from seqrl.errors import SeqrlError

INFO = Path("meta", "info.json")
PREFIXES = {"observations": "observation", "actions": "action"}
PICTURES = ("video", "image")
SUCCESS = "next.success"


def recognises(source: Source) -> bool:
    return (_root(source.path) / INFO).is_file()


def read(source: Source) -> Dataset:
    from seqrl.data.formats import arrow

    root = _root(source.path)
    info = source.json(root / INFO)
    features = info["features"]
    columns = _columns(features)
    files = _data_files(root, info["data_path"])
    numbers = [arrow.read_columns(source, x, ["episode_index"])["episode_index"] for x in files]
    lengths = [np.unique(x, return_counts=True)[1] for x in numbers]

    def episodes() -> Iterator[dict[str, Any]]:
        for file, episode_numbers, counts in zip(files, numbers, lengths, strict=True):
            table = arrow.read_columns(source, file, ["frame_index", *columns.values()])
            order = np.lexsort((table["frame_index"], episode_numbers))
            for rows in np.split(order, np.cumsum(counts))[:-1]:
                yield nest({path: table[name][rows] for path, name in columns.items()})

    data = join_episodes(source, np.concatenate(lengths).tolist(), episodes())
    if pictures := [name for name, x in features.items() if x["dtype"] in PICTURES]:
        data = noted(data, f"Video and images are left out: {', '.join(pictures)}.")
    if data.episodes != (total := info.get("total_episodes", data.episodes)):
        data = noted(data, f"The files hold {data.episodes:,} episodes; {INFO} lists {total:,}.")
    return data.replace(
        source=root.absolute().name,
        observation_space=_named(data.observation_space, features, columns.get(("observations",))),
        action_space=_named(data.action_space, features, columns.get(("actions",))),
    )


def _root(path: Path) -> Path:
    return path.absolute().parents[1] if path.absolute().parts[-2:] == INFO.parts else path


def _columns(features: Mapping[str, Any]) -> dict[tuple[Key, ...], str]:
    """Which column fills each place in an episode."""
    numeric = {x: x for x in features if features[x]["dtype"] not in (*PICTURES, "string")}
    columns: dict[tuple[Key, ...], str] = {}
    for field, prefix in PREFIXES.items():
        names = [x for x in numeric if x.startswith(f"{prefix}.")]
        if whole := keys.find(numeric, field):
            names = [whole]
        if not names:
            raise SeqrlError(
                f"It has no column of numbers named {prefix} or {prefix}.*, and video is not read. "
                "Record the robot's state and actions."
            )
        for name in names:
            columns[(field, name.partition(".")[2]) if len(names) > 1 else (field,)] = name
    # `next.done` is also set at a time limit, so success says more.
    endings = numeric.get(SUCCESS) or keys.find(numeric, "endings")
    optional = {"rewards": keys.find(numeric, "rewards"), "endings": endings}
    return columns | {(field,): name for field, name in optional.items() if name}


def _data_files(root: Path, template: str) -> list[Path]:
    pattern = PurePath(re.sub(r"(\{[^}]*\})+", "*", template))
    if pattern.anchor or ".." in pattern.parts:
        raise SeqrlError(
            f"Its data_path, {template!r}, leads outside the dataset. Correct it in {INFO}."
        )
    files = sorted(root.glob(str(pattern)), key=lambda x: (len(str(x)), x))  # by number
    if not files:
        raise SeqrlError(f"No file matches {template!r}. Download the dataset's data folder too.")
    return files


def _named(space: Space, features: Mapping[str, Any], column: str | None) -> Space:
    """A space of one vector, with the names of its elements if the dataset lists them."""
    names = features[column].get("names") if column else None
    if isinstance(names, dict):  # such as {"motors": [...]}
        names = next(iter(names.values()), None)
    leaf = space.leaves[0]
    if not isinstance(names, list) or leaf.shape != (len(set(map(str, names))),):
        return space
    return Space(leaves=(leaf.replace(names=list(map(str, names))),))
