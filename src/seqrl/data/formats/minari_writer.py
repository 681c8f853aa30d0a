"""Writing Minari's HDF5 storage, with raw images, so that nothing is lost."""

import io
import json
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote

import h5py
import numpy as np

from seqrl.data.dataset import Dataset
from seqrl.data.formats import minari_spaces
from seqrl.data.formats.minari import DITHER, MAIN_FILE, METADATA, PROBABILITIES, TUPLE_ITEM, Extras
from seqrl.data.leaves import Leaf
from seqrl.data.spaces import Space
from seqrl.data.text import as_strings
from seqrl.data.trees import Key

# Minari refuses versions newer than its own, so claim the oldest that reads the file rightly.
VERSION = "0.5.0"
VERSION_WITH_RAW_IMAGES = "0.6.0"


def write_minari(data: Dataset, folder: Path, name: str) -> None:
    """Fill `folder`, which is to become the data folder of the dataset `name`."""
    observation_space = _storable(data.observation_space)
    action_space = _storable(data.action_space)
    observations, actions = data.observation_arrays, data.action_arrays
    finals = None
    if data.final_observations is not None:
        finals = data.observation_space.split(data.final_observations, "final_observations")
    with _Output(folder / MAIN_FILE, "w+") as out, h5py.File(out, "w", track_order=True) as file:
        for number, (start, end) in enumerate(zip(data.starts, data.ends, strict=True)):
            episode = file.create_group(f"episode_{number}")
            episode.attrs.update(id=number, total_steps=end - start)
            for i, leaf in enumerate(observation_space.leaves):
                # Minari needs T + 1 observations. An unknown last one repeats the one before.
                final = observations[i][end - 1] if finals is None else finals[i][number]
                place, rows = _location("observations", leaf), observations[i][start:end]
                if leaf.kind == "text":
                    texts = as_strings(np.vstack([rows, final])).tolist()
                    episode.create_dataset(place, data=texts, dtype=h5py.string_dtype())
                else:
                    _write_with_end(episode, place, rows, final)
            for leaf, array in zip(action_space.leaves, actions, strict=True):
                episode[_location("actions", leaf)] = array[start:end]
            last = np.arange(start, end) == end - 1
            rewards = np.zeros(len(last)) if data.rewards is None else data.rewards[start:end]
            episode["rewards"] = rewards
            episode["terminations"] = last & data.terminated[number]
            episode["truncations"] = last & ~data.terminated[number]
            if data.legal_actions is not None:
                _write_with_end(episode, "infos/action_mask", data.legal_actions[start:end], True)
            if data.probabilities is not None:
                _write_with_end(episode, PROBABILITIES, data.probabilities[start:end], 1)
            if data.dither is not None:
                _write_with_end(episode, DITHER, data.dither[start:end], 0)
            if out.error:
                break
    if out.error:
        raise out.error
    extras = Extras.of(
        data,
        has_rewards=data.rewards is not None,
        has_final_observations=finals is not None,
        has_probabilities=data.probabilities is not None,
        has_dither=data.dither is not None,
    )
    name = re.sub(r"[^-\w]", "_", name)
    images = any(leaf.kind == "image" for leaf in observation_space.leaves)
    metadata = {
        "dataset_id": name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0",
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "minari_version": VERSION_WITH_RAW_IMAGES if images else VERSION,
        "total_episodes": data.episodes,
        "total_steps": data.steps,
        "dataset_size": round((folder / MAIN_FILE).stat().st_size / 1e6, 1),
        "observation_space": json.dumps(minari_spaces.describe(observation_space)),
        "action_space": json.dumps(minari_spaces.describe(action_space)),
        "seqrl": json.loads(extras.model_dump_json()),
    }
    (folder / METADATA).write_text(json.dumps(metadata))


class _Output(io.FileIO):
    """Keeps a failure, such as a full disk, from HDF5, which crashes on closing after one."""

    error: OSError | None = None

    def write(self, content: Any, /) -> int:
        rest = whole = memoryview(content).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error.with_traceback(None)  # whose frame would outlive HDF5's buffer
        return len(whole)

    def truncate(self, size: int | None = None, /) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0


def _write_with_end(episode: h5py.Group, name: str, rows: np.ndarray, end: object) -> None:
    array = episode.create_dataset(name, (len(rows) + 1, *rows.shape[1:]), rows.dtype)
    array[:-1], array[-1] = rows, end


def _storable(space: Space) -> Space:
    """`space` with keys that HDF5 takes as names. `Extras` keeps the real ones."""

    def escaped(key: Key) -> Key:
        if isinstance(key, int):
            return key
        return {"": "%", ".": "%2E"}.get(key) or quote(key, safe=" ()[]")

    return Space(leaves=tuple(x.replace(path=tuple(map(escaped, x.path))) for x in space.leaves))


def _location(field: str, leaf: Leaf) -> str:
    return "/".join([field, *(f"{TUPLE_ITEM}{x}" if isinstance(x, int) else x for x in leaf.path)])
