"""What the rows of a table mean: order, endings, rewards, gaps and categories."""

import numpy as np
import pandas as pd
import pytest
from table_samples import NAN, frame, rows

import seqrl
from seqrl import SeqrlError, load_dataset
from seqrl.data.task import Task


def episodes(lengths, rewards):
    ids = np.repeat(np.arange(len(lengths)), lengths)
    return frame(episode=ids, reward=np.resize(rewards, len(ids)))


@pytest.mark.parametrize(
    ("lengths", "rewards", "terminated"),
    [
        ([10, 10, 10, 2], [-1, -2], []),
        ([10, 3, 10, 10, 2], [-1, -2], []),
        ([4, 9, 6, 7, 3], [1], [0, 1, 2, 3]),
        ([10, 3, 10, 10, 6, 10], [1], [1, 4]),
        ([10, 3, 10, 10, 6, 10], [-1], [1, 4]),
    ],
    ids=["last fragment", "outage", "all fail", "most reach the limit", "goal"],
)
def test_endings_without_flags(lengths, rewards, terminated):
    data = load_dataset(episodes(lengths, rewards))
    assert np.flatnonzero(data.terminated).tolist() == terminated
    assert any("Assumed" in note for note in data.notes)


def test_a_fragment_of_costs_is_not_the_best_episode_and_the_guess_can_be_overruled():
    log = episodes([10, 6, 10, 10, 2], [-1, -2])
    assert Task.of(load_dataset(log)).best_return(10) == pytest.approx(-15)
    assert load_dataset(log, short_episodes="terminated").terminated.tolist() == [0, 1, 0, 0, 0]


@pytest.mark.parametrize(
    "steps",
    [
        [range(37, 100), *[range(100)] * 20, range(5)],  # the log starts and ends mid-episode
        [range(4), *(range(94 + day % 3) for day in range(21))],  # days of nearly equal length
    ],
)
def test_fragments_at_either_end_of_a_log_of_costs_do_not_set_the_target(steps):
    log = pd.DataFrame(
        [(i, t) for i, x in enumerate(steps) for t in x], columns=["episode", "step"]
    )
    log = log.assign(obs=0.5, action=0.5, reward=-1 - np.random.default_rng(0).random(len(log)))
    task = Task.of(load_dataset(log))
    assert task.best_return(task.horizon) < -120


def test_several_files_are_one_log(tmp_path, cli):
    log = episodes([3, 3], [1, 2])
    for i in (0, 1):
        log[3 * i : 3 * i + 3].to_csv(tmp_path / f"{i}.csv", index=False)
    assert cli.json("inspect", tmp_path / "0.csv", tmp_path / "1.csv")["episodes"] == 2
    assert "each is a table" in cli.refusal("inspect", tmp_path / "0.csv", tmp_path / "2.csv")


def test_the_unfinished_episode_is_the_last_in_time():
    data = load_dataset(frame(episode=list("aabbbcccc"), time=[8, 9, 0, 1, 2, 3, 4, 5, 6]))
    assert data.terminated.tolist() == [False, True, True]


@pytest.mark.parametrize("times", [[0, 1, 2, 0, 1], [0, 1, 2, 3, 4]])
@pytest.mark.parametrize("direction", [1, -1])
def test_flags_alone_mark_episodes(times, direction):
    data = load_dataset(frame(step=times, terminated=[0, 0, 1, 0, 0])[::direction])
    assert (rows(data), data.terminated.tolist()) == ([[0, 1, 2], [3, 4]], [True, False])


