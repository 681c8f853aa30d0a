"""All the evidence of where a table's episodes end."""

import base64
import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from table_samples import NAN, frame, rows, runs

from seqrl import SeqrlError, load_dataset

LAST = np.array([0, 0, 1, 0, 1, 0, 0, 0, 1])
FELL = np.array([0, 0, 1, 0, 0, 0, 0, 0, 1])
NEVER = 0 * LAST
THIRD, ENDS = [0, 0, 1, 0, 0], [0, 0, 1, 0, 1]


@pytest.mark.parametrize(
    "marks",
    [
        {"terminals": FELL, "timeouts": LAST - FELL},
        {"terminateds": FELL, "truncateds": LAST - FELL},
        {"Done": LAST, "TimeLimit.truncated": LAST - FELL},
        {"dones": LAST, "masks": 1 - FELL},
        {"is_first": np.roll(LAST, 1), "is_last": LAST, "is_terminal": FELL},
        {"done": NEVER, "terminated": NEVER, "next.done": LAST, "next.terminated": FELL},
        {"episodeStart": np.roll(LAST, 1), "terminated": FELL},
        {"done": [f"tensor({x == 1})" for x in FELL], "time_limit_reached": LAST - FELL},
        {"done": np.where(FELL, "WAHR", "FALSCH"), "ep_id": np.roll(LAST, 1).cumsum()},
        {"terminated": FELL, "truncated": LAST - FELL, "discount": [1, 0, 1] * 3},
        {"end": LAST, "terminated": FELL},
        {"t": [0, 1, 2, 0, 1, 0, 1, 2, 3], "terminal": FELL},
        {"time": np.arange(9), "step_count": [1, 2, 3, 1, 2, 1, 2, 3, 4], "terminal": FELL},
        {"next_obs": np.arange(1, 10) + 50.0 * LAST, "terminated": FELL},
        {"eps_id": [7, 7, 7, 3, 3, 5, 5, 5, 5], "dones": FELL},
        {
            "episode_index": [0, 0, 0, 1, 1, 2, 2, 2, 2],
            "next.done": LAST | np.roll(LAST, -1),
            "next.success": FELL,
        },
    ],
    ids=",".join,
)
def test_the_names_of_other_libraries(marks):
    data = load_dataset(frame(**marks))
    assert (rows(data), data.terminated.tolist()) == (runs(3, 2, 4), [True, False, True])


def test_columns_that_only_sound_like_flags_end_nothing():
    log = frame(
        timeout=[30, 0, 1, 5], terminal=list("ABAB"), discount=[0, 1, 1, 0], start=[1, 0, 1, 0]
    )
    assert load_dataset(log, continuing=True).episodes == 1
    assert load_dataset(log.assign(episode=0)).episodes == 1
    log["done"] = [0, 1, 0, 0]
    assert load_dataset(log, continuing=True, ignore_columns="done").episodes == 1


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    "marks",
    [
        {"step": [5, 6, 7, 0, 1, 2, 0, 1, 2]},
        {"time": [0.02, 0.51, 1.01, 0.0, 0.52, 1.03, 0.01, 0.5, 0.99]},
        {"episode": [0, 0, 0, 1, 1, 1, 0, 0, 0], "step": [0, 1, 2] * 3},
        {"episode": [1, 1, 1, 2, 2, 2, 1, 1, 1], "when": pd.date_range("2024-05-01", periods=9)},
    ],
    ids=",".join,
)
def test_a_counter_or_an_id_that_starts_again(marks, direction):
    assert rows(load_dataset(frame(**marks)[::direction])) == runs(3, 3, 3)


def test_ids_that_start_again_without_times_differ_from_ids_that_take_turns():
    assert rows(load_dataset(frame(episode=[0, 0, 1, 1, 0, 0, 1, 1]))) == runs(2, 2, 2, 2)
    assert rows(load_dataset(frame(episode=[0, 1, 0, 1]))) == [[0, 2], [1, 3]]
    paused = frame(episode=[0, 0, 1, 1, 0, 0], step=[0, 1, 0, 1, 2, 3])
    assert rows(load_dataset(paused)) == [[0, 1, 4, 5], [2, 3]]


def test_the_number_of_a_recipes_phase_is_no_step_counter():
    log = frame(time=np.arange(12), step=[1, 1, 1, 2, 2, 2] * 2)
    assert load_dataset(log, continuing=True).episodes == 1


