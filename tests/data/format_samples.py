"""The same nine steps in three episodes, written in every format."""

import json
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from gymnasium import spaces
from gymnasium.envs.registration import EnvSpec
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from seqrl.data.trees import walk

FIXTURES = Path(__file__).with_name("fixtures")
ROWS = np.arange(9, dtype=np.float32)
OBSERVATIONS = ROWS[:, None] * np.float32([1, -1])
ACTIONS = ROWS[:, None] / 16
REWARDS = ROWS + 0.5
EPISODES = [slice(0, 3), slice(3, 5), slice(5, 9)]
ENDS = [3, 5, 9]
TERMINATED = [True, False, True]
TERMINALS, TIMEOUTS = np.isin(ROWS, [2, 8]), np.isin(ROWS, [4])
FINALS = np.float32([[100, 101], [102, 103], [104, 105]])
WITH_FINALS = [np.vstack([OBSERVATIONS[x], y]) for x, y in zip(EPISODES, FINALS, strict=True)]
NEXT_OBSERVATIONS = np.vstack([x[1:] for x in WITH_FINALS])
FLAT = {
    "observations": OBSERVATIONS,
    "next_observations": NEXT_OBSERVATIONS,
    "actions": ACTIONS,
    "rewards": REWARDS,
    "terminals": TERMINALS,
    "timeouts": TIMEOUTS,
}


def assert_same_tree(found, expected):
    found, expected = dict(walk(found)), dict(walk(expected))
    assert list(found) == list(expected)
    for path in expected:
        np.testing.assert_array_equal(found[path], expected[path], strict=True)


def flat_without(*names, **changes):
    return {name: x for name, x in FLAT.items() if name not in names} | changes


def episode_dicts():
    return [{name: x[rows] for name, x in flat_without("timeouts").items()} for rows in EPISODES]


def write_hdf5(path, arrays=FLAT):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def write_npz(path, arrays=FLAT):
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)
    return path


def write_pickle(path, content=None, protocol=4):
    path.write_bytes(pickle.dumps(episode_dicts() if content is None else content, protocol))
    return path


def write_d3rlpy_1(path):
    extras = {"episode_terminals": (TERMINALS | TIMEOUTS) * 1.0, "discrete_action": False}
    # As in d3rlpy's own CartPole file, a terminal may also be set a row early.
    early = np.isin(ROWS, [1, 2, 7, 8]) * 1.0
    return write_hdf5(path, flat_without("timeouts", terminals=early, **extras))


def write_robomimic(path):
    with h5py.File(path, "w") as file:
        for number, rows in zip((1, 2, 10), EPISODES, strict=True):
            demo = file.create_group(f"data/demo_{number}")
            demo.update(obs=OBSERVATIONS[rows], next_obs=NEXT_OBSERVATIONS[rows])
            demo.update(actions=ACTIONS[rows], rewards=REWARDS[rows], states=-OBSERVATIONS[rows])
            demo["dones"] = np.isin(ROWS, [1, 2, 6, 7, 8])[rows].astype(int)
    return path


def write_minari(path, storage="hdf5", observed=None, acted=None, infos=None, jpeg=True):
    """Minari itself writes. `observed` and `acted` are a space and its values in each episode."""
    observed = observed or (spaces.Box(-200, 200, (2,)), WITH_FINALS)
    acted = acted or (spaces.Box(-1, 1, (1,)), [ACTIONS[rows] for rows in EPISODES])
    spec = EnvSpec("Sample-v3", "module_that_must_not_be_imported:Env", max_episode_steps=4)
    path.mkdir(parents=True)
    store = MinariStorage.new(
        path / "data", observed[0], acted[0], spec, storage, jpeg_encoding=jpeg
    )
    store.update_metadata({"dataset_id": "tests/sample-v0", "minari_version": "0.6.0"})
    store.update_episodes(
        EpisodeBuffer(
            id=i,
            observations=observed[1][i],
            actions=acted[1][i],
            rewards=list(REWARDS[rows]),
            terminations=list(TERMINALS[rows]),
            truncations=list(TIMEOUTS[rows]),
            infos=infos[i] if infos else {},
        )
        for i, rows in enumerate(EPISODES)
    )
    return path


def write_lerobot(path, version=3, extra=None, without=(), tasks=()):
    columns = {
        "observation.state": OBSERVATIONS,
        "action": ACTIONS,
        "next.reward": REWARDS,
        "next.done": TERMINALS | TIMEOUTS,
        "next.success": TERMINALS,
        "episode_index": np.repeat(np.arange(3), [3, 2, 4]),
        "frame_index": np.array([0, 1, 2, 0, 1, 0, 1, 2, 3]),
        **(extra or {}),
    }
    columns = {name: x for name, x in columns.items() if name not in without}
    features = {name: {"dtype": x.dtype.name} for name, x in columns.items()}
    features.get("observation.state", {})["names"] = {"motors": ["shoulder", "elbow"]}
    features["observation.images.top"] = {"dtype": "video"}
    if version == 2:
        template = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        files = {template.format(episode_chunk=0, episode_index=i): EPISODES[i] for i in range(3)}
    else:
        template = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
        parts = enumerate([[3, 0, 2, 1, 4], slice(5, 9)])
        files = {template.format(chunk_index=i, file_index=0): rows for i, rows in parts}
    for name, rows in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        table = pa.table({key: pa.array(list(x[rows])) for key, x in columns.items()})
        pq.write_table(table, path / name)
    (path / "meta").mkdir()
    if tasks and version == 2:
        lines = (json.dumps({"task_index": i, "task": x}) + "\n" for i, x in enumerate(tasks))
        (path / "meta/tasks.jsonl").write_text("".join(lines))
    elif tasks:
        table = pa.table({"task_index": range(len(tasks)), "__index_level_0__": tasks})
        pq.write_table(table, path / "meta/tasks.parquet")
    info = {"codebase_version": f"v{version}.0", "data_path": template, "total_episodes": 3}
    (path / "meta/info.json").write_text(json.dumps({**info, "features": features}))
    return path


def edit_json(path, **changes):
    content = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: x for key, x in content.items() if x is not None}))


WRITERS = {
    "d4rl": write_hdf5,
    "npz": write_npz,
    "pickle": write_pickle,
    "d3rlpy-1": write_d3rlpy_1,
    "d3rlpy-2": lambda path: shutil.copy(FIXTURES / "d3rlpy_box.h5", path),
    "robomimic": write_robomimic,
    "minari-hdf5": write_minari,
    "minari-arrow": lambda path: write_minari(path, "arrow"),
    "minari-parquet": lambda path: write_minari(path, "parquet"),
    "lerobot-2": lambda path: write_lerobot(path, 2),
    "lerobot-3": write_lerobot,
}
