"""Each way of labelling: worked values, and that acting sees what training saw."""

import numpy as np
import pytest
import torch
from toy_tasks import TINY, FollowTheSign, episodes_of, prepared, record, sign_data, through_torch

import seqrl
from seqrl.data.task import Task


def conditions_while_acting(model, data, rows, commands):
    """Step the condition over logged rows, with `commands(row)` as the user's request."""
    state, seen = model.initial_state(1), []
    for step, index in enumerate(rows):
        values = {"reward": data.rewards[index - 1] * (step > 0), "automatic": 0} | commands(index)
        inputs = {name: torch.tensor([[float(value)]]) for name, value in values.items()}
        features = model.encode(torch.from_numpy(data.observations[[index]]))
        condition, state = model.condition.step(state, inputs, features)
        state["step"] = torch.tensor([[step + 1.0]])
        seen.append(condition[0])
    return torch.stack(seen)


@pytest.mark.parametrize("encoding", ["rate", "total"])
@pytest.mark.parametrize("baseline", [False, True])
def test_a_tracked_return_equals_the_label(encoding, baseline):
    rng = np.random.default_rng(0)
    data = episodes_of([rng.normal(size=n) for n in (20, 9, 20, 20, 14)], terminated=[1, 4])
    model = prepared(seqrl.SlimDT(return_encoding=encoding, baseline=baseline), data)
    for start, end, total in zip(data.starts, data.ends, data.returns, strict=True):
        commands = {"target_return": total, "horizon": 20}
        seen = conditions_while_acting(model, data, range(start, end), lambda _, c=commands: c)
        torch.testing.assert_close(seen, model.sampler.labels[start:end], atol=1e-4, rtol=0)


@pytest.mark.parametrize("baseline", [False, True])
def test_a_requested_reward_rate_equals_the_label(baseline):
    data = episodes_of([np.random.default_rng(0).normal(size=60)], continuing=True)
    model = prepared(seqrl.SlimDT(lookahead=5, baseline=baseline), data)
    seen = conditions_while_acting(
        model, data, range(55), lambda row: {"target_reward": data.rewards[row : row + 5].mean()}
    )
    torch.testing.assert_close(seen, model.sampler.labels[:55], atol=1e-4, rtol=0)


def test_a_discounted_return_is_updated_as_r_minus_reward_over_gamma():
    model = prepared(seqrl.SlimDT(discount=0.5), episodes_of([[1, 2, 4], [0, 0, 0]]))
    state = {"step": torch.ones(1, 1), "remaining": torch.tensor([[3.0]])}
    inputs = model.inputs(1) | {"reward": torch.ones(1, 1)}
    assert model.condition.step(state, inputs, torch.zeros(1, 1))[1]["remaining"] == 4


@pytest.mark.parametrize("encoding", ["rate", "total"])
def test_a_discounted_actor_stays_finite_in_a_long_episode(encoding):
    method = seqrl.SlimDT(**TINY, discount=0.5, return_encoding=encoding)
    data = sign_data(episodes=10)
    actor = through_torch(seqrl.train(data, method, steps=2)).actor(100)
    assert np.isfinite([actor.act(data.observations[0], 0.0) for _ in range(200)]).all()


@pytest.mark.parametrize("encoding", ["rate", "total"])
def test_a_fragment_of_a_log_of_costs_changes_neither_target_nor_labels(encoding):
    rng = np.random.default_rng(0)
    costs = [-level - rng.random(50) for level in rng.uniform(1, 3, 30)]
    whole, with_fragment = episodes_of(costs), episodes_of([*costs, costs[0][:5]])
    assert Task.of(with_fragment).best_return(50) == pytest.approx(max(map(sum, costs)))

    method = seqrl.SlimDT(return_encoding=encoding, baseline=False)
    before, after = (prepared(method, data).sampler.labels[:, 0] for data in (whole, with_fragment))
    torch.testing.assert_close(after[:-5], before, atol=0.05, rtol=0)
    low, high = np.quantile(before[whole.starts], [0.2, 0.8])
    assert low < after[-5] < high


def test_one_long_episode_does_not_make_fragments_of_the_rest():
    data = episodes_of([*(np.full(100, x) for x in np.linspace(1, 2, 50)), np.ones(250)])
    task, labels = Task.of(data), prepared(seqrl.SlimDT(baseline=False), data).sampler.labels
    assert (task.horizon, task.best_return(100)) == (100, pytest.approx(200))
    assert labels[data.starts[[0, 49]], 0].tolist() == pytest.approx([-2, 2], abs=1e-3)


def test_an_explicit_target_is_never_clipped_and_the_default_stays_within_the_data():
    data = episodes_of([[1.0] * 10, [2.0] * 10])
    model = prepared(seqrl.SlimDT(), data)

    def first_condition(target, automatic=0):
        commands = {"target_return": target, "horizon": 10, "automatic": automatic}
        return conditions_while_acting(model, data, [0], lambda _: commands).item()

    assert first_condition(20) < first_condition(30) < first_condition(1000) < 2.2
    assert first_condition(1000, automatic=1) == first_condition(0, automatic=1) == 2


