"""Where episodes end, shown in each way that logs of arrays have."""

import format_samples as s
import numpy as np
import pytest
from format_samples import assert_same_tree

from seqrl import SeqrlError, load_dataset
from seqrl.data.boundaries import find_restarts
from seqrl.data.trees import nest

ACTIONS = s.ACTIONS + 0.25
STEPS = {"observations": s.OBSERVATIONS, "actions": ACTIONS, "rewards": s.REWARDS}
ENDED = s.TERMINALS | s.TIMEOUTS
IDS, COUNTER = np.repeat([7, 3, 5], [3, 2, 4]), np.array([0, 1, 2, 0, 1, 0, 1, 2, 3])
FIRST, LAST = np.isin(np.arange(12), [0, 4, 7]), np.isin(np.arange(12), [3, 6, 11])
TERMINAL = LAST & (np.arange(12) != 6)


@pytest.fixture(params=["npz", "hdf5", "pickle"])
def load(request, tmp_path):
    def load(arrays, **options):
        if request.param == "pickle":
            arrays = nest({tuple(name.split("/")): np.asarray(x) for name, x in arrays.items()})
        return load_dataset(
            getattr(s, f"write_{request.param}")(tmp_path / "log", arrays), **options
        )

    return load


def assert_steps(data, finals=None):
    assert_same_tree({name: getattr(data, name) for name in STEPS}, STEPS)
    assert data.ends.tolist() == s.ENDS
    assert finals is None or np.array_equal(data.final_observations, finals)


def before(array, filler=0):
    return np.insert(array, [0, 3, 5], filler, axis=0)


def after(array, filler=0):
    return np.insert(array, s.ENDS, filler, axis=0)


@pytest.mark.parametrize(
    "marks",
    [
        {"isTerminal": s.TERMINALS, "timed_out": s.TIMEOUTS},
        {"terminals": s.ROWS == 2, "game_over": s.ROWS == 8, "timeouts": s.TIMEOUTS},
        {"dones": ENDED, "infos/TimeLimit.truncated": s.TIMEOUTS},
        {"done": np.zeros(9), "next/done": ENDED, "next/terminated": s.TERMINALS},
        {"masks": 1.0 - s.TERMINALS, "dones_float": ENDED * 1.0},
        {"not_done": ~ENDED, "truncated": s.TIMEOUTS},
        {"discount": 0.99 * ~s.TERMINALS, "episode_id": IDS},
        {"terminals": [2, 8], "timeouts": [4]},
        {"terminals": s.TERMINALS, "meta/episode_ends": s.ENDS},
        {"terminals": s.TERMINALS, "ends": [2, 4, 8]},
        {"terminals": s.TERMINALS, "episode_starts": [0, 3, 5]},
        {"terminated": s.TERMINATED, "episode_lengths": [3, 2, 4]},
        {"terminated": s.TERMINATED, "traj_id": IDS},
        {"terminals": s.TERMINALS, "step": COUNTER + 1},
        {"terminals": s.TERMINALS, "timeouts": s.ROWS == 8, "next_obs": s.NEXT_OBSERVATIONS},
        {"dones": s.TERMINALS, "episode": IDS, "mask": np.ones(9), "discount": 0.99},
        {"dones": s.TERMINALS, "episode": IDS, "start": [2, 4], "end": s.OBSERVATIONS, "t": 5},
    ],
    ids="+".join,
)
def test_every_kind_of_evidence_counts(marks, load):
    data = load(STEPS | marks)
    assert_steps(data)
    assert data.terminated.tolist() == s.TERMINATED


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        ({"episode_ends": [3, 5]}, "last rows or the rows after them"),
        ({"episode_starts": [5, 3]}, "rising list"),
        ({"episode_lengths": [3, 2]}, "add up to 5"),
        ({"episode": np.zeros(9), "done": s.ROWS > 5}, "both carry an end flag"),
    ],
)
def test_unclear_evidence_is_refused(marks, message, load):
    with pytest.raises(SeqrlError, match=message):
        load(STEPS | marks)


@pytest.mark.parametrize(
    "marks", [{}, {"step": COUNTER}, {"next_obs": s.NEXT_OBSERVATIONS}, {"dones": ENDED}]
)
def test_episodes_that_take_turns_are_put_together(marks, load):
    order = np.argsort(COUNTER, kind="stable")
    assert_steps(load({name: x[order] for name, x in (STEPS | marks | {"eps_id": IDS}).items()}))


@pytest.mark.parametrize("marks", [{}, {"step": COUNTER}, {"terminals": s.TERMINALS}])
def test_an_id_that_is_used_again_is_a_new_episode(marks, load):
    assert_steps(load(STEPS | marks | {"episode": np.repeat([0, 1, 0], [3, 2, 4])}))


