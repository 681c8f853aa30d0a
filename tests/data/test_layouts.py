"""The same episodes as stacked arrays, as records of steps and as groups."""

import gzip
import pickle
from collections import deque

import format_samples as s
import gymnasium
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


NOW, THEN = (x[REAL] + 50 * np.nonzero(REAL)[0][:, None] for x in (WALKS[:, :30], WALKS[:, 1:]))
FLAT = {"obs": NOW, "actions": ACTIONS[REAL], "rewards": REWARDS[REAL]}
DONE, FELL = LAST[REAL], (LAST & (LENGTHS < 30)[:, None])[REAL]
LATE = np.append(False, DONE[:-1])
STEPS = np.nonzero(REAL)[1]
COLUMNS = (*FLAT.values(), THEN, DONE)
BY_EPISODE = list(zip(*(np.split(x, LENGTHS.cumsum()[:-1]) for x in COLUMNS), strict=True))


def assert_walks(data):
    assert data.lengths.tolist() == LENGTHS.tolist()
    assert_same_tree((data.observations, data.actions, data.rewards), tuple(FLAT.values()))


@pytest.mark.parametrize(
    "marks",
    [
        {"episode_starts": LENGTHS.cumsum() - LENGTHS + 1},
        {"dones": LATE, "next_obs": THEN},
        {"dones": LATE, "step": STEPS},
        {"dones": LATE, "episode": np.nonzero(REAL)[0]},
    ],
)
def test_ends_that_are_marked_a_row_late(marks, tmp_path):
    assert_walks(load_dataset(s.write_npz(tmp_path / "log", FLAT | marks)))


def test_late_flags_that_only_a_jump_shows_are_refused(tmp_path):
    with pytest.raises(SeqrlError, match="name them episode_starts"):
        load_dataset(s.write_npz(tmp_path / "log", FLAT | {"dones": LATE}))


def test_the_observation_after_a_reset_is_no_final_one(tmp_path):
    arrays = FLAT | {"dones": DONE, "next_obs": np.roll(NOW, -1, 0)}
    assert load_dataset(s.write_npz(tmp_path / "log", arrays)).final_observations is None


@writers
def test_the_unfilled_rows_of_a_buffer_are_left_out(write, tmp_path):
    arrays = FLAT | {"next_obs": THEN, "not_done": ~FELL}
    arrays = {name: np.concatenate([x, np.zeros_like(x[:9])]) for name, x in arrays.items()}
    assert_walks(load_dataset(write(tmp_path / "log", arrays)))


@pytest.mark.parametrize(
    "content",
    [
        COLUMNS,
        BY_EPISODE,
        list(map(list, COLUMNS)),
        [tuple(map(list, x)) for x in BY_EPISODE],
        [dict(zip(FLAT, map(tuple, x), strict=False)) for x in BY_EPISODE],
        [(*x, {"lives": 3}) for x in zip(*COLUMNS, strict=True)],
        [(o, a, None if x else n, r) for o, a, r, n, x in zip(*COLUMNS[:4], FELL, strict=True)],
    ],
)
def test_more_ways_to_keep_tuples(content, tmp_path):
    assert_walks(load_dataset(s.write_pickle(tmp_path / "log", content)))


def test_objects_from_numpy_save_and_gzip(tmp_path):
    np.save(tmp_path / "log.npy", FLAT | {"dones": DONE})
    (tmp_path / "log.gz").write_bytes(gzip.compress(pickle.dumps(BY_EPISODE)))
    assert_walks(load_dataset(tmp_path / "log.npy"))
    assert_walks(load_dataset(tmp_path / "log.gz"))
    np.save(tmp_path / "one.npy", NOW)
    with pytest.raises(SeqrlError, match="a single array"):
        load_dataset(tmp_path / "one.npy")


@pytest.mark.parametrize("write", [s.write_npz, s.write_hdf5])
def test_an_array_of_records(write, tmp_path):
    arrays = FLAT | {"done": DONE}
    dtype = [(name, x.dtype, x.shape[1:]) for name, x in arrays.items()]
    records = np.array(list(zip(*arrays.values(), strict=True)), dtype)
    assert_walks(load_dataset(write(tmp_path / "log", {"buffer": records})))


