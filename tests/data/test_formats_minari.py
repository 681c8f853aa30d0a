import json
import subprocess
import sys

import format_samples as s
import h5py
import minari
import numpy as np
import pytest
from format_samples import assert_same_tree
from gymnasium import spaces

from seqrl import load_dataset, save_dataset
from seqrl.data.reading import Reading
from seqrl.data.spaces import Space
from seqrl.data.text import as_strings
from seqrl.data.trees import nest, walk

storages = pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])


def sampled(space, extra_rows=0):
    space.seed(0)
    episodes = []
    for rows in s.EPISODES:
        steps = [dict(walk(space.sample())) for _ in range(rows.stop - rows.start + extra_rows)]
        episodes.append(nest({path: np.stack([x[path] for x in steps]) for path in steps[0]}))
    return space, episodes


def joined(episodes, rows=slice(None)):
    parts = [dict(walk(episode)) for episode in episodes]
    return nest({path: np.concatenate([x[path][rows] for x in parts]) for path in parts[0]})


@pytest.mark.parametrize("part", ["", "data", "data/main_data.hdf5", "data/metadata.json"])
def test_any_path_into_the_dataset_gives_its_environment_and_spaces(part, tmp_path):
    data = load_dataset(s.write_minari(tmp_path / "log") / part)
    assert (data.env_id, data.horizon, data.source) == ("Sample-v3", 4, "tests/sample-v0")
    assert (data.action_space.low, data.action_space.high) == ([-1], [1])


@storages
def test_nested_spaces(storage, tmp_path):
    inner = spaces.Tuple([spaces.Discrete(4, start=-1), spaces.Box(0, 1, (2, 3), np.float64)])
    observed = sampled(spaces.Dict(a=inner, b=spaces.MultiBinary(3)), extra_rows=1)
    acted = sampled(spaces.Tuple([spaces.MultiDiscrete([2, 5]), spaces.Box(-2, 2, (1,))]))
    data = load_dataset(s.write_minari(tmp_path / "log", storage, observed, acted))
    assert_same_tree(data.observations, joined(observed[1], slice(-1)))
    assert_same_tree(data.final_observations, joined(observed[1], slice(-1, None)))
    assert_same_tree(data.actions, joined(acted[1]))
    assert data.observation_space == Space.from_gymnasium(observed[0])
    assert data.action_space == Space.from_gymnasium(acted[0])


@storages
@pytest.mark.parametrize(("shape", "jpeg"), [((32, 40, 3), 1), ((32, 40), 1), ((32, 40), 0)])
def test_images_are_those_that_minari_reads(storage, shape, jpeg, tmp_path):
    observed = sampled(spaces.Box(0, 255, shape, np.uint8), extra_rows=1)
    path = s.write_minari(tmp_path / "log", storage, observed, jpeg=bool(jpeg))
    expected = [episode.observations for episode in minari.MinariDataset(path / "data")]
    s.edit_json(path / "data/metadata.json", jpeg_encoding=None)
    assert_same_tree(load_dataset(path).observations, joined(expected, slice(-1)))


@storages
def test_action_masks_come_from_infos(storage, tmp_path):
    actions = np.arange(9) % 3
    legal = np.arange(4) <= actions[:, None]
    infos = [{"action_mask": np.int8([*legal[rows], [0, 0, 0, 0]])} for rows in s.EPISODES]
    acted = (spaces.Discrete(4), [actions[rows] for rows in s.EPISODES])
    data = load_dataset(s.write_minari(tmp_path / "log", storage, acted=acted, infos=infos))
    assert_same_tree(data.legal_actions, legal)


@storages
def test_text_is_read(storage, tmp_path):
    space = spaces.Dict(mission=spaces.Text(5), position=spaces.Box(-200, 200, (2,)))
    values = [{"mission": ["go"] * len(x), "position": x} for x in s.WITH_FINALS]
    data = load_dataset(s.write_minari(tmp_path / "log", storage, (space, values)))
    assert_same_tree(data.observations["position"], s.OBSERVATIONS)
    assert as_strings(data.observations["mission"]).tolist() == ["go"] * data.steps


