"""LeRobot v2, with a Parquet file for each episode, and v3, with many episodes in a file."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.fields import SYNONYMS, flags_among, name_of
from seqrl.data.formats.episodes import join_episodes
from seqrl.data.formats.flat import CHANCES, split_rows
from seqrl.data.formats.members import Fields, leaks
from seqrl.data.formats.source import Source
from seqrl.data.leaves import Leaf
from seqrl.data.naming import natural_order
from seqrl.data.spaces import Space
from seqrl.data.text import LONGEST_TEXT
from seqrl.data.trees import Key, nest
from seqrl.errors import SeqrlError

INFO = Path("meta", "info.json")
PICTURES = ("video", "image")
OUTCOMES = ("terminations", "truncations", "dones", "successes")
BOOKKEEPING = re.compile(r"index|timestamps?|.*_index|(next|annotation|complementary_info)\..*")
TASK = "task"

Columns = dict[tuple[Key, ...], str]
"""Which column fills each place in an episode."""


def recognises(source: Source) -> bool:
    return (_root(source.path) / INFO).is_file()


def read(source: Source) -> Dataset:
    from seqrl.data.formats import arrow

    root = _root(source.path)
    info = source.json(root / INFO)
    features = info["features"]
    columns = _columns(features)
    files = _data_files(root, info["data_path"])
    tasks = _tasks(source, root) if "task_index" in features else {}
    keys = ["episode_index", *["task_index"] * bool(tasks)]
    indexes = [arrow.read_columns(source, x, keys) for x in files]
    lengths = [np.unique(x["episode_index"], return_counts=True)[1] for x in indexes]
    used = np.unique(np.concatenate([x["task_index"] for x in indexes])).tolist() if tasks else []
    texts = [tasks[x] for x in used]
    if varied := len(set(texts)) > 1:
        if name := columns.pop(("observations",), None):
            columns["observations", _key(name)] = name
        # Each step gets a copy, and one byte more than the limit is enough for a refusal.
        encoded = np.array([x.encode()[: LONGEST_TEXT + 1] for x in texts])
    elif texts:
        source.note(f"Every step has the task {texts[0]!r}, so the observation leaves it out.")
    if pictures := [name for name, x in features.items() if x["dtype"] in PICTURES]:
        source.note(f"Video and images are left out: {', '.join(pictures)}.")

    def episodes() -> Iterator[Fields]:
        for file, index, counts in zip(files, indexes, lengths, strict=True):
            table = arrow.read_columns(source, file, ["frame_index", *columns.values()])
            arrays = {path: table[name] for path, name in columns.items()}
            if varied:
                arrays["observations", TASK] = encoded[np.searchsorted(used, index["task_index"])]
            order = np.lexsort((table["frame_index"], index["episode_index"]))
            for rows in np.split(order, np.cumsum(counts))[:-1]:
                yield nest({path: array[rows] for path, array in arrays.items()})

    joined = join_episodes(source, np.concatenate(lengths).tolist(), episodes(), only_ids=True)
    data = split_rows(source, *joined)
    if data.episodes != (total := info.get("total_episodes", data.episodes)):
        source.note(f"The files hold {data.episodes:,} episodes; {INFO} lists {total:,}.")

    def named(field: str, space: Space) -> Space:
        own = [features[name] for path, name in columns.items() if path[0] == field]
        first, *rest = space.leaves
        return Space(leaves=(_named(first, own[0]), *rest)) if len(own) == 1 else space

    return data.replace(
        source=root.absolute().name,
        observation_space=named("observations", data.observation_space),
        action_space=named("actions", data.action_space),
    )


def _root(path: Path) -> Path:
    return path.absolute().parents[1] if path.absolute().parts[-2:] == INFO.parts else path


def _columns(features: Mapping[str, Any]) -> Columns:
    numeric = [x for x in features if re.match("bool|u?int|float", features[x]["dtype"])]
    flags = flags_among(numeric)
    columns: Columns = {(kind, x): x for x, kind in flags.items() if kind in OUTCOMES}
    columns |= {(x,): name for x in ("rewards", *CHANCES) if (name := name_of(x, numeric))}
    for field in ("actions", "observations"):
        free = [x for x in numeric if x not in flags and x not in columns.values()]
        free = [x for x in free if not leaks(field, x) and not leaks(field, _key(x))]
        names = [whole] if (whole := name_of(field, free)) else []
        for prefix in SYNONYMS[field].split():
            names = names or [x for x in free if x.startswith(f"{prefix}.")]
        if field == "observations":  # openpi's sets have bare names, such as joint_position
            names = names or [x for x in free if not BOOKKEEPING.fullmatch(x) and "action" not in x]
        if not names:
            raise SeqrlError(
                f"It has no column of numbers named {field[:-1]} or {field[:-1]}.*, and video is "
                "not read. Record the robot's state and actions."
            )
        columns |= {(field, _key(x)) if len(names) > 1 else (field,): x for x in names}
    return columns


def _key(column: str) -> str:
    return column.partition(".")[2] or column


def _tasks(source: Source, root: Path) -> dict[int, str]:
    """The text of each `task_index`."""
    from seqrl.data.formats import arrow

    if (path := root / "meta" / "tasks.parquet").exists():
        table = arrow.read_columns(source, path)
        numbers = table.pop("task_index").tolist()
        # The texts are the index of a data frame, which may have no name.
        return dict(zip(numbers, table.get(TASK, next(iter(table.values()))), strict=True))
    if (path := root / "meta" / "tasks.jsonl").exists():
        lines = filter(bytes.strip, source.file(path).read_bytes().splitlines())
        return {x["task_index"]: x[TASK] for x in map(json.loads, lines)}
    return {}


def _data_files(root: Path, template: str) -> list[Path]:
    pattern = PurePath(re.sub(r"(\{[^}]*\})+", "*", template))
    if pattern.anchor or ".." in pattern.parts:
        raise SeqrlError(
            f"Its data_path, {template!r}, leads outside the dataset. Correct it in {INFO}."
        )
    files = sorted(root.glob(str(pattern)), key=natural_order)
    if not files:
        raise SeqrlError(f"No file matches {template!r}. Download the dataset's data folder too.")
    return files


def _named(leaf: Leaf, feature: Mapping[str, Any]) -> Leaf:
    """A vector, with the names of its elements if the dataset lists them."""
    names = feature.get("names")
    if isinstance(names, dict):  # such as {"motors": [...]}
        names = next(iter(names.values()), None)
    if isinstance(names, list) and len(names) == 1 and isinstance(names[0], list):
        names = names[0]
    if not isinstance(names, list) or leaf.shape != (len(set(map(str, names))),):
        return leaf
    return leaf.replace(names=list(map(str, names)))
