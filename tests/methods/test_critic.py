"""The critic joins episodes where they cross, and leaves a given target alone."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toy_tasks import TINY, FollowTheSign, episodes_of, prepared, record, sign_data

import seqrl
from seqrl.training.budget import Budget
from seqrl.training.loop import Trainer

pytestmark = pytest.mark.usefixtures("no_onnx")

MOVES = np.float32([[1, 0], [0, 1], [-1, 0], [0, -1]])
EAST, NORTH = 0, 1


class Crossroads(gymnasium.Env):
    """
              exit (+1)
                |
    start --- cross --- goal (+5)
                |
               mud (-3 a step)
    """

    observation_space = spaces.Box(-3, 3, (2,))

    def __init__(self, discrete, starts=((-3, 0),)):
        self.action_space = spaces.Discrete(4) if discrete else spaces.Box(-1, 1, (2,))
        self.discrete, self.starts = discrete, starts

    def reset(self, *, seed=None, options=None):
        self.place, self.steps = np.float32(self.starts[seed % len(self.starts)]), 0
        return self.place, {}

    def step(self, action):
        ahead = self.place + MOVES[action if self.discrete else (MOVES @ action).argmax()]
        self.place = ahead if 0 in ahead and abs(ahead).max() <= 3 else self.place
        self.steps += 1
        x, y = self.place
        reward = 5 if x == 3 else 1 if y == 3 else -3 if y < 0 else 0
        return self.place, reward, 3 in (x, y), self.steps >= 12, {"success": x == 3}


def crossing_episodes(discrete):
    """From the start to the exit, or from the mud to the goal. None goes from start to goal."""
    rng = np.random.default_rng(0)

    def controller(episode, place):
        first, then = (NORTH, EAST) if episode % 5 == 4 else (EAST, NORTH)
        move = first if place.min() < 0 else then
        return move if discrete else (0.7 * MOVES[move] + rng.normal(0, 0.1, 2)).astype("f4")

    return record(Crossroads(discrete, [(-3, 0)] * 4 + [(0, -3)]), controller, 60, horizon=12)


@pytest.mark.parametrize("discrete", [pytest.param(True, marks=pytest.mark.slow), False])
def test_a_maze_that_no_logged_episode_solves(discrete):
    data = crossing_episodes(discrete)
    assert set(data.returns) == {1, -1}

    def result(policy, **wishes):
        return seqrl.evaluate(policy, lambda: Crossroads(discrete), episodes=1, **wishes)

    # The return as it is: the luck baseline would make it an advantage, a critic of sorts.
    method = seqrl.SlimDT(**TINY, baseline=False)
    plain = seqrl.train(data, method.replace(critic=False), steps=300)
    assert (result(plain).success_rate, result(plain).mean_return) == (0, 1)
    policy = seqrl.train(data, method.replace(critic=True), steps=500)
    assert (result(policy).success_rate, result(policy).mean_return) == (1, 5)
    assert result(policy, target_return=1).mean_return == 1
    assert result(policy.with_settings(critic_pull=0)).mean_return == 1


def test_values_converge_to_the_discounted_return():
    data = episodes_of([[1.0, 2.0, 4.0]] * 2, terminated=[0, 1])
    data = data.replace(observations=data.observations % 3, actions=0 * data.actions)
    torch.manual_seed(0)
    model = prepared(seqrl.SlimDT(**TINY, critic=True, critic_discount=0.5), data)
    Trainer(model, torch.device("cpu"), float32=True).run(Budget(steps=300), lambda *_: None)
    inputs = {"observation": torch.arange(3.0)[:, None]}
    for actions in (None, torch.zeros(3, 1)):
        values = model.values(inputs, actions).detach()
        np.testing.assert_allclose(values, [1 + 2 / 2 + 4 / 4, 2 + 4 / 2, 4], atol=0.1)
    assert prepared(seqrl.SlimDT(**TINY), data).values(inputs) is None


def test_action_values_tell_a_good_action_from_a_bad_one_in_raw_units():
    data = sign_data("discrete", length=1, good_share=0.5)
    data = data.replace(rewards=100 * data.rewards, terminated=~data.terminated)
    model = seqrl.train(data, seqrl.SlimDT(**TINY, critic=True), steps=150).model
    inputs = {"observation": torch.tensor([[1050.0, 7, 0]] * 2)}
    values = model.values(inputs, torch.tensor([[7.0], [5.0]])).detach()
    np.testing.assert_allclose(values, [100, 0], atol=10)


def test_the_pull_does_not_depend_on_the_rewards_units():
    data, method = sign_data(), seqrl.SlimDT(**TINY, critic=True)
    policies = [
        seqrl.train(data.replace(rewards=x * data.rewards), method, steps=110) for x in (1, 1024)
    ]
    first, second = (seqrl.collect(FollowTheSign, x, episodes=1, max_steps=1) for x in policies)
    np.testing.assert_allclose(first.actions, second.actions, atol=1e-3)
    plain = policies[0].with_settings(critic_pull=0)
    unpulled = seqrl.collect(FollowTheSign, plain, episodes=1, max_steps=1)
    assert abs(first.actions - unpulled.actions).max() > 0.02


def test_the_flags(cli, tmp_path):
    seqrl.save_dataset(sign_data(episodes=4), data := tmp_path / "log.parquet")
    for flag, critic in (("--critic", True), ("--no-critic", False)):
        cli.json("train", data, "--out", tmp_path / flag, "--steps", 1, flag)
        assert seqrl.load_policy(tmp_path / flag).method.critic is critic
    refusal = cli.refusal("train", data, "--out", tmp_path / "bc", "--method", "bc", "--critic")
    assert "bc takes no critic" in refusal
    paper = ("--preset", "paper", "--model.layers", 1, "--steps", 1, "--critic")
    fixed = ("--model.target-return", 5)
    assert "acts only when there is no target" in cli.refusal(
        "train", data, "--out", tmp_path / "x", *paper, *fixed
    )