def test_the_stretches_of_a_task_that_never_ends_are_not_terminated(load):
    data = load(STEPS | {"episode_starts": [0, 3, 5]}, continuing=True)
    assert (data.ends.tolist(), data.terminated.any()) == (s.ENDS, False)


def test_an_observation_more_for_each_episode(load):
    data = load(
        s.flat_without("next_observations", **STEPS) | {"observations": np.vstack(s.WITH_FINALS)}
    )
    assert_steps(data, s.FINALS)


RLDS = {"is_first": FIRST, "is_last": LAST, "is_terminal": TERMINAL}
LAYOUTS = {
    "NaN": (after(ACTIONS, np.nan), after(s.REWARDS, np.nan), {"terminals": after(s.TERMINALS)}),
    "NaN first": (
        before(ACTIONS, np.nan),
        before(s.REWARDS, np.nan),
        {"terminals": TERMINAL, "timeouts": LAST},
    ),
    "zeros": (after(ACTIONS), after(s.REWARDS), {"terminals": TERMINAL, "timeouts": LAST}),
    "RLDS": (after(ACTIONS), after(s.REWARDS), RLDS | {"discount": after(1.0 - s.TERMINALS)}),
    "RLDS with any last action": (after(ACTIONS, 0.7), after(s.REWARDS), RLDS),
    "DreamerV3": (after(ACTIONS), before(s.REWARDS), RLDS),
    "DreamerV2": (before(ACTIONS), before(s.REWARDS), RLDS),
    "ExORL": (
        before(ACTIONS),
        before(s.REWARDS),
        {"discount": 1.0 - TERMINAL, "episode": FIRST.cumsum()},
    ),
}


def rows_of(layout):
    actions, rewards, marks = LAYOUTS[layout]
    return {"observation": np.vstack(s.WITH_FINALS), "action": actions, "reward": rewards} | marks


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_row_with_only_the_final_observation_is_no_step(layout, load):
    data = load(rows_of(layout))
    assert_steps(data, s.FINALS)
    assert data.terminated.tolist() == s.TERMINATED


@pytest.mark.parametrize("filler", [-1, np.nan])
def test_a_placeholder_is_no_category(filler, load):
    actions = after(np.array(np.arange(9) % 2, type(filler)), filler)
    data = load({"obs": np.vstack(s.WITH_FINALS), "action": actions, "done": LAST})
    assert (data.ends.tolist(), data.action_space.categories) == (s.ENDS, [2])


def test_an_action_that_ends_every_episode_is_a_step(load):
    assert load({"obs": s.OBSERVATIONS, "action": 1 - ENDED, "done": ENDED}).steps == 9


@pytest.mark.parametrize("layout", ["DreamerV2", "ExORL"])
@pytest.mark.parametrize("pattern", ["", "run-*.npz"])
def test_a_folder_with_a_file_for_each_episode(layout, pattern, tmp_path):
    rows = rows_of(layout)
    for number, part in zip((8, 9, 10), np.split(np.arange(12), [4, 7]), strict=True):
        s.write_npz(tmp_path / f"run-{number}.npz", {name: x[part] for name, x in rows.items()})
    assert_steps(load_dataset(tmp_path / pattern), s.FINALS)


def test_dreamers_chunks_are_joined_and_its_other_keys_are_the_observation(tmp_path):
    rows = rows_of("DreamerV3") | {"stepid": np.zeros((12, 20)), "log_reward": np.ones(12)}
    rows |= {"height": rows.pop("observation"), "reward": before(s.REWARDS * ~ENDED)}
    for i, part in enumerate(np.split(np.arange(12), [5, 9])):
        name = f"2024T{i}-{'zyx'[i] * 22}-{'yx0'[i] * 22}-{len(part)}.npz"
        s.write_npz(tmp_path / name, {key: x[part] for key, x in rows.items()})
    data = load_dataset(tmp_path)
    assert_same_tree(
        (data.observations, data.rewards), ({"height": s.OBSERVATIONS}, s.REWARDS * ~ENDED)
    )
    assert (data.ends.tolist(), data.terminated.tolist()) == (s.ENDS, s.TERMINATED)


@pytest.mark.parametrize("code", [np.nan, -9999])
def test_a_missing_reading_is_no_break(code, load):
    observations = s.OBSERVATIONS.copy()
    observations[6, 0] = code
    assert (
        load(s.flat_without(observations=observations), missing="previous").ends.tolist() == s.ENDS
    )


@pytest.mark.parametrize(
    "values", [[3, 2, 1, 3, 2, 1, 3], [0, 0, 0, 1, 1, 1, 0], [4, 6, 5, 9, 2, 7, 3]]
)
def test_only_a_count_of_steps_restarts(values):
    assert find_restarts(np.array(values)) is None
