import gymnasium
import numpy as np
import pytest
from toy_tasks import TINY, FollowTheSign, episodes_of, through_torch

import seqrl
from seqrl.evaluation.d4rl import D4rlRules
from seqrl.evaluation.environments import Environment, make_env


@pytest.fixture(scope="module")
def hopper():
    data = seqrl.collect("Hopper-v4", episodes=30)
    return seqrl.train(data, seqrl.SlimDT(batch_size=32, action_tokens=True), steps=30)


def serial_return(policy, env, seed):
    actor, (observation, _) = policy.actor(), env.reset(seed=seed)
    rewards, ended = [0.0], False
    while not ended:
        observation, reward, terminated, truncated, _ = env.step(
            actor.act(observation, rewards[-1])
        )
        rewards.append(reward)
        ended = terminated or truncated
    return sum(rewards)


@pytest.mark.parametrize("workers", [1, 2])
def test_batched_evaluation_equals_serial_seed_for_seed(hopper, workers):
    result = seqrl.evaluate(hopper, "Hopper-v4", episodes=29, seed=7, workers=workers)
    env = make_env("Hopper-v4")
    assert result.returns == [serial_return(hopper, env, seed) for seed in range(7, 36)]
    assert len(set(result.lengths)) > 1  # so slots were reused at different moments


def test_a_result_says_how_it_was_scored(hopper):
    result = seqrl.evaluate(hopper, "Hopper-v4", episodes=2, target_return=50)
    expected = 100 * (result.mean_return + 20.272305) / (3234.3 + 20.272305)
    assert result.normalized_score == pytest.approx(expected)
    assert (result.env, result.horizon, result.target_return) == ("Hopper-v4", 1000, 50)
    assert result.references["expert"] == 3234.3 and result.data["episodes"] == 30
    assert {"seqrl", "gymnasium", "mujoco"} <= result.versions.keys()


def test_a_changed_task_and_a_maze_get_no_score(hopper):
    assert seqrl.evaluate(hopper, "Hopper-v4", episodes=1, max_steps=9).normalized_score is None
    changed = seqrl.evaluate(
        hopper, lambda: gymnasium.make("Hopper-v5", healthy_reward=9), episodes=1
    )
    assert changed.normalized_score is None
    assert D4rlRules.of(Environment.of("PointMaze_UMaze-v3"), 300) is None


def test_an_environment_that_never_ends_is_capped(sign_run):
    policy, endless = seqrl.load_policy(sign_run), FollowTheSign(length=10**9)
    assert seqrl.evaluate(policy, lambda: endless, episodes=3).returns == [12, 12, 12]
    longer = seqrl.evaluate(policy, lambda: endless, episodes=2, max_steps=40)
    assert (longer.lengths, longer.target_return) == ([40, 40], pytest.approx(40))


def test_a_time_limit_around_a_users_own_class_is_the_horizon(sign_run):
    result = seqrl.evaluate(
        sign_run, lambda: gymnasium.wrappers.TimeLimit(FollowTheSign(length=99), 30)
    )
    assert (result.horizon, result.lengths[0], result.target_return) == (30, 30, pytest.approx(30))


def test_an_explicit_target_is_spread_over_the_environments_horizon():
    class Paid(gymnasium.Env):
        observation_space, action_space = (
            gymnasium.spaces.Box(0, 1, (1,)),
            gymnasium.spaces.Box(0, 1, (1,)),
        )

        def reset(self, **_):
            return np.zeros(1, "f4"), {}

        def step(self, action):
            return np.zeros(1, "f4"), action[0], False, False, {}

    levels = np.linspace(0, 1, 40, dtype="f4").repeat(10)
    data = episodes_of(levels.reshape(40, 10)).replace(
        observations=0 * levels[:, None], actions=levels[:, None]
    )
    policy = through_torch(seqrl.train(data, seqrl.SlimDT(**TINY), steps=200, env=Paid))
    for steps, target in ((10, 3), (50, 15), (50, 40)):
        result = seqrl.evaluate(policy, Paid, episodes=1, max_steps=steps, target_return=target)
        assert result.mean_return == pytest.approx(target, rel=0.1)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (
            "CartPole-v1",
            r"observations of CartPole-v1 are box \(4,\), but the data's are box \(3,\)",
        ),
        (lambda: FollowTheSign("discrete"), "actions of FollowTheSign are discrete"),
        ("Hooper-v4", "Cannot make Hooper-v4"),
        (FollowTheSign(), "a function that returns a new"),
    ],
)
def test_an_environment_that_does_not_fit_is_refused(sign_run, env, message):
    with pytest.raises(seqrl.SeqrlError, match=message):
        seqrl.evaluate(seqrl.load_policy(sign_run), env)


@pytest.mark.parametrize(
    ("task", "position"),
    [
        ("Door", lambda env: env.data.site_xpos[env.handle_site_id]),
        ("Hammer", lambda env: env.data.xpos[env.obj_body_id]),
        ("Relocate", lambda env: env.data.xpos[env.obj_body_id]),
    ],
)
def test_adroit_is_scored_with_d4rls_sign(task, position):
    environment = Environment.of(f"AdroitHand{task}-v1")
    env = environment.make().unwrapped
    env.reset(seed=0)
    observation, reward, *_ = env.step(np.zeros(env.action_space.shape))
    palm = env.data.site_xpos[env.grasp_site_id if task == "Door" else env.S_grasp_site_id]
    expected = reward - 2 * 0.1 * np.linalg.norm(palm - position(env))
    assert D4rlRules.of(environment, 200).reward(reward, observation) == pytest.approx(expected)


def test_pen_is_scored_over_100_steps_or_until_it_drops():
    data = seqrl.collect("AdroitHandPen-v1", episodes=1)
    policy = through_torch(seqrl.train(data, seqrl.BC(**TINY), steps=1))
    played, counted = seqrl.collect("AdroitHandPen-v1", policy, episodes=1), []
    env = make_env("AdroitHandPen-v1").unwrapped
    env.reset(seed=0)
    for action in played.actions[:100]:
        counted.append(env.step(action)[1])
        if env.data.xpos[env.obj_body_id][2] < 0.075:
            break
    result = seqrl.evaluate(policy, "AdroitHandPen-v1", episodes=1)
    assert result.lengths == [200] and result.references["horizon"] == 100
    expected = 100 * (sum(counted) - 96.262799) / (3076.833102 - 96.262799)
    assert result.normalized_score == pytest.approx(expected)


def test_collected_steps_replay_in_the_environment():
    data, env = seqrl.collect("CartPole-v1", episodes=15, seed=3), gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=17)
    for index in range(data.starts[-1], data.steps):
        np.testing.assert_array_equal(data.observations[index], observation)
        observation, *_ = env.step(data.actions[index])
    np.testing.assert_array_equal(data.final_observations[-1], observation)
    assert data.terminated.all() and 0.4 < data.actions.mean() < 0.6


def test_random_actions_are_legal_and_uniform():
    taxi = seqrl.collect(next(x for x in gymnasium.registry if x.startswith("Taxi")), episodes=2)
    assert (
        taxi.legal_actions[np.arange(taxi.steps), taxi.actions].all()
        and not taxi.legal_actions.all()
    )
    torques = seqrl.collect("Pendulum-v1", episodes=10).actions
    assert np.quantile(torques, [0, 0.25, 0.75, 1]) == pytest.approx([-2, -1, 1, 2], abs=0.12)
