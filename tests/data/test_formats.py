import pickle
import subprocess
import sys
from collections import OrderedDict, defaultdict

import format_samples as s
import h5py
import numpy as np
import pytest
from format_samples import assert_same_tree

from seqrl import SeqrlError, load_dataset
from seqrl.data.formats import hdf5, npz
from seqrl.data.text import as_strings


def assert_sample(data, terminated=s.TERMINATED):
    assert_same_tree(data.observations, s.OBSERVATIONS)
    assert_same_tree(data.actions, s.ACTIONS)
    assert (data.ends.tolist(), data.terminated.tolist()) == (s.ENDS, terminated)


@pytest.mark.parametrize("name", s.WRITERS)
def test_every_format_gives_the_same_steps_whatever_the_file_is_called(name, tmp_path):
    path = s.WRITERS[name](tmp_path / "log.csv")
    data = load_dataset(path)
    assert_sample(data)
    assert_same_tree(data.rewards, s.REWARDS)
    has_finals = not name.startswith(("d3rlpy-2", "lerobot"))
    assert_same_tree(data.final_observations, s.FINALS if has_finals else None)
    assert data.source == ("tests/sample-v0" if name.startswith("minari") else "log.csv")
    assert not data.continuing and load_dataset(path, continuing=True).continuing


