import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from toy_tasks import episodes_of

from seqrl import Dataset, SeqrlError
from seqrl.data.returns import ReturnExtrapolator, mean_reward_ahead, returns_to_go
from seqrl.data.task import Task
from seqrl.data.windows import WindowSampler

CPU = torch.device("cpu")
reward_lists = st.lists(
    st.lists(st.integers(-9, 9), min_size=1, max_size=9), min_size=1, max_size=6
)


def arrays(**changes):
    return {
        "observations": np.arange(12.0).reshape(6, 2),
        "actions": np.arange(6.0),
        "rewards": np.ones(6),
        "terminations": [0, 1, 0, 0, 0, 0],
        "truncations": [0, 0, 0, 1, 0, 0],
    } | changes


def test_endings_are_kept_apart_and_an_unflagged_tail_is_kept():
    data = Dataset.from_arrays(**arrays())
    assert data.ends.tolist() == [2, 4, 6] and data.terminated.tolist() == [True, False, False]
    assert "last 2 rows" in data.notes[0]


def test_the_dtype_decides_what_is_discrete():
    setpoints = np.array([18, 20, 22, 18, 20, 22])
    assert Dataset.from_arrays(**arrays(actions=setpoints)).action_space.categories == [5]
    assert Dataset.from_arrays(**arrays(actions=setpoints * 1.0)).action_space.categories == [0]
    declared = arrays(actions=setpoints, action_space=spaces.Box(0, 30, (1,)))
    assert Dataset.from_arrays(**declared).action_space.categories == [0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": np.ones(5)}, "observations has 6.*rewards has 5"),
        ({"rewards": [0, 0, 0, np.nan, 0, 0]}, "rewards holds NaN at episode 1, step 1"),
        (
            {"observations": {"x": [0, 0, 0, 0, np.inf, 0]}},
            r"\['x'\] holds inf at episode 2, step 0",
        ),
        ({"actions": list("abcdef")}, "actions is <U1"),
        ({"terminations": [0, 2, 0, 0, 0, 0]}, "terminations is 2 at row 1"),
        ({"terminations": None, "truncations": None}, "Nothing marks where episodes end"),
        ({"observations": np.zeros((0, 2))}, "observations is empty"),
        ({"action_space": spaces.Discrete(3)}, "actions is 3.0 at episode 1, step 1"),
        ({"observation_space": spaces.Box(0, 1, (3,))}, r"shape \(2,\).*declares \(3,\)"),
        ({"actions": np.arange(6) * 10**6}, "categories; the limit"),
        ({"actions": np.arange(6), "legal_actions": 1 - np.eye(6)}, "not among its legal_actions"),
    ],
)
def test_bad_arrays_are_refused_by_name(changes, message):
    with pytest.raises(SeqrlError, match=message):
        Dataset.from_arrays(**arrays(**changes))


@given(reward_lists, st.sampled_from([1.0, 0.9, 0.1]))
def test_returns_to_go_equal_a_plain_sum(rewards, discount):
    expected = [
        sum(r * discount**i for i, r in enumerate([*episode[t:], 5]))
        for episode in rewards
        for t in range(len(episode))
    ]
    returns = returns_to_go(episodes_of(rewards), np.full(len(rewards), 5.0), discount)
    np.testing.assert_allclose(returns, expected, atol=1e-5, rtol=1e-6)


def test_labels_are_the_same_across_block_boundaries(monkeypatch):
    monkeypatch.setattr("seqrl.data.returns.BLOCK", 3)
    data = episodes_of([[1, 2], [3], [4, 5, 6, 7], [8]])
    assert returns_to_go(data, np.zeros(4)).tolist() == [3, 2, 3, 22, 18, 13, 7, 8]


def test_the_mean_reward_ahead_never_crosses_a_gap():
    labels = mean_reward_ahead(episodes_of([[1, 2, 6], [10, 20]], continuing=True), 2)
    assert labels.tolist() == [1.5, 4, (6 + 3) / 2, 15, (20 + 15) / 2]


def test_an_episode_cut_short_is_completed_from_the_others():
    data = episodes_of([[1, 1, 1, 1], [3, 3, 3, 3], [5, 5]])
    # Others earned 2 a step from there. It led by 2 a step, which half an episode earns half of.
    assert ReturnExtrapolator(data, 4).returns.tolist() == [4, 12, 10 + 2 * (2 + 1)]
    assert ReturnExtrapolator(
        episodes_of([[1, 1, 1, 1], [5, 5]], terminated=[1]), 4
    ).returns.tolist() == [
        4,
        10,
    ]


def test_the_default_target_fits_the_horizon():
    task = Task.of(episodes_of([[0, 0, 5, 5], [2, 1, 1, 1]], horizon=2))
    assert (task.horizon, task.best_return(2), task.best_return(4)) == (2, 3, 10)
    assert Task.of(episodes_of([[-1] * 10, [-2] * 10])).best_return(50) == pytest.approx(-50)


def test_the_real_door_target_is_the_best_within_200_steps(real_data):
    from seqrl import load_dataset

    task = Task.of(load_dataset(real_data / "minari/D4RL/door/human-v2"))
    assert (task.horizon, round(task.best_return(task.horizon))) == (200, 768)


def test_statistics_survive_a_large_offset_and_a_constant():
    columns = np.stack([1e9 + np.arange(6.0), np.full(6, 0.1)], axis=1)
    statistics = Task.of(Dataset.from_arrays(**arrays(observations=columns))).observations
    assert statistics.std == (pytest.approx(np.arange(6).std()), 0)


def test_actions_scale_to_the_space_else_to_the_data():
    def bounds(**changes):
        return np.ravel(Task.of(Dataset.from_arrays(**arrays(**changes))).action_bounds()).tolist()

    assert bounds() == bounds(action_space=spaces.Box(-1e6, 1e6, (1,))) == [0, 5]
    assert bounds(action_space=spaces.Box(-8, 8, (1,))) == [-8, 8]


@given(reward_lists, st.integers(1, 5))
def test_windows_equal_slices_of_their_episode(rewards, context):
    data = episodes_of(rewards)
    windows = WindowSampler(data, context, 1, CPU).gather(torch.arange(data.steps))
    for last, start in enumerate(np.repeat(data.starts, data.lengths)):
        rows, real = np.arange(max(start, last - context + 1), last + 1), windows.mask[last]
        assert real.tolist() == [False] * (context - len(rows)) + [True] * len(rows)
        assert windows.observations[last, real, 0].tolist() == rows.tolist()
        assert windows.actions[last, real, 0].tolist() == (-rows).tolist()
        assert windows.steps[last, real].tolist() == (rows - start).tolist()
        previous = windows.previous_actions[last, windows.steps[last] > 0, 0]
        assert previous.tolist() == (1 - rows[rows > start]).tolist()


def test_rows_are_drawn_by_their_weights():
    sampler = WindowSampler(episodes_of([[0, 0], [0]]), 1, 1, CPU)
    sampler.label(np.zeros((3, 0), "f4"), np.array([1.0, 0.0, 3.0]))
    torch.manual_seed(0)
    shares = sampler.draw_rows(20_000).bincount() / 20_000
    assert shares.tolist() == pytest.approx([0.25, 0, 0.75], abs=0.01)
