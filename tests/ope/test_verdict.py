"""Verdicts on small plants, where the true gain can be measured."""

import gymnasium
import numpy as np
import pytest
from toy_plants import SMALL, Follow, Loaded, confounded_log, dithered_log, sluggish_log

import seqrl
from seqrl.methods.world.logbook import obstacle
from seqrl.ope.comparison import Comparison, TrackRecord, paired_gain
from seqrl.ope.judge import Judge, learned_judge
from seqrl.training.budget import Budget


@pytest.fixture(autouse=True)
def quick(no_onnx, monkeypatch):
    monkeypatch.setattr(Judge, "usual_updates", 300)


def taught(data, rule):
    """A policy that follows `rule` on the observations of `data`."""
    lessons = data.replace(actions=rule(data.observations).astype(data.actions.dtype), dither=None)
    return seqrl.train(lessons, seqrl.BC(**SMALL, context=1, input_noise=0), steps=150)


def pushing(data, gain):
    return taught(data, lambda x: (gain * (x[:, 1:] - x[:, :1])).clip(-1, 1))


def true_gain(policy, env, data):
    return seqrl.evaluate(policy, env, episodes=300).mean_return - data.returns.mean()


def test_better_and_worse_and_the_interval_holds_the_truth():
    estimator = seqrl.Estimator(data=(data := sluggish_log()))
    for gain, verdict in ((2.0, "better"), (0.0, "worse")):
        found = seqrl.estimate(policy := pushing(data, gain), estimator)
        low, high = found.interval
        assert (
            found.verdict == verdict
            and low < true_gain(policy, Follow, data) + found.logged_return < high
        )
        assert np.ptp(found.gain_interval) < abs(found.gain) * 1.5
        assert high < 0  # every step has a cost
        assert (found.trial_steps is not None) == (verdict == "better")


def test_returns_that_are_mostly_luck_get_a_verdict_and_a_long_trial():
    data = sluggish_log(episodes=300)
    lucky = data.replace(rewards=data.rewards + np.random.default_rng(0).normal(0, 2, data.steps))
    found = seqrl.estimate(policy := pushing(data, 2.0), lucky)
    truth = true_gain(policy, Follow, data)
    assert found.verdict == "better" and found.gain_interval[0] < truth < found.gain_interval[1]
    episodes = (2.487 * lucky.returns.std() / found.gain) ** 2
    assert episodes <= found.trial_steps / 20 < 4 * episodes and "would confirm" in found.advice


def test_where_actions_do_nothing_it_is_unclear_and_says_what_to_log():
    data, rng = sluggish_log(), np.random.default_rng(0)
    found = seqrl.estimate(pushing(data, 1.0), data.replace(rewards=rng.normal(size=data.steps)))
    assert (found.verdict, found.reason) == ("unclear", None) and "--dither-column" in found.advice


def test_a_dither_gives_the_right_verdict_where_operators_knew_more():
    """In the log the valve seems to do little, since it moves just as the hidden load does."""
    policy = taught(data := dithered_log(), lambda level: -1.2 * level)
    found, truth = seqrl.estimate(policy, data), true_gain(policy, Loaded, data)
    assert found.verdict == "worse" and "dither was random" in found.assumption
    assert found.gain == pytest.approx(truth, abs=np.ptp(found.gain_interval))
    unnamed = seqrl.estimate(policy, data.replace(dither=None))
    assert unnamed.verdict != "worse"


@pytest.mark.slow
def test_a_dither_does_not_hide_a_real_gain():
    policy = taught(data := dithered_log(feel=0.0), lambda level: -1.2 * level)
    found, truth = seqrl.estimate(policy, data), true_gain(policy, Loaded, data)
    assert found.verdict == "better" and found.gain_interval[0] < truth < found.gain_interval[1]


def test_a_dither_that_was_switched_off_is_none():
    data = dithered_log(50)
    assert obstacle(data.replace(dither=0 * data.dither)) is None
    assert obstacle(data.replace(dither=data.dither * [1, 0])) is None


@pytest.mark.parametrize("reward", [0.1, 0.7])
def test_rounding_is_no_gain(reward):
    data = sluggish_log(episodes=30)
    same = seqrl.Estimator(data=data.replace(rewards=np.full(600, reward)), budget=Budget(steps=5))
    assert seqrl.estimate(seqrl.train(data, seqrl.BC(**SMALL), steps=1), same).verdict == "unclear"


def test_a_column_that_is_no_dither_is_refused():
    data = dithered_log(50)
    policy, noise = taught(data, lambda x: -x), np.random.default_rng(1).normal(size=(1000, 1))
    for dither, cause in (
        (noise, "shows in no action"),
        ((data.actions + np.roll(data.actions, 1)) / 2, "lasts from one step"),
        (data.dither + data.observations, "predicts"),
    ):
        assert cause in seqrl.estimate(policy, data.replace(dither=dither)).reason


