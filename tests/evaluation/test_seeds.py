"""Environments get seeds of 32 bits, as NumPy's older generator demands."""

import numpy as np
import pytest
from toy_tasks import TINY, Tank, tank_data

import seqrl


@pytest.fixture
def older():
    class Older(Tank):
        seeds = []  # noqa: RUF012

        def reset(self, *, seed=None, options=None):
            np.random.RandomState(seed)
            self.seeds.append(seed)
            return super().reset(seed=seed)

    return Older


def test_large_seeds_wrap_and_others_stay(older, no_onnx):
    policy = seqrl.train(tank_data(4), seqrl.SlimDT(**TINY), steps=1)
    seqrl.evaluate(policy, older, episodes=2, seed=2**32 - 1)
    seqrl.collect(older, episodes=1, seed=2**40 + 5)
    seqrl.sweep(policy, older, targets=[10], episodes=1, seed=7)
    assert older.seeds == [2**32 - 1, 0, 5, 7]


def test_learning_online_keeps_clear_of_small_seeds(older):
    seqrl.train(None, seqrl.UDRL(**TINY, round_updates=1), env=older, env_steps=100)
    assert len(older.seeds) > 2 and min(older.seeds) >= 2**31
