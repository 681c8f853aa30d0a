"""The settings that follow from evidence in the log."""

import numpy as np
import pytest
from toy_tasks import TINY, prepared

import seqrl


def log_of(skill, episodes=200, length=20):
    """Rewards are noise, and an episode's own bias in its actions pays `skill`, at its end."""
    rng, steps = np.random.default_rng(0), episodes * length
    seen, bias = rng.normal(size=(steps, 2)), rng.normal(size=episodes).repeat(length)
    last = np.arange(steps) % length == length - 1
    return seqrl.Dataset.from_arrays(
        observations=seen,
        actions=seen[:, 0] + rng.normal(size=steps) + bool(skill) * bias,
        rewards=rng.normal(size=steps) + skill * bias * last,
        truncations=last,
    )


def test_luck_is_not_chased_and_skill_is():
    lucky, skilled = (seqrl.SlimDT().fitted_to(log_of(x)) for x in (0, 10))
    assert [(x.luck, x.favour) for x in (lucky, skilled)] == [(True, 0), (False, 5)]

    def aim(**settings):
        model = prepared(seqrl.SlimDT(**TINY, **settings), log_of(0))
        inputs = {name: x + 1 for name, x in model.inputs(1).items()}
        inputs["target_return"] *= 12
        return float(model.condition.step(model.initial_state(1), inputs, None)[0])

    assert abs(aim()) < 0.3 and aim(luck=False) > 1


def test_returns_that_differ_for_good_are_skill_even_if_the_state_gives_it_away():
    data = log_of(0)
    gait = np.arange(data.steps) // 20 % 2
    data = data.replace(
        rewards=data.rewards + 5 * gait, observations=data.observations + gait[:, None]
    )
    assert seqrl.SlimDT().fitted_to(data).luck is False


def test_noise_spares_a_slow_column_unless_it_is_asked_for():
    data, slow = log_of(0), np.sin(np.arange(4000) / 1000)
    data = data.replace(observations=np.column_stack([slow, data.observations[:, 0]]))

    def noise(**settings):
        model = prepared(seqrl.SlimDT(**TINY, **settings), data)
        windows = model.sample()
        return (
            (model.features(windows)[0] - model.encode(windows.observations)).std((0, 1)).tolist()
        )

    usual = seqrl.SlimDT().fitted_to(data).input_noise
    assert noise() == pytest.approx([0, usual], rel=0.3, abs=0.002) and usual > 0.01
    assert noise(input_noise=0.1) == pytest.approx([0.1, 0.1], rel=0.3)