@pytest.mark.parametrize("lasts", ["an episode", "a few steps"])
def test_signs_of_a_hidden_cause_are_a_refusal(lasts):
    data = confounded_log()
    if lasts == "a few steps":
        rng = np.random.default_rng(0)
        cause = np.convolve(rng.normal(size=3003), np.ones(4) / 2, "valid")
        data = seqrl.Dataset.from_arrays(
            observations=rng.normal(size=(3000, 1)),
            actions=(actions := cause + rng.normal(size=3000)),
            rewards=2 * cause - 0.7 * actions,
            truncations=np.arange(3000) % 25 == 24,
        )
    found = seqrl.estimate(seqrl.train(data, seqrl.BC(**SMALL), steps=20), data)
    assert found.gain is None and "not logged" in found.reason and "dither" in found.advice


def choices(logged, episodes=4000):
    """Two steps. Choice 1 costs 1, but is made more often when a hidden cause adds 4."""
    rng = np.random.default_rng(0)
    cause = rng.random(2 * episodes) < 0.5
    chance = np.where(cause, 0.8, 0.2) if logged else np.full(len(cause), 0.5)
    actions = rng.random(len(cause)) < chance
    return seqrl.Dataset.from_arrays(
        observations=rng.normal(size=(len(cause), 1)),
        actions=actions.astype(int),
        action_space=gymnasium.spaces.Discrete(2),
        rewards=4.0 * cause - actions,
        probabilities=np.where(actions, chance, 1 - chance) if logged else None,
        truncations=np.arange(len(cause)) % 2 == 1,
    )


@pytest.mark.parametrize("logged", [pytest.param(False, marks=pytest.mark.slow), True])
def test_weighted_episodes_are_a_second_opinion(logged):
    """Always choosing 1 truly loses 0.5 a step. Where the cause steers the choice, a model errs."""
    data = choices(logged)
    found = seqrl.estimate(taught(data, lambda x: np.ones(len(x))), data)
    second = found.second_opinion
    assert second.gain_interval[0] < -1 < second.gain_interval[1] < 0
    assert second.probabilities == ("logged" if logged else "estimated")
    assert found.verdict == ("unclear" if logged else "worse")
    assert ("disagree" in found.assumption) == logged


def test_there_is_no_second_opinion_where_the_log_lacks_the_policys_episodes():
    def second_opinion(data, policy, **request):
        estimator = seqrl.Estimator(data=data, budget=Budget(steps=5))
        return seqrl.estimate(policy, estimator, **request).second_opinion

    data = choices(logged=True, episodes=1000)
    policy = taught(data, lambda x: x[:, 0] > 1.3)
    assert second_opinion(data, policy) and not second_opinion(data, policy, horizon=10)
    never = data.replace(actions=0 * data.actions, probabilities=np.ones(2000))
    assert not second_opinion(never, policy)
    long = data.replace(ends=data.ends[9::10], terminated=data.terminated[9::10])
    assert not second_opinion(long, policy, horizon=20)


def test_the_model_is_not_the_one_that_training_chose_by():
    data, budget = sluggish_log(episodes=30), Budget(steps=1)
    own, other = (
        seqrl.Estimator(data=data, budget=budget).arena(data, 20).judge,
        learned_judge(data, 0, False, budget),
    )
    first, second = (x.world.members.weights[1].detach().flatten() for x in (own, other))
    assert own.world.fold != other.world.fold and abs(np.corrcoef(first, second)[0, 1]) < 0.1


def test_an_interval_of_paired_worlds_holds_a_further_world_nine_times_in_ten():
    rng, held = np.random.default_rng(0), 0
    for _ in range(1000):
        truth, *worlds = rng.normal(size=5)
        gain = paired_gain(np.array(worlds)[:, None] + 0.1 * rng.normal(size=30))
        held += gain.low < truth < gain.high
    assert held == pytest.approx(900, abs=30)


def test_the_interval_widens_with_the_models_errors_and_the_policys_distance():
    returns = np.array([0.0, 10.0])[:, None, None] + np.zeros((4, 8))

    def interval(distance, **record):
        found = Comparison(
            returns, returns, 0 * returns, np.array([1, distance]), TrackRecord(**record)
        )
        return pytest.approx(found.gain(1)[1:], abs=1e-3)

    assert interval(1) == (10, 10) and interval(3) == (10, 13.29)
    assert interval(1, slope=(0.8, 0.0)) == (8, 13.29)
    assert interval(4, slope=(0.8, 0.0)) == (6.4, 23.6706)
    assert interval(4, resolution=1.0) == (6.71, 13.29 * 1.370125)
    assert interval(1, logged=3.0) == (7, 10)  # the clone earns 3 less than the controller did