@pytest.mark.parametrize(
    ("columns", "options", "cause"),
    [
        ({"reward": [1, 2]}, {}, "--continuing"),
        ({"episode": [1, 1], "time": [5, 5]}, {}, "row 1 .* repeats the time"),
        ({"episode": [1, 1], "time": ["23:59:00", "00:00:00"]}, {}, "midnight"),
        ({"episode": [1, 1], "terminated": [1, 1]}, {}, "both carry an end flag"),
        ({"episode": [1, NAN]}, {"missing": "drop"}, "'episode' is empty"),
        ({"episode": [1, 1]}, {"observation_columns": "obs,action"}, "no action columns"),
        ({"episode": [1, 1]}, {"reward_column": "gain"}, "no column 'gain'.*obs, action"),
        ({"episode": [1, 1]}, {"reward_expression": "1 / obs"}, "row 0 .* gives inf"),
        ({"episode": [1, 1]}, {"reward_expression": "read_text('log.csv')"}, "cannot hold"),
        ({"episode": [1, 1]}, {"reward_expression": "obs; DROP TABLE t"}, "cannot hold"),
        ({"episode": [1, 1]}, {"missing": "mean"}, "--missing is 'mean'"),
        ({"episode": [1, 1], "action": [18, 21]}, {}, "--action-type"),
        ({"time": np.cumsum([1, 1, 9] * 20)}, {"continuing": True}, "irregular"),
        ({"time": [0, 60]}, {"continuing": True, "resample": "5min"}, "unknown unit"),
    ],
)
def test_doubts_are_refused(columns, options, cause):
    with pytest.raises(SeqrlError, match=cause):
        load_dataset(frame(**columns), **options)


@pytest.mark.parametrize(
    ("second", "expected"),
    [([0, 1], [2, 4]), ([2, 3], [4]), ([50, 51], [2, 4]), ([0.5, 1.5], None), (None, None)],
)
def test_an_id_in_two_files_is_one_episode_only_if_time_goes_on(tmp_path, second, expected):
    for name, times in (("a", [0, 1]), ("b", second)):
        log = frame(episode=[7, 7], **({"time": times} if second else {}))
        log.to_csv(tmp_path / f"{name}.csv", index=False)
    if expected is None:
        with pytest.raises(SeqrlError, match="--file-episodes"):
            load_dataset(tmp_path)
        assert load_dataset(tmp_path, file_episodes="shared").episodes == 1
        assert load_dataset(tmp_path, file_episodes="separate").episodes == 2
    else:
        assert load_dataset(tmp_path).ends.tolist() == expected


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S +0200",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M:%S,%f",
        "%m/%d/%y %I:%M %p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%B %d, %Y %H:%M",
    ],
)
def test_date_spellings(spelling):
    times = pd.Timestamp("2024-01-31 22:00") + pd.to_timedelta([14, 13, 3, 2, 1, 0], "h")
    data = load_dataset(frame(time=times.strftime(spelling)), continuing=True)
    assert rows(data) == [[5, 4, 3, 2], [1, 0]]
    assert "3600 s apart" in " ".join(data.notes)


def test_day_or_month_first_is_not_guessed():
    log = frame(episode=[1, 1], time=["01/02/2024", "02/01/2024"])
    with pytest.raises(SeqrlError, match=r"'01/02/2024'.*--date-order"):
        load_dataset(log)
    assert rows(load_dataset(log, date_order="day-first")) == [[1, 0]]
    assert rows(load_dataset(log, date_order="month-first")) == [[0, 1]]


@pytest.mark.parametrize("start", ["2024-03-31", "2024-10-27"])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_clock_change_is_no_gap(start, direction):
    times = pd.date_range(start, periods=12, freq="30min", tz="Europe/Berlin")
    for column, zone in (
        (times, None),
        (times.astype(str), None),
        (times.tz_localize(None), "Europe/Berlin"),
        (times.strftime("%d.%m.%Y %H:%M"), "Europe/Berlin"),
    ):
        data = load_dataset(frame(time=column)[::direction], continuing=True, time_zone=zone)
        assert rows(data) == [list(range(12))]


