"""Columns, keys and masks meet an environment, or a policy, by name."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from toy_tasks import TINY

import seqrl
from seqrl.data.alignment import aligned
from seqrl.data.matching import places_of
from seqrl.data.spaces import Space

pytestmark = pytest.mark.usefixtures("no_onnx")


class Copy(gymnasium.Env):
    """Each sensor has a range of its own. Two of them are to be copied."""

    lows = 10 * np.arange(12, dtype="f4")
    observation_space = spaces.Box(lows, lows + 1)
    action_space = spaces.Box(lows[[2, 10]], lows[[2, 10]] + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.lows + self.np_random.random(12, "f4")
        return self.seen, {}

    def step(self, action):
        return self.seen, -float(abs(action - self.seen[[2, 10]]).max()), True, False, {}


@pytest.fixture(scope="module")
def table():
    """With sorted keys, as JSON has them, and the actions the wrong way round."""
    seen = Copy.lows + np.random.default_rng(0).random((400, 12), "f4")
    frame = pd.DataFrame(seen).add_prefix("obs_").sort_index(axis=1)
    frame = frame.assign(action_1=seen[:, 10], action_0=seen[:, 2], episode=range(400))
    return seqrl.load_dataset(frame.assign(reward=0.0), observation_columns="obs_*")


@pytest.mark.parametrize("env", [None, Copy])
def test_numbered_columns_meet_the_environment_by_number(table, env):
    policy = seqrl.train(table, seqrl.SlimDT(**TINY, input_noise=0), steps=150, env=env)
    assert seqrl.evaluate(policy, Copy).mean_return > -0.2
    played = seqrl.collect(Copy, policy, episodes=20)
    assert played.actions == pytest.approx(played.observations[:, [2, 10]], abs=0.3)
    assert seqrl.estimate(policy, played).action_errors[0].policy < 0.05
    tuned = seqrl.finetune(policy, Copy, env_steps=40, settings={"round_updates": 1})
    assert np.subtract(tuned.task.observations.max, tuned.task.observations.min).max() <= 1
    if env:
        assert policy.actor().act(Copy.lows + 0.5) == pytest.approx([20.5, 100.5], abs=0.2)


def test_a_policy_from_arrays_reads_a_table_by_number(table):
    data = aligned(table, seqrl.BC().task_of(seqrl.collect(Copy, episodes=3)))
    assert (data.observations // 10 == np.arange(12)).all()
    assert (data.actions // 10 == [2, 10]).all()


PAIR = spaces.Box(0, 1, (2,))


@pytest.mark.parametrize(
    ("names", "space", "places"),
    [
        ("Obs[3] Obs[1] Obs[2]", spaces.Box(0, 1, (3,)), [2, 0, 1]),
        ("TI_305 TI_101", PAIR, [0, 1]),
        ("vel_1 pos_1 vel_0 pos_0", spaces.Dict(pos=PAIR, vel=PAIR), [3, 1, 2, 0]),
        ("pos_x goal_pos_x pos_y goal_pos_y", spaces.Dict(pos=PAIR, goal_pos=PAIR), [0, 2, 1, 3]),
        ("obs_0 obs_2 obs_1", spaces.Tuple([PAIR, spaces.Box(0, 1, (1,))]), [0, 2, 1]),
    ],
)
def test_where_columns_belong(names, space, places):
    space = Space.from_gymnasium(space)
    if space.leaves[0].path == ("goal_pos",):  # some releases of Gymnasium sort the keys
        space = Space(leaves=space.leaves[::-1])
    assert places_of(names.split(), space) == places


def test_keys_and_their_masks_are_matched_by_name():
    def data(seen, actions, legal):
        return seqrl.Dataset.from_arrays(
            observations={key: np.full(2, x) for key, x in seen.items()},
            actions={key: np.array(x) for key, x in actions.items()},
            legal_actions=legal,
            truncations=[0, 1],
        )

    old = data({"air temp": 1.0, "flow": 2.0}, {"fan": [0, 1], "pump": [0, 2]}, None)
    task, actions = seqrl.BC().task_of(old), {"Pump": [1, 2], "Fan": [0, 1]}
    legal = np.array([[1, 0, 1, 1], [1, 1, 0, 1]])
    new = aligned(data({"Flow": 2.0, "Air_Temp": 1.0}, actions, legal), task)
    assert new.packed_observations(np.arange(1)).tolist() == [[1, 2]]
    assert new.legal_actions.tolist() == [[1, 1, 0, 1, 0], [0, 1, 0, 1, 1]]
    with pytest.raises(seqrl.SeqrlError, match="the policy's are air temp"):
        aligned(data({"rate": 2.0, "warmth": 1.0}, actions, legal), task)
