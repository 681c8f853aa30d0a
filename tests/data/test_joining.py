"""Selecting episodes of a dataset, and joining datasets."""

import numpy as np
import pandas as pd
import pytest
from format_samples import assert_same_tree

from seqrl import Dataset, SeqrlError, load_dataset, save_dataset
from seqrl.data.reading import Reading

ACTIONS = np.array([0, 1, 2, 1, 0, 1])


def sample(**changes):
    arrays = {
        "observations": np.arange(12.0).reshape(6, 2),
        "actions": ACTIONS,
        "rewards": np.arange(6.0),
        "terminations": [0, 1, 0, 0, 0, 0],
        "truncations": [0, 0, 1, 0, 0, 1],
        "final_observations": -np.arange(6.0).reshape(3, 2),
        "probabilities": np.linspace(0.1, 0.6, 6),
        "legal_actions": np.arange(3) <= ACTIONS[:, None],
    }
    return Dataset.from_arrays(**arrays | changes)


def table(path, modes, valves, columns="level,flow,mode"):
    frame = pd.DataFrame({"level": [1.5, 2.5], "flow": [7.5, 8.5], "mode": modes, "valve": valves})
    frame.assign(reward=1.0, episode=0).to_csv(path, index=False)
    options = {"action_columns": "valve", "action_type": "discrete"}
    return load_dataset(path, observation_columns=columns, **options)


@pytest.mark.parametrize(
    ("episodes", "returns"),
    [
        ([2, 0], [12, 1]),
        (-1, [12]),
        (range(2), [1, 2]),
        (slice(1, None), [2, 12]),
        ([True, False, True], [1, 12]),
    ],
)
def test_episodes_are_selected(episodes, returns):
    assert sample().select(episodes).returns.tolist() == returns


@pytest.mark.parametrize("episodes", [[3], [0.5], [True] * 6, "a", None, [[0]], [], [False] * 3])
def test_a_selection_that_names_no_episodes_is_refused(episodes):
    with pytest.raises(SeqrlError, match=r"3 episodes|no episode"):
        sample().select(episodes)


def test_selections_join_to_the_whole():
    data = sample(horizon=3)
    again = Dataset.concatenate([data.select(data.returns < 5), data.select(data.returns > 5)])
    assert again.fingerprint == data.fingerprint
    assert_same_tree(again.final_observations, data.final_observations)
    assert_same_tree(again.probabilities, data.probabilities)


def test_tables_are_joined_by_their_names_and_labels(tmp_path):
    first = table(tmp_path / "a.csv", ["heat", "off"], [10, 30])
    second = table(tmp_path / "b.csv", ["Off", "cool"], [20, 10], "mode,flow,level")
    data = Dataset.concatenate([first, second])
    assert data.paths == first.paths + second.paths
    save_dataset(data, tmp_path / "both.csv")
    frame = pd.read_csv(tmp_path / "both.csv")
    assert frame["mode"].tolist() == ["heat", "off", "off", "cool"]
    assert (frame.valve.tolist(), frame.level.tolist()) == ([10, 30, 20, 10], [1.5, 2.5] * 2)
    assert Dataset.concatenate([first, first]).reading == first.reading
    plain = [table(tmp_path / "c.csv", 0, [1, 2], x) for x in ("level,flow", "flow,level")]
    assert Dataset.concatenate(plain).observations.tolist() == [[1.5, 7.5], [2.5, 8.5]] * 2
    with pytest.raises(SeqrlError, match="columns level, mode"):
        Dataset.concatenate([first, table(tmp_path / "d.csv", ["a", "b"], [1, 2], "level,mode")])


def test_masks_follow_their_categories():
    data = Dataset.concatenate([sample(), sample(actions=ACTIONS - 1, probabilities=None)])
    assert data.legal_actions[[1, 7]].tolist() == [[0, 1, 1, 0], [1, 1, 0, 0]]
    assert data.probabilities is None
    assert "probabilities is left out" in data.notes[0]


def test_texts_and_images_are_joined():
    def told(text):
        frames = np.zeros((6, 8, 8), np.uint8)
        return sample(observations={"task": [text] * 6, "x": frames}, final_observations=None)

    data = Dataset.concatenate([told("go"), told("go " * 20)])
    assert data.observations["x"].shape == (12, 8, 8)
    assert bytes(data.observations["task"][0]).rstrip(b"\0") == b"go"


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (sample(rewards=None), "0 has rewards, unlike dataset 1"),
        (sample(continuing=True), "1 is of a task that never ends"),
        (sample(actions=ACTIONS * 0.5, legal_actions=None), "actions of dataset 1 are box"),
        (sample(observations=np.ones((6, 3)), final_observations=None), r"are box \(3,\)"),
        (sample().replace(reading=Reading(step=5)), "lasts 1 in one dataset and 5"),
        (sample().replace(reading=Reading(units={"T": "°F"})), "in °C in one dataset and in °F"),
        ("log.csv", "list of datasets"),
    ],
)
def test_what_does_not_fit_is_refused(other, cause):
    with pytest.raises(SeqrlError, match=cause):
        Dataset.concatenate([sample().replace(reading=Reading(step=1, units={"t": "°C"})), other])
