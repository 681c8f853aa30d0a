"""A batch actor does what one actor for each environment would."""

from functools import partial

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toy_tasks import TINY, FollowTheSign, Reach, reach_data, row, sign_data, tank_data

import seqrl
from seqrl.data.spaces import Space
from seqrl.policy.trees import unstack

LENGTHS, TARGETS = (3, 5, 8), [2.0, None, 11.0]
OBSERVATIONS = sign_data(episodes=1).observations[:3]


@pytest.fixture(scope="module")
def policy(sign_run):
    return seqrl.load_policy(sign_run)


@pytest.fixture(scope="module")
def noisy():
    method = seqrl.Diffuser(**TINY)
    return seqrl.train(sign_data(episodes=4), method, steps=1).with_runtime("torch")


def alone(actor, env, seed, steps):
    actions, ended = [], True
    for step in range(steps):
        if ended:
            (observation, _), reward = env.reset(seed=None if step else seed), None
            actor.reset()
        actions.append(actor.act(observation, reward))
        observation, reward, terminated, truncated, _ = env.step(actions[-1])
        ended = terminated or truncated
    return actions


def together(actor, envs, steps):
    """Return the actions that took effect in each environment."""
    mode, taken = envs.metadata["autoreset_mode"], [[] for _ in range(envs.num_envs)]
    outcome, ended = envs.reset(seed=0)[:1], np.zeros(envs.num_envs, bool)
    for _ in range(steps):
        actions = actor.act(*outcome)
        assert envs.action_space.contains(actions)
        for i in np.flatnonzero(~ended | (mode != AutoresetMode.NEXT_STEP)):
            taken[i].append(row(actions, i))
        *outcome, _ = envs.step(actions)
        ended = outcome[2] | outcome[3]
        if mode == AutoresetMode.DISABLED and ended.any():
            outcome[0], _ = envs.reset(options={"reset_mask": ended})
    return taken


@pytest.mark.parametrize("mode", list(AutoresetMode))
@pytest.mark.parametrize("name", ["policy", "noisy"])
def test_each_slot_acts_as_a_single_actor_through_autoresets(name, mode, request):
    policy, targets = request.getfixturevalue(name), TARGETS if name == "policy" else [None] * 3
    makers = [partial(FollowTheSign, length=n) for n in LENGTHS]
    actor = policy.actor(targets, batch=3, seed=7, autoreset=mode)
    for i, actions in enumerate(together(actor, SyncVectorEnv(makers, autoreset_mode=mode), 11)):
        single = policy.actor(targets[i], seed=7 + i)
        assert actor.target_returns[i] == single.target_return
        np.testing.assert_allclose(actions, alone(single, makers[i](), i, len(actions)), atol=2e-3)


def test_nested_observations_and_goals(no_onnx):
    policy = seqrl.train(reach_data(6), seqrl.Goal(**TINY), steps=2)
    taken = together(policy.actor(batch=2), SyncVectorEnv([Reach] * 2), 4)
    np.testing.assert_allclose(taken[1], alone(policy.actor(), Reach(), 1, 4), atol=1e-4)

    observations, _ = SyncVectorEnv([Reach] * 2).reset(seed=0)
    (actor := policy.actor(batch=2)).set_goal([900, 1100], slots=1)
    actions = actor.act(observations)
    aimed = policy.actor(goal=[900, 1100]).act(row(observations, 1))
    np.testing.assert_allclose(actions, [taken[0][0], aimed], atol=1e-4)
    assert not np.allclose(aimed, taken[1][0], atol=1e-4)


def test_nested_actions_obey_each_slots_mask(no_onnx):
    actor = seqrl.train(sign_data("mixed", episodes=2), "bc", steps=1).actor(batch=3)
    actions = actor.act(OBSERVATIONS, legal=np.eye(3))
    assert actions["side"].tolist() == [5, 6, 7] and actions["push"].shape == (3, 2)


def test_a_tables_policy_takes_a_frame_and_gives_labels(no_onnx):
    log = pd.DataFrame({"obs_x": np.arange(8.0), "obs_mode": [*"ab"] * 4, "action": [*"uuvv"] * 2})
    policy = seqrl.train(seqrl.load_dataset(log.assign(episode=0, reward=1.0)), "bc", steps=1)
    expected = [policy.actor().act(x) for x in log[:2].to_dict("records")]
    assert policy.actor(batch=2).act(log[:2]).tolist() == expected


