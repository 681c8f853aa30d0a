"""Which columns the defaults take, and what becomes of their values."""

import numpy as np
import pandas as pd
import pytest
from table_samples import NAN, frame, rows

from seqrl import Dataset, SeqrlError, load_dataset, save_dataset
from seqrl.data.loading import read_like

RNG = np.random.default_rng(0)
ROOM, FLOW = RNG.uniform(18, 24, 50).round(2), RNG.uniform(0, 5000, 50).round()


def test_defaults_take_nothing_that_follows_from_the_action(tmp_path):
    log = frame(episode=[0] * 4, action=[0, 2, 2, 0], action_logp=np.log([0.5, 0.25, 0.2, 1]))
    log = log.assign(action_mask_0=1, action_prev=0.5, observation_next=log.obs + 1)
    log["obs/datagen_info/target"] = log.action * 2.5
    data = load_dataset(log, action_type="discrete")
    assert (data.observation_space.names(""), data.action_space.names("")) == (["obs"], ["action"])
    save_dataset(data, tmp_path / "log.parquet")
    for copy in (data, load_dataset(tmp_path / "log.parquet")):
        np.testing.assert_allclose(copy.probabilities, [0.5, 0.25, 0.2, 1])
    log["action_probs"] = [[0.1, 0.2, 0.7]] * 4
    assert load_dataset(log, action_type="discrete").probabilities.tolist() == [0.1, 0.7, 0.7, 0.1]


def test_observations_that_may_leak_the_answer_are_asked_about():
    for columns, cause in (
        ({"obs_level": ROOM, "obs_level_next": ROOM}, "what followed the action"),
        ({"obs_valve": ROOM, "action": ROOM}, "equals the action"),
    ):
        log = frame(**columns, episode=0)
        with pytest.raises(SeqrlError, match=cause):
            load_dataset(log)
        names = [x for x in log if x.startswith("obs")]
        assert load_dataset(log, observation_columns=names).observation_space.names("") == names
    assert load_dataset(frame(obs_next_pipe=ROOM, episode=0)).observations.shape == (50, 2)


def test_whole_number_actions_are_codes_counts_or_settings():
    log = frame(action=FLOW, episode=0)
    with pytest.raises(SeqrlError, match=r"discrete .* count .* continuous"):
        load_dataset(log)
    assert load_dataset(log, action_type="discrete").action_space.categories == [len(set(FLOW))]
    assert load_dataset(log, action_type="continuous").actions.dtype == np.float32
    counts = load_dataset(log.assign(action_heat=ROOM), action_type="count")
    assert [x.dtype for x in counts.action_space.leaves] == ["int64", "float32"]
    assert (counts.action_space.categories, counts.actions["action"].tolist()) == ([0, 0], [*FLOW])


def as_table(values, **options):
    return load_dataset(frame(obs=values, episode=0), **options).observations[:, 0]


def as_arrays(values, **options):
    fields = {"observations": values[:, None], "actions": ROOM, "continuing": True}
    return Dataset.from_arrays(**fields, **options).observations[:, 0]


@pytest.mark.parametrize("read", [as_table, as_arrays])
@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (ROOM, [-999]),
        (ROOM, [9999, -9999]),
        (ROOM, [-9999, -999]),
        (ROOM, [3276.7]),
        (ROOM, [1e20]),
        (ROOM, [1000]),
        (ROOM, [-8888]),
        (np.append(ROOM[1:], -12345.6), [-9999]),
        (FLOW, [-200]),
        (FLOW.astype(int), [65535]),
    ],
)
def test_sentinels_are_missing_values(read, values, codes):
    logged, filled, places = values.copy(), values.copy(), 7 + 9 * np.arange(len(codes))
    logged[places], filled[places] = codes, values[places - 1]
    with pytest.raises(SeqrlError, match=r"code for no reading.*--sentinels none"):
        read(logged)
    np.testing.assert_allclose(read(logged, missing="previous"), filled, rtol=1e-6)
    np.testing.assert_allclose(read(logged, sentinels="none"), logged, rtol=1e-6)
    np.testing.assert_allclose(read(logged, missing="previous", sentinels=codes), filled, rtol=1e-6)


