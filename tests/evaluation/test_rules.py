"""Callables as policies, reset options, metrics from `info`, and videos."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image, ImageSequence
from toy_tasks import FollowTheSign, record

import seqrl


class Counter(gymnasium.Env):
    """It adds up the actions from a start that the reset options give, and shows that as grey."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(2)

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        self.count, self.steps, self.length = (options or {}).pop("start", 0), 0, 3 + seed % 2
        return np.float32([self.count]), {"count": -50}

    def step(self, action):
        assert self.action_space.contains(action)
        self.count, self.steps = self.count + int(action), self.steps + 1
        info = {"count": self.count, "name": "counter", "flags": {"odd": self.count % 2 == 1}}
        info |= {"fourth": np.float32([7])} if self.steps == 4 else {}
        return np.float32([self.count]), self.count, self.steps == self.length, False, info

    def render(self):
        return np.full((8, 8, 3), 40 * self.count, np.uint8) if self.render_mode else None


gymnasium.register("Counter-v0", Counter)


def always(observation):
    return observation[0] >= 0  # a NumPy bool, which Discrete does not contain


class FirstTwo:
    def reset(self):
        self.left = 2

    def __call__(self, observation):
        self.left -= 1
        return self.left >= 0


def test_a_rule_earns_and_records_what_a_plain_loop_does():
    def rule(observation):
        return [20 + (observation[0] - 1000) / 10 * np.sign(observation[2]), 0]

    expected = record(FollowTheSign(), lambda _, x: np.float32(rule(x)), 4)
    result = seqrl.evaluate(rule, FollowTheSign, episodes=4, seed=10_000)
    assert result.returns == expected.returns.tolist() and len({*result.returns}) > 1
    assert (result.target_return, result.data) == (None, None)
    data = seqrl.collect(FollowTheSign, rule, episodes=4, seed=10_000)
    np.testing.assert_array_equal(data.actions, expected.actions)
    np.testing.assert_array_equal(data.observations, expected.observations)


def test_a_rule_with_a_memory_is_reset_before_each_episode():
    assert seqrl.evaluate(FirstTwo(), Counter, episodes=3).returns == [5, 7, 5]


def test_reset_options_reach_every_episode(no_onnx):
    options = {"start": 10, "unused": np.arange(2)}
    result = seqrl.evaluate(always, Counter, episodes=3, options=options)
    assert result.returns == [36, 50, 36]
    assert json.loads(json.dumps(result.model_dump()))["options"] == {"start": 10, "unused": [0, 1]}
    data = seqrl.collect(Counter, episodes=20, options=options)
    assert (data.observations[data.starts] == 10).all()
    policy = seqrl.train(data, steps=1)
    assert min(seqrl.sweep(policy, Counter, episodes=1, options=options).achieved) >= 30


@pytest.mark.parametrize("workers", [1, 2])
def test_info_gives_each_episodes_sum_mean_and_last(workers):
    keys = "count, flags.odd,fourth"
    info = seqrl.evaluate(always, Counter, episodes=2, info_keys=keys, workers=workers).info
    assert dict(info["count"]) == {"sum": [6, 10], "mean": [2, 2.5], "last": [3, 4]}
    assert info["flags.odd"].sum == [2, 2]
    assert dict(info["fourth"]) == {"sum": [0, 7], "mean": [None, 7], "last": [None, 7]}


def greys(path):
    with Image.open(path) as video:
        assert video.info["duration"] == 100
        return [x.convert("L").getpixel((0, 0)) for x in ImageSequence.Iterator(video)]


def test_a_video_shows_the_first_episode_and_replaces_nothing_unasked(tmp_path):
    path = tmp_path / "new/episode.gif"
    assert seqrl.evaluate(always, "Counter-v0", episodes=2, video=path).returns == [6, 10]
    assert greys(path) == [0, 40, 80, 120]
    with pytest.raises(seqrl.SeqrlError, match="already exists"):
        seqrl.evaluate(lambda _: pytest.fail("It played."), "Counter-v0", video=path)
    seqrl.evaluate(always, lambda: Counter("rgb_array"), seed=1, video=path, overwrite=True)
    assert greys(path) == [0, 40, 80, 120, 160]


class NoDisplay(Counter):
    def render(self):
        raise RuntimeError("no display")


class NoFrames(Counter):
    def render(self):
        return None


@pytest.mark.parametrize(
    ("policy", "env", "options", "message"),
    [
        (always, FollowTheSign, {"video": "x.gif"}, "no render mode 'rgb_array'"),
        (always, Counter, {"video": "x.gif"}, "make it with render_mode='rgb_array'"),
        (always, lambda: NoDisplay("rgb_array"), {"video": "x.gif"}, "cannot render.*no display"),
        (always, lambda: NoFrames("rgb_array"), {"video": "x.gif"}, "needs uint8 frames"),
        (always, "Counter-v0", {"video": "x.mp4"}, r"End it in \.gif"),
        (always, Counter, {"info_keys": ["cost"]}, "had 'cost'. Choose from count, flags.odd"),
        (always, Counter, {"info_keys": ["name"]}, "one number"),
        (always, Counter, {"target_return": 3}, "A callable has no target"),
        (lambda _: 5, Counter, {}, "returned 5, which is no action"),
        (lambda _: None, FollowTheSign, {}, "returned None"),
        (FirstTwo, Counter, {}, "callable object"),
        (None, Counter, {}, "The policy is None"),
    ],
)
def test_refusals(policy, env, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(seqrl.SeqrlError, match=message):
        seqrl.evaluate(policy, env, episodes=1, **options)
    assert not [*tmp_path.iterdir()]