def test_inspecting_any_format_imports_no_torch_simulator_or_minari(tmp_path):
    paths = [str(write(tmp_path / name)) for name, write in s.WRITERS.items()]
    script = (
        "import sys; from seqrl.cli import main\n"
        "assert not any(main(['inspect', path]) for path in sys.argv[1:])\n"
        "assert not {'torch', 'gymnasium', 'mujoco', 'minari'} & set(sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_table_options_are_refused_for_other_formats(tmp_path):
    with pytest.raises(SeqrlError, match="not a table, so reward_column"):
        load_dataset(s.write_hdf5(tmp_path / "log"), reward_column="r")


def test_synonyms_column_shapes_and_float_flags(tmp_path):
    arrays = {"state": s.OBSERVATIONS, "act": s.ACTIONS, "reward": s.REWARDS[:, None]}
    flags = {"dones": (s.TERMINALS | s.TIMEOUTS)[:, None] * 1.0, "truncated": s.TIMEOUTS}
    assert_sample(load_dataset(s.write_hdf5(tmp_path / "log", arrays | flags)))


def test_a_log_without_flags_or_rewards_loads_only_as_continuing(tmp_path):
    path = s.write_npz(tmp_path / "log", {"obs": s.OBSERVATIONS, "actions": s.ACTIONS})
    with pytest.raises(SeqrlError, match="--continuing"):
        load_dataset(path)
    data = load_dataset(path, continuing=True)
    assert (data.ends.tolist(), data.rewards) == ([9], None)


def test_rows_after_the_last_flag_are_kept(tmp_path):
    data = load_dataset(s.write_hdf5(tmp_path / "log", s.flat_without(terminals=s.ROWS == 2)))
    assert_sample(data, [True, False, False])
    assert "last 4 rows" in data.notes[0]


def test_without_timeouts_episodes_end_at_breaks_in_the_observations(tmp_path):
    data = load_dataset(s.write_hdf5(tmp_path / "log", s.flat_without("timeouts")))
    assert_sample(data)
    assert_same_tree(data.final_observations, s.FINALS)


def test_shuffled_transitions_are_refused(tmp_path):
    arrays = {name: x[::-1] for name, x in s.flat_without("timeouts").items()}
    with pytest.raises(SeqrlError, match="shuffled"):
        load_dataset(s.write_hdf5(tmp_path / "log", arrays))


def task_arrays(observations, actions, steps=9):
    arrays = {
        "observations": np.zeros((steps, observations)),
        "actions": np.zeros((steps, actions)),
    }
    return arrays | {"rewards": np.arange(steps) + 0.5}


def test_without_timeouts_a_known_task_is_cut_at_its_time_limit(tmp_path):
    arrays = task_arrays(11, 3, 2600) | {"terminals": np.arange(2600) == 1299}
    data = load_dataset(s.write_hdf5(tmp_path / "hopper_medium-v2.hdf5", arrays))
    assert data.lengths.tolist() == [1000, 300, 1000, 300]
    assert data.terminated.tolist() == [False, True, False, False]
    assert (data.horizon, data.env_id, data.d4rl_rewards) == (1000, "Hopper-v4", False)


def test_only_d4rls_own_adroit_files_have_d4rl_rewards(tmp_path):
    arrays = task_arrays(45, 24) | {"terminals": s.TERMINALS, "timeouts": s.TIMEOUTS}
    data = load_dataset(s.write_hdf5(tmp_path / "log", arrays | {"infos/qpos": s.OBSERVATIONS}))
    assert (data.d4rl_rewards, data.horizon, data.env_id) == (True, 100, "AdroitHandPen-v1")
    assert not load_dataset(s.write_hdf5(tmp_path / "pen-expert.hdf5", arrays)).d4rl_rewards


def test_antmaze_splits_on_timeouts_alone(tmp_path):
    flags = {"terminals": np.isin(s.ROWS, [1, 2, 3, 7]), "timeouts": np.isin(s.ROWS, [4, 8])}
    arrays = task_arrays(29, 8) | flags | {"infos/goal": s.OBSERVATIONS}
    data = load_dataset(s.write_hdf5(tmp_path / "log", arrays))
    assert (data.ends.tolist(), data.terminated.tolist()) == ([5, 9], [False, False])


def test_maze2d_rewards_move_to_the_action_that_earned_them(tmp_path):
    flags = {"terminals": np.zeros(9), "timeouts": s.TIMEOUTS, "infos/goal": s.OBSERVATIONS}
    data = load_dataset(s.write_hdf5(tmp_path / "log", task_arrays(4, 2) | flags))
    assert data.rewards.tolist() == [*s.REWARDS[1:], 8.5]
    assert (data.ends.tolist(), data.terminated.tolist()) == ([5, 9], [False, False])


def test_large_arrays_are_read_in_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(hdf5, "CHUNKS_AT_ONCE", 4)
    monkeypatch.setattr(npz, "BLOCK_BYTES", 16)
    with h5py.File(s.write_hdf5(tmp_path / "a", s.flat_without("observations")), "a") as file:
        file.create_dataset("observations", data=s.OBSERVATIONS, chunks=(1, 1), dtype=">f4")
    assert_sample(load_dataset(tmp_path / "a"))
    by_column = s.flat_without(observations=np.asfortranarray(s.OBSERVATIONS, ">f4"))
    assert_sample(load_dataset(s.write_npz(tmp_path / "b", by_column)))


def test_d3rlpy_tuples_and_discrete_actions():
    data = load_dataset(s.FIXTURES / "d3rlpy_tuple.h5")
    assert_same_tree(data.observations, (s.OBSERVATIONS, s.ROWS[:, None]))
    assert (data.actions.tolist(), data.action_space.categories) == ([0, 1, 2] * 3, [3])


def test_stable_baselines_marks_first_rows(tmp_path):
    starts = np.isin(s.ROWS, [0, 3, 5])
    arrays = {"obs": s.OBSERVATIONS, "actions": s.ACTIONS, "episode_starts": starts}
    data = load_dataset(s.write_npz(tmp_path / "log", arrays | {"episode_returns": np.ones(3)}))
    assert_sample(data, [True, True, False])
    assert_sample(load_dataset(tmp_path / "log", short_episodes="truncated"), [False] * 3)


def test_imitation_has_a_final_observation_and_infos_that_are_never_unpickled(tmp_path):
    arrays = {"obs": np.vstack(s.WITH_FINALS), "acts": s.ACTIONS, "rews": s.REWARDS}
    arrays |= {"indices": [3, 5], "terminal": s.TERMINATED, "infos": np.array([{}] * 9)}
    data = load_dataset(s.write_npz(tmp_path / "log", arrays))
    assert_sample(data)
    assert_same_tree((data.rewards, data.final_observations), (s.REWARDS, s.FINALS))


def test_ogbench_rows_are_one_more_than_steps(tmp_path):
    arrays = {
        "observations": np.vstack(s.WITH_FINALS),
        "actions": np.insert(s.ACTIONS, s.ENDS, 9, axis=0),
        "terminals": np.isin(np.arange(12), [3, 6, 11]),
    }
    data = load_dataset(s.write_npz(tmp_path / "log", arrays))
    assert_sample(data, [False] * 3)
    assert_same_tree((data.rewards, data.final_observations), (None, s.FINALS))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pickles_of_arrays_lists_and_scalars(protocol, tmp_path):
    first, second, third = s.episode_dicts()
    first["rewards"] = [0, 1, 2]
    second = OrderedDict(second, rewards=list(second["rewards"]), infos=np.array([{}, {}]))
    third = defaultdict(list, third, observations=np.asfortranarray(third["observations"], ">f4"))
    empty = {"observations": np.zeros(0), "actions": []}
    data = load_dataset(s.write_pickle(tmp_path / "log", [first, empty, second, third], protocol))
    assert_sample(data)
    assert data.rewards.tolist() == [0, 1, 2, *s.REWARDS[3:]]


def test_a_pickled_dict_of_flat_arrays(tmp_path):
    assert_sample(load_dataset(s.write_pickle(tmp_path / "log", s.FLAT)))


def test_a_pickle_runs_no_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    (tmp_path / "log").write_bytes(pickle.dumps([{**s.episode_dicts()[0], "infos": Touch()}]))
    with pytest.raises(SeqrlError, match=r"would run _?io.open"):
        load_dataset(tmp_path / "log")
    assert not (tmp_path / "touched").exists()


def test_isaac_lab_has_success_and_no_rewards(tmp_path):
    images = np.arange(9 * 8 * 8 * 3).reshape(9, 8, 8, 3).astype(np.uint8)
    with h5py.File(tmp_path / "log", "w") as file:
        for i, rows in enumerate(s.EPISODES):
            demo = file.create_group(f"data/demo_{i}")
            demo.update({"obs/camera": images[rows], "obs/joints": s.OBSERVATIONS[rows]})
            demo.update({"actions": s.ACTIONS[rows], "states/robot/pose": s.ROWS[rows]})
            demo.attrs["success"] = s.TERMINATED[i]
    data = load_dataset(tmp_path / "log")
    assert_same_tree(data.observations, {"camera": images, "joints": s.OBSERVATIONS})
    assert (data.rewards, data.terminated.tolist()) == (None, s.TERMINATED)


def test_robomimic_states_are_not_taken_for_observations(tmp_path):
    with h5py.File(s.write_robomimic(tmp_path / "log"), "a") as file:
        del file["data/demo_1/obs"]
    with pytest.raises(SeqrlError, match="dataset_states_to_obs"):
        load_dataset(tmp_path / "log")


def test_lerobot_names_its_columns_and_the_video_left_out(tmp_path):
    data = load_dataset(s.write_lerobot(tmp_path / "log") / "meta/info.json")
    assert data.observation_space.names("observation") == ["shoulder", "elbow"]
    assert data.notes == ("Video and images are left out: observation.images.top.",)


def test_lerobot_with_several_states_and_no_rewards(tmp_path):
    extra, without = {"observation.effort": s.ACTIONS}, ("next.reward", "next.done", "next.success")
    data = load_dataset(s.write_lerobot(tmp_path / "log", 2, extra, without))
    assert_same_tree(data.observations, {"state": s.OBSERVATIONS, "effort": s.ACTIONS})
    assert data.rewards is None


@pytest.mark.parametrize(
    ("states", "actions", "keys"),
    [
        (["joint_position", "gripper_position"], "actions", ["joint_position", "gripper_position"]),
        (["states.arm", "states.hand"], "actions.joint.position", ["arm", "hand"]),
    ],
)
def test_lerobot_takes_the_names_of_published_sets(states, actions, keys, tmp_path):
    extra = dict.fromkeys(states, s.OBSERVATIONS) | {actions: s.ACTIONS, "timestamp": s.ROWS}
    extra |= {"actions.is_pad": s.TIMEOUTS, "action_prob": s.ROWS * 0 + 0.5}
    data = load_dataset(
        s.write_lerobot(tmp_path / "log", 2, extra, ("observation.state", "action"))
    )
    assert_same_tree(
        (data.observations, data.actions), (dict.fromkeys(keys, s.OBSERVATIONS), s.ACTIONS)
    )
    assert data.probabilities.tolist() == [0.5] * 9


@pytest.mark.parametrize("version", [2, 3])
def test_lerobot_tasks_are_observed_if_they_differ(version, tmp_path):
    def loaded(name, numbers):
        extra, tasks = {"task_index": np.repeat(numbers, [3, 2, 4])}, ["öffne die Tür", "wave"]
        return load_dataset(s.write_lerobot(tmp_path / name, version, extra, tasks=tasks))

    data = loaded("several", [1, 0, 1])
    assert as_strings(data.observations["task"])[data.starts].tolist() == [
        "wave",
        "öffne die Tür",
        "wave",
    ]
    assert_same_tree(data.observations["state"], s.OBSERVATIONS)
    assert data.observation_space.names("observation") == ["shoulder", "elbow"]
    assert_sample(loaded("one", [1, 1, 1]))


@pytest.mark.parametrize(("step", "categories"), [(1, [3]), (0.5, [0])])
def test_d3rlpy_floats_are_discrete_if_all_are_whole(step, categories, tmp_path):
    with h5py.File(s.WRITERS["d3rlpy-2"](tmp_path / "log"), "a") as file:
        for i, rows in enumerate(s.EPISODES):
            file[f"actions_{i}"][:, 0] = s.ROWS[rows] % 3 * step
    data = load_dataset(tmp_path / "log")
    assert data.action_space.categories == categories
    assert data.actions.ravel().tolist() == (s.ROWS % 3 * step).tolist()


def test_what_comes_from_the_action_is_no_observation(tmp_path):
    with h5py.File(tmp_path / "log", "w") as file:
        for i, rows in enumerate(s.EPISODES):
            seen = {"joints": s.OBSERVATIONS, "next_state": s.NEXT_OBSERVATIONS}
            seen |= {"datagen_info/target_eef_pose/arm": 2 * s.ACTIONS, "actions": s.ACTIONS}
            file.update({f"data/demo_{i}/obs/{name}": x[rows] for name, x in seen.items()})
            file[f"data/demo_{i}/actions"] = s.ACTIONS[rows]
    assert_same_tree(load_dataset(tmp_path / "log").observations, {"joints": s.OBSERVATIONS})


@pytest.mark.parametrize("name", ["action_prob", "infos/action_log_probs", "action_probs"])
def test_logged_probabilities_are_kept(name, tmp_path):
    actions, taken = np.arange(9) % 2, np.linspace(0.1, 0.9, 9)
    logged = {
        "action_prob": taken,
        "infos/action_log_probs": np.log(taken),
        "action_probs": np.where(actions[:, None] == [0, 1], taken[:, None], 1 - taken[:, None]),
    }
    arrays = s.flat_without(actions=actions) | {name: logged[name]}
    np.testing.assert_allclose(
        load_dataset(s.write_hdf5(tmp_path / "a", arrays)).probabilities, taken
    )
    data = load_dataset(s.write_hdf5(tmp_path / "b", arrays | {name: -logged[name]}))
    assert data.probabilities is None and "probabilities are left out" in data.notes[0]


@pytest.mark.parametrize("name", s.WRITERS)
def test_options_work_in_every_format(name, tmp_path):
    path = s.WRITERS[name](tmp_path / "log")
    late = load_dataset(path, reward_next_row=True)
    assert (late.lengths.tolist(), late.rewards.tolist()) == (
        [2, 1, 3],
        [1.5, 2.5, 4.5, 6.5, 7.5, 8.5],
    )
    with pytest.raises(SeqrlError, match="holds -7 at episode 2, step 2"):
        load_dataset(path, sentinels=-7)
    assert load_dataset(path, sentinels=-7, missing="previous").observations[7].tolist() == [7, -6]