def test_a_tuple_is_the_leading_axis_unless_the_space_has_one():
    space = spaces.Tuple([spaces.Discrete(9), spaces.Text(5)])
    batch = gymnasium.vector.utils.concatenate(
        space, [(1, "a"), (2, "b")], gymnasium.vector.utils.create_empty_array(space, 2)
    )
    assert unstack(batch, 2, "x", Space.from_gymnasium(space)) == [(1, "a"), (2, "b")]


@pytest.mark.parametrize("slots", [1, [1], np.array([False, True, False])])
def test_one_slot_starts_over(policy, slots):
    actor, undisturbed = policy.actor(batch=3), policy.actor(batch=3)
    first, _ = actor.act(OBSERVATIONS), undisturbed.act(OBSERVATIONS)
    actor.reset(slots)
    # The flag of an episode that was reset by hand does not end the new one.
    actions = actor.act(OBSERVATIONS, [1, 1, 1], [False, True, False])
    second = undisturbed.act(OBSERVATIONS, [1, 1, 1])
    np.testing.assert_array_equal(actions, [second[0], first[1], second[2]])
    np.testing.assert_array_equal(actor.act(OBSERVATIONS, [1, 1, 1])[1], second[1])
    assert (first[1] != second[1]).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"observations": OBSERVATIONS[:2]}, "observations has 2 rows.*3 slots"),
        ({"rewards": 1.0}, "rewards has no leading axis"),
        ({"rewards": None}, "slot 0.*needs reward"),
        ({"terminations": [0, 2, 0]}, "one flag"),
        ({"applied_actions": [[20, 3], [20, 3], [np.nan, 3]]}, "slot 2.*NaN"),
    ],
)
def test_a_refused_call_takes_no_step(policy, call, message):
    actor, undisturbed = policy.actor(batch=3), policy.actor(batch=3)
    good = {"observations": OBSERVATIONS, "rewards": np.ones(3)}
    actor.act(OBSERVATIONS), undisturbed.act(OBSERVATIONS)
    with pytest.raises(seqrl.SeqrlError, match=message):
        actor.act(**good | call)
    np.testing.assert_array_equal(actor.act(**good), undisturbed.act(**good))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda p: p.actor(batch=0), "1 or more"),
        (lambda p: p.actor([1, 2], batch=3), "target_return has 2 rows"),
        (lambda p: p.actor(batch=2, autoreset="soon"), "next_step"),
        (lambda p: p.actor(autoreset="same_step"), "batch=N"),
        (lambda p: p.actor(batch=2).reset([2]), "indices below 2"),
    ],
)
def test_refusals(policy, call, message):
    with pytest.raises(seqrl.SeqrlError, match=message):
        call(policy)


def test_the_critics_values_are_in_the_rewards_units(no_onnx):
    """Every episode lasts one step and earns 100 + 10 x + 5 a, so that is Q."""
    x, a = np.random.default_rng(0).uniform(-1, 1, (2, 600, 1))
    data = seqrl.Dataset.from_arrays(
        observations=x, actions=a, rewards=(100 + 10 * x + 5 * a)[:, 0], terminations=np.ones(600)
    )
    policy = seqrl.train(data, seqrl.SlimDT(**TINY, critic=True), steps=250)
    actor, states, actions = policy.actor(), [[-0.5], [0.5], [0.5]], [[0.0], [0.8], [-0.8]]
    values = [actor.value(*pair) for pair in zip(states, actions, strict=True)]
    np.testing.assert_allclose(values, [95, 109, 101], atol=2)
    assert actor.value([0.5]) - actor.value([-0.5]) == pytest.approx(10, abs=3)
    np.testing.assert_allclose(policy.actor(batch=3).value(states, actions), values, atol=1e-3)
    np.testing.assert_array_equal(actor.act([0.5]), policy.actor().act([0.5]))
    with pytest.raises(seqrl.SeqrlError, match="NaN"):
        actor.value([0.5], [np.nan])
    with pytest.raises(seqrl.SeqrlError, match="no critic"):
        seqrl.train(tank_data(2), "bc", steps=1).actor().value([3, 0])
