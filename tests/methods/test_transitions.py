"""The batch that values and dynamics are learned from."""

import numpy as np
import pytest
import torch
from toy_tasks import TINY, episodes_of

import seqrl
from seqrl.data.windows import TransitionSampler, WindowSampler
from seqrl.methods.world.dynamics import WorldModel
from seqrl.methods.world.logbook import Logbook

REWARDS = [[1, 2, 4], [8, 16]]  # the first episode terminates, and the second is cut short


def transitions(data, frames=1, **options):
    sampler = WindowSampler(data, 1, frames, torch.device("cpu"))
    rows = torch.arange(data.steps)
    return TransitionSampler(sampler, data, data.rewards).gather(rows, **options)


def test_steps_ahead_stop_at_the_final_observation():
    data = episodes_of(REWARDS, [0], final_observations=np.float32([[7], [9]]))
    batch = transitions(data, steps=2, discount=0.5)
    assert batch.rewards.tolist() == [1 + 2 / 2, 2 + 4 / 2, 4, 8 + 16 / 2, 16]
    assert batch.steps.tolist() == [2, 2, 1, 2, 1]
    assert batch.terminations.tolist() == [False, True, True, False, False]
    assert batch.next_observations[:, 0].tolist() == [2, 7, 7, 9, 9] and batch.observed.all()


@pytest.mark.parametrize("finals", [None, np.float32([[1e9], [-1e9]])])
def test_the_last_row_stands_in_for_a_missing_or_wild_final_observation(finals):
    batch = transitions(episodes_of(REWARDS, [0]).replace(final_observations=finals))
    assert batch.next_observations[:, 0].tolist() == [1, 2, 2, 4, 4]
    assert batch.observed.tolist() == [True, True, False, True, False]


def test_a_final_image_joins_the_stack_of_frames():
    images = np.arange(1, 4, dtype=np.uint8)[:, None, None, None] * np.ones((8, 8, 3), np.uint8)
    data = seqrl.Dataset.from_arrays(
        observations=images[:2],
        final_observations=images[2:],
        actions=np.zeros((2, 1)),
        rewards=np.zeros(2),
        truncations=[False, True],
    )
    (frames,) = transitions(data, frames=2).next_media
    assert frames[:, :, 0, 0, 0].tolist() == [[1, 2], [2, 3]]


def test_a_truncated_step_is_valued_by_what_followed_it():
    """State 0 earns nothing and leads to state 1, which earns 1 and ends the episode."""
    data = episodes_of([[0.0], [1.0]], [1], final_observations=np.float32([[1], [1]]))
    method = seqrl.SlimDT(**TINY, critic=True, critic_discount=0.5)
    model = seqrl.train(data, method, steps=150).model
    values = model.values({"observation": torch.tensor([[0.0], [1.0]])}).detach()
    np.testing.assert_allclose(values, [0.5, 1], atol=0.1)


def test_the_dynamics_learn_from_final_observations():
    data = episodes_of([[1.0, 2.0]] * 8)
    data = data.replace(final_observations=data.observations[1::2] + 3)
    world = WorldModel(Logbook(data, torch.device("cpu")), 2, 0)
    changes = world.outcomes(world.batch(torch.arange(2)))[:, 0]
    assert changes.tolist() == pytest.approx([-1, 1])  # of 1 and of 3, in equal numbers
