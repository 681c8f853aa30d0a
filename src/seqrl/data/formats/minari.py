"""Minari, in its HDF5, Arrow and Parquet storages.

Its `env_spec` names Python code. Only the id and the time limit are read from it.
"""

import io
import json
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.facts import FORMAT_VERSION, Facts
from seqrl.data.fields import name_of
from seqrl.data.formats import hdf5, minari_spaces
from seqrl.data.formats.episodes import join_episodes
from seqrl.data.formats.flat import split_rows
from seqrl.data.formats.members import Fields
from seqrl.data.formats.source import Source
from seqrl.data.leaves import Leaf
from seqrl.data.masks import leaf_mask
from seqrl.data.naming import natural_order
from seqrl.data.options import LogOptions
from seqrl.data.spaces import Space
from seqrl.data.text import LONGEST_TEXT
from seqrl.data.trees import Key, Tree, dotted, nest, walk
from seqrl.errors import SeqrlError, missing_extra, newer_format

METADATA = "metadata.json"
MAIN_FILE = "main_data.hdf5"
TUPLE_ITEM = "_index_"
PROBABILITIES, DITHER = "infos/action_prob", "infos/dither"
ROLES = {"observations": "observation_space", "actions": "action_space"}

Episodes = tuple[list[int], Iterator[Mapping[str, Any]]]


class Extras(Facts):
    """What Minari has no place for. seqrl writes it into the metadata, under "seqrl"."""

    has_rewards: bool
    has_final_observations: bool
    has_probabilities: bool = False
    has_dither: bool = False


def recognises(source: Source) -> bool:
    if hdf5.is_hdf5(source):
        first = hdf5.root(source).get("episode_0")
        return isinstance(first, hdf5.Group) and (
            source.path.name == MAIN_FILE or {"id", "total_steps"} <= set(first.attributes)
        )
    names_folder = source.path.is_dir() or source.path.name == METADATA
    return names_folder and is_data_folder(_data_folder(source.path))


def is_data_folder(folder: Path) -> bool:
    if (folder / MAIN_FILE).is_file():
        return True
    return (folder / METADATA).is_file() and b'"data_format"' in (folder / METADATA).read_bytes()


