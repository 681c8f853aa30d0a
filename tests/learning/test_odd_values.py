"""Spikes, images of any dtype and counts, from the log to environments, files and estimates."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from toy_tasks import TINY, tank_data

import seqrl
from seqrl.data.alignment import aligned
from seqrl.data.spikes import without_spikes
from seqrl.methods.world.logbook import Logbook
from seqrl.ope.judge import CPU
from seqrl.training.budget import Budget

pytestmark = pytest.mark.usefixtures("no_onnx")


class Lamp(gymnasium.Env):
    """One of two corners is lit, and the action must say which."""

    action_space = spaces.Discrete(2)

    def __init__(self, dark, lit, dtype):
        self.observation_space, self.dark, self.lit = (
            spaces.Box(dark, lit, (9, 9), dtype),
            dark,
            lit,
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        self.frame = np.full((9, 9), self.dark, self.observation_space.dtype)
        self.frame[8 * self.side, 0] = self.lit
        return self.frame, {}

    def step(self, action):
        return self.frame, float(action == self.side), True, False, {}


@pytest.mark.parametrize("pixels", [(0, 1, np.uint8), (0, 1, bool), (-1, 1, np.float32)])
def test_frames_keep_their_dtype_through_collect_files_evaluation_and_online_learning(
    pixels, tmp_path, no_onnx
):
    def env():
        return Lamp(*pixels)

    logged = seqrl.collect(env, episodes=60)
    seqrl.save_dataset(logged, tmp_path / "lamp")
    data = seqrl.load_dataset(tmp_path / "lamp")
    assert str(data.observation_space) == "image (9, 9)" and data.observations.dtype == pixels[2]
    np.testing.assert_array_equal(data.observations, logged.observations)
    policy = seqrl.train(data, seqrl.SlimDT(**TINY, context=1), steps=120, env=env)
    assert seqrl.evaluate(policy, env, episodes=12).mean_return == 1
    tuned = seqrl.finetune(policy, env=env, env_steps=16, settings={"round_updates": 5})
    assert seqrl.collect(env, tuned, episodes=12).rewards.mean() == 1


def test_a_log_of_frames_on_another_scale_is_refused():
    unit, full = (seqrl.collect(lambda x=x: Lamp(0, x, np.float32), episodes=9) for x in (1, 255))
    with pytest.raises(seqrl.SeqrlError, match="from 0 to 1, but the policy learned from 0 to 255"):
        aligned(unit, seqrl.BC().task_of(full))


def test_a_policy_that_read_frames_as_features_still_takes_them():
    def env():
        return Lamp(0, 1, np.float32)

    data = seqrl.collect(env, episodes=9)
    flat = data.replace(
        observation_space=data.observation_space.from_gymnasium(env().observation_space)
    )
    policy = seqrl.train(flat, seqrl.BC(**TINY), steps=1)
    assert str(aligned(data, policy.task).observation_space) == "box (9, 9)"
    seqrl.evaluate(policy, env, episodes=1)


def test_counts_act_in_an_environment_of_discrete_actions():
    def env():
        return Lamp(0, 1, np.uint8)

    data = seqrl.collect(env, episodes=30)
    counts = data.action_space.from_gymnasium(spaces.Box(0, 1, (), np.int64))
    policy = seqrl.train(data.replace(action_space=counts), seqrl.BC(**TINY), steps=1)
    assert set(seqrl.collect(env, policy, episodes=5).actions.tolist()) <= {0, 1}


def test_spikes_move_nothing_in_an_estimate_and_inspect_names_them():
    clean = tank_data(episodes=40)
    arrays = {x: getattr(clean, x).copy() for x in ("observations", "actions", "rewards")}
    for array, rows in zip(arrays.values(), ([3, 402], [77, 615], [250]), strict=True):
        array[rows] = -51_234.5
    spiked = clean.replace(**arrays)
    estimator = seqrl.Estimator(data=spiked, budget=Budget(steps=1))
    found = seqrl.estimate(seqrl.train(spiked, seqrl.SlimDT(**TINY), steps=1), estimator)
    assert found.logged_return == pytest.approx(
        clean.returns.mean(), abs=np.ptp(clean.rewards) / 40
    )
    assert [x.data for x in found.action_errors] == ["trained on"]
    (simulator,) = estimator._judges.values()
    scales = ([*x.pace, x.reward_spread] for x in (simulator.log, Logbook(clean, CPU)))
    np.testing.assert_allclose(*scales, rtol=0.05)
    assert "Spikes in reward: 1, the first at episode" in str(seqrl.inspect(spiked))


def walk_of(**changes):
    rng = np.random.default_rng(0)
    arrays = {"observations": rng.normal(20, 1, (60, 2)), "actions": rng.random(60)}
    arrays |= {"rewards": rng.random(60), "terminations": np.arange(60) % 20 == 19}
    return seqrl.Dataset.from_arrays(**arrays | changes)


@pytest.mark.parametrize("value", [-9999, np.nan, np.inf])
def test_no_missing_value_stays_in_the_final_observations(value):
    finals = np.array([[20, 21], [value, 19], [20, 20]], float)
    data = walk_of(final_observations=finals)
    assert data.final_observations is None
    assert "final observations are left out" in data.notes[0]
    real = walk_of(final_observations=finals, sentinels="none").final_observations
    assert (real is not None) == (value == -9999)


def test_a_penalty_for_every_crash_is_no_sentinel():
    rewards = np.where(np.arange(60) % 20 == 19, -999, np.linspace(0, 1, 60))
    assert walk_of(rewards=rewards).rewards.min() == -999
    with pytest.raises(seqrl.SeqrlError, match="code for no reading"):
        walk_of(rewards=np.roll(rewards, 3))


def test_masked_cells_are_missing_values():
    observations = np.ma.masked_equal(np.arange(60.0), 7)
    with pytest.raises(seqrl.SeqrlError, match="NaN at episode 0, step 7"):
        walk_of(observations=observations)
    assert walk_of(observations=observations, missing="previous").observations[7] == 6


@pytest.mark.parametrize(
    ("usual", "bonus"), [(np.full(60, -0.01), 1), (np.linspace(0, 0.1, 60), 50)]
)
def test_a_bonus_that_recurs_is_no_spike(usual, bonus):
    rewards = usual + bonus * np.isin(np.arange(60), [5, 28, 50])
    assert without_spikes(walk_of(rewards=rewards)).rewards.tolist() == rewards.tolist()


def test_an_environments_own_values_are_no_sentinels():
    def far():
        return gymnasium.wrappers.TransformObservation(
            gymnasium.make("Pendulum-v1"),
            lambda x: np.where(x[0] > 0.9, -9999, x).astype("f4"),
            gymnasium.spaces.Box(-np.inf, np.inf, (3,)),
        )

    assert seqrl.collect(far, episodes=8).observations.min() == -9999


def test_an_estimate_over_thousands_of_categories_is_refused():
    rng, space = np.random.default_rng(0), gymnasium.spaces.Discrete(2000)
    data = seqrl.Dataset.from_arrays(
        observations=rng.integers(2000, size=600),
        observation_space=space,
        actions=rng.random(600),
        rewards=rng.random(600),
        truncations=np.arange(600) % 60 == 59,
    )
    policy = seqrl.train(data, steps=1).with_runtime("torch")
    assert "categories" in seqrl.estimate(policy, data).reason
