"""A few wild cells set no scale, and rare real values stay."""

import numpy as np
import pytest

import seqrl
from seqrl.data.spikes import find_spikes, without_spikes

EPISODES, LENGTH = 60, 50
STEPS = EPISODES * LENGTH


def columns():
    rng = np.random.default_rng(1)
    return {
        "observations": rng.normal([3.0, 900.0], [0.2, 40.0], (STEPS, 2)),
        "actions": rng.uniform(0, 60, (STEPS, 1)),
        "rewards": rng.uniform(-1, 0, STEPS),
    }


def log(arrays, **fields):
    ends = {"truncations": np.arange(STEPS) % LENGTH == LENGTH - 1}
    return seqrl.Dataset.from_arrays(**arrays, **ends | fields)


@pytest.mark.parametrize(
    ("rows", "values"),
    [
        ([7], [6412.8]),
        ([0, 151, 2999], [-3158.2, 412.9, 88_123.4]),
        (range(620, 632), [6412.8]),
        (range(5, STEPS, 130), [1.37e20]),
    ],
)
def test_a_spike_holds_the_last_sound_value_of_its_episode(rows, values):
    arrays, rows = columns(), list(rows)
    expected = arrays["observations"].copy()
    for row in rows:
        expected[row, 0] = expected[row - 1 if row % LENGTH else row + 1, 0]
    arrays["observations"][rows, 0] = values
    data = log(arrays)
    np.testing.assert_array_equal(without_spikes(data).observations, expected)
    assert abs(data.observations[:, 0]).max() > 400  # the user's own array is left alone


def test_spikes_in_every_part_of_one_row_do_not_vouch_for_each_other():
    arrays, rows = columns(), [40, 333, 910, 1777, 2222]
    arrays["observations"][rows] = 91_234.5
    arrays["actions"][rows] = -70_123.4
    arrays["rewards"][rows] = -np.square(arrays["observations"][rows, 0])
    mended = without_spikes(log(arrays))
    assert mended.observations.max() < 1100 and mended.actions.min() >= 0
    assert mended.rewards[rows].tolist() == [np.delete(arrays["rewards"], rows).min()] * 5


def test_a_spike_that_the_controller_answered_stands_out_but_sets_no_scale():
    arrays, rows = columns(), np.arange(11, STEPS, 301)
    usual = arrays["observations"][:, 0].copy()
    arrays["observations"][rows, 0], arrays["actions"][rows] = 6412.8, 0
    mended = without_spikes(log(arrays)).observations[:, 0]
    assert (mended[rows] > usual.max()).all() and mended.std() < 1.25 * usual.std()


@pytest.mark.parametrize("kind", ["constant", "at the end", "sparse", "beside crashes"])
def test_a_spike_among_rewards_that_are_mostly_one_value(kind):
    arrays, last = columns(), np.arange(STEPS) % LENGTH == LENGTH - 1
    arrays["rewards"] = {
        "constant": np.ones(STEPS),
        "at the end": 1.0 * last * (np.arange(STEPS) % 150 > 50),
        "sparse": 1.0 * (np.arange(STEPS) % 170 == 3),
        "beside crashes": np.where(np.arange(STEPS) % 900 == 49, -5000, arrays["rewards"]),
    }[kind]
    expected = log(arrays).returns
    arrays["rewards"][1234] = 4821.7
    mended = without_spikes(log(arrays, terminations=last, truncations=None))
    np.testing.assert_allclose(mended.returns, expected, atol=1)


def real_rarities():
    rng, steps = np.random.default_rng(2), np.arange(STEPS)
    rare = np.isin(steps, [149, 1049, 2549])
    often = np.isin(steps, rng.choice(STEPS, 18, replace=False))
    base = columns()
    noise, seen = base["rewards"], base["observations"]
    doses = often * rng.lognormal(0, 1.5, STEPS)
    yield "sparse rewards", {"rewards": 500.0 * rare}, {}
    yield "a step cost and a prize", {"rewards": np.where(rare, 100, -0.01)}, {}
    yield "crashes", {"rewards": noise - 1e4 * rare}, {"terminations": rare}
    yield "a bonus at the time limit", {"rewards": noise + 1e4 * rare}, {}
    yield "fines", {"rewards": noise - 1e4 * (seen[:, 0] > 3.55)}, {}
    yield "one expert", {"rewards": noise + 1e4 * (steps // 25 == 7)}, {}
    yield "boluses", {"actions": doses}, {}
    meals = np.column_stack([seen, 40 * often])
    basal = rng.uniform(0.010, 0.011, STEPS) + 6 * often
    yield "boluses on a basal rate", {"actions": basal, "observations": meals}, {}
    yield "a rare flag", {"observations": np.column_stack([seen, rare])}, {}


@pytest.mark.parametrize("case", list(real_rarities()), ids=lambda case: case[0])
def test_rare_real_values_stay(case):
    _, arrays, fields = case
    data = log(columns() | arrays, **fields)
    assert without_spikes(data) is data


def test_a_spike_among_boluses_goes_and_they_stay():
    doses = np.zeros((STEPS, 1))
    doses[::200, 0] = np.linspace(0.5, 9, 15)
    spiked = doses.copy()
    spiked[77] = 3158.2
    np.testing.assert_array_equal(
        without_spikes(log(columns() | {"actions": spiked})).actions, doses
    )


def test_published_datasets_have_none(real_data):
    paths = [*real_data.glob("d4rl/*"), *real_data.glob("neorl2/*.npz")]
    for path in [*paths, real_data / "minari/D4RL/door/human-v2"]:
        assert find_spikes(seqrl.load_dataset(path)) == []