def read(source: Source) -> Dataset:
    folder = _data_folder(source.path)
    metadata = source.json(folder / METADATA) if (folder / METADATA).exists() else {}
    if metadata.get("data_format", "hdf5") == "hdf5":
        file = hdf5.root(source, source.path if hdf5.is_hdf5(source) else folder / MAIN_FILE)
        metadata = metadata or dict(file.attributes)  # where Minari 0.4 kept it
        lengths, episodes = _hdf5_episodes(source, file)
    else:
        lengths, episodes = _arrow_episodes(source, folder, metadata)
    if len(lengths) < metadata.get("total_episodes", 0):
        raise SeqrlError(
            f"It holds {len(lengths):,} of its {metadata['total_episodes']:,} episodes. Copy or "
            "download the dataset again."
        )
    if (found := metadata.get("seqrl", {}).get("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
        raise newer_format("It", found, FORMAT_VERSION)
    extras = Extras(**metadata["seqrl"]) if "seqrl" in metadata else None
    if extras:  # its rewards are in place, and its values were checked when it was first read
        source.options = LogOptions(continuing=source.options.continuing, sentinels=())
    spaces = _spaces(source, metadata)
    spec = json.loads(metadata.get("env_spec") or "{}")
    steps = (_steps(source, episode, spaces, extras) for episode in episodes)
    fields, evidence = join_episodes(source, lengths, steps, only_ids=True)
    data = split_rows(source, fields, evidence, horizon=spec.get("max_episode_steps"), **spaces)
    folder = folder.resolve()
    name = (folder.parent if folder.name == "data" else source.path).name
    data = data.replace(source=str(metadata.get("dataset_id") or name), env_id=spec.get("id"))
    return _restored(data, extras) if extras else data


def _data_folder(path: Path) -> Path:
    if not path.is_dir():
        return path.parent
    return path / "data" if (path / "data").is_dir() else path


def _hdf5_episodes(source: Source, file: hdf5.Group) -> Episodes:
    """The rewards give the lengths. They are kept, since opening costs as much as reading."""
    names = file.numbered("episode_")
    rewards = [source.load(file[name]["rewards"], "rewards") for name in names]
    episodes = (
        ChainMap({"rewards": x}, file[name]) for name, x in zip(names, rewards, strict=True)
    )
    return list(map(len, rewards)), episodes


def _arrow_episodes(source: Source, folder: Path, metadata: Mapping[str, Any]) -> Episodes:
    from seqrl.data.formats import arrow

    def episode(path: Path) -> dict[str, Any]:
        columns = arrow.read_columns(source, path)
        # Every column is padded to the T + 1 rows of the observations.
        padded = {name: columns[name] for name in ("actions", "rewards", "terminations")}
        return columns | nest({key: array[:-1] for key, array in walk(padded)})

    numbers = sorted(int(x.name) for x in folder.iterdir() if x.name.isdecimal())
    suffix = "parquet" if metadata["data_format"] == "parquet" else "arrow"
    paths = [folder / str(number) / f"part-0.{suffix}" for number in numbers]
    return [max(0, arrow.count_rows(source, x) - 1) for x in paths], map(episode, paths)


def _spaces(source: Source, metadata: Mapping[str, Any]) -> dict[str, Space]:
    spaces = {}
    for field, name in ROLES.items():
        if name not in metadata:
            continue
        leaves = []
        for path, part in minari_spaces.parts(json.loads(metadata[name])):
            title = dotted(field, *path)
            if leaf := minari_spaces.read_leaf(source, path, part):
                leaves.append(leaf)
            elif field == "observations" and path and isinstance(path[-1], str):
                source.note(f"{title} is left out: a {part['type']} space is not supported.")
            else:
                raise SeqrlError(f"{title} is a {part['type']} space. Encode it as numbers.")
        spaces[name] = Space(leaves=tuple(leaves))
    return spaces


def _steps(
    source: Source, episode: Mapping[str, Any], spaces: Mapping[str, Space], extras: Extras | None
) -> Fields:
    """The fields of a stored episode, in the form that its spaces declare."""
    fields = {
        "rewards": episode["rewards"],
        "terminations": {"terminations": episode["terminations"]},
    }
    for field, name in ROLES.items():
        stored, space = episode[field], spaces.get(name)
        if space:
            fields[field] = space.join([_array(stored, leaf) for leaf in space.leaves])
        else:
            fields[field] = _with_tuples(stored)
    actions = spaces.get("action_space")
    if actions and any(leaf.categorical for leaf in actions.leaves):
        infos = episode.get("infos", {})
        if key := name_of("legal_actions", infos):
            fields["legal_actions"] = _masks(source, infos[key], actions, len(fields["rewards"]))
    if extras and extras.has_probabilities:
        fields["probabilities"] = source.load(episode[PROBABILITIES], PROBABILITIES)[:-1]
    if extras and extras.has_dither:
        fields["dither"] = source.load(episode[DITHER], DITHER)[:-1]
    return fields


def _masks(source: Source, stored: Any, space: Space, steps: int) -> Tree:
    """Gymnasium's masks, which are nested as the space is, in the order of its categories."""
    binary = not space.leaves[0].path and space.leaves[0].kind == "multi_binary"
    if not isinstance(stored, Mapping) and not binary:
        return stored
    parts: list[Any] = []
    for leaf in (x for x in space.leaves if x.categorical):
        try:
            mask = _member(stored, leaf.path)
        except KeyError:
            mask = None
        if isinstance(mask, Mapping):  # a MultiDiscrete has one for each element
            by_path = dict(walk(mask))
            paths = sorted(by_path, key=natural_order)
            mask = tuple(source.load(by_path[x], "action_mask") for x in paths)
            rows = len(mask[0])
        elif mask is None or mask.dtype == object:
            mask, rows = None, steps
        else:
            mask = source.load(mask, "action_mask")
            rows = len(mask)
        parts.append(leaf_mask(leaf, mask, (rows,)))
    return tuple(parts)


def _member(stored: Any, path: Sequence[Key]) -> Any:
    for key in path:
        item = f"{TUPLE_ITEM}{key}"
        stored = stored[item if isinstance(key, int) and item in stored else str(key)]
    return stored


def _array(stored: Any, leaf: Leaf) -> Any:
    stored = _member(stored, leaf.path)
    if leaf.kind == "text":
        texts = stored if isinstance(stored, np.ndarray) else stored.value()
        # One byte more than the limit is enough for a refusal, and bounds the array.
        return np.array(
            [(x.encode() if isinstance(x, str) else x)[: LONGEST_TEXT + 1] for x in texts]
        )
    if isinstance(stored, np.ndarray) and stored.dtype != object:  # Arrow flattens each row
        return stored.reshape(len(stored), *leaf.shape)
    # The metadata's `jpeg_encoding` is missing from older files, so the shape decides.
    if leaf.kind == "image" and len(stored.shape) <= 2:
        return _Jpegs(stored if isinstance(stored, np.ndarray) else stored.value(), leaf.shape)
    return stored


def _with_tuples(stored: Any) -> Tree:
    if not isinstance(stored, Mapping):
        return stored
    if f"{TUPLE_ITEM}0" in stored:
        return tuple(_with_tuples(stored[f"{TUPLE_ITEM}{i}"]) for i in range(len(stored)))
    return {key: _with_tuples(member) for key, member in stored.items()}


class _Jpegs:
    def __init__(self, frames: Sequence[Any] | np.ndarray, shape: tuple[int, ...]) -> None:
        self.frames, self.shape, self.dtype = frames, (len(frames), *shape), np.dtype(np.uint8)

    def read_into(self, out: np.ndarray) -> None:
        try:
            from PIL import Image
        except ImportError:
            raise missing_extra("Reading JPEG images", "minari") from None
        for row, frame in enumerate(self.frames):
            with Image.open(io.BytesIO(frame), formats=["JPEG"]) as image:
                if (image.height, image.width) != self.shape[1:3]:
                    raise ValueError(f"an image is {image.height} by {image.width} pixels")
                out[row] = np.asarray(image)


def _restored(data: Dataset, extras: Extras) -> Dataset:
    def laid_out(tree: Tree) -> Tree:
        return extras.observation_space.join(data.observation_space.split(tree, "observations"))

    data = data if extras.has_final_observations else data.replace(final_observations=None)
    restored = data.seen_in(extras.observation_space, laid_out).replace(
        actions=extras.action_space.join(data.action_arrays),
        action_space=extras.action_space,
        rewards=data.rewards if extras.has_rewards else None,
        continuing=data.continuing or extras.continuing,
    )
    return extras.added_to(restored)