def test_resampling_keeps_first_observations_and_whole_intervals():
    times = pd.to_datetime([0, 61, 119, 180, 240, 900, 960], unit="s")
    log = frame(time=times, action=np.arange(7) + 0.5, reward=[1, 2, 3, 4, 5, 6, 7])
    data = load_dataset(log, continuing=True, resample="2min")
    assert (rows(data), data.actions[:, 0].tolist()) == ([[0, 2], [5]], [1, 3, 6])
    assert data.rewards.tolist() == [3, 7, 13]
    data = load_dataset(log, continuing=True, resample=120, resample_reward="mean", max_gap="1h")
    assert data.rewards.tolist() == [1.5, 3.5, 5, 5, 5, 5, 5, 6]


def test_an_expression_is_computed_in_full_precision():
    log = frame(episode=[1, 1], meter=[1e9 + 1, 1e9 + 3], mode=["on", "off"], spare=[0, 0])
    text = "-(Meter - 1e9)^2 + where(mode == 'on', 10, 0) + (0 < obs <= 1) + max(obs, 0.5)"
    data = load_dataset(log, reward_expression=text)
    assert data.rewards.tolist() == [9.5, -7]
    assert "Unused columns: spare." in data.notes


def test_a_reward_on_the_next_row():
    log = frame(
        episode=[1, 1, 1, 2, 2],
        action=[0.5, 0.5, NAN, 0.5, NAN],
        reward=[NAN, 1, 2, NAN, 3],
        terminated=[0, 0, 1, 0, 0],
    )
    data = load_dataset(log, reward_next_row=True)
    assert (rows(data), data.rewards.tolist()) == ([[0, 1], [3]], [1, 2, 3])
    assert (data.terminated.tolist(), data.final_observations.tolist()) == ([1, 0], [[2], [4]])


def test_filling_stays_within_the_episode():
    log = frame(episode=[1, 1, 1, 2, 2], obs=[1, "?", 2, None, 3])
    assert rows(load_dataset(log, missing="previous")) == [[1, 1, 2], [3, 3]]
    assert rows(load_dataset(log, missing=0)) == [[1, 0, 2], [0, 3]]


def test_dropping_neither_glues_steps_nor_leaves_a_false_return():
    log = frame(episode=[1, 1, 1, 2, 2], reward=[1, NAN, 2, 3, 4], terminated=[0, 0, 1, 0, 1])
    data = load_dataset(log, missing="drop")
    assert (rows(data), data.terminated.tolist()) == ([[0], [3, 4]], [False, True])
    assert rows(load_dataset(log, missing="drop", continuing=True)) == [[0], [2], [3, 4]]


@pytest.mark.parametrize(
    ("values", "stored", "low", "labels"),
    [
        ([3, 2, 4], [3, 2, 4], 2, ()),
        ([10, 0, 5], [2, 0, 1], 0, (0, 5, 10)),
        (["on", "off", " On"], [1, 0, 1], 0, ("off", "on")),
        ([True, False, True], [1, 0, 1], 0, (False, True)),
    ],
)
def test_categorical_actions(values, stored, low, labels):
    data = load_dataset(frame(episode=[1, 1, 1], action=values), action_type="discrete")
    (leaf,) = data.action_space.leaves
    assert (data.actions.tolist(), leaf.low, leaf.labels, leaf.path) == (stored, (low,), labels, ())
    assert data.rewards is None


def test_a_policy_from_a_mixed_table_acts_by_name(no_onnx):
    log = episodes([8] * 8, [1, 0, 2]).assign(Sky=["sun", "rain"] * 32, Fan=["low", "high"] * 32)
    log["action"] = np.linspace(0, 1, 64)
    data = load_dataset(log, observation_columns="sky, obs*", action_columns=["action", "fan"])
    action = seqrl.train(data, steps=3).actor().act({"obs": 3.0, "sky": "rain"})
    assert list(action) == ["action", "Fan"]
    assert action["Fan"] in ("low", "high") and 0 <= action["action"] <= 1
