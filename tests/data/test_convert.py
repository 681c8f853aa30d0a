import format_samples as s
import minari
import numpy as np
import pandas as pd
import pytest
from format_samples import assert_same_tree
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from seqrl import Dataset, SeqrlError, load_dataset, save_dataset
from seqrl.data import saving
from seqrl.data.leaves import Leaf
from seqrl.data.spaces import Space
from seqrl.data.trees import nest, walk

shapes = st.sampled_from([(), (1,), (3,), (2, 2)])
leaves = st.one_of(
    st.builds(spaces.Box, st.sampled_from([-np.inf, -2.0]), st.just(3.0), shapes),
    st.builds(spaces.Box, st.just(-5), st.just(5), shapes, st.sampled_from([np.float64, np.int16])),
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-2, 2)),
    st.builds(spaces.MultiDiscrete, st.sampled_from([[2, 3], [[2, 3], [4, 1]]])),
    st.builds(spaces.MultiBinary, st.sampled_from([1, 3, [2, 2]])),
)
images = st.sampled_from([(8, 8), (32, 32, 3)]).map(lambda x: spaces.Box(0, 255, x, np.uint8))


def nested(parts):
    def branches(inner):
        named = st.dictionaries(st.text("ab/.% é", max_size=3), inner, min_size=1, max_size=3)
        return named.map(spaces.Dict) | st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)

    return st.recursive(parts, branches, max_leaves=4)


def sample(space, rows):
    space.seed(rows)
    steps = [dict(walk(space.sample())) for _ in range(rows)]
    return nest({path: np.stack([x[path] for x in steps]) for path in steps[0]})


@st.composite
def datasets(draw):
    observation_space, action_space = draw(nested(leaves | images)), draw(nested(leaves))
    ends = np.cumsum(draw(st.lists(st.integers(1, 4), min_size=1, max_size=3)))
    steps, maybe = int(ends[-1]), lambda value: value if draw(st.booleans()) else None
    last = np.isin(np.arange(steps), ends - 1)
    return Dataset.from_arrays(
        observations=sample(observation_space, steps),
        actions=sample(action_space, steps),
        rewards=maybe(np.linspace(-1, 0.1, steps)),
        terminations=last & [draw(st.booleans()) for _ in range(steps)],
        truncations=last,
        final_observations=maybe(sample(observation_space, len(ends))),
        observation_space=maybe(observation_space),
        action_space=action_space,
        horizon=maybe(7),
        continuing=draw(st.booleans()),
    ).replace(env_id=maybe("Sample-v1"), d4rl_rewards=draw(st.booleans()))


def assert_same_data(found, expected):
    for field in ("observations", "actions", "rewards", "final_observations", "legal_actions"):
        assert_same_tree(getattr(found, field), getattr(expected, field))
    for field in ("fingerprint", "env_id", "d4rl_rewards"):
        assert getattr(found, field) == getattr(expected, field)


