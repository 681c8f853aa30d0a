"""The same episodes as stacked arrays, as records of steps and as groups."""

import pickle
from collections import deque

import format_samples as s
import h5py
import numpy as np
import pytest
from format_samples import assert_same_tree

from seqrl import SeqrlError, load_dataset
from seqrl.data.formats.unpickling import unpickled

RANDOM = np.random.default_rng(0)
WALKS = RANDOM.normal(size=(5, 31, 3)).cumsum(1)
NOISE = RANDOM.normal(size=(5, 31, 3))
ACTIONS, REWARDS = RANDOM.normal(size=(5, 30, 2)), RANDOM.normal(size=(5, 30))
LENGTHS = np.array([30, 12, 29, 7, 30])
REAL = np.arange(30) < LENGTHS[:, None]
LAST = np.arange(30) == LENGTHS[:, None] - 1
FLAGS = np.arange(30) == np.array([4, 11, 20, 6, 15])[:, None]
ENDED = s.TERMINALS | s.TIMEOUTS
writers = pytest.mark.parametrize("write", [s.write_npz, s.write_hdf5, s.write_pickle])


def assert_sample(data):
    assert_same_tree((data.observations, data.actions), (s.OBSERVATIONS, s.ACTIONS))
    assert data.rewards.tolist() == s.REWARDS.tolist()
    assert (data.ends.tolist(), data.terminated.tolist()) == (s.ENDS, s.TERMINATED)


@writers
@pytest.mark.parametrize("width", [30, 31])
def test_stacked_episodes_with_a_flag_each(write, width, tmp_path):
    arrays = {"obs": NOISE[:, :width], "acs": ACTIONS, "rews": REWARDS, "terminated": LENGTHS < 30}
    data = load_dataset(write(tmp_path / "log", arrays))
    assert_same_tree((data.observations, data.rewards), (np.vstack(NOISE[:, :30]), REWARDS.ravel()))
    assert_same_tree(data.final_observations, NOISE[:, 30] if width == 31 else None)
    assert data.terminated.tolist() == (LENGTHS < 30).tolist()


@writers
@pytest.mark.parametrize(
    ("marks", "filler"),
    [
        ({}, 0),
        ({}, np.nan),
        ({"lengths": LENGTHS}, None),
        ({"mask": REAL}, None),
        ({"valid": REAL}, None),
        ({"mask": REAL, "dones": LAST}, 0),
        ({"masks": REAL & ~LAST}, 0),
        ({"dones": LAST}, -1),
        ({"dones": LAST | ~REAL}, None),
    ],
)
def test_padding_is_left_out(write, marks, filler, tmp_path):
    arrays = {"obs": NOISE[:, :30].copy(), "actions": ACTIONS.copy(), "rewards": REWARDS.copy()}
    for array in arrays.values() if filler is not None else ():
        array[~REAL] = filler
    data = load_dataset(write(tmp_path / "log", arrays | marks))
    assert data.lengths.tolist() == LENGTHS.tolist()
    assert_same_tree((data.observations, data.actions), (NOISE[:, :30][REAL], ACTIONS[REAL]))


@pytest.mark.parametrize("records", [False, True])
def test_a_vector_environment_is_read_along_its_time_axis(records, tmp_path):
    arrays = {"obs": WALKS[:, :30] + 50 * ~REAL[..., None], "actions": ACTIONS, "dones": LAST}
    arrays = {name: x.swapaxes(0, 1) for name, x in (arrays | {"rewards": REWARDS}).items()}
    content = [{name: x[t] for name, x in arrays.items()} for t in range(30)] if records else arrays
    data = load_dataset(s.write_pickle(tmp_path / "log", content))
    assert data.lengths.tolist() == [30, 12, 18, 29, 1, 7, 23, 30]
    assert_same_tree(data.rewards, REWARDS.ravel())


def test_a_vector_environment_whose_flags_come_late_is_refused(tmp_path):
    observations = WALKS[:, :30] + 50 * FLAGS.cumsum(1)[..., None]
    arrays = {"obs": observations, "actions": ACTIONS, "dones": FLAGS}
    arrays = {name: x.swapaxes(0, 1) for name, x in arrays.items()}
    with pytest.raises(SeqrlError, match="name them episode_starts"):
        load_dataset(s.write_npz(tmp_path / "log", arrays))
    arrays["episode_starts"] = arrays.pop("dones")
    assert load_dataset(s.write_npz(tmp_path / "log", arrays)).lengths[:2].tolist() == [4, 26]


@pytest.mark.parametrize("axes", [(0, 0), (0, 1)])
def test_the_step_that_resets_a_vector_environment_is_left_out(axes, tmp_path):
    resets = np.roll(FLAGS, 1, 1)
    observations = WALKS[:, :30] + 50 * np.roll(FLAGS, 2, 1).cumsum(1)[..., None]
    arrays = {"obs": observations, "actions": ACTIONS, "rewards": REWARDS * ~resets, "dones": FLAGS}
    data = load_dataset(
        s.write_npz(tmp_path / "log", {k: x.swapaxes(*axes) for k, x in arrays.items()})
    )
    assert_same_tree((data.observations, data.rewards), (observations[~resets], REWARDS[~resets]))
    assert data.lengths[:4].tolist() == [5, 24, 12, 17]