@pytest.mark.parametrize("ids", [{"episode": [0, 0, 0, 1, 1]}, {}])
@pytest.mark.parametrize(
    ("actions", "rewards", "flags"),
    [
        ([0.1, 0.2, NAN, 0.3, NAN], [1, 2, NAN, 3, NAN], {"terminated": [0, 1, NAN, 0, NAN]}),
        ([0.1, 0.2, NAN, 0.3, NAN], [1, 2, 0, 3, 0], {"terminated": THIRD}),
        ([0.1, 0.2, NAN, 0.3, NAN], [NAN, 1, 2, NAN, 3], {"terminated": THIRD, "done": ENDS}),
        ([NAN, 0.1, 0.2, NAN, 0.3], [NAN, 1, 2, NAN, 3], {"terminated": THIRD}),
        ([0.1, 0.2, 0, 0.3, 0], [1, 2, 0, 3, 0], {"is_terminal": THIRD, "is_last": ENDS}),
    ],
    ids=["blank", "zero reward", "late reward", "late action", "RLDS"],
)
def test_a_row_that_holds_only_the_final_observation(actions, rewards, flags, ids):
    data = load_dataset(frame(action=actions, reward=rewards, **flags, **ids))
    assert (rows(data), data.final_observations.tolist()) == ([[0, 1], [3]], [[2], [4]])
    assert (data.rewards.tolist(), data.terminated.tolist()) == ([1, 2, 3], [True, False])
    np.testing.assert_allclose(data.actions[:, 0], [0.1, 0.2, 0.3])


def test_a_gap_within_an_episode_is_no_final_observation():
    log = frame(action=[0.5, NAN, 0.5, 0.5], reward=[1, NAN, 1, 1], terminated=[0, 0, 0, 1])
    with pytest.raises(SeqrlError, match=r"row 1 .* is empty"):
        load_dataset(log)


def test_next_observations_give_the_final_ones_and_show_a_shuffle():
    log = frame(obs_next=[1, 2, 9, 4, 5, 8], done=[0, 0, 1, 0, 0, 1])
    data = load_dataset(log)
    assert data.observation_space.names("") == ["obs"]
    assert data.final_observations.tolist() == [[9], [8]]
    with pytest.raises(SeqrlError, match="shuffled"):
        load_dataset(log.iloc[[4, 0, 3, 1, 5, 2]])


def episode(first, steps, extra=0):
    return {
        "obs": [[first + t, 0.5] for t in range(steps + extra)],
        "actions": [[0.5, 0.25]] * steps,
        "rewards": [1.0] * steps,
    }


def packed(values):
    with pa.CompressedOutputStream(out := pa.BufferOutputStream(), "lz4") as stream:
        stream.write(pickle.dumps(np.array(values)))
    return base64.b64encode(out.getvalue()).decode()


def by_record(x):
    return [
        {"observation": o, "action": a, "reward": r} for o, a, r in zip(*x.values(), strict=True)
    ]


@pytest.mark.parametrize(
    "lines",
    [
        [episode(0, 3), episode(3, 2)],
        [episode(0, 3, 1) | {"terminated": True}, episode(3, 2, 1) | {"terminated": False}],
        [episode(0, 2) | {"eps_id": [8, 8]}, episode(2, 3) | {"eps_id": [8, 9, 9]}],
        [{"steps": by_record(episode(0, 3))}, {"steps": by_record(episode(3, 2))}],
        [x | {"obs": packed(x["obs"])} for x in (episode(0, 3), episode(3, 2))],
        [{x: y[x] for x in ("obs", "actions")} for y in (episode(0, 3), episode(3, 2))],
    ],
    ids=["lists", "final observations", "fragments", "records", "packed", "no rewards"],
)
def test_an_episode_on_each_line(tmp_path, lines):
    (path := tmp_path / "log.json").write_text("\n".join(map(json.dumps, lines)))
    for source in (path, pd.DataFrame(lines)):
        data = load_dataset(source)
        assert (rows(data), data.actions.tolist()) == (runs(3, 2), [[0.5, 0.25]] * 5)
        if "terminated" in lines[0]:
            assert data.terminated.tolist() == [True, False]
            assert data.final_observations[:, 0].tolist() == [3, 5]


def test_lists_of_unequal_length_on_a_line_are_refused(tmp_path):
    (path := tmp_path / "log.jsonl").write_text(
        f"{json.dumps(episode(0, 3))}\n{json.dumps(episode(0, 3, 2))}"
    )
    with pytest.raises(SeqrlError, match="line 2: obs has 5 items, but rewards has 3"):
        load_dataset(path)


@pytest.mark.parametrize("action", [0, -1])
def test_a_last_action_that_earns_the_outcome_is_a_step(action):
    log = frame(done=LAST, action=np.where(LAST, action, 0.5), reward=7 * LAST)
    assert load_dataset(log).rewards.tolist() == (7 * LAST).tolist()


def test_a_lines_one_reward_is_earned_once_and_a_steps_vector_of_rewards_is_no_episode():
    lines = [episode(0, 3) | {"rewards": 5.0}, episode(3, 2) | {"rewards": 4}]
    assert load_dataset(pd.DataFrame(lines)).rewards.tolist() == [0, 0, 5, 0, 4]
    log = frame(episode=[0, 0, 1, 1], reward=[[1, 2]] * 4)
    assert load_dataset(log, reward_column="reward_1").returns.tolist() == [4, 4]