def test_old_files_keep_metadata_in_attributes_and_may_declare_no_spaces(tmp_path):
    space = spaces.Tuple([spaces.Box(-200, 200, (2,))])
    folder = s.write_minari(tmp_path / "old-v0", observed=(space, [(x,) for x in s.WITH_FINALS]))
    metadata = folder / "data/metadata.json"
    with h5py.File(folder / "data/main_data.hdf5", "a") as file:
        file.attrs["env_spec"] = json.loads(metadata.read_text())["env_spec"]
    metadata.unlink()
    data = load_dataset(folder)
    assert_same_tree(data.observations, (s.OBSERVATIONS,))
    assert (data.env_id, data.source) == ("Sample-v3", "old-v0")


def test_episodes_come_in_the_order_of_their_numbers(tmp_path):
    arrays = {}
    for i in range(12):
        episode = {
            "observations": [i, i + 0.5],
            "actions": [0.0],
            "rewards": [i],
            "terminations": [1],
        }
        arrays |= {f"episode_{i}/{name}": x for name, x in episode.items()}
    assert load_dataset(s.write_hdf5(tmp_path / "log", arrays)).returns.tolist() == list(range(12))


@storages
@pytest.mark.parametrize("container", [dict, tuple])
def test_masks_are_nested_as_the_actions_are(storage, container, tmp_path):
    def nested(*parts):
        return dict(zip("abcd", parts, strict=True)) if container is dict else parts

    choice, pair = np.arange(9) % 3, np.stack([np.arange(9) % 2] * 2, 1)
    legal = [np.int8(np.arange(n) <= x[:, None]) for n, x in ((3, choice), (2, pair[:, 0]))]
    switches = np.int8(np.where(np.arange(9)[:, None] < 4, 2, pair))
    parts = nested(
        spaces.Discrete(3), spaces.Box(-1, 1), spaces.MultiDiscrete([2, 2]), spaces.MultiBinary(2)
    )
    space = spaces.Dict(parts) if container is dict else spaces.Tuple(parts)
    actions = [nested(choice[x], s.ACTIONS[x], pair[x], np.int8(pair[x])) for x in s.EPISODES]
    infos = []
    for rows in (np.r_[x, 0] for x in s.EPISODES):
        masks = nested(legal[0][rows], rows, (legal[1][rows], legal[1][rows]), switches[rows])
        infos.append({"action_mask": masks})
    data = load_dataset(s.write_minari(tmp_path / "log", storage, None, (space, actions), infos))
    either = [switches[:, [i]] != [1, 0] for i in range(2)]
    assert_same_tree(data.legal_actions, np.hstack([legal[0], legal[1], legal[1], *either]) > 0)


def test_what_seqrl_wrote_opens_whole(tmp_path):
    observations = s.OBSERVATIONS.copy()
    observations[4] = -9999
    arrays = s.flat_without("next_observations", observations=observations, action_prob=s.REWARDS)
    data = load_dataset(s.write_npz(tmp_path / "log", arrays), sentinels="none")
    reading = Reading(options={"reward_next_row": True}, step=60, dated=True)
    save_dataset(data.replace(reading=reading), tmp_path / "out")
    again = load_dataset(tmp_path / "out", reward_next_row=True)
    assert (again.fingerprint, again.reading) == (data.fingerprint, reading)
    assert again.probabilities.tolist() == s.REWARDS.tolist()


@pytest.mark.skipif(sys.platform != "linux", reason="a limit on file size stands in for the disk")
@pytest.mark.parametrize("room", [100, 20_000, 600_000])
def test_a_write_that_fails_is_an_error_and_leaves_nothing(room, tmp_path):
    script = f"""
import resource, sys, numpy as np, seqrl, seqrl.data.saving
rows = np.ones((20_000, 8))
data = seqrl.Dataset.from_arrays(
    observations=rows, actions=rows, truncations=np.arange(len(rows)) % 50 == 49
)
resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))
try:
    seqrl.save_dataset(data, sys.argv[1])
except (OSError, seqrl.SeqrlError):
    sys.exit(2)
"""
    result = subprocess.run(
        [sys.executable, "-B", "-c", script, tmp_path / "out"], capture_output=True
    )
    assert (result.returncode, result.stderr, list(tmp_path.iterdir())) == (2, b"", [])
