import subprocess
import sys

import numpy as np
import pytest
from toy_tasks import sign_data

import seqrl

OBSERVATIONS = sign_data(episodes=1).observations


@pytest.fixture(scope="module")
def policy(sign_run):
    return seqrl.load_policy(sign_run)


def play(actor, **options):
    return np.array([actor.act(observation, 1.0, **options) for observation in OBSERVATIONS])


def test_reset_starts_over_and_the_first_reward_is_ignored(policy):
    actor = policy.actor(8)
    first = play(actor)
    actor.reset()
    np.testing.assert_array_equal(actor.act(OBSERVATIONS[0], reward=1e6), first[0])
    actor.reset()
    np.testing.assert_array_equal(play(actor), first)


def test_no_array_is_shared_with_the_caller(policy):
    actor, buffer, actions = policy.actor(), np.empty(3, "f4"), []
    for observation in OBSERVATIONS:
        buffer[:] = observation
        action = actor.act(buffer, 1.0)
        actions.append(action.copy())
        buffer[:], action[:] = 0, 0
    np.testing.assert_array_equal(actions, play(policy.actor()))


def test_the_applied_action_replaces_the_actors_own(policy):
    own, overridden = play(policy.actor()), play(policy.actor(), applied_action=[20.0, 3.0])
    assert (own[0] == overridden[0]).all() and (own[1] != overridden[1]).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"observation": np.zeros(4)}, r"shape \(4,\).*shape \(3,\)"),
        ({"observation": np.zeros((1, 3))}, "one observation at a time"),
        ({"observation": [0, np.nan, 0]}, "NaN"),
        ({"observation": [0, 1e38, 0]}, "NaN or infinity, or"),
        ({"observation": "warm"}, "Pass numbers"),
        ({"reward": None}, "needs reward="),
        ({"reward": np.nan}, "one finite number"),
        ({"reward": [1, 2]}, "one finite number"),
        ({"applied_action": [1.0]}, r"action has shape \(1,\)"),
        ({"legal": [1, 1]}, "no discrete actions"),
    ],
)
def test_a_refused_call_names_its_cause_and_changes_nothing(policy, call, message):
    actor = policy.actor()
    actor.act(OBSERVATIONS[0])
    with pytest.raises(seqrl.SeqrlError, match=message):
        actor.act(**{"observation": OBSERVATIONS[1], "reward": 1.0} | call)
    np.testing.assert_array_equal(actor.act(OBSERVATIONS[1], 1.0), play(policy.actor())[1])


def test_a_request_that_does_not_apply_is_refused(policy):
    with pytest.raises(seqrl.SeqrlError, match="episodes, so give target_return"):
        policy.actor(target_reward=1)
    with pytest.raises(seqrl.SeqrlError, match="target_return cannot be nan"):
        policy.actor(float("nan"))


def test_a_saved_policy_acts_without_importing_torch(sign_run):
    program = (
        "import sys, seqrl; seqrl.load_policy(sys.argv[1]).actor().act([1050, 7, 0]);"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, sign_run], check=True)


@pytest.mark.parametrize("wish", [{"seed": -3}, {"seed": 1.5}, {"target_return": 1e300}])
def test_a_seed_or_a_target_that_cannot_be_used_is_refused(sign_run, wish):
    with pytest.raises(seqrl.SeqrlError, match=next(iter(wish))):
        seqrl.load_policy(sign_run).actor(**wish)
