"""Every conditioned variant obeys two opposite requests, on data where cloning earns neither."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from toy_tasks import TINY, record

import seqrl

LENGTH, PUSH = 12, 0.8
BEST = LENGTH * PUSH


class Rail(gymnasium.Env):
    """A step earns its push. Only a clock is seen, so nothing shows which way an episode goes."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.float32([0]), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.steps]), float(action[0]), False, self.steps >= LENGTH, {}


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    return record(Rail(), lambda i, _: np.float32([(-1) ** i * PUSH + rng.normal(0, 0.05)]), 40)


def earned(policy, **request):
    return seqrl.evaluate(policy.with_runtime("torch"), Rail, episodes=1, **request).mean_return


def test_cloning_goes_nowhere(data):
    assert abs(earned(seqrl.train(data, seqrl.BC(**TINY), steps=200))) < BEST / 4


# K→QV is left out: its keys all shift alike with the target, and the softmax cancels that.
VARIANTS = {
    **{
        f"{injector} {place}": seqrl.SlimDT(**TINY, injector=injector, placement=place)
        for injector in ("adaln", "concat", "product", "q-kv", "kv-q", "qv-k", "hybrid")
        for place in ("before", "after")
    },
    **{
        backbone: seqrl.SlimDT(**TINY, backbone=backbone, placement="both")
        for backbone in ("attention", "local-attention", "state-space")
    },
    "token": seqrl.SlimDT(**TINY, injector="token"),
    "total": seqrl.SlimDT(**TINY, return_encoding="total"),
    "dt": seqrl.DT(**TINY),
    "udrl": seqrl.UDRL(**TINY),
    "multi-game-dt": seqrl.MultiGameDT(**TINY),
    "online-dt": seqrl.OnlineDT(**TINY),
    "generalist": seqrl.Generalist(**TINY),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_target_is_obeyed(data, name):
    policy = seqrl.train(data, VARIANTS[name], steps=200)
    high, low = (earned(policy, target_return=x, horizon=LENGTH) for x in (BEST, -BEST))
    # With queries alone, the return cannot act on an episode's first step, which has one key.
    assert (high, low) == pytest.approx((BEST, -BEST), abs=BEST / 4)


def test_a_demonstration_is_obeyed(data):
    policy = seqrl.train(data, seqrl.GDT(**TINY), steps=200)
    high, low = (earned(policy, demonstration=data.episode(i)) for i in (0, 1))
    assert (high, low) == pytest.approx((BEST, -BEST), abs=BEST / 4)