@given(data=datasets())
def test_minari_round_trip_is_lossless_and_minari_reads_it(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("converted") / "my log"
    save_dataset(data, path)
    assert_same_data(load_dataset(path), data)
    theirs = minari.MinariDataset(path / "data")
    assert (theirs.total_steps, theirs.spec.dataset_id) == (data.steps, "my_log-v0")
    last, rows = theirs[data.episodes - 1], slice(data.starts[-1], None)
    assert last.terminations[-1] == data.terminated[-1] != last.truncations[-1]
    for tree, space, arrays, end in (
        (last.observations, theirs.observation_space, data.observation_arrays, -1),
        (last.actions, theirs.action_space, data.action_arrays, None),
    ):
        found = Space.from_gymnasium(space).split(tree, "stored")
        assert_same_tree(tuple(x[:end] for x in found), tuple(x[rows] for x in arrays))


def test_names_labels_and_masks_survive(tmp_path):
    observed = Leaf.of("box", (2,), "float32", -np.inf, np.inf, names=["flow m³/h", "level"])
    acted = Leaf.of("discrete", (), "int64", 0, 2, names=["mode"], labels=["off", "low", "high"])
    actions = np.arange(9) % 3
    data = Dataset.from_arrays(
        observations=s.OBSERVATIONS,
        actions=actions,
        legal_actions=np.arange(3) <= actions[:, None],
        terminations=s.TERMINALS,
        observation_space=Space(leaves=[observed]),
        action_space=Space(leaves=[acted]),
    )
    save_dataset(data, tmp_path / "log")
    assert_same_data(load_dataset(tmp_path / "log"), data)


@pytest.mark.parametrize("name", ["out-v1", "out.parquet"])
def test_convert_overwrites_only_when_asked(name, tmp_path, cli):
    out, source = tmp_path / "new" / name, s.write_hdf5(tmp_path / "log")
    assert cli.json("convert", source, out) == {"out": str(out), "steps": 9, "episodes": 3}
    s.write_hdf5(source, s.flat_without(rewards=-s.REWARDS))
    assert "--overwrite" in cli.refusal("convert", source, out)
    assert load_dataset(out).returns.tolist() == [4.5, 8, 28]
    cli.text("convert", source, out, "--overwrite")
    data = load_dataset(out)
    assert (data.returns.tolist(), data.terminated.tolist()) == ([-4.5, -8, -28], s.TERMINATED)
    np.testing.assert_array_equal(data.observations, s.OBSERVATIONS)
    assert list(out.parent.iterdir()) == [out]


def test_a_folder_of_other_things_is_never_replaced(tmp_path):
    (other := tmp_path / "other/data").mkdir(parents=True)
    (other / "metadata.json").write_text("{}")
    with pytest.raises(SeqrlError, match="not a Minari dataset"):
        save_dataset(load_dataset(s.write_hdf5(tmp_path / "log")), other.parent, overwrite=True)
    assert (other / "metadata.json").read_text() == "{}"


@pytest.mark.parametrize("name", ["log.parquet", "log.csv", "log"])
def test_a_dataset_never_replaces_its_own_source(tmp_path, name, cli):
    data = Dataset.from_arrays(observations=np.eye(2), actions=[0.5, 1.5], terminations=[0, 1])
    save_dataset(data, path := tmp_path / name)
    (link := tmp_path / f"link-{name}").symlink_to(path)
    for source, out in ((path, path), (link, path), (path, link)):
        assert "which this command reads" in cli.refusal("convert", source, out, "--overwrite")
    if path.is_file():
        with pytest.raises(SeqrlError, match="which this command reads"):
            save_dataset(load_dataset(tmp_path / "log.*"), path, overwrite=True)
    assert load_dataset(path).actions.tolist() == [[0.5], [1.5]]


@pytest.mark.parametrize(("name", "separator"), [("out.csv", ","), ("out.TSV", "\t")])
def test_the_suffix_says_what_is_written(tmp_path, name, separator):
    values = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    data = Dataset.from_arrays(
        observations=values[:, :2],
        actions=values[:, 2],
        rewards=values[:, 3],
        terminations=[0, 1, 0, 0, 0],
    )
    save_dataset(data, tmp_path / name)
    assert pd.read_csv(tmp_path / name, sep=separator)["step"].tolist() == [0, 1, 0, 1, 2]
    copy = load_dataset(tmp_path / name)
    for field in ("observations", "actions", "rewards", "ends", "terminated"):
        np.testing.assert_array_equal(getattr(copy, field), getattr(data, field))
    for other in ("out.npz", "out.h5", "out.csv.gz", "out.xlsx"):
        with pytest.raises(SeqrlError, match="does not write"):
            save_dataset(data, tmp_path / other)
    assert [x.name for x in tmp_path.iterdir()] == [name]


def test_a_label_that_a_spreadsheet_would_run_is_not_written_as_csv(tmp_path):
    data = load_dataset(pd.DataFrame({"episode": 0, "obs": ["=A1", "b"], "action": 0.5}))
    with pytest.raises(SeqrlError, match="'=A1' for a formula"):
        save_dataset(data, tmp_path / "out.csv")


def test_a_failed_write_leaves_the_old_dataset(tmp_path, monkeypatch):
    def fill_the_disk(data, folder, name):
        (folder / "main_data.hdf5").write_bytes(b"half")
        raise OSError("No space left on device")

    path = s.write_minari(tmp_path / "log")
    data = load_dataset(path).replace(paths=())
    monkeypatch.setattr(saving, "write_minari", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        save_dataset(data, path, overwrite=True)
    assert_same_data(load_dataset(path), data)
    assert list(tmp_path.iterdir()) == [path]
