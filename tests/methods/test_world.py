"""The world model: what follows the log, what it remembers, and what its noise is like."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from toy_plants import endless_log

import seqrl
from seqrl.methods.world.dynamics import WorldModel
from seqrl.methods.world.logbook import Logbook
from seqrl.ope.judge import CPU
from seqrl.training.budget import Budget
from seqrl.training.loop import Trainer


def learned(data, steps=120):
    torch.manual_seed(0)
    world = WorldModel(Logbook(data, CPU), 2, 0)
    Trainer(world, CPU).run(Budget(steps=steps), lambda *_: None)
    world.finish()
    return world


@torch.no_grad()
def after(world, rows, actions, noise=0.0):
    """The consequence of those `actions` [n], and its observations."""
    rows = torch.as_tensor(rows)
    luck = world.draw_luck(len(rows))
    luck[:, : len(world.log.pace)] *= noise
    actions = torch.as_tensor(actions).float().expand(len(rows))[:, None]
    result = world.step(world.log.scene(rows), actions, rows % 2, luck)
    return result, world.log.encode.decode_joined(result.scene.states[:, -1]).numpy()


def test_only_what_no_action_moves_follows_the_log():
    """The second column follows the first, so actions move it at one remove. The fourth is a set
    point that jumps on a schedule, which the controller chases."""

    def step(state, actions, rng):
        drifted = 0.9 * state[:3] + [actions[-1], 0.02 * state[0], 0] + rng.normal(0, 0.1, 3)
        return np.r_[drifted, state[3] if len(actions) % 40 else 5 * rng.normal()], state[1]

    data = endless_log(step, 4, 8000, lambda x, rng: 0.1 * x[-1][3] + rng.normal())
    world = WorldModel(Logbook(data, CPU), 2, 0)
    assert world.log.exogenous.tolist() == [False, False, True, True]
    _, seen = after(world, np.arange(35, 45), 3.0, noise=1)
    np.testing.assert_allclose(seen[:, 2:], data.observations[36:46, 2:], atol=1e-4)


def test_it_sees_a_delay():
    def step(state, actions, rng):
        return 0.5 * state + (actions[-3] if len(actions) > 2 else 0), 0.0

    data, rows = endless_log(step, 1), np.arange(100, 300)
    _, seen = after(learned(data), rows, 0.0)
    # Without its history, a model would miss by the deviation of an action, which is 1.
    assert (seen - data.observations[rows + 1]).std() < 0.5


def test_rare_jumps_neither_swamp_the_fit_nor_go_missing():
    def step(state, actions, rng):
        jump = 8.0 * (rng.random() < 0.04)
        return 0.5 * state + actions[-1] + rng.normal(0, 0.05) + jump, actions[-1] + jump

    data, rows = endless_log(step, 1, 6000), np.arange(3000)
    world, expected = learned(data), 0.5 * data.observations[rows] + 1
    assert not world.recalls
    result, seen = after(world, rows, 1.0)
    assert abs(np.median(seen - expected)) < 0.1  # the mean, which has the jumps in it, is 0.32
    assert float(result.rewards.mean()) == pytest.approx(1.32, abs=0.15)
    assert 0.015 < (after(world, rows, 1.0, noise=1)[1] - expected > 4).mean() < 0.07


def test_categories_and_terminations():
    """An action above 0 moves on to the next room, and one above 1.5 ends the episode."""
    actions = np.random.default_rng(0).normal(size=3000).astype("f4")
    data = seqrl.Dataset.from_arrays(
        observations=np.cumsum(np.r_[0, actions[:-1] > 0]) % 3,
        actions=actions,
        rewards=actions,
        terminations=actions > 1.5,
        observation_space=spaces.Discrete(3),
    )
    world, rows = learned(data), np.arange(200)
    for action, moves, ends in ((-1, 0, 0), (0.8, 1, 0), (2.2, None, 1)):
        result, seen = after(world, rows, action)
        assert float(result.ending.mean()) == pytest.approx(ends, abs=0.1)
        assert ends or (seen[:, 0] == (data.observations[rows] + moves) % 3).mean() > 0.95
        assert result.rewards.max() <= data.rewards.max()
    assert after(world, rows, 30.0)[0].rewards.max() <= data.rewards.max()
