import numpy as np
import pytest
from toy_plants import Follow
from toy_tasks import record

import seqrl


def support(gains, noise, episodes=100):
    """Episode i pushes with `gains[i % len(gains)]`."""
    rng = np.random.default_rng(0)

    def controller(episode, seen):
        push = gains[episode % len(gains)] * (seen[1] - seen[0]) + rng.normal(0, noise)
        return np.float32([push])

    return seqrl.inspect(record(Follow(), controller, episodes)).support


def test_one_controller_its_noise_and_its_luck():
    found = support([0.3], 0.05)
    assert found.controllers == "one" and found.luck > 0.85
    assert found.variety[0].spread == pytest.approx(0.05, rel=0.1)


def test_several_controllers_and_their_skill():
    found = support([0.0, 0.5], 0.05)
    assert found.controllers == "several" and found.luck < 0.9


def test_a_fixed_rule_has_no_variety():
    found = support([0.3], 0.0)
    assert (found.controllers, found.variety[0].share) == ("one", 0)


@pytest.mark.parametrize("lucky", [0.2, 0.8])
def test_the_share_of_luck_is_the_true_one(lucky):
    rng = np.random.default_rng(0)
    habit, weather = rng.normal(size=(2, 400))
    data = seqrl.Dataset.from_arrays(
        observations=rng.normal(size=(4000, 2)),
        actions=habit.repeat(10) + 0.1 * rng.normal(size=4000),
        rewards=np.pad(
            ((1 - lucky) ** 0.5 * habit + lucky**0.5 * weather)[:, None], [(0, 0), (9, 0)]
        ).ravel(),
        truncations=np.arange(4000) % 10 == 9,
    )
    summary = seqrl.inspect(data)
    assert summary.support.luck == pytest.approx(lucky, abs=0.08)
    assert "several controllers" in str(summary) and "is luck" in str(summary)


def test_a_choice_is_as_varied_as_its_chances():
    rng = np.random.default_rng(0)
    seen = rng.integers(2, size=4000)
    flipped = rng.random(4000) < 0.1
    data = seqrl.Dataset.from_arrays(
        observations=seen * 1.0, actions=seen ^ flipped, truncations=np.arange(4000) % 1000 == 999
    )
    found = seqrl.inspect(data).support
    assert found.variety[0].share == pytest.approx(4 * 0.1 * 0.9, abs=0.04)
    assert (found.controllers, found.luck, found.variety[0].spread) == (None, None, None)