@pytest.mark.parametrize(
    "columns",
    [
        {"obs": np.where(ROOM > 23, 100, 0)},
        {"obs": np.append(1.8 * FLOW[1:], 9999)},
        {"obs": np.arange(950, 1000)},
        {"reward": np.append(ROOM[1:] / 20, -1000)},
        {"obs": np.where(ROOM > 21, 3000, ROOM)},
    ],
    ids=["valve", "near the rest", "counter", "penalty", "full speed"],
)
def test_round_values_that_are_real_stay(columns):
    assert load_dataset(frame(**columns, episode=0)).steps == 50


def test_missing_values_are_handled_by_column_and_no_reward_is_copied():
    log = frame(obs=[1, NAN, 3, 4], obs_rain=[2, 2, NAN, 2], reward=[5, 6, 7, NAN], episode=0)
    with pytest.raises(SeqrlError, match="never copied"):
        load_dataset(log, missing="previous")
    with pytest.raises(SeqrlError, match="never copied"):
        load_dataset(
            log.rename(columns={"reward": "cost"}), missing="previous", reward_expression="-cost"
        )
    for missing in (
        "previous, *rain=0, Reward=drop",
        {"obs": "previous", "obs rain": 0, "reward": "drop"},
    ):
        data = load_dataset(log, missing=missing)
        assert data.observations.tolist() == [[1, 2], [1, 2], [3, 0]]
        assert data.rewards.tolist() == [5, 6, 7]
    with pytest.raises(SeqrlError, match="--missing names 'snow'"):
        load_dataset(log, missing="drop,snow=0")


@pytest.mark.parametrize("missing", ["previous", "drop"])
def test_an_outcome_on_the_last_row_is_earned_once(missing):
    log = frame(episode=[0, 0, 0, 1, 1], reward=[NAN, NAN, 7, NAN, -2])
    assert load_dataset(log, missing=missing).rewards.tolist() == [0, 0, 7, 0, -2]


def test_arrays_with_gaps_are_cut_and_left_unchanged():
    values = np.array([[0], [1], [NAN], [3], [4], [5]])
    fields = {"observations": values, "actions": np.ones(6), "terminations": [0, 0, 0, 1, 0, 1]}
    data = Dataset.from_arrays(**fields, missing="drop")
    assert (rows(data), data.terminated.tolist()) == ([[0, 1], [4, 5]], [False, True])
    assert np.isnan(values[2, 0])


def test_an_expression_compares_labels_as_categories_are_merged():
    log = frame(mode=["Heat", "HEAT", "cool", "heat."], episode=0)
    assert load_dataset(log, reward_expression="mode != 'heat'").rewards.tolist() == [0, 0, 1, 0]
    apart = load_dataset(log, reward_expression="mode == 'Heat'", categorical_columns="mode")
    assert apart.rewards.tolist() == [1, 0, 0, 0]
    with pytest.raises(SeqrlError, match="never holds"):
        load_dataset(log, reward_expression="mode == 'haet'")


def test_a_later_log_is_read_like_the_first_whatever_it_happens_to_hold(tmp_path):
    def export(name, days, valve, state, separator):
        lines = ["stamp;temp;valve;state", ";degC;%;"]
        lines += [f"{x:02}/03/2024;1,25{x % 10};{valve(x)};{state(x)}" for x in days]
        (tmp_path / name).write_text("\n".join(lines).replace(";", separator))
        return tmp_path / name

    first = load_dataset(
        export(
            "first.csv", range(10, 20), lambda x: f"{x},5", lambda x: ["ok", "trip"][x % 2], ";"
        ),
        continuing=True,
        observation_columns="temp",
        action_columns="valve",
        reward_expression="-(state == 'trip')",
    )
    assert (first.reading.step, first.reading.units) == (86400, {"temp": "degC", "valve": "%"})
    later = read_like(export("later.tsv", range(1, 4), str, lambda _: "ok", "\t"), first.reading)
    np.testing.assert_allclose(later.observations[:, 0], [1.251, 1.252, 1.253])
    assert (later.action_space, later.rewards.tolist()) == (first.action_space, [0, 0, 0])
    assert (later.continuing, later.reading.step) == (True, 86400)
    other = read_like(tmp_path / "later.tsv", first.reading, cost_column="valve")
    assert other.rewards.tolist() == [-1, -2, -3]


def historian(**tags):
    """Each tag maps minutes to readings."""
    readings = [(t, tag, x) for tag, series in tags.items() for t, x in series.items()]
    log = pd.DataFrame(readings, columns=["DateTime", "TagName", "Value"])
    return log.assign(DateTime=pd.Timestamp("2024-06-01") + pd.to_timedelta(log.DateTime, "min"))


