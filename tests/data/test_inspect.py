import format_samples as s
import numpy as np
import pytest

import seqrl

REAL = [
    ("minari/D4RL/door/human-v2", 6729, 25, 802.8, 1505.0),
    ("d4rl/hopper-medium-v2-sample.hdf5", 9013, 21, 1327.4, 1839.9),
    ("d4rl/hopper-medium-replay-v2-sample.hdf5", 8491, 50, 444.9, 1987.2),
    ("d4rl/hopper-medium-expert-v2-sample.hdf5", 11186, 16, 2421.9, 3658.4),
    ("d4rl/halfcheetah-medium-v2-sample.hdf5", 8982, 9, 4865.8, 5118.9),
    ("d4rl/halfcheetah-medium-replay-v2-sample.hdf5", 9980, 10, 2988.3, 4700.9),
    ("d4rl/halfcheetah-medium-expert-v2-sample.hdf5", 8982, 9, 6728.9, 10729.8),
    ("formats/cartpole_v1.1.0.h5", 99866, 1582, 63.1, 199),
    ("formats/pendulum_v1.1.0.h5", 99500, 500, -180.5, -0.7),
    ("formats/pushball_expert_10k.hdf5", 10000, 20, 181.2, None),
    ("formats/expert_pendulum.npz", 20000, 100, -149.9, -0.3),
]


@pytest.mark.parametrize(("name", "steps", "episodes", "mean", "best"), REAL)
def test_real_files_have_their_known_counts(name, steps, episodes, mean, best, real_data, cli):
    found = cli.json("inspect", real_data / name)
    assert (found["steps"], found["episodes"]) == (steps, episodes)
    assert round(found["return_mean"], 1) == mean
    assert best is None or round(found["return_max"], 1) == best


def test_the_report_shows_what_was_understood(tmp_path, cli):
    path = s.write_minari(tmp_path / "log")
    found = cli.json("inspect", path)
    assert (found["return_mean"], found["return_max"], found["warnings"]) == (13.5, 28, [])
    assert [x["count"] for x in found["histogram"]] == [2, 0, 1]
    column = {"name": "observation_1", "min": -8, "mean": -4, "max": 0, "labels": []}
    assert found["observation_columns"][1] == column
    text = cli.text("inspect", path)
    for part in ("Sample-v3", "2 terminated, 1 truncated", "2 to 4 steps", "box (2,)", "#" * 40):
        assert part in text


def test_without_rewards_returns_are_null(tmp_path, cli):
    path = s.write_hdf5(tmp_path / "log", s.flat_without("rewards"))
    found = cli.json("inspect", path)
    assert (found["return_mean"], found["return_max"]) == (None, None)
    assert "--method bc" in cli.text("inspect", path)


def warnings(controller=None, rewards=None, constant=False):
    rng = np.random.default_rng(0)
    observations = rng.normal(size=(1000, 5))
    observations[:, 4] *= not constant
    data = seqrl.Dataset.from_arrays(
        observations=observations,
        actions=controller(observations, rng) if controller else rng.normal(size=1000),
        rewards=rng.normal(size=1000) if rewards is None else rewards,
        truncations=np.arange(1000) % 50 == 49,
    )
    return " ".join(seqrl.inspect(data).warnings)


def test_constant_columns_and_flat_returns_are_warned_of():
    assert warnings() == ""
    assert warnings(constant=True).startswith("Constant columns: observation_4.")
    assert warnings(rewards=np.linspace(-1, -1.001, 1000)).startswith("Returns hardly vary")


@pytest.mark.parametrize(
    ("controller", "fixed"),
    [
        (lambda x, rng: (x @ [1, -2, 0.5, 0, 1]).clip(-1, 1), True),
        (lambda x, rng: np.digitize(x[:, 2], [-0.5, 0.5]), True),
        (lambda x, rng: (x[:, 0] + 2 * x[:, 1] > 0.3).astype(int), True),
        (lambda x, rng: np.tanh(x[:, 0]), True),
        (lambda x, rng: x[:, 0] + 0.2 * rng.normal(size=1000), False),
        (lambda x, rng: ((x[:, 0] > 0) ^ (rng.random(1000) < 0.05)).astype(int), False),
        (lambda x, rng: (rng.random(1000) < 0.005).astype(int), False),
    ],
)
def test_actions_that_the_observation_dictates_are_warned_of(controller, fixed):
    assert ("fixed function" in warnings(controller)) == fixed