def test_a_reward_that_comes_only_at_the_end_is_learned_by_default():
    class Delayed(FollowTheSign):
        def step(self, action):
            observation, reward, _, ended, info = super().step(action)
            self.earned = reward + (self.earned if self.steps > 1 else 0)
            return observation, self.earned * ended, False, ended, info

    env = Delayed(length=300)
    data = record(
        env, lambda episode, _: env.action_for(-env.sign if episode % 3 else env.sign), 30
    )
    policy = through_torch(seqrl.train(data, seqrl.SlimDT(**TINY), steps=150))
    assert seqrl.evaluate(policy, lambda: env, episodes=2).returns == [300, 300]
    assert seqrl.evaluate(policy, lambda: env, episodes=2, target_return=0).returns == [0, 0]


def test_short_costly_fragments_are_not_learned_as_good():
    class Costs(FollowTheSign):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward - 2, *rest

    env = Costs()

    def controller(episode, observation):  # the fragments are bad, yet have the highest totals
        env.length = 5 if episode >= 40 else 30
        return env.action_for(env.sign if episode < 20 else -env.sign)

    policy = through_torch(
        seqrl.train(record(env, controller, 60), seqrl.SlimDT(**TINY), steps=200)
    )
    result = seqrl.evaluate(policy, lambda: Costs(length=30))
    assert result.target_return == result.mean_return == -30


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_any_scale_of_reward_gives_the_same_labels(scale):
    data = sign_data(episodes=10)
    labels = [
        prepared(seqrl.SlimDT(), data.replace(rewards=data.rewards * factor)).sampler.labels
        for factor in (1, scale)
    ]
    torch.testing.assert_close(*labels, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "method",
    [
        seqrl.SlimDT(**TINY),
        seqrl.SlimDT(**TINY, injector="concat", placement="before", projection=8),
        seqrl.SlimDT(**TINY, injector="kv-q", placement="before"),
        seqrl.SlimDT(**TINY, backbone="state-space"),
        seqrl.SlimDT(**TINY, discount=0.9),
        seqrl.DT(**TINY),
    ],
)
def test_one_policy_gives_the_return_that_is_asked_for(method):
    policy = through_torch(seqrl.train(sign_data(episodes=200, good_share=0.3), method, steps=450))
    for target, expected in ((None, 12), (12, 12), (0, 0)):
        result = seqrl.evaluate(policy, FollowTheSign, target_return=target)
        assert result.mean_return == pytest.approx(expected, abs=1)


def test_a_task_that_never_ends_runs_indefinitely_without_rewards():
    data = sign_data(length=50, episodes=20, good_share=0.3).replace(continuing=True)
    policy = seqrl.train(data, seqrl.SlimDT(**TINY, lookahead=5), steps=200)
    for target, expected in ((None, 1), (0.0, 0)):
        env, actor = FollowTheSign(length=10**9), policy.actor(target_reward=target)
        (observation, _), rewards = env.reset(seed=0), []
        for _ in range(3000):
            observation, reward, *_ = env.step(actor.act(observation))
            rewards.append(reward)
        assert np.mean(rewards) == pytest.approx(expected, abs=0.01)
    with pytest.raises(seqrl.SeqrlError, match="never ends, so give target_reward"):
        policy.actor(target_return=10)


class Weather(FollowTheSign):
    """Mild weather, which is in plain sight, earns twenty times what good control does."""

    def reset(self, **options):
        self.mildness = np.random.default_rng(options["seed"]).uniform(-1, 1)
        return super().reset(**options)

    def observe(self):
        return super().observe() + np.float32([0, self.mildness, 0])

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + 20 * self.mildness, *rest


def test_luck_is_taken_off_the_return_by_default():
    env = Weather()
    data = record(
        env, lambda episode, _: env.action_for(-env.sign if episode % 3 else env.sign), 200
    )

    def skill(policy):
        returns = seqrl.evaluate(through_torch(policy), Weather, episodes=20).returns
        luck = [12 * 20 * np.random.default_rng(seed).uniform(-1, 1) for seed in range(20)]
        return (np.mean(returns) - np.mean(luck)) / 12

    assert skill(seqrl.train(data, seqrl.SlimDT(**TINY), steps=300)) > 0.95
    assert skill(seqrl.train(data, seqrl.BC(**TINY), steps=300)) < 0.2


def test_data_without_rewards_names_the_method_that_needs_none():
    data = sign_data(episodes=4).replace(rewards=None)
    with pytest.raises(seqrl.SeqrlError, match="needs none: bc"):
        seqrl.train(data, steps=1)
    actor = through_torch(seqrl.train(data, "bc", steps=1)).actor()
    assert actor.act(data.observations[0]).shape == actor.act(data.observations[1]).shape == (2,)


def test_what_the_actions_control_is_not_taken_for_luck():
    rng = np.random.default_rng(0)
    weather, heater, indoor = rng.normal(size=3000).cumsum() / 10, rng.normal(size=3000), [0.0]
    heater -= weather  # the controller answers the weather, which it does not change
    for outdoor, power in zip(weather[:-1], heater, strict=False):
        indoor.append(0.9 * indoor[-1] + 0.1 * outdoor + power)
    data = seqrl.Dataset.from_arrays(
        observations=np.c_[indoor, weather],
        actions=heater,
        rewards=-np.abs(indoor),
        continuing=True,
    )
    assert prepared(seqrl.SlimDT(), data).condition.baseline.considered.tolist() == [0, 1]