PLANT = {
    "temp": {t: t + 0.5 for t in range(-2, 12)},
    "outside": {t + 0.02: 100.5 + t for t in range(0, 12, 2)},
    "valve": {0: 0.1, 3.5: 0.2, 9: 0.3},
    "energy": dict.fromkeys(range(1, 12, 2), 6),
    "unused": {0: "n/a"},
}
TAGS = {"observation_columns": "temp,outside", "action_columns": "valve", "cost_column": "energy"}


def test_a_historians_tags_hold_their_value_and_never_look_ahead(tmp_path):
    historian(**PLANT).sample(frac=1, random_state=0).to_csv(tmp_path / "log.csv", index=False)
    data = load_dataset(tmp_path / "log.csv", continuing=True, **TAGS)
    assert data.observations.tolist() == [[t + 0.5, 100.5 + t // 2 * 2] for t in range(12)]
    np.testing.assert_allclose(data.actions[:, 0], [0.1] * 3 + [0.2] * 6 + [0.3] * 3)
    assert (data.rewards.tolist(), data.reading.step) == ([0, -6] * 6, 60)
    again = read_like(tmp_path / "log.csv", data.reading, resample="4min")
    assert (again.observations[:, 0].tolist(), again.rewards.tolist()) == (
        [0.5, 4.5, 8.5],
        [-12] * 3,
    )


@pytest.mark.parametrize("reading", [None, "I/O Timeout", -9999])
def test_a_reading_that_a_historian_lost_is_missing(reading):
    outside = {t: x for t, x in (PLANT["outside"] | {6.02: reading}).items() if x is not None}
    log = historian(**PLANT | {"outside": outside})
    with pytest.raises(SeqrlError, match="column 'outside'"):
        load_dataset(log, continuing=True, **TAGS)
    assert load_dataset(log, continuing=True, missing="drop", **TAGS).lengths.tolist() == [6, 4]


def test_a_historian_of_two_sites_with_other_names_and_text_values():
    one = historian(**PLANT | {"valve": {0: "open", 5: "shut"}})
    log = pd.concat([one.assign(site="b"), one[one.TagName != "energy"].assign(site="a")])
    log.columns = ["wann", "was", "wert", "site"]
    names = {"tag_column": "was", "value_column": "wert", "continuing": True}
    data = load_dataset(log, observation_columns="temp", action_columns="valve", **names)
    assert (data.lengths.tolist(), data.actions.tolist()) == ([12, 12], ([0] * 5 + [1] * 7) * 2)


@pytest.mark.parametrize(
    "name", ["obs_t+1", "obs'", "obs_", "obsNext", "obs_after", "action_log_p"]
)
def test_other_names_of_what_a_policy_cannot_know(name):
    data = load_dataset(frame(**{name: np.arange(1.0, 51)}, reward=1, rewards=2, episode=0))
    assert (data.observations.shape, data.actions.shape, data.returns) == ((50, 1), (50, 1), 50)


def test_an_expression_of_held_readings_alone_would_copy_the_reward():
    log = frame(obs=[1, NAN, 3], power=[1, 2, 4], episode=0)
    held = load_dataset(log, missing="previous", reward_expression="obs + power")
    assert held.rewards.tolist() == [2, 3, 7]
    with pytest.raises(SeqrlError, match="never copied"):
        load_dataset(log, missing="previous", reward_expression="-obs")
    assert load_dataset(log, missing="obs=previous", reward_expression="obs").returns == 5


def test_labels_in_brackets_are_no_arrays():
    log = frame(obs=["[70-80)", "(0, 5]"], action=["(0, 1)", "(1, 0)"], episode=0)
    data = load_dataset(log, categorical_columns="obs,action")
    assert data.observation_space.categories == data.action_space.categories == [2]


def test_a_historians_bad_quality_is_missing_and_its_lines_stay_apart():
    log = historian(**PLANT)
    bad = (log.TagName == "temp") & (log.Value == 4.5)
    with pytest.raises(SeqrlError, match="column 'temp'"):
        load_dataset(log.assign(Quality=np.where(bad, 0, 192)), continuing=True, **TAGS)
    both = pd.concat([log.assign(line="a"), log.assign(line="b")])
    assert load_dataset(both, continuing=True, **TAGS).lengths.tolist() == [12, 12]
