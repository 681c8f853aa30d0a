"""Every kind of space is learned, through the saved policy's own graph."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from run_onnx import OnnxController
from toy_tasks import TINY, record, through_torch

import seqrl
from seqrl.data.masks import flat_mask
from seqrl.data.spaces import Space


class Nested(gymnasium.Env):
    """Each part of the action must echo one part of the observation."""

    observation_space = spaces.Dict(
        mode=spaces.Discrete(3, start=-1),
        rest=spaces.Tuple(
            [spaces.MultiBinary(2), spaces.MultiDiscrete([2, 4]), spaces.Box(0, 5, (2, 2))]
        ),
    )
    action_space = spaces.Tuple(
        [
            spaces.MultiDiscrete([2, 4], start=[10, 20]),
            spaces.Box(0, 50, (1,)),
            spaces.Dict(flags=spaces.MultiBinary(2), mode=spaces.Discrete(3)),
        ]
    )

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.now = self.observation_space.sample()
        return self.now, {}

    def best(self):
        flags, digits, box = self.now["rest"]
        modes = {"flags": flags, "mode": self.now["mode"] + 1}
        return digits + np.array([10, 20]), 10 * box[1, :1], modes

    def step(self, action):
        assert self.action_space.contains(action)
        ours, best = (spaces.flatten(self.action_space, x) for x in (action, self.best()))
        return self.now, float(np.allclose(ours, best, atol=0.5, rtol=0.2)), True, False, {}


def test_nested_spaces_of_every_kind():
    env = Nested()
    data = record(env, lambda *_: env.best(), 1000)
    policy = seqrl.train(data, seqrl.BC(width=32, batch_size=64), steps=700)
    assert seqrl.evaluate(policy, Nested, episodes=50).mean_return >= 0.9


class WhichWay(gymnasium.Env):
    """A dot drifts across a screen. Its direction shows only by comparing frames."""

    action_space = spaces.Discrete(2)

    def __init__(self, shape):
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column = self.np_random.integers(14), self.np_random.integers(5, 10)
        self.right, self.steps = self.np_random.integers(2), 0
        return self.screen(), {}

    def screen(self):
        screen = np.zeros((16, 16), np.uint8)
        screen[self.row : self.row + 2, self.column : self.column + 2] = 255
        shape = self.observation_space.shape
        return np.broadcast_to(screen[..., None] if shape[-1] == 3 else screen, shape).copy()

    def step(self, action):
        reward = float(self.steps > 0 and action == self.right)
        self.column, self.steps = self.column + 2 * self.right - 1, self.steps + 1
        return self.screen(), reward, False, self.steps == 5, {}


@pytest.mark.parametrize(
    "shape",
    [
        pytest.param((16, 16), marks=pytest.mark.slow),
        (16, 16, 3),
        pytest.param((3, 16, 16), marks=pytest.mark.slow),
    ],
)
def test_a_task_seen_only_through_stacked_images(shape, tmp_path):
    env = WhichWay(shape)
    data = record(env, lambda episode, _: env.right if episode % 3 == 0 else 1 - env.right, 300)
    assert data.observations.dtype == np.uint8
    # With a context of one step, only the stacked frames can show the motion.
    policy = seqrl.train(data, seqrl.SlimDT(width=32, batch_size=32, context=1), steps=400)
    assert seqrl.evaluate(policy, lambda: WhichWay(shape), episodes=30).mean_return >= 3.6
    if len(shape) == 2:
        policy.export(tmp_path / "policy.onnx")
        deployed, actor = OnnxController(tmp_path / "policy.onnx"), policy.actor()
        for image in data.observations[:5]:
            assert deployed.act([], image_0=image, reward=1.0)[0] == actor.act(image, 1.0)


class HighestLegal(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.legal = np.int8([1, *self.np_random.integers(2, size=3)])
        return np.zeros(1, "f4"), {"action_mask": self.legal}

    def step(self, action):
        assert self.legal[action]
        return np.zeros(1, "f4"), float(action == np.flatnonzero(self.legal)[-1]), True, False, {}


def test_legal_action_masks_in_training_evaluation_and_acting():
    env = HighestLegal()
    data = record(env, lambda *_: np.flatnonzero(env.legal)[-1], 200)
    policy = seqrl.train(data, seqrl.BC(**TINY), steps=150)
    assert seqrl.evaluate(policy, HighestLegal, episodes=30).mean_return == 1
    actor = policy.actor()
    assert [actor.act([0], legal=x) for x in ([1, 1, 0, 0], None, [1, 0, 0, 0])] == [1, 3, 0]
    for legal, message in (([0, 0, 0, 0], "allows no choice"), ([0, 2], "Give 4 flags")):
        with pytest.raises(seqrl.SeqrlError, match=message):
            actor.act([0], legal=legal)


def test_masks_may_be_nested_as_gymnasium_gives_them():
    space = spaces.Dict(gear=spaces.Discrete(3), lamps=spaces.MultiBinary(2), gas=spaces.Box(0, 1))
    masks = {"lamps": np.int8([1, 2]), "gear": np.int8([0, 1, 0]), "gas": None}
    flat = [0, 1, 0, 0, 1, 1, 1]
    assert flat_mask(Space.from_gymnasium(space), masks).tolist() == flat
    assert flat_mask(Space.from_gymnasium(space), flat).tolist() == flat


def test_a_mask_applies_when_the_data_never_used_one_of_the_actions():
    data = seqrl.Dataset.from_arrays(
        observations=np.zeros((9, 1)), actions=[0, *[2] * 8], continuing=True
    )
    played = seqrl.collect(
        HighestLegal, through_torch(seqrl.train(data, seqrl.BC(**TINY), steps=50))
    )
    assert played.legal_actions.shape == (100, 4)
    np.testing.assert_array_equal(played.actions, 2 * played.legal_actions[:, 2])