@pytest.mark.parametrize(
    ("filler", "mask", "front"),
    [(-1, None, False), (-999, None, False), (0, REAL, True), (7, ~REAL, False), (7, ~REAL, True)],
)
def test_other_padding_in_a_wrapped_stack(filler, mask, front, tmp_path):
    arrays = {k: np.full((5, 30, *x.shape[1:]), float(filler)) for k, x in FLAT.items()}
    for name, array in arrays.items():
        array[REAL[:, ::-1] if front else REAL] = FLAT[name]
    arrays |= {} if mask is None else {"valid": mask[:, ::-1] if front else mask}
    assert_walks(load_dataset(s.write_pickle(tmp_path / "log", {"train": arrays})))


def test_step_types_mark_final_observations(tmp_path):
    ends = LENGTHS.cumsum()
    arrays = {name: np.insert(x, ends, 0, 0) for name, x in FLAT.items()}
    arrays["step_type"] = np.insert(np.minimum(STEPS, 1), ends, 2)
    assert_walks(load_dataset(s.write_npz(tmp_path / "log", arrays)))


def test_parts_that_give_the_step_away_are_left_out(tmp_path):
    kept = {"pos": NOW, "next_waypoint": NOW.round(-2), "prev": {"actions": NOW[:, :2]}}
    leaks = {"next_pos": THEN, "reward": FLAT["rewards"], "policy": {"action": FLAT["actions"]}}
    content = FLAT | {"obs": kept | leaks, "dones": DONE}
    assert_same_tree(load_dataset(s.write_pickle(tmp_path / "log", content)).observations, kept)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize(
    ("name", "count"), [("Acrobot-v1", 3), ("CartPole-v1", 1), ("FrozenLake-v1", 3)]
)
def test_the_steps_of_gymnasiums_own_vectors(name, count, mode, tmp_path):
    options = {"vector_kwargs": {"autoreset_mode": mode}, "max_episode_steps": 15}
    envs, steps = gymnasium.make_vec(name, count, "sync", **options), []
    envs.action_space.seed(0)
    now = envs.reset(seed=0)[0]
    for _ in range(70):
        then, *outcome, _ = envs.step(action := envs.action_space.sample())
        steps.append((now, action, then, *outcome))
        now = then
    names = ("obs", "action", "next_obs", "reward", "terminated", "truncated")
    arrays = dict(zip(names, map(np.array, zip(*steps, strict=True)), strict=True))
    resets = (arrays["terminated"] | arrays["truncated"])[:-1].sum() * (mode == "NextStep")
    assert load_dataset(s.write_npz(tmp_path / "log", arrays)).steps == 70 * count - resets


def test_rewards_of_zero_are_no_numbered_states(tmp_path):
    episodes = [[(0, 1, 0.0)] * 4 + [(1, 0, 0.0)], [(0, 1, 0.0), (4, 0, 1.0)]]
    assert load_dataset(s.write_pickle(tmp_path / "log", episodes)).returns.tolist() == [0, 1]


def test_a_row_without_an_action_after_each_flag_is_the_final_observation(tmp_path):
    fillers = {"obs": THEN[DONE], "actions": np.nan, "rewards": 0, "dones": False}
    arrays = FLAT | {"dones": DONE}
    arrays = {k: np.insert(x, LENGTHS.cumsum(), fillers[k], 0) for k, x in arrays.items()}
    assert_walks(data := load_dataset(s.write_npz(tmp_path / "log", arrays)))
    assert_same_tree(data.final_observations, THEN[DONE])


@pytest.mark.parametrize(
    "marks",
    [
        {"time_limit_reached": DONE & ~FELL},
        {"done_mask": ~DONE},
        {"done_mask": DONE},
        {"episode_end_indices": np.flatnonzero(DONE)},
        {"path_lengths": LENGTHS},
        {"traj_idx": np.nonzero(REAL)[0]},
        {"episode_step": STEPS},
        {"obs2": THEN},
        {"obs_": THEN},
        {"obs2": -NOW, "d": STEPS % 2, "a": NOW, "start_index": STEPS, "timeouts": DONE & ~FELL},
    ],
)
def test_casual_names_mark_the_time_limits(marks, tmp_path):
    data = load_dataset(s.write_npz(tmp_path / "log", FLAT | {"terminals": FELL} | marks))
    assert_walks(data)
    assert data.terminated.tolist() == (LENGTHS < 30).tolist()


@pytest.mark.parametrize("names", ["s a r s2 d", "obs_buf act_buf rew_buf obs2_buf done_buf"])
def test_the_terse_names_of_a_buffer(names, tmp_path):
    arrays = dict(zip(names.split(), COLUMNS, strict=True))
    assert_walks(load_dataset(s.write_npz(tmp_path / "log", arrays)))