def test_numbered_states_may_be_padded_with_zeros(tmp_path):
    states = (np.arange(30) % 4) * REAL
    arrays = {"obs": states, "actions": 1 * REAL, "rewards": 0.0 * REAL, "dones": 0 * REAL}
    arrays = {name: x[[0, 1, 3]] for name, x in arrays.items()}
    assert load_dataset(s.write_npz(tmp_path / "log", arrays)).lengths.tolist() == [30, 12, 7]


def test_an_unclear_time_axis_is_refused_until_lengths_are_given(tmp_path):
    arrays = {"obs": NOISE[:, :30], "actions": ACTIONS, "dones": LAST}
    with pytest.raises(SeqrlError, match="add episode_lengths"):
        load_dataset(s.write_npz(tmp_path / "log", arrays))
    data = load_dataset(s.write_npz(tmp_path / "log", arrays | {"episode_lengths": [30] * 5}))
    assert data.lengths.tolist() == [30, 12, 18, 29, 1, 7, 23, 30]


@pytest.mark.parametrize("values", [WALKS, NOISE])
@pytest.mark.parametrize("marks", [{"rewards": REWARDS[0], "mask": REAL.T}, {}])
def test_a_flat_log_of_matrices_stays_flat(values, marks, tmp_path):
    arrays = {"obs": values[:, :30].swapaxes(0, 1), "actions": REWARDS.T, "dones": LAST[1]}
    data = load_dataset(s.write_npz(tmp_path / "log", arrays | marks))
    assert (data.observations.shape, data.lengths.tolist()) == ((30, 5, 3), [12, 18])


def test_an_archive_with_a_dict_for_each_step(tmp_path):
    seen = np.array([[{"position": x, "goal": -x} for x in episode] for episode in NOISE])
    data = load_dataset(s.write_npz(tmp_path / "log", {"obs": seen, "acs": ACTIONS}))
    flat = np.vstack(NOISE[:, :30])
    assert_same_tree(data.observations, {"position": flat, "goal": -flat})


def step_dicts():
    steps = []
    for t in range(9):
        info = {"TimeLimit.truncated": True, "note": b"limit"} if s.TIMEOUTS[t] else {}
        step = {"state": s.OBSERVATIONS[t], "action": s.ACTIONS[t], "reward": float(s.REWARDS[t])}
        steps.append(step | {"done": bool(ENDED[t]), "info": info})
    return steps


def tuples(*columns):
    return list(zip(s.OBSERVATIONS, s.ACTIONS, *columns, strict=True))


def with_final_records():
    pairs = zip(s.EPISODES, s.FINALS, strict=True)
    return [[*step_dicts()[rows], {"state": final, "action": None}] for rows, final in pairs]


CONTENTS = {
    "dicts": step_dicts,
    "deque": lambda: deque(step_dicts(), 100),
    "lists of dicts": lambda: [step_dicts()[rows] for rows in s.EPISODES],
    "final records": lambda: [step for episode in with_final_records() for step in episode],
    "lists with final records": with_final_records,
    "batches of one": lambda: [
        x | {name: np.array([x[name]]) for name in ("state", "action", "reward", "done")}
        for x in step_dicts()
    ],
    "tuples": lambda: tuples(s.REWARDS, s.NEXT_OBSERVATIONS, s.TERMINALS),
    "tuples in another order": lambda: tuples(s.NEXT_OBSERVATIONS, s.TERMINALS * 1.0, s.REWARDS),
    "tuples with a mask": lambda: tuples(s.REWARDS, s.NEXT_OBSERVATIONS, 1.0 - s.TERMINALS),
    "lists of tuples": lambda: [tuples(s.REWARDS, s.TERMINALS, s.TIMEOUTS)[x] for x in s.EPISODES],
    "wrapped": lambda: {"name": "run", "trajectories": s.episode_dicts()},
    "numbered": lambda: dict(zip((2, 9, 10), s.episode_dicts(), strict=True)),
    "ragged": lambda: {name: [x[rows] for rows in s.EPISODES] for name, x in s.FLAT.items()},
    "several in one": lambda: [{k: x[rows] for k, x in s.FLAT.items()} for rows in np.s_[:5, 5:]],
}


@pytest.mark.parametrize("name", CONTENTS)
def test_pickled_records(name, tmp_path):
    assert_sample(load_dataset(s.write_pickle(tmp_path / "log", CONTENTS[name]())))


def test_unclear_tuples_are_refused(tmp_path):
    with pytest.raises(SeqrlError, match="cannot be told apart"):
        load_dataset(s.write_pickle(tmp_path / "log", tuples(s.REWARDS, -s.ROWS, ENDED)))


@pytest.mark.parametrize("prefix", ["episode_", "runs/traj"])
def test_hdf5_with_a_group_for_each_episode(prefix, tmp_path):
    with h5py.File(tmp_path / "log", "w") as file:
        for i, number in enumerate((0, 9, 10)):
            group, rows = file.create_group(f"{prefix}{number}"), s.EPISODES[i]
            group.update(obs=s.WITH_FINALS[i], act=s.ACTIONS[rows], rew=s.REWARDS[rows])
            group.attrs["terminated"] = s.TERMINATED[i]
    data = load_dataset(tmp_path / "log")
    assert_sample(data)
    assert_same_tree(data.final_observations, s.FINALS)


def test_an_array_is_unpickled_from_bytes():
    assert_same_tree(unpickled(pickle.dumps(s.OBSERVATIONS, 5)), s.OBSERVATIONS)
